failures = executable(
  'failures',
  'checked.cpp',
  'deadlines.cpp',
  'meeting.cpp',
  'waits.cpp',
  'watchdog.cpp',
  dependencies: [spancl_compiled_dep, catch2_dep],
  override_options: as_one_unit,
)
many_devices = {'SPANCL_SIM_DEVICES': '512'}
on_threads = {'program': failures, 'gpu': 'simulator', 'env': many_devices}
stopping = on_threads + {'args': ['[stopping]']}
runs += [
  on_threads + {'name': 'failures', 'threaded': true},
  stopping + {'name': 'failures-nonblocking', 'env': many_devices + {'NCCL_COMM_BLOCKING': '0'}, 'threaded': true},
  # It can neither revoke nor shrink.
  stopping + {'name': 'failures-old-nccl', 'env': many_devices + {'SPANCL_SIM_NCCL_VERSION': '22203'}},
  {'name': 'checked-mode', 'program': failures, 'args': ['[any-ranks]'], 'ranks': [4], 'bundle': true},
]

failing_rank = executable('failing_rank', 'rank.cpp', include_directories: '..', dependencies: spancl_compiled_dep)
hanging_rank = executable('hanging_rank', 'hanging_rank.cpp', dependencies: spancl_compiled_dep)
differing_rank = executable('differing_rank', 'differing_rank.cpp', include_directories: '..', dependencies: spancl_compiled_dep)
with_processes = {'args': [failing_rank], 'gpu': 'simulator', 'tap': true}
runs += [
  with_processes + {'name': 'lost-ranks', 'program': files('scenarios.py')},
  with_processes + {'name': 'hangs', 'program': files('hangs.py'), 'args': [hanging_rank]},
  with_processes + {'name': 'mismatches', 'program': files('mismatches.py'), 'args': [differing_rank]},
  with_processes + {
    'name': 'faults',
    'program': files('faults.py'),
    'gpu': 'any',
    'timeout': 3600,  # for thousands of seeds; each job has a limit of its own
    'bundle': true,
    'data': ['tests/failures/job.py'],
  },
]
