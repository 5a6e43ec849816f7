# These run on both backends, which differ only in gpu_fixture.hpp and host_fixture.hpp.
portable = files(
  'fixture.cpp',
  # Every collective.
  'against_reference.cpp',
  'known_results.cpp',
  'refusals.cpp',
  'narrowing.cpp',
  'any_span.cpp',
  'observer.cpp',
  'labels.cpp',
  'nan.cpp',
  # What is particular to one family of calls.
  'all_gather.cpp',
  'all_to_all_along.cpp',
  'dispatch_and_combine.cpp',
  'counts.cpp',
  'host_values.cpp',
  'send_recv.cpp',
  'grouped.cpp',
  'dependences.cpp',
  'split_and_new_group.cpp',
)
# On the GPU these need nvcc, so ../nccl builds them there.
packed = files('fused.cpp', 'in_rank_order.cpp')
on_gpu = {
  'program': executable(
    'collectives',
    portable,
    dependencies: [spancl_compiled_dep, catch2_dep],
    override_options: as_one_unit,
  ),
}
on_host = {
  'program': executable(
    'host_collectives',
    portable + packed,
    cpp_args: '-DTEST_HOST_BACKEND',
    dependencies: [spancl_mpi_dep, catch2_dep],
    override_options: as_one_unit,
  ),
  'mpirun': true,
}

# A [pair] or [trio] case needs that many ranks, and only a [many] case gains from more than four.
one = {'ranks': [1], 'args': ['~[pair]~[trio]']}
two = {'ranks': [2], 'args': ['~[trio]']}
few = {'ranks': [3, 4]}
many = {'ranks': [5, 6, 7, 8], 'args': ['[many]']}

foreach job : [one, two, few, many]
  # Many ranks on one real GPU could run out of its resources.
  where = job['ranks'][0] > 4 ? {'gpu': 'simulator'} : {'bundle': true}
  runs += on_gpu + job + where + {'name': 'collectives'}
  runs += on_host + job + {'name': 'host-collectives'}
endforeach

runs += on_gpu + {
  'name': 'collectives-nonblocking',
  'ranks': [3],
  'env': {'NCCL_COMM_BLOCKING': '0'},
  'bundle': true,
}
runs += on_gpu + {
  'name': 'collectives-checked',
  'ranks': [3],
  'env': {'SPANCL_CHECK': '1', 'NCCL_CHECK_POINTERS': '1'},
  'args': ['~[unchecked]'],
  'bundle': true,
}
foreach suffix, variables : release_runs
  runs += on_gpu + {'name': 'collectives' + suffix, 'ranks': [3], 'env': variables, 'gpu': 'simulator'}
endforeach
runs += on_gpu + {'name': 'connect-without-gpu', 'env': {'CUDA_VISIBLE_DEVICES': ''}, 'args': ['[no-gpu]']}

traced = executable('traced', 'traced.cpp', dependencies: spancl_compiled_dep)
runs += {'name': 'tracing', 'program': files('tracing.py'), 'args': [traced], 'gpu': 'simulator', 'tap': true}
