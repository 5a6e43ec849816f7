probe = executable('probe', 'probe.cpp', dependencies: spancl_compiled_dep)
runs += {
  'name': 'starting',
  'program': files('starting.py'),
  'args': [probe],
  'gpu': 'simulator',
  'tap': true,
}

under_mpirun = executable('under_mpirun', 'mpirun.cpp', dependencies: [spancl_compiled_dep, mpi_dep, catch2_dep])
runs += {'name': 'mpirun', 'program': under_mpirun, 'ranks': [4], 'mpirun': true, 'gpu': 'simulator'}
