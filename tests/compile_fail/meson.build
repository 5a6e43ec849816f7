# run.py explains the format of these files.
compile_fail_files = []
compile_fail_deps = [spancl_dep]
foreach source : run_command(glob, meson.current_source_dir(), '*.cpp', check: true).stdout().split()
  if mpi_dep.found() or not fs.read(source).contains('mpi.hpp>')
    compile_fail_files += files(source)
  else
    runs += {'name': 'compile_fail-' + fs.stem(source), 'program': disabler()}
  endif
endforeach
if mpi_dep.found()
  compile_fail_deps += mpi_dep
endif

if compile_fail_files.length() > 0
  # Never built: it puts the files' flags in compile_commands.json, for the runner and the linter.
  static_library('controls', compile_fail_files, dependencies: compile_fail_deps, build_by_default: false)
  runs += {
    'name': 'compile_fail',
    'program': files('run.py'),
    'args': [meson.project_build_root(), compile_fail_files],
    'tap': true,
    'timeout': 300,
  }
endif
