# A project of its own, which takes spancl as a subproject. `./dev check adapters` builds it.
project('adapters', 'cpp', default_options: ['cpp_std=c++20', 'warning_level=3', 'werror=true', 'buildtype=plain'])

executable(
  'torch',
  'torch.cpp',
  include_directories: 'subprojects/spancl/tests',
  cpp_args: ['-Wconversion', '-DOMPI_SKIP_MPICXX', '-DMPICH_SKIP_MPICXX'],
  dependencies: [
    dependency('spancl-compiled', fallback: 'spancl'),
    dependency('spancl-torch', fallback: 'spancl'),
    dependency('mpi', language: 'cpp', include_type: 'system'),
    dependency('catch2-with-main', include_type: 'system'),
  ],
)
