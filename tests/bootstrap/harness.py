"""Starts and watches the processes of a test, and prints the results as TAP."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Mapping, Sequence

PATIENCE = 60
_running: list[Process] = []


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


class Process:
    """A process in a group of its own, which is killed at the end of its test."""

    def __init__(self, command: Sequence[str], variables: Mapping[str, object]) -> None:
        given = {name: str(value) for name, value in variables.items()}
        self.process = subprocess.Popen(
            command,
            env={**os.environ, "SPANCL_TIMEOUT": str(PATIENCE), **given},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )
        _running.append(self)

    def line(self) -> str:
        assert self.process.stdout
        return bytes(self.process.stdout.readline()).decode().rstrip()

    def ask(self) -> str:
        assert self.process.stdin
        self.process.stdin.write(b"\n")
        return self.line()

    def output(self) -> str:
        """Waits for the end, and returns what is left to read."""
        return self.process.communicate(timeout=2 * PATIENCE)[0].decode().rstrip()

    def stop(self) -> None:
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)

    def resume(self) -> None:
        self.process.send_signal(signal.SIGCONT)

    def kill(self) -> None:
        if self.process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()


def expect(text: str, *parts: str) -> None:
    assert all(part in text for part in parts), f"expected {parts} in:\n{text}"


def wait_until(condition: Callable[[], bool]) -> None:
    end = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < end, "waited in vain"
        time.sleep(0.01)


def run_tests(tests: Sequence[Callable[[], None]], reason_to_skip: str = "") -> int:
    """Runs the tests whose names contain one of the arguments after the first, or all."""
    words = sys.argv[2:] or [""]
    tests = [test for test in tests if any(word in test.__name__ for word in words)]
    # Unwinding kills what is still running.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    print(f"1..{len(tests)}", flush=True)
    failures = 0
    for number, test in enumerate(tests, start=1):
        status = "ok"
        try:
            if not reason_to_skip:
                test()
        except Exception:
            traceback.print_exc()
            status = "not ok"
            failures += 1
        finally:
            while _running:
                _running.pop().kill()
        skip = f" # SKIP {reason_to_skip}" if reason_to_skip else ""
        print(f"{status} {number} - {test.__name__.replace('_', ' ')}{skip}", flush=True)
    return int(failures > 0)
