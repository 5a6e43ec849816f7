# Every source here is part of one program. Only those named yaml*.cpp need yaml-cpp.
unit_sources = []
foreach source : run_command(glob, meson.current_source_dir(), '*.cpp', check: true).stdout().split()
  if yaml_dep.found() or not source.startswith('yaml')
    unit_sources += source
  endif
endforeach

unit_deps = [spancl_dep, catch2_dep]
if yaml_dep.found()
  unit_deps += yaml_dep
else
  runs += {'name': 'unit-yaml', 'program': disabler()}
endif

if unit_sources.length() > 0
  unit = executable('unit', unit_sources, dependencies: unit_deps)
  runs += {'name': 'unit', 'program': unit, 'threaded': true}
endif
