# git submodule add URL subprojects/spancl
project('app', 'cpp', default_options: ['cpp_std=c++20'])

spancl = dependency('spancl', fallback: 'spancl')
executable('app', '../app.cpp', dependencies: spancl)
assert(import('fs').is_file(spancl.get_variable('compiled_source')))
executable('compiled_app', '../app.cpp', dependencies: dependency('spancl-compiled', fallback: 'spancl'))
assert(dependency('spancl-load-nccl', fallback: 'spancl').found())
