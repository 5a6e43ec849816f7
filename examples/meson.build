# Each example checks its own result, and so is also a test. They are header-only, as users' programs
# are by default. tests/meson.build explains the settings.

with_kernels = {}
foreach name : ['buckets', 'decode', 'moe', 'thrust', 'zero']
  with_kernels += {name: nvcc_objects.process(name + '.cu', extra_args: common_architectures)}
endforeach

# The name, the source, the dependencies, and the settings that differ from the usual ones.
examples = [
  ['all_gpus', 'all_gpus.cpp', spancl_dep, {'ranks': [1]}],
  ['buckets', with_kernels['buckets'], [spancl_dep, interpreter_dep], {}],
  ['decode', with_kernels['decode'], [spancl_dep, interpreter_dep], {}],
  ['mesh', 'mesh.cpp', [spancl_dep, yaml_dep], {'ranks': [4, 8], 'bundle': [4], 'data': ['examples/mesh.yaml']}],
  ['moe', with_kernels['moe'], [spancl_dep, interpreter_dep], {}],
  ['moe_decode', 'moe_decode.cpp', spancl_dep, {}],
  ['recover', 'recover.cpp', spancl_dep, {'may_die': 2}],
  ['sample_sort', 'sample_sort.cpp', spancl_mpi_dep, {'mpirun': true, 'bundle': false}],
  ['thrust', with_kernels['thrust'], [spancl_dep, interpreter_dep], {'ranks': [2]}],
  ['zero', with_kernels['zero'], [spancl_dep, interpreter_dep], {'ranks': [3, 4]}],
]
foreach example : examples
  program = executable(example[0], example[1], dependencies: example[2], link_language: 'cpp')
  runs += {'name': example[0], 'program': program, 'ranks': [4], 'bundle': true} + example[3]
endforeach
