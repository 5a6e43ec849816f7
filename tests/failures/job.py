"""Listens to a job of processes that use events.hpp."""

from __future__ import annotations

import contextlib
import io
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "simulator/launcher"))
sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tools"))

from launching import jobs
from launching.children import Child
from launching.modes import SHARED_GPU_VARIABLES
from running.cases import run_cases

IS_SIMULATED = os.environ.get("SPANCL_TEST_MODE", "simulator") == "simulator"
# A real GPU takes a second or two to make a communicator, and its ranks need much more memory.
SLOWNESS = float(os.environ.get("SPANCL_TEST_TIMEOUT_FACTOR", "1")) * (1 if IS_SIMULATED else 3)
TIMEOUT = 2 * SLOWNESS
# A survivor that has not exited this long after its job began counts as hung.
BOUND = 20 * SLOWNESS
JOBS_AT_ONCE = 8 if IS_SIMULATED else 2
# The driver's cache would count as a file left behind.
ON_A_GPU = {**SHARED_GPU_VARIABLES, "CUDA_CACHE_DISABLE": 1}


def marked_line(source: Path, mark: str) -> str:
    """The place of the source line that ends in the comment `mark`."""
    lines = source.read_text(encoding="utf-8").splitlines()
    (number,) = (n for n, text in enumerate(lines, start=1) if text.endswith(f"  // {mark}"))
    return f"{source.name}:{number}"


@dataclass(frozen=True)
class Fault:
    victim: int
    fate: str = "kill"
    point: int = 0
    delay_us: int = 0

    def words(self) -> list[str]:
        return [str(self.victim), self.fate, str(self.point), str(self.delay_us)]

    def survivors(self, size: int) -> list[int]:
        return [r for r in range(size) if r != self.victim or self.fate not in ("kill", "stop")]


@dataclass
class Rank:
    """What one process said, as (event, time, text), and when it was seen to have exited."""

    events: list[tuple[str, float, str]] = field(default_factory=list)
    stderr: str = ""
    ended: float | None = None

    def said(self, event: str) -> list[str]:
        return [text for name, _, text in self.events if name == event]

    def time_of(self, event: str) -> float | None:
        return next((when for name, when, _ in self.events if name == event), None)


class Job:
    """Running processes. Leaving the `with` block kills them, and requires that no file is left."""

    def __init__(
        self,
        command: list[str],
        size: int,
        variables: Mapping[str, object] | None = None,
        own_hosts: bool = False,
    ) -> None:
        self.ranks = [Rank() for _ in range(size)]
        self._command = command
        self._variables = variables or {}
        self._own_hosts = own_hosts or not IS_SIMULATED
        self._processes: list[Child] = []
        self._listeners: list[threading.Thread] = []
        self._waiting: set[int] = set()
        self._lock = threading.Lock()
        self._cleanup = contextlib.ExitStack()

    def __repr__(self) -> str:
        return "\n".join(f"rank {number}: {rank}" for number, rank in enumerate(self.ranks))

    def __enter__(self) -> Job:
        self._folder = self._cleanup.enter_context(tempfile.TemporaryDirectory())
        # Bound but not listening, so that rank 0 can have the port and no other job gets it.
        reservation = self._cleanup.enter_context(socket.socket())
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind(("127.0.0.1", 0))
        variables = {
            "SPANCL_TIMEOUT": TIMEOUT,
            **dict.fromkeys(("HOME", "TMPDIR", "XDG_RUNTIME_DIR"), self._folder),
            **({} if IS_SIMULATED else ON_A_GPU),
            **self._variables,
        }
        job = jobs.Job(self._command, None, variables={k: str(v) for k, v in variables.items()})
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        port = reservation.getsockname()[1]
        for number, rank in enumerate(job.under_launcher(len(self.ranks), port=port)):
            env = {**rank.env, "NCCL_HOSTID": str(self._own_hosts * number)}
            self._processes.append(Child(rank.command, env, cwd=self._folder, **pipes))
        for number in range(len(self.ranks)):
            self._listeners.append(threading.Thread(target=self._listen, args=(number,)))
            self._listeners[-1].start()
        self._limit = time.monotonic() + BOUND
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        with self._cleanup:
            for process in self._processes:
                process.kill()
            for listener in self._listeners:
                listener.join()
            left = list(Path(self._folder).iterdir())
        assert failure or not left, f"files are left: {left}"

    def findings(self) -> list[str]:
        """What the library has printed on any rank's standard error."""
        return [text for rank in self.ranks for text in rank.stderr.split("spancl: ")[1:]]

    def wait_until(self, condition: Callable[[], object]) -> None:
        while not condition():
            assert time.monotonic() < self._limit, f"hung:\n{self}"
            time.sleep(0.02)

    def wait_for_exit(self, numbers: Sequence[int] | None = None, exact: bool = True) -> list[int]:
        """The exit statuses. With `exact`, no rank may have seen wrong data."""
        numbers = range(len(self.ranks)) if numbers is None else numbers
        self.wait_until(lambda: all(self.ranks[number].ended for number in numbers))
        statuses = [self._processes[number].wait() for number in numbers]
        left = [number for number in numbers if self._processes[number].left_a_process()]
        assert not left, f"ranks {left} left a process:\n{self}"
        assert not (exact and any(r.said("wrong") for r in self.ranks)), f"wrong data:\n{self}"
        return statuses

    def signal(self, number: int, which: int) -> None:
        self._processes[number].send_signal(which)

    def release(self, number: int) -> None:
        """Lets one rank leave `meet` by itself."""
        self.wait_until(lambda: number in self._waiting)
        with self._lock:
            self._let_go({number})

    def _let_go(self, numbers: set[int]) -> None:
        self._waiting = self._waiting - numbers
        for number in numbers:
            stdin = self._processes[number].stdin
            assert stdin
            with contextlib.suppress(BrokenPipeError):
                os.write(stdin.fileno(), b"\n")

    def _arrive(self, numbers: set[int]) -> None:
        with self._lock:
            self._waiting = self._waiting | numbers
            if all(rank.ended or number in self._waiting for number, rank in enumerate(self.ranks)):
                self._let_go(self._waiting)

    def _listen(self, number: int) -> None:
        process, rank = self._processes[number], self.ranks[number]
        assert process.stdout

        def read_stderr() -> None:
            assert process.stderr
            while text := os.read(process.stderr.fileno(), 1 << 16):
                rank.stderr += text.decode(errors="replace")

        reader = threading.Thread(target=read_stderr)
        reader.start()
        for line in io.BufferedReader(process.stdout):
            event, when, text = line.decode().rstrip("\n").split(" ", 2)
            rank.events.append((event, float(when), text.replace("\t", "\n")))
            if event == "meet":
                self._arrive({number})
        reader.join()
        rank.ended = time.monotonic()
        self._arrive(set())


def run_job(
    program: str,
    script: str,
    size: int,
    fault: Fault | None = None,
    variables: Mapping[str, object] | None = None,
    own_hosts: bool = False,
) -> list[Rank]:
    """Requires that all but the victim exit normally, with no wrong data and nothing left over."""
    survivors = fault.survivors(size) if fault else list(range(size))
    with Job(
        [program, script, *(fault.words() if fault else [])], size, variables, own_hosts
    ) as job:
        assert not any(job.wait_for_exit(survivors)), job
    return job.ranks


def run_checks(checks: Mapping[str, Callable[[], None]], at_once: int = JOBS_AT_ONCE) -> int:
    return run_cases(checks, at_once)
