# Jobs that start as each launcher starts them, on one host and on several.
probe = executable('probe', 'probe.cpp', dependencies: spancl_compiled_dep)
foreach name : ['starting', 'hosts']
  runs += {'name': name, 'program': files(name + '.py'), 'args': [probe], 'gpu': 'simulator', 'tap': true, 'timeout': 240}
endforeach

under_mpirun = executable('under_mpirun', 'mpirun.cpp', dependencies: [spancl_compiled_dep, mpi_dep, catch2_dep])
runs += {'name': 'mpirun', 'program': under_mpirun, 'ranks': [4], 'mpirun': true, 'gpu': 'simulator'}

# NCCL that is loaded at run time, or that is newer than the one that the program was linked with.
fake_nccl = shared_library('fake_nccl', 'fake_nccl.cpp')
hollow_nccl = shared_library('hollow_nccl', 'fake_nccl.cpp', cpp_args: '-DWITH_NOTHING_ELSE')
linked_to_old_nccl = executable(
  'linked_to_old_nccl',
  'any_nccl.cpp',
  dependencies: [spancl_headers_dep, nccl_headers_dep],
  link_with: fake_nccl,
  # As mold does, this binds the functions that the library lacks to null for good.
  link_args: cxx.get_supported_link_arguments('-Wl,-z,nodynamic-undefined-weak'),
)
loading_nccl = executable(
  'loading_nccl',
  'any_nccl.cpp',
  dependencies: spancl_load_nccl_dep,
  link_depends: [hollow_nccl, linked_to_old_nccl],
)
runs += {'name': 'loading', 'program': files('loading.py'), 'args': [loading_nccl], 'gpu': 'simulator', 'tap': true}
