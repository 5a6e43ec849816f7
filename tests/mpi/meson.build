# What only the host backend has.
host_only = executable(
  'host_only',
  'rounding.cpp',
  'collectives.cpp',
  'mismatches.cpp',
  'failures.cpp',
  'guest.cpp',
  dependencies: [spancl_mpi_dep, catch2_dep],
  override_options: as_one_unit,
)
runs += [
  {'name': 'host-only', 'program': host_only, 'mpirun': true, 'ranks': [2, 3, 4], 'args': ['~[failures]']},
  {'name': 'host-rounding', 'program': host_only, 'mpirun': true, 'ranks': [7, 8], 'args': ['[many]']},
  {'name': 'host-failures', 'program': host_only, 'mpirun': true, 'ranks': [3], 'args': ['[failures]']},
  {'name': 'host-threads', 'program': host_only, 'mpirun': true, 'ranks': [2], 'args': ['[threads]']},
  {'name': 'host-small-shm', 'program': is_disabler(host_only) ? host_only : files('small_shm.py'), 'args': [host_only], 'tap': true},
]

# Only an optimiser turns the kernels into the instructions that they are named for.
host_kernels = executable(
  'host_kernels',
  'kernels.cpp',
  dependencies: [spancl_headers_dep, catch2_dep],
  override_options: get_option('b_sanitize') == 'none' ? ['optimization=2'] : [],
)
runs += {'name': 'host-kernels', 'program': host_kernels}

both_backends = executable('both_backends', 'both_backends.cpp', dependencies: [spancl_compiled_dep, mpi_dep, catch2_dep])
runs += {'name': 'both-backends', 'program': both_backends, 'mpirun': true, 'ranks': [2], 'gpu': 'simulator'}

last_call = executable('last_call', 'last_call.cpp', dependencies: [spancl_compiled_dep, mpi_dep])
runs += {'name': 'host-last-call', 'program': files('last_call.py'), 'args': [last_call], 'tap': true}
