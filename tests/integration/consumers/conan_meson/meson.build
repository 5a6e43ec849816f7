# conan install . --output-folder=build
# meson setup --native-file=build/conan_meson_native.ini build
project('app', 'cpp', default_options: ['cpp_std=c++20'])

# The second source and the definition choose compiled mode.
spancl = dependency('spancl', version: '>=0.2')
executable(
  'app',
  '../app.cpp',
  spancl.get_variable('compiled_source'),
  cpp_args: '-DSPANCL_SEPARATE_COMPILATION',
  dependencies: spancl,
)
