"""Runs the tests of a GPU bundle against this machine's NCCL, within a fixed time.

It needs Python 3.9, an NVIDIA driver and NCCL, which may be a pip wheel's. NCCL_ROOT picks one.
"""

from __future__ import annotations

import argparse
import contextlib
import ctypes
import fnmatch
import functools
import io
import json
import multiprocessing
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "simulator/launcher"))

import locate
import run_test
from launching.children import SECONDS_TO_TERMINATE
from launching.modes import Mode, choose_mode, gpu_count
from running.results import Outcome, Result, any_failed, print_summary

BUNDLE = Path(__file__).resolve().parents[1]
# Most of the time goes on making communicators, which leaves the GPU idle.
TESTS_AT_ONCE = 3


def _add_library_folder(folder: Path) -> None:
    folders = [str(folder), os.environ.get("LD_LIBRARY_PATH", "")]
    os.environ["LD_LIBRARY_PATH"] = ":".join(filter(None, folders))


def _ldd() -> str:
    """What the loader makes of the bundle's programs."""
    programs = [str(path) for path in (BUNDLE / "bin").rglob("*") if path.is_file()]
    done = subprocess.run(["ldd", *programs], capture_output=True, text=True, check=False)
    return done.stdout + done.stderr


def _version_of(nccl: str) -> str:
    code = ctypes.c_int(0)
    try:
        ctypes.CDLL(nccl).ncclGetVersion(ctypes.byref(code))
    except OSError:  # It may need libraries that only the tests are pointed at.
        return "of an unknown version"
    return f"{code.value // 10000}.{code.value // 100 % 100}.{code.value % 100}"


def prepare_libraries() -> None:
    """Prefers the machine's libstdc++, which its NCCL may depend on, unless it is too old."""
    if "libnccl.so.2 => not found" in _ldd() or {"NCCL_ROOT", "NCCL_HOME"} & os.environ.keys():
        roots = locate.nccl_roots(locate.toolkit_roots())
        nccl = next(filter(None, (locate.library_under(r, "libnccl.so.2") for r in roots)), None)
        if not nccl:
            sys.exit("NCCL was not found: set NCCL_ROOT to the folder that holds lib/libnccl.so.2")
        _add_library_folder(nccl.parent)
    _add_library_folder(BUNDLE / "lib")
    if re.search(r"lib(stdc\+\+|gcc_s)\.so.*not found", _ldd()):
        _add_library_folder(BUNDLE / "lib/fallback")

    loaded = _ldd()
    if problems := sorted({line.strip() for line in loaded.splitlines() if "not found" in line}):
        sys.exit("\n".join(["The programs cannot start on this machine:", *problems]))
    for library in set(re.findall(r"libnccl\.so\.2 => (\S+)", loaded)):
        print(f"NCCL {_version_of(library)}: {library}", flush=True)


def run_one(test: argparse.Namespace, deadline: float, verbose: bool) -> list[Result]:
    started = time.monotonic()
    seconds_left = deadline - started - SECONDS_TO_TERMINATE
    if seconds_left < 1:
        return [Result(f"{test.name}: no time was left to run it; raise --seconds", Outcome.FAILED)]
    test.timeout = min(test.timeout, seconds_left)
    with contextlib.redirect_stderr(io.StringIO()) as output:
        results = run_test.run_test(test)
    mode = run_test.mode_of(test)
    ran = any(result.outcome is not Outcome.SKIPPED for result in results)
    verdict = "FAILED" if any_failed(results) else "ok" if ran else "skipped"
    seconds = time.monotonic() - started
    report = f"{test.name:32} {mode.value if mode else '':12} {verdict:7} {seconds:5.1f} s"
    if any_failed(results) and seconds >= seconds_left:
        report += ", when the whole run's time was up; raise --seconds"
    if verbose or any_failed(results):
        report += "\n" + output.getvalue()
    print(report, flush=True)
    return [Result(f"{test.name}: {r.name}", r.outcome, r.reason) for r in results]


def main() -> int:
    parser = argparse.ArgumentParser(prog="run", description=__doc__)
    parser.add_argument("names", nargs="*", help="patterns for the tests to run; all by default")
    parser.add_argument("--seconds", type=float, default=470, help="the limit for the whole run")
    parser.add_argument(
        "--verbose",
        action="store_true",
        help="show what passing tests print, and run one at a time so that their timings count",
    )
    args = parser.parse_args()
    deadline = time.monotonic() + args.seconds

    if choose_mode(1) is Mode.SIMULATOR and "SPANCL_TEST_MODE" not in os.environ:
        sys.exit("No GPU was found. To try the bundle without one, set SPANCL_TEST_MODE=simulator.")
    print("GPUs:", gpu_count())
    os.chdir(BUNDLE)
    shutil.unpack_archive("bin.tar.gz")
    prepare_libraries()

    tests = list(map(run_test.parse_arguments, json.loads(Path("tests.json").read_text())))
    tests = [t for t in tests if any(fnmatch.fnmatch(t.name, p) for p in args.names or ["*"])]
    if not tests:
        sys.exit("No test has such a name; tests.json lists them.")
    # The slowest have the longest limits. They start first, so that none runs alone at the end.
    tests.sort(key=lambda test: -test.timeout)
    run = functools.partial(run_one, deadline=deadline, verbose=args.verbose)
    with multiprocessing.Pool(1 if args.verbose else TESTS_AT_ONCE) as pool:
        results = [result for of_test in pool.imap(run, tests) for result in of_test]
        # Leaving the block would send SIGTERM, whose handler an idle worker may never get to run.
        pool.close()
        pool.join()
    return print_summary(results)


if __name__ == "__main__":
    sys.exit(main())
