# Other libraries' buffers and the adapters, on the GPU backend. `./dev check adapters` has the
# libraries that are too large to install for the suite.
buffers_sources = files('../../collectives/fixture.cpp', 'views.cpp')
buffers_deps = [spancl_compiled_dep, catch2_dep]
has_nvtx = cxx.has_header('nvtx3/nvToolsExt.h', dependencies: cudart_dep)
libraries = {
  'eigen': dependency('eigen3', required: false, include_type: 'system'),
  'dlpack': spancl_dlpack_dep,
  'nvtx': has_nvtx ? dependency('dl') : not_found,
}
foreach name, needed : libraries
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
