"""./dev bench: builds tests/bench optimised, and hands over to its run.py."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Sequence

from developing import needs
from developing.build import Build
from developing.project import ROOT

VALGRIND = needs.program("valgrind", "apt install valgrind")


def bench(arguments: Sequence[str]) -> int:
    """run.py finds the optimised build in SPANCL_BUILD_DIR, and can import from tools/."""
    build = Build("-bench", "-Doptimization=2", "-Db_ndebug=true")
    if list(arguments) != ["host"]:  # That part builds its own programs, one for each MPI.
        needs.provide(optional=[VALGRIND])
        build.compile(each for each in build.targets_in("tests/bench") if each.name != "host")
        build.simulator()
    env = {**os.environ, "SPANCL_BUILD_DIR": str(build.dir), "PYTHONPATH": str(ROOT / "tools")}
    command = [sys.executable, str(ROOT / "tests/bench/run.py"), *arguments]
    return subprocess.run(command, cwd=ROOT, env=env, check=False).returncode
