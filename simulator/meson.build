simulator = shared_library(
  'spancl_sim',
  'all.cpp',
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
sim_lib = simulator  # its other name in release 0.1
