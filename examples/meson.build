# Each example checks its own result, and so is also a test. They are header-only, as users' programs
# are by default. tests/meson.build explains the settings.

# The source, the dependencies, and the settings that differ from the usual ones.
examples = [
  ['all_gpus.cpp', spancl_dep, {'ranks': [1]}],
  ['buckets.cu', spancl_dep, {}],
  ['decode.cu', spancl_dep, {}],
  ['mesh.cpp', [spancl_dep, yaml_dep], {'ranks': [4, 8], 'bundle': [4], 'data': ['examples/mesh.yaml']}],
  ['moe.cu', spancl_dep, {}],
  ['moe_decode.cpp', spancl_dep, {}],
  ['recover.cpp', spancl_dep, {'may_die': 2}],
  ['sample_sort.cpp', spancl_mpi_dep, {'mpirun': true, 'bundle': false}],
  ['thrust.cu', spancl_dep, {'ranks': [2]}],
  ['zero.cu', spancl_dep, {'ranks': [3, 4]}],
]
foreach example : examples
  name = example[0].split('.')[0]
  source = example[0]
  dependencies = [example[1]]
  if source.endswith('.cu')
    source = nvcc_objects.process(source, extra_args: common_architectures)
    dependencies += interpreter_dep
  endif
  program = executable(name, source, dependencies: dependencies, link_language: 'cpp')
  runs += {'name': name, 'program': program, 'ranks': [4], 'bundle': true} + example[2]
endforeach
