"""Installs packages from conda-forge into folders of their own under .deps."""

from __future__ import annotations

import fcntl
import shutil
from collections.abc import Sequence
from pathlib import Path

from developing.project import DEPS_DIR, capture, note


class InstallError(Exception):
    """The packages could not be installed; the message says why."""


def installed(name: str, packages: Sequence[str]) -> Path | None:
    stamp = DEPS_DIR / name / ".packages"
    return stamp.parent if stamp.is_file() and stamp.read_text() == " ".join(packages) else None


def install(name: str, packages: Sequence[str], *options: str) -> Path:
    """Returns the prefix. Does nothing if it already holds these packages."""
    if prefix := installed(name, packages):
        return prefix
    installer = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    if not installer:
        raise InstallError("none of micromamba, mamba and conda is on PATH")

    prefix = DEPS_DIR / name
    DEPS_DIR.mkdir(parents=True, exist_ok=True)
    with (DEPS_DIR / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not installed(name, packages):
            note(f"installing {' '.join(packages)} from conda-forge into {prefix}")
            shutil.rmtree(prefix, ignore_errors=True)
            create = ["create", "--yes", "--quiet", "--override-channels", "-c", "conda-forge"]
            done = capture(installer, *create, *options, "--prefix", prefix, *packages)
            if done.returncode != 0:
                raise InstallError(f"{Path(installer).name} failed:\n{done.stdout}")
            (prefix / ".packages").write_text(" ".join(packages))
    return prefix
