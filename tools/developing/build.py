"""A Meson build folder."""

from __future__ import annotations

import json
import os
import shlex
import shutil
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from developing import needs
from developing.project import BUILD_DIR, JOBS, ROOT, note, quietly, run

# Meson reads these only when a folder is first set up.
SETUP_VARIABLES = ("CXX", "CXXFLAGS", "PKG_CONFIG_PATH", "CUDAToolkit_ROOT", "NCCL_ROOT")


@dataclass(frozen=True)
class Test:
    name: str
    suites: list[str]
    runner_arguments: list[str]  # What follows tools/run_test.py.
    targets: list[Path]


class Build:
    """Setting up provides what is missing. SPANCL_MESON_OPTIONS adds to `options`."""

    def __init__(self, suffix: str = "", *options: str) -> None:
        self.dir = BUILD_DIR.with_name(BUILD_DIR.name + suffix)
        needs.provide_for_building()
        if dlpack := os.environ.get("DLPACK_ROOT"):
            options += (f"-Ddlpack_root={dlpack}",)
        self._set_up([*options, *shlex.split(os.environ.get("SPANCL_MESON_OPTIONS", ""))])

    def _set_up(self, options: list[str]) -> None:
        settings = repr([options, shutil.which("meson"), *map(os.environ.get, SETUP_VARIABLES)])
        stamp = self.dir / ".settings"
        exists = (self.dir / "meson-private/coredata.dat").is_file()
        if exists and stamp.is_file() and stamp.read_text() == settings:
            quietly("ninja", "-C", self.dir, "build.ninja")
            return
        note(f"setting up {self.dir}")
        quietly("meson", "setup", *(["--wipe"] if exists else []), *options, self.dir, ROOT)
        stamp.write_text(settings)

    def _introspect(self, what: str) -> list[dict[str, Any]]:
        return list(json.loads((self.dir / f"meson-info/intro-{what}.json").read_text()))

    def tests(self) -> list[Test]:
        files = {each["id"]: Path(each["filename"][0]) for each in self._introspect("targets")}
        return [
            Test(
                each["name"],
                [suite.partition(":")[2] for suite in each["suite"]],
                each["cmd"][2:],
                [files[target] for target in each["depends"]],
            )
            for each in self._introspect("tests")
        ]

    def compile(self, targets: Iterable[Path]) -> None:
        names = sorted({str(target.relative_to(self.dir)) for target in targets})
        if names:
            run("ninja", "-C", self.dir, f"-j{JOBS}", *names)

    def targets_in(self, folder: str) -> list[Path]:
        """Everything that the meson.build of that folder defines."""
        return [
            Path(each["filename"][0])
            for each in self._introspect("targets")
            if Path(each["defined_in"]) == ROOT / folder / "meson.build"
        ]

    def simulator(self) -> Path:
        """Builds it if need be."""
        found = [each for each in self.targets_in("simulator") if each.name == "libspancl_sim.so"]
        if not found:
            sys.exit("dev: this build has no simulator; is -Dtests=false in SPANCL_MESON_OPTIONS?")
        self.compile(found)
        return found[0]
