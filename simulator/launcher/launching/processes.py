"""Starts a job's processes, waits for them, and leaves none behind."""

from __future__ import annotations

import contextlib
import math
import signal
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from launching.children import POLL_SECONDS, Child, exit_on_signals, terminate

SECONDS_TO_REPORT = 10  # What the other processes get once one has failed.


@dataclass(frozen=True)
class Process:
    label: str
    command: Sequence[str]
    env: Mapping[str, str]
    may_die: bool = False


def _start(process: Process, log: Path | None) -> Child:
    with log.open("wb") if log else contextlib.nullcontext() as output:
        try:
            return Child(process.command, process.env, stdout=output, stderr=output)
        except OSError as error:
            sys.exit(f"cannot start {process.command[0]}: {error.strerror}")


def _fault(child: Child) -> str | None:
    """None while it runs, empty after a success."""
    status = child.status()
    if status is None:
        return None
    if status < 0:
        return f"was killed by signal {-status} ({signal.strsignal(-status)})"
    return f"exited with status {status}" if status else ""


def _wait(children: Mapping[str, Child], timeout: float) -> list[str]:
    running = dict(children)
    faults = []
    deadline = time.monotonic() + timeout
    why_late = f"at the time limit of {timeout:g} s"
    while running and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)
        for label, child in list(running.items()):
            fault = _fault(child)
            if fault is not None:
                del running[label]
            if fault:
                faults.append(f"{label} {fault}")
                if time.monotonic() + SECONDS_TO_REPORT < deadline:
                    deadline = time.monotonic() + SECONDS_TO_REPORT
                    why_late = f"{SECONDS_TO_REPORT} s after {label} failed"
    return faults + [f"{label} was still running {why_late}" for label in running]


def run(
    processes: Sequence[Process], timeout: float = math.inf, log_dir: Path | None = None
) -> list[str]:
    """Returns what went wrong, the earliest first. Output goes to log_dir/LABEL, or through."""
    exit_on_signals()
    children = {}
    try:
        for process in processes:
            children[process.label] = _start(process, log_dir / process.label if log_dir else None)
        return _wait({p.label: children[p.label] for p in processes if not p.may_die}, timeout)
    finally:
        terminate(list(children.values()))
