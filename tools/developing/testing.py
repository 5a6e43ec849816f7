"""./dev test and ./dev run."""

from __future__ import annotations

import fnmatch
import json
import math
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Sequence

import run_test
from developing import needs
from developing.build import Build, Test
from developing.project import ROOT, TEST_JOBS, note
from launching import processes
from launching.modes import Mode, choose_mode
from running.results import print_summary, results_of_test


def _matches(test: Test, pattern: str) -> bool:
    names = [test.name, re.sub(r"-\d+$", "", test.name), *test.suites]
    return bool(fnmatch.filter(names, pattern))


def select(tests: Sequence[Test], patterns: Sequence[str]) -> list[Test]:
    for pattern in patterns:
        if not any(_matches(test, pattern) for test in tests):
            sys.exit(f"dev: nothing is called '{pattern}'. There are: {_names(tests)}")
    return [test for test in tests if not patterns or any(_matches(test, p) for p in patterns)]


def _names(tests: Sequence[Test]) -> str:
    return " ".join(test.name for test in tests)


def _is_skipped(test: Test) -> bool:
    return bool(run_test.reason_to_skip(run_test.parse_arguments(test.runner_arguments)))


def run_tests(build: Build, tests: Sequence[Test], program_arguments: Sequence[str] = ()) -> int:
    needs.provide(needs.CATCH2)
    build.compile(target for test in tests if not _is_skipped(test) for target in test.targets)

    mode = choose_mode(1)
    note(f"testing on {mode.describe()}")
    log = build.dir / "meson-logs/testlog.json"
    log.unlink(missing_ok=True)
    command = ["meson", "test", "-C", str(build.dir), "--no-rebuild", "--print-errorlogs"]
    # Jobs that share GPUs can starve each other.
    command += [f"--num-processes={TEST_JOBS if mode is Mode.SIMULATOR else 1}"]
    command += [f"--test-args={shlex.join(program_arguments)}"]
    status = subprocess.run([*command, *(test.name for test in tests)], check=False).returncode
    if not log.is_file():
        return status or 1

    results = []
    for entry in map(json.loads, log.read_text().splitlines()):
        name = entry["name"].rpartition(" / ")[2].rpartition(":")[2]
        results += results_of_test(name, entry["stdout"], entry["result"] in ("OK", "SKIP"))
    return print_summary(results) or status


def test(
    patterns: Sequence[str], left_out: Sequence[str], cases: str | None, only_list: bool
) -> int:
    build = Build()
    tests = select(build.tests(), patterns)
    tests = [test for test in tests if not any(_matches(test, each) for each in left_out)]
    if not tests:
        sys.exit("dev: no test is left to run")
    if only_list:
        print(*(f"{test.name:32} {' '.join(test.suites)}" for test in tests), sep="\n")
        return 0
    return run_tests(build, tests, [cases] if cases else [])


def run_example(name: str, ranks: int | None) -> int:
    """Starts an example as its test does, but with its output passed through."""
    build = Build()
    example = select([test for test in build.tests() if "examples" in test.suites], [name])[-1]
    args = run_test.parse_arguments(example.runner_arguments)
    args.ranks = ranks or args.ranks
    if reason := run_test.reason_to_skip(args):
        sys.exit(f"dev: {name} {reason}")
    build.compile(example.targets)

    mode = run_test.mode_of(args)
    note(f"{name} on {max(args.ranks, 1)} rank(s); mode: {mode.describe() if mode else 'the CPU'}")
    os.chdir(ROOT)
    faults = processes.run(run_test.processes_of(args), math.inf)
    for fault in faults:
        note(fault)
    return int(bool(faults))
