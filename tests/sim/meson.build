sim_sources = files(
  'src/communicator.cpp',
  'src/config.cpp',
  'src/cuda_copy.cpp',
  'src/cuda_event.cpp',
  'src/cuda_graph.cpp',
  'src/cuda_memory.cpp',
  'src/cuda_per_thread.cpp',
  'src/cuda_stream.cpp',
  'src/device.cpp',
  'src/group.cpp',
  'src/kernel.cpp',
  'src/launch.cpp',
  'src/library.cpp',
  'src/memory.cpp',
  'src/nccl_collectives.cpp',
  'src/nccl_create.cpp',
  'src/nccl_memory.cpp',
  'src/nccl_queries.cpp',
  'src/nccl_teardown.cpp',
  'src/network.cpp',
  'src/process.cpp',
  'src/reduction.cpp',
  'src/scheduler.cpp',
  'src/stream.cpp',
  'src/unsupported.cpp',
)

# Only the declarations: the simulator stands in front of both libraries and links neither.
sim_deps = [
  nccl_dep.partial_dependency(compile_args: true, includes: true),
  cudart_dep.partial_dependency(compile_args: true, includes: true),
  dependency('threads'),
]

sim_lib = shared_library(
  'spancl_sim',
  sim_sources,
  dependencies: sim_deps,
  # Its calls to its own entry points must not reach a test that wraps them.
  link_args: [
    '-Wl,-Bsymbolic-functions',
    '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map',
  ],
  link_depends: 'exports.map',
  # As one unit, because parsing NVIDIA's headers is most of each file's cost.
  override_options: ['cpp_std=c++20', 'unity=on', 'unity_size=100', 'b_lundef=false'],
  install: get_option('simulator'),
)
simulator = sim_lib

# Never built: it gives the linter each file's flags.
static_library(
  'sim_files',
  sim_sources,
  dependencies: sim_deps,
  override_options: ['cpp_std=c++20'],
  build_by_default: false,
)
