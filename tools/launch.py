#!/usr/bin/env python3
"""Starts N ranks of a program on this machine, with torchrun's variables set.

They get a GPU each if there are enough, else share one, else run on the simulator;
SPANCL_TEST_MODE=gpu-per-rank, shared-gpu or simulator chooses instead, and tells the ranks.
When a rank fails, the others get ten seconds to report before they are ended.
"""

from __future__ import annotations

import argparse
import math
import sys
from collections.abc import Callable
from pathlib import Path

from running import processes
from running.jobs import Job
from running.modes import Mode, choose_mode


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-n", "--ranks", type=int, required=True, metavar="N")
    parser.add_argument("--may-die", type=int, metavar="RANK", help="ignore how this rank ends")
    parser.add_argument("--timeout", type=float, default=math.inf, metavar="SECONDS")
    parser.add_argument("--simulator", type=Path, metavar="LIBRARY", help="libspancl_sim.so")
    parser.add_argument("program")
    parser.add_argument("arguments", nargs=argparse.REMAINDER)


def launch(args: argparse.Namespace, build_simulator: Callable[[], Path] | None = None) -> int:
    if args.ranks < 1:
        sys.exit(f"launch: -n is {args.ranks}, but a job needs at least one rank")
    if args.may_die is not None and (args.ranks == 1 or args.may_die not in range(args.ranks)):
        sys.exit(f"launch: --may-die must name one of the {args.ranks} ranks, and leave another")

    mode = choose_mode(args.ranks)
    simulator = args.simulator
    if mode is Mode.SIMULATOR and build_simulator and not simulator:
        simulator = build_simulator()
    job = Job([args.program, *args.arguments], mode, simulator)
    ranks = job.under_launcher(args.ranks, args.may_die)
    print(f"launch: {args.ranks} rank(s); mode: {mode.describe()}", file=sys.stderr)
    faults = processes.run(ranks, args.timeout)
    for fault in faults:
        print(f"launch: {fault}", file=sys.stderr)
    return int(bool(faults))


if __name__ == "__main__":
    command_line = argparse.ArgumentParser(description=__doc__)
    add_arguments(command_line)
    sys.exit(launch(command_line.parse_args()))
