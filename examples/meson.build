# Every NAME.cpp or NAME.cu here is a program that checks its own result, and so also a test. It runs
# on 4 ranks, also in the GPU bundle, unless it has other settings below (see tests/meson.build).
# One that includes <spancl/mpi.hpp> runs under mpirun.
example_settings = {
  'all_gpus': {'ranks': [1]},
  'mesh': {'ranks': [4, 8], 'bundle': [4], 'data': ['examples/mesh.yaml']},
  'recover': {'may_die': 2},
}

foreach source : run_command(glob, meson.current_source_dir(), '*.cpp', '*.cu', check: true).stdout().split()
  name = fs.stem(source)
  text = fs.read(source)
  run = {'name': name, 'ranks': [4], 'bundle': true}

  deps = [spancl_dep]
  if text.contains('<spancl/mpi.hpp>')
    deps = [spancl_mpi_dep]
    run += {'mpirun': true, 'bundle': false}
  endif
  if text.contains('<spancl/policies/yaml.hpp>')
    deps += [yaml_dep]
  endif

  # nvcc only compiles. Linking like any other program keeps the shared runtime and the sanitizers.
  if source.endswith('.cu')
    run += {'gpu': 'real', 'ranks': [2]}
    source = custom_target(
      input: source,
      output: name + '.o',
      depfile: name + '.d',
      command: [
        nvcc,
        ['-std=c++20', '-ccbin', cxx.cmd_array()[-1], '-Xcompiler=-fPIE,-Wall,-Wextra'],
        get_option('werror') ? ['-Werror=all-warnings'] : [],
        ['-arch=compute_75', '-code=compute_75,sm_80,sm_90'],
        ['-I' + meson.project_source_root() / 'include', gpu['nccl_cflags']],
        ['-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@'],
      ],
    )
  endif

  run += {'program': executable(name, source, dependencies: deps, link_language: 'cpp')}
  runs += run + example_settings.get(name, {})
endforeach
