# What earlier releases promised. The program is header-only, as every program of release 0.1 is.
v0_1 = executable('v0_1', 'v0_1.cpp', dependencies: [spancl_dep, mpi_dep, yaml_dep])
runs += {'name': 'release-0.1', 'program': v0_1, 'ranks': [2], 'mpirun': true, 'gpu': 'simulator'}

yaml_1 = executable('yaml_1', 'yaml_1.cpp', dependencies: [spancl_headers_dep, yaml_dep, catch2_dep])
runs += {'name': 'yaml-version-1', 'program': yaml_1}
