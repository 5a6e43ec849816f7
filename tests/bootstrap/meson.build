# Jobs that start as each launcher starts them, on one host and on several.
probe = executable('probe', 'probe.cpp', dependencies: spancl_compiled_dep)
foreach name : ['starting', 'hosts']
  runs += {'name': name, 'program': files(name + '.py'), 'args': [probe], 'gpu': 'simulator', 'tap': true, 'timeout': 240}
endforeach

under_mpirun = executable('under_mpirun', 'mpirun.cpp', dependencies: [spancl_compiled_dep, mpi_dep, catch2_dep])
runs += {'name': 'mpirun', 'program': under_mpirun, 'ranks': [4], 'mpirun': true, 'gpu': 'simulator'}
