# run.py explains the format of these files.
compile_fail_files = files('buffers.cpp', 'communicators.cpp', 'config.cpp', 'ops.cpp')
compile_fail_deps = [spancl_compiled_dep]
if mpi_dep.found()
  compile_fail_files += files('host.cpp')
  compile_fail_deps += mpi_dep
else
  runs += {'name': 'compile_fail-host', 'program': disabler()}
endif

# Never built: it puts the files' flags in compile_commands.json, for the runner and the linter.
static_library('controls', compile_fail_files, dependencies: compile_fail_deps, build_by_default: false)
runs += {
  'name': 'compile_fail',
  'program': files('run.py'),
  'args': [meson.project_build_root(), compile_fail_files],
  'tap': true,
  'timeout': 300,
}
