"""Processes that never outlive the program that started them."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from typing import IO

SECONDS_TO_TERMINATE = 2  # Between SIGTERM and SIGKILL; mpirun ends its ranks in this time.
POLL_SECONDS = 0.01
PR_SET_PDEATHSIG = 1

# Looked up here, because the loader is not safe to call between fork and exec.
_prctl = ctypes.CDLL(None).prctl
_started: set[Child] = set()


def _die_with_parent() -> None:
    _prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


class Child(subprocess.Popen[bytes]):
    """The leader of a process group, so that its own children can be ended with it.

    Linux kills it if the thread that started it ends first. Its pipes have no buffer.
    """

    def __init__(
        self,
        command: Sequence[str],
        env: Mapping[str, str],
        *,
        cwd: str | None = None,
        stdin: int = subprocess.DEVNULL,
        stdout: IO[bytes] | int | None = None,
        stderr: IO[bytes] | int | None = None,
    ) -> None:
        super().__init__(
            command,
            bufsize=0,
            env=env,
            cwd=cwd,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            start_new_session=True,
            preexec_fn=_die_with_parent,
        )
        _started.add(self)

    def status(self) -> int | None:
        """Like `poll`, but does not reap it, so the id of its group stays ours."""
        if self.returncode is not None:
            return self.returncode
        ended = os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        if ended is None:
            return None
        return ended.si_status if ended.si_code == os.CLD_EXITED else -ended.si_status

    def signal_group(self, number: int) -> None:
        if self.returncode is None:  # Once it is reaped, the id may be another's.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, number)

    def kill(self) -> None:
        """Kills its whole group, and reaps it."""
        self.signal_group(signal.SIGKILL)
        self.wait()
        _started.discard(self)

    def left_a_process(self) -> bool:
        """Waits for it, and says whether its group still has members."""
        self.wait()
        try:
            os.killpg(self.pid, 0)
        except ProcessLookupError:
            return False
        return True


def terminate(children: Sequence[Child]) -> None:
    """Asks them to end, stopped ones too, and kills what is left a little later."""
    for child in children:
        child.signal_group(signal.SIGTERM)
        child.signal_group(signal.SIGCONT)
    deadline = time.monotonic() + SECONDS_TO_TERMINATE
    while time.monotonic() < deadline and any(child.status() is None for child in children):
        time.sleep(POLL_SECONDS)
    for child in children:
        child.kill()


def kill_all() -> None:
    """Kills every `Child` that this program has started."""
    for child in list(_started):
        child.kill()


def exit_on_signals() -> None:
    """Turns a request to end into `SystemExit`, so that unwinding can end the children."""
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, lambda received, _: sys.exit(128 + received))
