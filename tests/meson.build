# Where a test belongs
# --------------------
# Folders go by subject, whatever starts the test. Each is a suite: `./dev test FOLDER` runs it.
#
#   unit          What needs no ranks: types, layouts, configs, stores
#   collectives   The calls, and the making of groups, on both backends
#   nccl          The GPU backend alone: streams, graphs, memory, threads
#   mpi           The host backend alone
#   bootstrap     Starting a job
#   failures      Checked mode, deadlines, hangs and lost ranks
#   report        spancl-report, on the traces of real jobs and on made-up ones
#   simulator     The simulator and its launcher, without the library
#   kernels       The simulator's interpreter of PTX
#   compile_fail  What must not compile, and the message for it
#   integration   The library among other software. buffers/, plugins/ and releases/ are suites
#                 too, and `./dev check` builds the rest.
#   bench         `./dev bench`. The benchmarks that check their results are tests too.
#   support       main(), and what several folders share
#
# How a folder adds tests
# -----------------------
# It builds programs, and appends one dictionary to `runs` for each way of running one. The same
# entry drives `meson test`, `./dev test` and `./dev gpu-bundle`.
#
#   collectives = executable('collectives', 'all_reduce.cpp', dependencies: [spancl_compiled_dep, catch2_dep])
#   runs += {'name': 'collectives', 'program': collectives, 'ranks': [1, 2, 3, 4], 'bundle': [2, 4]}
#   runs += {'name': 'nonblocking', 'program': collectives, 'ranks': [3],
#            'env': {'NCCL_COMM_BLOCKING': '0'}}
#
#   name     Required and unique. Tests are called NAME-RANKS, or NAME when run alone.
#   program  Required. An executable, or files('script.py').
#   ranks    The rank counts to run on. Without it the program runs alone, with no launcher.
#   mpirun   true starts the ranks with mpirun. Otherwise they get torchrun's variables.
#   gpu      'any'        real GPUs if there are some, else the simulator (default under the launcher)
#            'simulator'  always the simulator
#            'real'       real GPUs, else skipped
#            'none'       nothing is preloaded or set (default alone and under mpirun)
#   env      A dictionary of variables.
#   args     Strings, files and build targets. Programs start in the repository's root.
#   timeout  Seconds; 120 by default.
#   may_die  A rank that is expected to exit early, be killed or stop. Its status is ignored.
#   tap      true if the program prints its own results as TAP ("ok - name", "not ok - name").
#            Otherwise each Catch2 case is a result, or the exit status is the only one.
#   bundle   true, or some of the rank counts, to run it in the GPU bundle too. Not with mpirun.
#   threaded true if it starts threads of its own, so that CI also runs it under ThreadSanitizer.
#   data     Paths from the repository's root that the program reads, for the bundle to carry.
#
# What a folder can use:
#
#   spancl_compiled_dep the library in compiled mode, NCCL and the CUDA runtime (header-only:
#                       spancl_dep; alone: nccl_dep, cudart_dep)
#   spancl_mpi_dep      the headers and MPI, without CUDA (alone: spancl_headers_dep, mpi_dep)
#   yaml_dep, nvcc      like MPI, disablers when missing: the runs of such a program are skipped
#   nvcc_objects        a generator that compiles .cu files; with interpreter_dep, their kernels can run
#   with_catch2         its `extra_args` for a test
#   catch2_dep          Catch2 with our main(); also finds "support/NAME.hpp"
#   as_one_unit         for `override_options`: compiles a program's sources together, and so the
#                       library only once. They must not reuse names.
#   release_runs        for a name's suffix, the `env` that makes the simulator imitate another NCCL
#   simulator           the library that ../simulator defines

catch2 = dependency('catch2', version: '>=3.4', required: false, disabler: true, include_type: 'system')
if not catch2.found()
  warning('Catch2 3.4 or later was not found, so most tests will be skipped. ./dev test installs it.')
endif

test_main = static_library(
  'test_main',
  'support/main.cpp',
  cpp_pch: 'support/pch/precompiled.hpp',
  dependencies: [catch2, dependency('threads')],
  pic: false,
)
catch2_dep = declare_dependency(
  include_directories: '.',
  link_with: test_main,
  dependencies: [catch2, dependency('threads')],
)

