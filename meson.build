project(
  'spancl',
  'cpp',
  version: run_command(find_program('python3'), files('tools/version.py'), check: true).stdout().strip(),
  license: 'Apache-2.0',
  meson_version: '>=1.0.1',
  # The cheapest build of the tests. A subproject takes these from its parent instead.
  default_options: ['cpp_std=c++20', 'warning_level=3', 'optimization=0', 'debug=false'],
)

cxx = meson.get_compiler('cpp')
python = find_program('python3')

# The headers alone: enough for what includes neither CUDA nor MPI.
spancl_headers_dep = declare_dependency(
  include_directories: 'include',
  dependencies: dependency('threads'),
)
spancl_dep = spancl_headers_dep

if get_option('nccl')
  located = run_command(
    python,
    files('tools/locate.py'),
    '--toolkit-root=' + get_option('toolkit_root'),
    '--nccl-root=' + get_option('nccl_root'),
    check: false,
  )
  if located.returncode() != 0
    error(located.stderr())
  endif
  # What locate.py's flags() returns, such as nccl_libs: a list for each name.
  gpu = {}
  foreach line : located.stdout().strip('\n').split('\n')
    words = []
    key = line.split('\t')[0]
    foreach word : line.split('\t')
      words += word == key ? [] : word
    endforeach
    gpu += {key: words}
  endforeach

  # The runtime is the shared one, so that the simulator can be preloaded in front of it.
  cudart_dep = declare_dependency(compile_args: gpu['cudart_cflags'], link_args: gpu['cudart_libs'])
  nccl_dep = declare_dependency(
    compile_args: gpu['nccl_cflags'],
    link_args: gpu['nccl_libs'],
    dependencies: cudart_dep,
  )
  # For a program that opens NCCL at run time.
  nccl_headers_dep = declare_dependency(compile_args: gpu['nccl_cflags'], dependencies: cudart_dep)
  spancl_load_nccl_dep = declare_dependency(
    compile_args: '-DSPANCL_LOAD_NCCL',
    dependencies: [spancl_headers_dep, nccl_headers_dep, dependency('dl')],
  )
  meson.override_dependency('spancl-load-nccl', spancl_load_nccl_dep)
  spancl_dep = declare_dependency(
    dependencies: [spancl_headers_dep, nccl_dep],
    # As in spancl.pc, so that a project builds alike with the subproject and an installed copy.
    variables: {'compiled_source': meson.current_source_dir() / 'packaging/compiled/spancl.cpp'},
  )
endif
meson.override_dependency('spancl', spancl_dep)

# The adapters. Each goes beside one of the dependencies above, and is not found without its library.
not_found = dependency('', required: false)
spancl_dlpack_dep = not_found
dlpack_root = get_option('dlpack_root')
dlpack_flags = dlpack_root == '' ? [] : ['-isystem' + dlpack_root / 'include']
if cxx.has_header('dlpack/dlpack.h', args: dlpack_flags)
  spancl_dlpack_dep = declare_dependency(compile_args: dlpack_flags, dependencies: spancl_headers_dep)
endif
meson.override_dependency('spancl-dlpack', spancl_dlpack_dep)

spancl_torch_dep = not_found
torch_root = get_option('torch_root')
if torch_root != ''
  spancl_torch_dep = declare_dependency(
    compile_args: '-isystem' + torch_root / 'include',
    dependencies: [
      spancl_headers_dep,
      cxx.find_library('torch_cpu', dirs: torch_root / 'lib'),
      cxx.find_library('c10', dirs: torch_root / 'lib'),
    ],
  )
endif
meson.override_dependency('spancl-torch', spancl_torch_dep)

if not meson.is_subproject()
  subdir('packaging')
endif

build_tests = get_option('tests') and get_option('nccl') and not meson.is_subproject()
if build_tests
  add_project_arguments('-Wconversion', language: 'cpp')
endif

if get_option('nccl')
  # The same, with the cold code compiled once. It is built only for a target that uses it.
  spancl_compiled_dep = declare_dependency(
    compile_args: '-DSPANCL_SEPARATE_COMPILATION',
    dependencies: spancl_dep,
    link_with: static_library(
      'spancl_compiled',
      'packaging/compiled/spancl.cpp',
      cpp_args: '-DSPANCL_SEPARATE_COMPILATION',
      dependencies: spancl_dep,
      override_options: ['cpp_std=c++20'],
      build_by_default: false,
    ),
  )
  meson.override_dependency('spancl-compiled', spancl_compiled_dep)
endif

if build_tests
  # Disablers: a test that needs a missing one is reported as skipped.
  mpi_dep = dependency('mpi', language: 'cpp', required: false, disabler: true, include_type: 'system')
  mpi_dep = declare_dependency(
    dependencies: mpi_dep,
    compile_args: ['-DOMPI_SKIP_MPICXX', '-DMPICH_SKIP_MPICXX'],
  )
  spancl_mpi_dep = declare_dependency(dependencies: [spancl_headers_dep, mpi_dep])
  yaml_dep = dependency('yaml-cpp', required: false, disabler: true, include_type: 'system')
  nvcc = find_program(gpu['nvcc'] + ['nvcc'], required: get_option('nvcc'), disabler: true)
  # nvcc only compiles. Linking like any other program keeps the shared runtime and the sanitizers.
  nvcc_objects = generator(
    nvcc,
    output: '@BASENAME@.o',
    depfile: '@BASENAME@.d',
    arguments: [
      ['-std=c++20', '-ccbin', cxx.cmd_array()[-1], '-Xcompiler=-fPIE,-Wall,-Wextra'],
      get_option('werror') ? ['-Werror=all-warnings'] : [],
      ['-I' + meson.project_source_root() / 'include', gpu['nccl_cflags'], '@EXTRA_ARGS@'],
      ['-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@'],
    ],
  )
  common_architectures = ['-arch=compute_75', '-code=compute_75,sm_80,sm_90']

  runs = []
  subdir('simulator')
  subdir('examples')
  subdir('tests')
elif get_option('simulator')
  assert(get_option('nccl'), 'the simulator is built against the NCCL and CUDA headers: use -Dnccl=true')
  subdir('simulator')
endif
