# Buffers of other libraries, on the GPU backend. `./dev check adapters` has those that are too large
# to install for the suite.
buffers_sources = files('../ranks/fixture.cpp', 'views.cpp')
buffers_deps = [spancl_compiled_dep, catch2_dep]
foreach name, needed : {'eigen': dependency('eigen3', required: false, include_type: 'system'), 'dlpack': spancl_dlpack_dep}
  if needed.found()
    buffers_sources += files(name + '.cpp')
    buffers_deps += needed
  else
    runs += {'name': 'buffers-' + name, 'program': disabler()}
  endif
endforeach

runs += {
  'name': 'buffers',
  'program': executable('buffers', buffers_sources, dependencies: buffers_deps, override_options: as_one_unit),
  'ranks': [2],
  'bundle': true,
}
