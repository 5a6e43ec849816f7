"""A place outside the checkout where the consumers are built, as users would build them."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

from checks.step import CheckError, Toolchain, succeed
from developing.project import LAUNCHER, ROOT, quietly
from launching.jobs import mpirun_command

GIT = ("git", "-c", "user.name=spancl", "-c", "user.email=", "-c", "protocol.file.allow=always")


class Workshop:
    def __init__(self, scratch: Path) -> None:
        self.tools = Toolchain()
        self.simulator = self.tools.build.simulator()
        self.scratch = scratch
        self.projects = Path(
            shutil.copytree(ROOT / "tests/integration/consumers", scratch / "consumers")
        )
        self.repository = scratch / "spancl"
        self.url = self.repository.as_uri()
        self._commit_working_tree()

    def _commit_working_tree(self) -> None:
        """So that edits which are not yet committed are tried too."""
        listed = quietly("git", "-C", ROOT, "ls-files", "-z", "-co", "--exclude-standard")
        for name in filter(lambda name: (ROOT / name).is_file(), listed.split("\0")):
            (self.repository / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, self.repository / name, follow_symlinks=False)
        for command in (["init", "-b", "main"], ["add", "."], ["commit", "-m", "Working tree"]):
            quietly(*GIT, *command, cwd=self.repository)

    def add_submodule(self, project: Path, path: str) -> None:
        succeed(*GIT, "init", cwd=project)
        succeed(*GIT, "submodule", "add", self.url, path, cwd=project)

    def cmake(self, name: str, *options: str, env: Mapping[str, str] | None = None) -> Path:
        """Builds that project, and returns its program."""
        build = self.projects / name / "build"
        succeed("cmake", "-GNinja", "-S", build.parent, "-B", build, *options, env=env)
        succeed("cmake", "--build", build, "-j1", env=env)
        return build / "app"

    def run_on_two_ranks(self, program: Path, simulator: Path | None = None) -> None:
        launch = [sys.executable, LAUNCHER, "-n", "2", "--timeout", "60"]
        launch += ["--simulator", simulator or self.simulator]
        folders = [self.tools.nccl.file.parent, self.tools.toolkit.file.parent]
        path = ":".join(filter(None, [*map(str, folders), os.environ.get("LD_LIBRARY_PATH")]))
        command = [*map(str, launch), str(program)]
        self._expect_sum(succeed(*command, cwd=self.projects, env={"LD_LIBRARY_PATH": path}))

    def run_report(self, command: Path) -> None:
        traces = ROOT / "tests/integration/releases/traces_1/slow"
        output = succeed(command, traces, "--timeline", os.devnull, cwd=self.projects)
        if "Rank 2 is slow" not in output:
            raise CheckError(f"{command} should find the slow rank:\n{output}")

    def run_under_mpirun(self, program: Path) -> None:
        self._expect_sum(succeed("timeout", "60", *mpirun_command(2), program))

    @staticmethod
    def _expect_sum(output: str) -> None:
        if any(f"rank {rank} of 2 has 3" not in output for rank in range(2)):
            raise CheckError(f"both ranks should have 3:\n{output}")
