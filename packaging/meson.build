# `meson install`: the headers, spancl-report, a pkg-config file and a CMake package, which may be moved.
install_subdir('../include/spancl', install_dir: get_option('includedir'))
install_data('compiled/spancl.cpp', install_dir: 'share/spancl')
install_data('spancl-report', install_dir: get_option('bindir'), install_mode: 'rwxr-xr-x')
install_subdir('../tools/reporting', install_dir: 'share/spancl', exclude_directories: '__pycache__')

configure_file(
  input: 'spancl.pc.in',
  output: 'spancl.pc',
  configuration: {
    'INCLUDEDIR': '${prefix}' / get_option('includedir'),
    'VERSION': meson.project_version(),
    'CFLAGS': get_option('nccl') ? ' '.join(gpu['pkg_config_cflags']) : '',
    'LIBS': get_option('nccl') ? ' '.join(gpu['pkg_config_libs']) : '',
  },
  install_dir: 'share/pkgconfig',
)

cmake_dir = 'share/cmake/spancl'
install_data('cmake/spanclAddTest.cmake', 'cmake/spanclTargets.cmake', install_dir: cmake_dir)
configure_file(
  input: 'cmake/spanclConfig.cmake.in',
  output: 'spanclConfig.cmake',
  format: 'cmake@',
  configuration: {
    'BINDIR': get_option('bindir'),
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
