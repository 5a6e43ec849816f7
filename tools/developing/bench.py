"""./dev bench: sets up an optimised build, and hands over to tests/bench/run.py."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Sequence

from developing.build import Build
from developing.project import LAUNCHER, ROOT


def bench(arguments: Sequence[str]) -> int:
    """run.py finds the optimised build in SPANCL_BUILD_DIR, and can import what ./dev can."""
    build = Build("-bench", "-Doptimization=2", "-Db_ndebug=true")
    modules = f"{ROOT / 'tools'}:{LAUNCHER.parent}"
    env = {**os.environ, "SPANCL_BUILD_DIR": str(build.dir), "PYTHONPATH": modules}
    command = [sys.executable, str(ROOT / "tests/bench/run.py"), *arguments]
    return subprocess.run(command, cwd=ROOT, env=env, check=False).returncode
