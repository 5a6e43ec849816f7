traced = executable('traced', 'traced.cpp', dependencies: spancl_compiled_dep)
runs += {'name': 'tracing', 'program': files('run.py'), 'args': [traced], 'gpu': 'simulator', 'tap': true}
