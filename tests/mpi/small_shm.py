"""Runs the cases that fill /dev/shm, on two ranks that have one of 64 MB to themselves.

Usage: small_shm.py PROGRAM
"""

from __future__ import annotations

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "simulator/launcher"))

from launching.jobs import Job

NAME = "a small /dev/shm"
MOUNT = 'mount -t tmpfs -o size=64m tmpfs /dev/shm && exec "$@"'
ISOLATED = ["unshare", "--map-root-user", "--mount", "sh", "-c", MOUNT, "sh"]


def main() -> int:
    if not shutil.which("unshare") or subprocess.call([*ISOLATED, "true"]) != 0:
        print(f"ok - {NAME} # SKIP a mount namespace cannot be made here")
        return 0
    (mpirun,) = Job([sys.argv[1], "[small-shm]"], None).under_mpirun(2)
    # Open MPI reserves nothing, so its own segments would fault in a full /dev/shm.
    with tempfile.TemporaryDirectory() as folder:
        places = {f"OMPI_MCA_btl_{name}_backing_directory": folder for name in ("vader", "sm")}
        env = {**mpirun.env, **places, "TEST_OWNS_DEV_SHM": "1"}
        status = subprocess.call([*ISOLATED, *mpirun.command], env=env, stdout=sys.stderr)
    print(f"{'ok' if status == 0 else 'not ok'} - {NAME}")
    return status


if __name__ == "__main__":
    sys.exit(main())
