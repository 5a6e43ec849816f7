# ./dev bench builds these optimised. Those for GPUs are tests too, since they check their results.
# They are optimised unless sanitized, because the GPU bundle's copies print timings.
for_timing = get_option('b_sanitize') == 'none' ? ['optimization=2'] : []
sweep = executable('sweep', 'sweep.cpp', dependencies: spancl_compiled_dep, override_options: for_timing)
runs += {'name': 'sweep', 'program': sweep, 'ranks': [1, 4], 'bundle': true}
enqueue = executable('enqueue', 'enqueue.cpp', dependencies: spancl_compiled_dep, override_options: for_timing)
runs += {'name': 'enqueue', 'program': enqueue, 'ranks': [1, 2], 'bundle': true}
patterns = executable(
  'patterns',
  nvcc_objects.process('patterns.cu', extra_args: ['-O2', '-DSPANCL_SEPARATE_COMPILATION', common_architectures]),
  dependencies: [spancl_compiled_dep, interpreter_dep],
  link_language: 'cpp',
)
runs += {'name': 'patterns', 'program': patterns, 'ranks': [1, 3], 'bundle': true}
with_torch = {'ranks': [2], 'gpu': 'real', 'tap': true, 'bundle': true, 'data': ['tests/bench/torch_job.py']}
runs += with_torch + {'name': 'enqueue-torch', 'program': files('enqueue_torch.py')}
runs += with_torch + {'name': 'patterns-torch', 'program': files('patterns_torch.py')}

# First on the link line, so that its functions stand in for NCCL's.
null_nccl = shared_library(
  'null_nccl',
  'calls/null_nccl.cpp',
  dependencies: spancl_dep.partial_dependency(compile_args: true, includes: true),
  build_by_default: false,
)
calling_library = shared_library(
  'calling_library',
  'calls/shared_library.cpp',
  link_with: null_nccl,
  dependencies: spancl_dep,
  build_by_default: false,
)
executable(
  'call_cost',
  'call_cost.cpp',
  'calls/model/transformer/layers/tensor_parallel_attention.cpp',
  'calls/model/transformer/layers/tensor_parallel_feed_forward.cpp',
  link_with: [null_nccl, calling_library],
  # Or the library would run the program's copies of inline functions, and not its own.
  gnu_symbol_visibility: 'hidden',
  dependencies: [spancl_dep, spancl_dlpack_dep],
  build_by_default: false,
)

executable(
  'interpreter',
  nvcc_objects.process('interpreter.cu', extra_args: ['-arch=compute_80']),
  dependencies: [cudart_dep, interpreter_dep],
  link_language: 'cpp',
  build_by_default: false,
)

# host_peers.py builds this against each MPI. The target gives the linter its flags.
executable('host', 'host.cpp', dependencies: spancl_mpi_dep, build_by_default: false)
executable('startup', 'startup.cpp', dependencies: spancl_headers_dep, build_by_default: false)

# run.py compiles these itself. The target gives the linter their flags.
static_library(
  'compile_times',
  'compile/borrow.cpp',
  'compile/c_interface.cpp',
  'compile/nccl_only.cpp',
  'compile/one_call.cpp',
  'compile/program.cpp',
  dependencies: spancl_compiled_dep,
  build_by_default: false,
)
