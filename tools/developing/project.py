"""Where things are, and how other programs are run."""

from __future__ import annotations

import os
import shlex
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
LAUNCHER = ROOT / "simulator/launcher/launch.py"
BUILD_DIR = Path(os.environ.get("SPANCL_BUILD_DIR") or ROOT / "build/dev").resolve()
DEPS_DIR = Path(os.environ.get("SPANCL_DEPS_DIR") or ROOT / ".deps").resolve()
JOBS = int(os.environ.get("SPANCL_JOBS") or len(os.sched_getaffinity(0)))
# Many tests spend their time waiting for a deadline.
TEST_JOBS = JOBS if os.environ.get("SPANCL_JOBS") else 2 * JOBS


def note(message: str) -> None:
    """Standard output is left to the programs that ./dev runs."""
    print(f"dev: {message}", file=sys.stderr, flush=True)


def run(*command: str | Path) -> None:
    """Shows the command's output on standard error, and exits if it fails."""
    if subprocess.run(command, stdout=sys.stderr, check=False).returncode != 0:
        sys.exit(f"dev: this failed: {shlex.join(map(str, command))}")


def capture(
    *command: str | Path, cwd: Path | None = None, env: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    """Returns both output streams as one. `env` adds to the environment."""
    return subprocess.run(
        command,
        cwd=cwd,
        env={**os.environ, **(env or {})},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        check=False,
    )


def quietly(
    *command: str | Path, cwd: Path | None = None, env: Mapping[str, str] | None = None
) -> str:
    """Returns the command's output, or exits with it if the command fails."""
    done = capture(*command, cwd=cwd, env=env)
    if done.returncode != 0:
        sys.exit(f"{done.stdout}\ndev: this failed: {shlex.join(map(str, command))}")
    return done.stdout


def source_files(*patterns: str) -> list[Path]:
    """The project's own files that match, in any folder."""
    folders = (".ci", "docs", "examples", "include", "packaging", "simulator", "tests", "tools")
    found = {path for each in folders for name in patterns for path in (ROOT / each).rglob(name)}
    found |= {path for name in patterns for path in ROOT.glob(name)}
    generated = {"__pycache__", "build"}
    return sorted(p for p in found if p.is_file() and not generated & {*p.relative_to(ROOT).parts})
