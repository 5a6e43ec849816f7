# runtime/   what both libraries rest on: the process, the scheduler, and how programs get in
# cuda/      devices, memory and streams; the cuda_*.cpp hold the entry points
# nccl/      communicators, groups and kernels; the nccl_*.cpp hold the entry points
# races/     vector clocks, what each byte was last used by, and the report
# ptx/       the interpreter of a program's own kernels, behind ptx.hpp
# launcher/  spancl-launch, whose modules also start the ranks of every test

# nvcc compresses PTX with one or the other. Without both, `interpreter_dep` disables its users.
decompressors = [dependency('libzstd', required: false), dependency('liblz4', required: false)]
has_interpreter = decompressors[0].found() and decompressors[1].found()
interpreter_dep = has_interpreter ? declare_dependency() : disabler()
if not has_interpreter
  warning('zstd or LZ4 was not found, so the simulator will run no kernels.')
endif
interpreter = static_library(
  'spancl_ptx',
  has_interpreter ? 'ptx/all.cpp' : 'ptx/absent.cpp',
  dependencies: decompressors,
  gnu_symbol_visibility: 'hidden',
  override_options: ['cpp_std=c++20', 'optimization=2'],
  pic: true,
)

simulator = shared_library(
  'spancl_sim',
  'all.cpp',
  link_with: interpreter,
  # Only the declarations: the simulator stands in front of both libraries and links neither.
  dependencies: [
    nccl_dep.partial_dependency(compile_args: true, includes: true),
    cudart_dep.partial_dependency(compile_args: true, includes: true),
    dependency('dl'),
    dependency('threads'),
  ],
  # Its calls to its own entry points must not reach a test that wraps them.
  link_args: [
    '-Wl,-Bsymbolic-functions',
    '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map',
  ],
  link_depends: 'exports.map',
  override_options: ['cpp_std=c++20', 'b_lundef=false'],
  install: get_option('simulator'),
)

# The launcher: one copy beside the library in the build tree, and one to install.
spancl_launch = find_program(
  configure_file(
    input: 'launcher/spancl-launch.in',
    output: 'spancl-launch',
    configuration: {'PYTHON_DIR': meson.current_source_dir() / 'launcher', 'LIBRARY_DIR': '.'},
  ),
)

if get_option('simulator')
  to_libdir = run_command(
    python,
    ['-c', 'import os, sys; print(os.path.relpath(*sys.argv[1:]))'],
    get_option('prefix') / get_option('libdir'),
    get_option('prefix') / get_option('bindir'),
    check: true,
  ).stdout().strip()
  install_data(
    configure_file(
      input: 'launcher/spancl-launch.in',
      output: 'spancl-launch.to_install',
      configuration: {'PYTHON_DIR': to_libdir / 'spancl', 'LIBRARY_DIR': to_libdir},
    ),
    rename: 'spancl-launch',
    install_dir: get_option('bindir'),
  )
  python_dir = get_option('libdir') / 'spancl'
  install_data('launcher/launch.py', install_dir: python_dir)
  install_subdir('launcher/launching', install_dir: python_dir, exclude_directories: '__pycache__')
endif
