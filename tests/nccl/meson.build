# What only the GPU backend has.
with_spy = declare_dependency(
  link_whole: static_library('spy', '../support/spy.cpp', dependencies: [nccl_dep, cudart_dep], pic: false),
  dependencies: [spancl_compiled_dep, catch2_dep, dependency('dl')],
)

gpu_backend = executable(
  'gpu_backend',
  'communicators.cpp',
  'streams.cpp',
  'graphs.cpp',
  'suspend.cpp',
  'stopping.cpp',
  'guest.cpp',
  'memory.cpp',
  'ordering.cpp',
  'lifetimes.cpp',
  cpp_args: is_disabler(yaml_dep) ? [] : ['-DTEST_HAS_YAML'],
  dependencies: is_disabler(yaml_dep) ? [with_spy] : [with_spy, yaml_dep],
  override_options: as_one_unit,
)
backend_env = {'NCCL_MAX_CTAS': '16'}
backend_run = {
  'program': gpu_backend,
  'ranks': [2],
  'bundle': true,
  'timeout': 240,
  'data': ['tests/nccl/groups.yaml', 'tests/nccl/misspelt.yaml'],
}
runs += [
  backend_run + {'name': 'gpu-backend', 'env': backend_env, 'ranks': [1, 2, 3]},
  backend_run + {'name': 'gpu-backend-nonblocking', 'env': backend_env + {'NCCL_COMM_BLOCKING': '0'}},
]
# With three ranks, the version decides how dispatch groups its transfers.
foreach suffix, variables : {'nonblocking-nccl-2.25': release_runs['-nonblocking-nccl-2.25'], 'nccl-2.32': release_runs['-nccl-2.32']}
  runs += {'name': 'dispatch-' + suffix, 'program': gpu_backend, 'args': ['*dispatch*'], 'ranks': [3], 'env': variables, 'gpu': 'simulator'}
endforeach
runs += [
  {'name': 'guest', 'program': gpu_backend, 'args': ['[fresh]'], 'ranks': [2], 'gpu': 'simulator'},
  {'name': 'queued-nonblocking-nccl-2.25', 'program': gpu_backend, 'args': ['[queued]'], 'ranks': [3], 'env': release_runs['-nonblocking-nccl-2.25'], 'gpu': 'simulator'},
]
# The second can gather natively, but not yet revoke. The third has faults in suspending and registering.
foreach release, code : {'2.22': '22203', '2.28.3': '22803', '2.30': '23007'}
  runs += backend_run + {
    'name': 'gpu-backend-nccl-' + release,
    'env': backend_env + {'SPANCL_SIM_NCCL_VERSION': code},
    'gpu': 'simulator',
    'bundle': false,
  }
endforeach

threads_run = {'program': executable('threads', 'threads.cpp', dependencies: with_spy), 'threaded': true}
runs += [
  threads_run + {'name': 'threads', 'ranks': [1], 'bundle': true},
  threads_run + {'name': 'threads', 'ranks': [3], 'args': ['[processes]']},
  threads_run + {'name': 'threads-nonblocking', 'ranks': [1], 'env': {'NCCL_COMM_BLOCKING': '0'}},
]

simulated = {'gpu': 'simulator', 'bundle': false, 'threaded': false}
foreach suffix, variables : release_runs
  runs += backend_run + simulated + {'name': 'gpu-backend' + suffix, 'env': backend_env + variables}
  runs += threads_run + simulated + {'name': 'threads' + suffix, 'ranks': [1], 'env': variables}
endforeach
runs += [
  threads_run + simulated + {'name': 'threads-nvls', 'ranks': [1], 'env': {'NCCL_NVLS_ENABLE': '1'}},
  threads_run + simulated + {
    'name': 'threads-scalable',
    'ranks': [3],
    'args': ['[scalable]'],
    'env': {'SPANCL_SIM_DEVICES': '129'},
  },
  threads_run + simulated + {
    'name': 'threads-one-id',
    'ranks': [3],
    'args': ['[scalable]'],
    'env': {'SPANCL_SIM_DEVICES': '129', 'NCCL_COMM_ID': '127.0.0.1:1'},
  },
]

packing_flags = with_catch2 + ['-x', 'cu', '-DSPANCL_SEPARATE_COMPILATION', '-arch=compute_75']
packing_run = {
  'program': executable(
    'packing',
    ['../collectives/fixture.cpp', nvcc_objects.process('packing.cu', packed, extra_args: packing_flags)],
    dependencies: [with_spy, interpreter_dep],
  ),
}
runs += [
  packing_run + {'name': 'packing', 'ranks': [1], 'args': ['~[pair]'], 'bundle': true},
  packing_run + {'name': 'packing', 'ranks': [2, 3], 'bundle': true},
  packing_run + {'name': 'packing', 'ranks': [8], 'args': ['[many],32 experts*'], 'gpu': 'simulator'},
  packing_run + {'name': 'packing-checked', 'ranks': [3], 'env': {'SPANCL_CHECK': '1', 'NCCL_CHECK_POINTERS': '1'}},
]
foreach suffix : ['-nccl-2.19', '-nonblocking-nccl-2.25', '-nccl-2.32']
  runs += packing_run + {'name': 'packing' + suffix, 'ranks': [3], 'env': release_runs[suffix], 'gpu': 'simulator'}
endforeach
