# Each example checks its own result, and so is also a test. They are header-only, as users' programs
# are by default. tests/meson.build explains the settings.

# nvcc only compiles. Linking like any other program keeps the shared runtime and the sanitizers.
thrust_object = custom_target(
  input: 'thrust.cu',
  output: 'thrust.o',
  depfile: 'thrust.d',
  command: [
    nvcc,
    ['-std=c++20', '-ccbin', cxx.cmd_array()[-1], '-Xcompiler=-fPIE,-Wall,-Wextra'],
    get_option('werror') ? ['-Werror=all-warnings'] : [],
    ['-arch=compute_75', '-code=compute_75,sm_80,sm_90'],
    ['-I' + meson.project_source_root() / 'include', gpu['nccl_cflags']],
    ['-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@'],
  ],
)

# The name, the source, the dependencies, and the settings that differ from the usual ones.
examples = [
  ['all_gpus', 'all_gpus.cpp', spancl_dep, {'ranks': [1]}],
  ['buckets', 'buckets.cpp', spancl_dep, {}],
  ['decode', 'decode.cpp', spancl_dep, {}],
  ['mesh', 'mesh.cpp', [spancl_dep, yaml_dep], {'ranks': [4, 8], 'bundle': [4], 'data': ['examples/mesh.yaml']}],
  ['moe', 'moe.cpp', spancl_dep, {}],
  ['moe_decode', 'moe_decode.cpp', spancl_dep, {}],
  ['recover', 'recover.cpp', spancl_dep, {'may_die': 2}],
  ['sample_sort', 'sample_sort.cpp', spancl_mpi_dep, {'mpirun': true, 'bundle': false}],
  ['thrust', thrust_object, spancl_dep, {'gpu': 'real', 'ranks': [2]}],
  ['zero', 'zero.cpp', spancl_dep, {'ranks': [3, 4]}],
]
foreach example : examples
  program = executable(example[0], example[1], dependencies: example[2], link_language: 'cpp')
  runs += {'name': example[0], 'program': program, 'ranks': [4], 'bundle': true} + example[3]
endforeach
