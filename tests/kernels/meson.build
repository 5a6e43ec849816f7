# Plain CUDA, with none of the library: these cases judge the interpreter, and a real GPU judges them.

# Some instructions need compute capability 9.0.
objects = nvcc_objects.process(
  ['faults.cu', 'floats.cu', 'integers.cu', 'launches.cu', 'memory.cu', 'threads.cu'],
  extra_args: with_catch2 + ['-arch=compute_90'],
)
kernels = executable(
  'kernels',
  [objects, nvcc_objects.process('no_ptx.cu', extra_args: ['-gencode=arch=compute_90,code=sm_90'])],
  dependencies: [nccl_dep, catch2_dep, interpreter_dep],
  link_language: 'cpp',
)
runs += {'name': 'kernels', 'program': kernels, 'gpu': 'any', 'bundle': true}

libraries = executable(
  'kernel_libraries',
  nvcc_objects.process('libraries.cu', extra_args: with_catch2 + ['-arch=compute_90']),
  dependencies: [nccl_dep, catch2_dep, interpreter_dep],
  link_language: 'cpp',
)
runs += {'name': 'kernel-libraries', 'program': libraries, 'gpu': 'any', 'bundle': true}
