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
from developing.project import BUILD_DIR, JOBS, ROOT, note, quietly, run, source_files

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
        self._set_up([*options, *shlex.split(os.environ.get("SPANCL_MESON_OPTIONS", ""))])

    def _changed(self, stamp: str, value: object) -> bool:
        path = self.dir / stamp
        return not path.is_file() or path.read_text() != repr(value)

    def _set_up(self, options: list[str]) -> None:
        settings = [options, shutil.which("meson"), *map(os.environ.get, SETUP_VARIABLES)]
        # Some folders build whatever they hold, and Meson does not notice a new file.
        files = source_files("*.cpp", "*.cu", "meson.build")
        exists = (self.dir / "meson-private/coredata.dat").is_file()
        if not exists or self._changed(".settings", settings):
            note(f"setting up {self.dir}")
            quietly("meson", "setup", *(["--wipe"] if exists else []), *options, self.dir, ROOT)
        elif self._changed(".files", files):
            quietly("meson", "setup", "--reconfigure", self.dir, ROOT)
        else:
            quietly("ninja", "-C", self.dir, "build.ninja")
        (self.dir / ".settings").write_text(repr(settings))
        (self.dir / ".files").write_text(repr(files))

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
        found = [each for each in self.targets_in("tests/sim") if each.name == "libspancl_sim.so"]
        if not found:
            sys.exit("dev: this build has no simulator; is -Dtests=false in SPANCL_MESON_OPTIONS?")
        self.compile(found)
        return found[0]
