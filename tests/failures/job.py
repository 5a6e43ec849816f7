"""Runs a job of rank.cpp's processes to its end, and runs many such checks at once as TAP."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import traceback
import uuid
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tools"))

from running.modes import SHARED_GPU_VARIABLES

IS_SIMULATED = os.environ.get("SPANCL_TEST_MODE", "simulator") == "simulator"
# A real GPU takes a second or two to make a communicator, and its ranks need much more memory.
SLOWNESS = float(os.environ.get("SPANCL_TEST_TIMEOUT_FACTOR", "1")) * (1 if IS_SIMULATED else 3)
TIMEOUT = 2 * SLOWNESS
# A survivor that has not exited this long after its job began counts as hung.
BOUND = 20 * SLOWNESS
JOBS_AT_ONCE = 8 if IS_SIMULATED else 2
# The driver's cache would count as a file left behind.
ON_A_GPU = {**SHARED_GPU_VARIABLES, "CUDA_CACHE_DISABLE": 1}

_alive: set[subprocess.Popen[bytes]] = set()


@dataclass(frozen=True)
class Fault:
    victim: int
    fate: str = "kill"
    point: int = 0
    delay_us: int = 0


@dataclass
class Rank:
    """What one process said, as (event, time, text), and when it was seen to have exited."""

    events: list[tuple[str, float, str]] = field(default_factory=list)
    ended: float | None = None

    def said(self, event: str) -> list[str]:
        return [text for name, _, text in self.events if name == event]

    def time_of(self, event: str) -> float | None:
        return next((when for name, when, _ in self.events if name == event), None)


def _listen(process: subprocess.Popen[bytes], rank: Rank, gate: threading.Barrier) -> None:
    assert process.stdin and process.stdout
    for line in process.stdout:
        event, when, text = line.decode().rstrip("\n").split(" ", 2)
        rank.events.append((event, float(when), text))
        if event in ("ready", "warm"):
            with contextlib.suppress(threading.BrokenBarrierError):
                gate.wait(BOUND)
            os.write(process.stdin.fileno(), b"\n")
    gate.abort()
    rank.ended = time.monotonic()


def run_job(
    program: str,
    script: str,
    size: int,
    fault: Fault | None = None,
    variables: Mapping[str, object] | None = None,
    own_hosts: bool = False,
) -> list[Rank]:
    """Requires that all but the victim exit normally, with no wrong data and nothing left over."""
    command = [program, script]
    if fault:
        command += [str(fault.victim), fault.fate, str(fault.point), str(fault.delay_us)]
    own_hosts = own_hosts or not IS_SIMULATED
    ranks = [Rank() for _ in range(size)]
    survivors = [r for r in range(size) if not fault or r != fault.victim or fault.fate == "throw"]
    processes = []
    gate = threading.Barrier(size)
    with tempfile.TemporaryDirectory() as folder, socket.socket() as reservation:
        # Bound but not listening, so that rank 0 can have the port and no other job gets it.
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind(("127.0.0.1", 0))
        shared = {
            "WORLD_SIZE": size,
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": reservation.getsockname()[1],
            "TORCHELASTIC_RUN_ID": uuid.uuid4().hex,
            "SPANCL_TIMEOUT": TIMEOUT,
            **dict.fromkeys(("HOME", "TMPDIR", "XDG_RUNTIME_DIR"), folder),
            **({} if IS_SIMULATED else ON_A_GPU),
            **(variables or {}),
        }
        listeners = []
        try:
            for number, rank in enumerate(ranks):
                own = {"RANK": number, "LOCAL_RANK": number, "NCCL_HOSTID": own_hosts * number}
                process = subprocess.Popen(
                    command,
                    env=os.environ | {name: str(value) for name, value in (shared | own).items()},
                    cwd=folder,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    start_new_session=True,
                )
                _alive.add(process)
                processes.append(process)
                listeners.append(threading.Thread(target=_listen, args=(process, rank, gate)))
                listeners[-1].start()
            limit = time.monotonic() + BOUND
            for number in survivors:
                listeners[number].join(max(0, limit - time.monotonic()))
                story = f"rank {number} of {ranks}"
                assert ranks[number].ended, f"hung: {story}"
                assert processes[number].wait() == 0, f"{processes[number].returncode}: {story}"
                assert not _has_members(processes[number].pid), f"a process is left: {story}"
        finally:
            for process in processes:
                process.kill()
                process.wait()
                _alive.discard(process)
            for listener in listeners:
                listener.join()
        assert not any(rank.said("wrong") for rank in ranks), f"wrong data: {ranks}"
        assert not (left := list(Path(folder).iterdir())), f"files are left: {left}"
    return ranks


def _has_members(group: int) -> bool:
    try:
        os.killpg(group, 0)
    except ProcessLookupError:
        return False
    return True


def _give_up(*_: object) -> None:
    for process in list(_alive):
        process.kill()
    os._exit(1)


def run_checks(checks: Mapping[str, Callable[[], None]]) -> int:
    signal.signal(signal.SIGTERM, _give_up)
    signal.signal(signal.SIGINT, _give_up)
    print(f"1..{len(checks)}", flush=True)
    with ThreadPoolExecutor(JOBS_AT_ONCE) as pool:
        outcomes = {name: pool.submit(check) for name, check in checks.items()}
        for number, (name, outcome) in enumerate(outcomes.items(), start=1):
            if failure := outcome.exception():
                traceback.print_exception(type(failure), failure, failure.__traceback__)
            print(f"{'not ok' if failure else 'ok'} {number} - {name}", flush=True)
    return int(any(outcome.exception() for outcome in outcomes.values()))
