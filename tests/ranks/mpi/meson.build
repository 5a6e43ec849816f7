host_only = executable(
  'host_only',
  'collectives.cpp',
  'failures.cpp',
  dependencies: [spancl_mpi_dep, catch2_dep],
  override_options: as_one_unit,
)
runs += [
  {'name': 'host-only', 'program': host_only, 'mpirun': true, 'ranks': [2, 3, 4], 'args': ['~[failures]']},
  {'name': 'host-failures', 'program': host_only, 'mpirun': true, 'ranks': [3], 'args': ['[failures]']},
]

both_backends = executable('both_backends', 'both_backends.cpp', dependencies: [spancl_compiled_dep, mpi_dep, catch2_dep])
runs += {'name': 'both-backends', 'program': both_backends, 'mpirun': true, 'ranks': [2], 'gpu': 'simulator'}
