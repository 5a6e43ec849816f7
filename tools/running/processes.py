"""Starts a job's processes, waits for them, and leaves none behind."""

from __future__ import annotations

import contextlib
import ctypes
import math
import os
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

SECONDS_TO_REPORT = 10  # What the other processes get once one has failed.
SECONDS_TO_TERMINATE = 2  # Between SIGTERM and SIGKILL; mpirun ends its ranks in this time.
POLL_SECONDS = 0.01
PR_SET_PDEATHSIG = 1


@dataclass(frozen=True)
class Process:
    label: str
    command: Sequence[str]
    env: Mapping[str, str]
    may_die: bool = False


def _die_with_parent() -> None:
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


def _start(process: Process, log: Path | None) -> subprocess.Popen[bytes]:
    with log.open("wb") if log else contextlib.nullcontext() as output:
        try:
            return subprocess.Popen(
                process.command,
                env=process.env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,  # So that its own children can be ended with it.
                preexec_fn=_die_with_parent,
            )
        except OSError as error:
            sys.exit(f"cannot start {process.command[0]}: {error.strerror}")


def _fault(child: subprocess.Popen[bytes]) -> str | None:
    """None while it runs, empty after a success. It is not reaped, so its id stays ours."""
    status = os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    if status is None:
        return None
    if status.si_code != os.CLD_EXITED:
        return f"was killed by signal {status.si_status} ({signal.strsignal(status.si_status)})"
    return f"exited with status {status.si_status}" if status.si_status else ""


def _end(children: Sequence[subprocess.Popen[bytes]]) -> None:
    def send(number: signal.Signals) -> None:
        for child in children:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, number)

    send(signal.SIGTERM)
    send(signal.SIGCONT)
    deadline = time.monotonic() + SECONDS_TO_TERMINATE
    while time.monotonic() < deadline and any(_fault(child) is None for child in children):
        time.sleep(POLL_SECONDS)
    send(signal.SIGKILL)
    for child in children:
        child.wait()


def _wait(children: Mapping[str, subprocess.Popen[bytes]], timeout: float) -> list[str]:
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
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    children = {}
    try:
        for process in processes:
            children[process.label] = _start(process, log_dir / process.label if log_dir else None)
        return _wait({p.label: children[p.label] for p in processes if not p.may_die}, timeout)
    finally:
        _end(list(children.values()))