# Meson would precompile the header again for each program, so share the copy made for main.cpp.
# Where a program's flags differ, g++ reads the header as text instead.
if cxx.get_id() == 'gcc' and catch2.found()
  catch2_dep = declare_dependency(
    dependencies: catch2_dep,
    sources: custom_target(output: 'precompiled_is_ready.h', command: ['touch', '@OUTPUT@'], depends: test_main),
    compile_args: [
      '-I' + test_main.full_path() + '.p',
      '-I' + meson.current_source_dir() / 'support/pch',
      ['-include', 'precompiled.hpp', '-Wno-invalid-pch'],
    ],
  )
endif

# Never built: it gives the linter and `./dev check` a file with the flags for every header.
static_library(
  'everything',
  'integration/headers/everything.cpp',
  dependencies: [spancl_dep, mpi_dep, yaml_dep, spancl_dlpack_dep, catch2_dep],
  build_by_default: false,
)

catch2_include = catch2.get_variable(pkgconfig: 'includedir', cmake: 'PACKAGE_INCLUDE_DIRS', default_value: '.')
with_catch2 = ['--extended-lambda', '-I' + catch2_include, '-I' + meson.project_source_root() / 'tests']

as_one_unit = ['unity=on', 'unity_size=20']

# The releases that behave most differently. The others run on the header's, which is 2.28 in CI.
# The oldest composes gather, scatter and all_to_all.
release_runs = {}
foreach release, code : {'2.19': '21903', '2.25': '22501', '2.32': '23203'}
  foreach mode, blocking : {'': {}, '-nonblocking': {'NCCL_COMM_BLOCKING': '0'}}
    release_runs += {mode + '-nccl-' + release: blocking + {'SPANCL_SIM_NCCL_VERSION': code}}
  endforeach
endforeach

folders = [
  'unit',
  'collectives',
  'nccl',
  'mpi',
  'bootstrap',
  'failures',
  'report',
  'simulator',
  'kernels',
  'compile_fail',
  'integration/buffers',
  'integration/plugins',
  'integration/releases',
  'bench',
]
runs_by_folder = {'examples': runs}
foreach folder : folders
  runs = []
  subdir(folder)
  runs_by_folder += {folder: runs}
endforeach

run_test = files('../tools/run_test.py')
known_keys = [
  'name', 'program', 'ranks', 'mpirun', 'gpu', 'env', 'args', 'timeout', 'may_die', 'tap', 'bundle', 'data',
  'threaded',
]
foreach folder, folder_runs : runs_by_folder
  foreach run : folder_runs
    foreach key : run.keys()
      assert(key in known_keys, 'the run "@0@" has an unknown key "@1@"'.format(run['name'], key))
    endforeach

    use_mpirun = run.get('mpirun', false)
    device = run.get('gpu', 'ranks' in run and not use_mpirun ? 'any' : 'none')
    timeout = run.get('timeout', 120)
    options = ['--gpu', device, '--timeout', timeout.to_string()]
    options += use_mpirun ? ['--mpirun'] : []
    options += run.get('tap', false) ? ['--tap'] : []
    options += 'may_die' in run ? ['--may-die', run['may_die'].to_string()] : []
    if device in ['any', 'simulator']
      options += ['--simulator', simulator]
    endif
    foreach key, value : run.get('env', {})
      options += ['--env', '@0@=@1@'.format(key, value)]
    endforeach
    foreach path : run.get('data', [])
      options += ['--data', path]
    endforeach

    command = [run['program'], run.get('args', [])]
    if is_disabler(run['program'])
      options = ['--skip', 'needs Catch2, MPI, yaml-cpp, Eigen, DLPack, NVTX, zstd, LZ4, nvcc or clang, and one was not found']
      command = ['false']
    endif

    # Meson cannot ask for a value's type, so compare the text.
    bundled = run.get('bundle', false)
    bundle_all = '@0@'.format(bundled) == 'true'
    bundle_some = '@0@'.format(bundled).startswith('[') ? bundled : []

    suites = folder.split('/') + (run.get('threaded', false) ? ['threaded'] : [])
    foreach ranks : run.get('ranks', [0])
      name = ranks == 0 ? run['name'] : '@0@-@1@'.format(run['name'], ranks)
      test(
        name,
        python,
        args: [run_test, '--name', name, '--ranks', ranks.to_string(), options, '--', command],
        suite: suites + (bundle_all or ranks in bundle_some ? ['bundle'] : []),
        protocol: 'tap',
        # The longest start first, so that none is left to run alone at the end.
        priority: folder in ['bootstrap', 'compile_fail', 'failures', 'unit'] ? 1 : 0,
        workdir: meson.project_source_root(),
        # The runner enforces the limit, so that it can say which case hung.
        timeout: 0,
      )
    endforeach
  endforeach
endforeach
