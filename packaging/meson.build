# `meson install`: the headers, a pkg-config file and a CMake package, all of which may be moved.
install_subdir('../include/spancl', install_dir: get_option('includedir'))

# NCCL has no pkg-config file, so ours names its folders, in flags that nvcc accepts too.
pc_cflags = []
pc_libs = []
if get_option('nccl')
  foreach flag : gpu['nccl_cflags'] + gpu['cudart_cflags']
    pc_cflags += flag.replace('-isystem', '-I')
  endforeach
  foreach flag : gpu['nccl_libs'] + gpu['cudart_libs']
    pc_libs += flag.startswith('-Wl,') ? [] : flag
  endforeach
endif
configure_file(
  input: 'spancl.pc.in',
  output: 'spancl.pc',
  configuration: {
    'INCLUDEDIR': '${prefix}' / get_option('includedir'),
    'VERSION': meson.project_version(),
    'CFLAGS': ' '.join(pc_cflags),
    'LIBS': ' '.join(pc_libs),
  },
  install_dir: 'share/pkgconfig',
)

cmake_dir = 'share/cmake/spancl'
install_data('cmake/spanclTargets.cmake', install_dir: cmake_dir)
configure_file(
  input: 'cmake/spanclConfig.cmake.in',
  output: 'spanclConfig.cmake',
  format: 'cmake@',
  configuration: {
    'INCLUDEDIR': get_option('includedir'),
    'LIBDIR': get_option('libdir'),
    'SPANCL_WITH_NCCL': get_option('nccl').to_string('ON', 'OFF'),
    'SPANCL_WITH_MPI': 'OFF',
    'SPANCL_WITH_YAML': 'OFF',
  },
  install_dir: cmake_dir,
)
configure_file(
  input: 'cmake/spanclConfigVersion.cmake.in',
  output: 'spanclConfigVersion.cmake',
  format: 'cmake@',
  configuration: {'PROJECT_VERSION': meson.project_version()},
  install_dir: cmake_dir,
)
