"""A job whose last calls differ must say so once, and fail: last_call.py PROGRAM."""

from __future__ import annotations

import subprocess
import sys
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "simulator/launcher"))
sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tools"))

from launching.jobs import Job
from running.cases import run_cases


def fails(ending: str) -> None:
    (mpirun,) = Job([sys.argv[1], ending], None).under_mpirun(2)
    ended = subprocess.run(
        mpirun.command, env=mpirun.env, capture_output=True, text=True, timeout=60, check=False
    )
    assert ended.returncode == 1, ended
    assert ended.stderr.count("the ranks disagree about call") == 1, ended
    assert "with sum" in ended.stderr and "with maximum" in ended.stderr, ended


if __name__ == "__main__":
    endings = [a + b for a in ("destroyed", "finalized", "mixed") for b in ("", " with a window")]
    sys.exit(run_cases({ending: partial(fails, ending) for ending in endings}, 1))
