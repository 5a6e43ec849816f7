"""For tests that start processes one by one, and talk to each in lines."""

from __future__ import annotations

import functools
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "simulator/launcher"))
sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tools"))

from launching.children import Child, kill_all
from launching.jobs import free_port
from running.cases import run_cases
from running.results import Outcome, Result, print_tap

__all__ = ["Process", "expect", "free_port", "run_tests", "wait_until"]

PATIENCE = 60


class Process(Child):
    """It is killed at the end of its test."""

    def __init__(self, command: Sequence[str], variables: Mapping[str, object]) -> None:
        given = {name: str(value) for name, value in variables.items()}
        env = {**os.environ, "SPANCL_TIMEOUT": str(PATIENCE), **given}
        pipe = subprocess.PIPE
        super().__init__(command, env, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT)

    def line(self) -> str:
        assert self.stdout
        return bytes(self.stdout.readline()).decode().rstrip()

    def tell(self) -> None:
        assert self.stdin
        self.stdin.write(b"\n")

    def ask(self) -> str:
        self.tell()
        return self.line()

    def output(self) -> str:
        """Waits for the end, and returns what is left to read."""
        return self.communicate(timeout=2 * PATIENCE)[0].decode().rstrip()

    def stop(self) -> None:
        self.send_signal(signal.SIGSTOP)
        os.waitpid(self.pid, os.WUNTRACED)

    def resume(self) -> None:
        self.send_signal(signal.SIGCONT)


def expect(text: str, *parts: str) -> None:
    assert all(part in text for part in parts), f"expected {parts} in:\n{text}"


def wait_until(condition: Callable[[], bool]) -> None:
    end = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < end, "waited in vain"
        time.sleep(0.01)


def _run_alone(test: Callable[[], None]) -> None:
    try:
        test()
    finally:
        kill_all()


def run_tests(tests: Sequence[Callable[[], None]], reason_to_skip: str = "") -> int:
    """Runs the tests whose names contain one of the arguments after the first, or all."""
    words = sys.argv[2:] or [""]
    cases = {
        test.__name__.replace("_", " "): functools.partial(_run_alone, test)
        for test in tests
        if any(word in test.__name__ for word in words)
    }
    if reason_to_skip:
        return print_tap([Result(name, Outcome.SKIPPED, reason_to_skip) for name in cases])
    return run_cases(cases)
