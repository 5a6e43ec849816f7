#!/usr/bin/env python3
"""Starts N ranks of a program on this machine, with torchrun's variables set or under mpirun.

They get a GPU each if there are enough, else share one, else run on the simulator;
SPANCL_TEST_MODE=gpu-per-rank, shared-gpu or simulator chooses instead, and tells the ranks.
When a rank fails, the others get ten seconds to report before they are ended.
Standard output holds only what the ranks print.
"""

from __future__ import annotations

import argparse
import math
import os
import sys
from collections.abc import Callable
from pathlib import Path

from launching import processes
from launching.jobs import Job
from launching.modes import Mode, choose_mode

SIMULATED_GPUS = 8  # The simulator's default.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-n", "--ranks", type=int, required=True, metavar="N")
    parser.add_argument("--mpirun", action="store_true", help="for a program that uses MPI")
    parser.add_argument("--may-die", type=int, metavar="RANK", help="ignore how this rank ends")
    parser.add_argument("--timeout", type=float, default=math.inf, metavar="SECONDS")
    parser.add_argument("--simulator", type=Path, metavar="LIBRARY", help="libspancl_sim.so")
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="PROGRAM [ARGUMENT...]")


def launch(args: argparse.Namespace, default_simulator: Callable[[], Path] | None = None) -> int:
    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not command:
        sys.exit("launch: name the program to start, after the options")
    if args.ranks < 1:
        sys.exit(f"launch: -n is {args.ranks}, but a job needs at least one rank")
    if not args.timeout > 0:
        sys.exit(f"launch: --timeout is {args.timeout:g}, but must be positive")
    if args.may_die is not None and args.mpirun:
        sys.exit("launch: --may-die cannot go with --mpirun, which ends a job that loses a rank")
    if args.may_die is not None and (args.ranks == 1 or args.may_die not in range(args.ranks)):
        sys.exit(f"launch: --may-die must name one of the {args.ranks} ranks, and leave another")

    mode = choose_mode(args.ranks, args.mpirun)
    simulator = args.simulator
    if mode is Mode.SIMULATOR and default_simulator and not simulator:
        simulator = default_simulator()
    variables = {}
    if args.ranks > SIMULATED_GPUS and not os.environ.get("SPANCL_SIM_DEVICES"):
        variables["SPANCL_SIM_DEVICES"] = str(args.ranks)
    job = Job(command, mode, simulator, variables)
    if args.mpirun:
        ranks = job.under_mpirun(args.ranks)
    else:
        ranks = job.under_launcher(args.ranks, args.may_die)
    print(f"launch: {args.ranks} rank(s); mode: {mode.describe()}", file=sys.stderr)
    faults = processes.run(ranks, args.timeout)
    for fault in faults:
        print(f"launch: {fault}", file=sys.stderr)
    return int(bool(faults))


def main(default_simulator: Callable[[], Path] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser)
    return launch(parser.parse_args(), default_simulator)


if __name__ == "__main__":
    sys.exit(main())
