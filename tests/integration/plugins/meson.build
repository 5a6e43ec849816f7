# The library inside shared objects, as in Python extensions. Each compiler builds the plugin once,
# header-only and with hidden visibility. It is linked both with and without a version script.
plugin_deps = [spancl_dep, mpi_dep]
cxx_code = static_library('plugin', 'plugin.cpp', dependencies: plugin_deps, gnu_symbol_visibility: 'hidden', pic: true)

clang = find_program('clang++-19', 'clang++', version: '>=16', required: false)
mpicxx = find_program('mpicxx', required: false)
clang_code = disabler()
if clang.found() and mpicxx.found()
  clang_code = custom_target(
    input: 'plugin.cpp',
    output: 'plugin-clang.o',
    depfile: 'plugin-clang.d',
    command: [
      mpicxx,
      ['-std=c++20', '-fPIC', '-fvisibility=hidden', '-DOMPI_SKIP_MPICXX', '-DMPICH_SKIP_MPICXX'],
      ['-I' + meson.project_source_root() / 'include', gpu['nccl_cflags'], gpu['cudart_cflags']],
      ['-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@'],
    ],
    env: {'OMPI_CXX': clang.full_path(), 'MPICH_CXX': clang.full_path()},
  )
endif

plugins = {}
built_plugins = []
foreach compiler : ['cxx', 'clang']
  foreach linking, link_args : {
    'hidden': [],
    'script': ['-Wl,--version-script=' + meson.current_source_dir() / 'exports.map'],
  }
    name = compiler + '-' + linking
    plugin = shared_module(
      name,
      compiler == 'clang' ? clang_code : [],
      link_whole: compiler == 'clang' ? [] : cxx_code,
      link_args: link_args,
      link_language: 'cpp',
      dependencies: plugin_deps,
    )
    plugins += {name: is_disabler(plugin) ? '' : plugin.full_path()}
    built_plugins += is_disabler(plugin) ? [] : [plugin]
  endforeach
endforeach

loader = executable(
  'loader',
  'loader.cpp',
  dependencies: [cudart_dep, mpi_dep, catch2_dep, dependency('dl')],
  link_depends: built_plugins,
)
foreach name, path : plugins
  env = {'TEST_PLUGIN': path} + (name == 'cxx-hidden' ? {} : {'TEST_PLUGIN_UNLOADS': '1'})
  if path == '' or is_disabler(loader)
    runs += {'name': 'plugins-' + name, 'program': disabler()}
    continue
  endif
  common = {'gpu': 'simulator', 'env': env}
  runs += [
    common + {'name': 'plugins-' + name, 'program': loader, 'ranks': [2], 'mpirun': true},
    common + {'name': 'plugins-connect-' + name, 'program': files('connecting.py'), 'args': [loader], 'tap': true},
  ]
endforeach

old_header = shared_library('old_header', 'old_header.cpp', dependencies: spancl_dep)
two_headers = executable('two_headers', 'two_headers.cpp', link_with: old_header, dependencies: [spancl_compiled_dep, catch2_dep])
runs += {'name': 'two-headers', 'program': two_headers, 'gpu': 'simulator'}
