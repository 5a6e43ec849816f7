"""A program with CUDA's static runtime is told the flag that the simulator needs."""

import subprocess
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "simulator/launcher"))
sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tools"))

from running.cases import run_cases


def test_the_flag_is_named():
    done = subprocess.run([sys.argv[1]], capture_output=True, text=True, timeout=60)
    assert done.returncode != 0
    assert "this program is linked with CUDA's static runtime" in done.stderr
    assert "nvcc -cudart=shared" in done.stderr


if __name__ == "__main__":
    sys.exit(run_cases({"the flag is named": test_the_flag_is_named}))
