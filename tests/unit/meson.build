unit_sources = ['compare.cpp', 'comparison.cpp', 'config.cpp', 'descriptors.cpp', 'diagnosis.cpp', 'dtype.cpp', 'launcher.cpp', 'layout.cpp', 'mesh.cpp', 'names.cpp', 'progress.cpp', 'rendezvous.cpp', 'rooms.cpp', 'scale.cpp', 'store.cpp', 'types.cpp']
unit_deps = [spancl_compiled_dep, catch2_dep]
if yaml_dep.found()
  unit_sources += 'yaml.cpp'
  unit_deps += yaml_dep
else
  runs += {'name': 'unit-yaml', 'program': disabler()}
endif

runs += {'name': 'unit', 'program': executable('unit', unit_sources, dependencies: unit_deps), 'threaded': true}

under_nvcc = executable('under_nvcc', nvcc_objects.process('under_nvcc.cu'), dependencies: cudart_dep, link_language: 'cpp')
runs += {'name': 'under-nvcc', 'program': under_nvcc}
