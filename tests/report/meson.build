runs += {'name': 'report-known-answers', 'program': files('known_answers.py'), 'args': ['-'], 'tap': true}

slow_gpu = executable('slow_gpu', 'slow_rank.cpp', dependencies: spancl_compiled_dep)
job = {'gpu': 'simulator', 'env': {'SIMULATOR': simulator.full_path()}, 'tap': true}
runs += job + {'name': 'report-gpu-job', 'program': files('jobs.py'), 'args': [slow_gpu]}

slow_host = executable('slow_host', 'slow_rank.cpp', cpp_args: '-DTEST_HOST_BACKEND', dependencies: spancl_mpi_dep)
runs += job + {
  'name': 'report-host-job',
  'program': is_disabler(slow_host) ? slow_host : files('jobs.py'),
  'args': [slow_host],
}
