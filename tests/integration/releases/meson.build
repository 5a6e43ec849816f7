# What the last release promised. The simulator imitates an NCCL that has every feature of it.
v0_2 = executable('v0_2', 'v0_2.cpp', dependencies: [spancl_dep, mpi_dep, yaml_dep])
runs += {
  'name': 'release-0.2',
  'program': v0_2,
  'ranks': [2],
  'mpirun': true,
  'gpu': 'simulator',
  'env': {'SPANCL_SIM_NCCL_VERSION': '22907'},
}

yaml_1 = executable('yaml_1', 'yaml_1.cpp', dependencies: [spancl_headers_dep, yaml_dep, catch2_dep])
runs += {'name': 'yaml-version-1', 'program': yaml_1}
