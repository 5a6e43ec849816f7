# Plain NCCL and CUDA, with none of the library: these cases judge the simulator, and real NCCL too.
conformance = executable('conformance', 'operations.cpp', 'lifetime.cpp', dependencies: [nccl_dep, catch2_dep])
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

runs += {'name': 'launcher', 'program': files('launcher.py'), 'tap': true}
