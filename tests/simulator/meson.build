# Plain NCCL and CUDA, with none of the library: these cases judge the simulator, and real NCCL too.
conformance = executable(
  'conformance',
  ['operations.cpp', 'lifetime.cpp', 'settings.cpp'],
  dependencies: [nccl_dep, catch2_dep],
)
runs += {'name': 'conformance', 'program': conformance, 'ranks': [2, 3], 'bundle': true, 'threaded': true}
runs += {
  'name': 'conformance-nccl-2.22',
  'program': conformance,
  'ranks': [2],
  'gpu': 'simulator',
  'env': {'SPANCL_SIM_NCCL_VERSION': '22203'},
}

mistakes = executable(
  'mistakes',
  ['mistakes.cpp', 'machine.cpp'],
  dependencies: [nccl_dep, catch2_dep, dependency('dl')],
  override_options: as_one_unit,
)
runs += {'name': 'mistakes', 'program': mistakes, 'gpu': 'simulator', 'threaded': true}

races = executable('races', 'races.cpp', dependencies: [nccl_dep, catch2_dep])
runs += {'name': 'races', 'program': races, 'gpu': 'simulator'}

static_runtime = custom_target(
  input: 'static_runtime.cpp',
  output: 'static_runtime',
  command: [nvcc, '-ccbin', cxx.cmd_array()[-1], '@INPUT@', '-o', '@OUTPUT@'],
)
# A sanitized simulator cannot be loaded into Python, nor into a program that nvcc has linked.
if not is_disabler(nvcc) and get_option('b_sanitize') == 'none'
  runs += {
    'name': 'static-runtime',
    'program': files('static_runtime.py'),
    'args': [static_runtime],
    'gpu': 'simulator',
    'tap': true,
  }
endif

runs += {'name': 'launcher', 'program': files('launcher.py'), 'tap': true}
