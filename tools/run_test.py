"""Runs one test and prints its results as TAP. tests/meson.build explains the options."""

from __future__ import annotations

import argparse
import os
import shlex
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "simulator/launcher"))

from launching import processes
from launching.jobs import Job
from launching.modes import Mode, choose_mode
from running.reports import merge_reports
from running.results import Outcome, Result, any_failed, parse_tap, print_tap


def parse_arguments(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--name", required=True)
    parser.add_argument("--ranks", type=int, default=0, help="0 runs the program alone")
    parser.add_argument("--mpirun", action="store_true")
    parser.add_argument("--gpu", choices=("any", "simulator", "real", "none"), default="none")
    parser.add_argument("--simulator", type=Path)
    parser.add_argument("--env", action="append", default=[], metavar="NAME=VALUE")
    parser.add_argument("--timeout", type=float, default=120)
    parser.add_argument("--may-die", type=int)
    parser.add_argument("--tap", action="store_true")
    parser.add_argument("--data", action="append", default=[], help="for the GPU bundle to carry")
    parser.add_argument("--skip", metavar="REASON")
    parser.add_argument("command", nargs="+")
    return parser.parse_args(arguments)


def mode_of(args: argparse.Namespace) -> Mode | None:
    if args.gpu == "none":
        return None
    if args.gpu == "simulator":
        return Mode.SIMULATOR
    return choose_mode(max(args.ranks, 1), args.mpirun)


def processes_of(args: argparse.Namespace, reports: Path | None = None) -> list[processes.Process]:
    variables = dict(assignment.split("=", 1) for assignment in args.env)
    if reports and not args.tap:
        variables["SPANCL_TEST_REPORTS"] = str(reports)
    interpreter = [sys.executable] if args.command[0].endswith(".py") else []
    command = [*interpreter, os.path.abspath(args.command[0]), *args.command[1:]]
    job = Job(command, mode_of(args), args.simulator, variables)
    if args.ranks == 0:
        return job.alone()
    if args.mpirun:
        return job.under_mpirun(args.ranks)
    return job.under_launcher(args.ranks, args.may_die)


def reason_to_skip(args: argparse.Namespace) -> str | None:
    if args.gpu == "real" and mode_of(args) is Mode.SIMULATOR:
        return "needs a real GPU"
    return str(args.skip) if args.skip else None


def run_test(args: argparse.Namespace) -> list[Result]:
    if reason := reason_to_skip(args):
        return [Result(args.name, Outcome.SKIPPED, reason)]

    timeout = args.timeout * float(os.environ.get("SPANCL_TEST_TIMEOUT_FACTOR", "1"))
    with tempfile.TemporaryDirectory() as logs, tempfile.TemporaryDirectory() as reports:
        faults = processes.run(processes_of(args, Path(reports)), timeout, Path(logs))
        outputs = {log.name: log.read_text(errors="replace") for log in Path(logs).iterdir()}
        written = [path for path in Path(reports).iterdir() if path.name != str(args.may_die)]
        results = parse_tap("".join(outputs.values())) if args.tap else merge_reports(written)

    print("$", shlex.join([*args.env, *args.command]), file=sys.stderr)
    for label, output in sorted(outputs.items()):
        if output.strip():
            print(f"--- {label} ---\n{output.rstrip()}", file=sys.stderr)
    for fault in faults:
        print(fault, file=sys.stderr)

    if faults and not any_failed(results):
        return [*results, Result(args.name, Outcome.FAILED, faults[0])]
    if not results and (args.tap or written):
        return [Result(args.name, Outcome.FAILED, "no case ran")]
    return results or [Result(args.name, Outcome.PASSED)]


if __name__ == "__main__":
    sys.exit(print_tap(run_test(parse_arguments(sys.argv[1:]))))
