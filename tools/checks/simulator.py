"""The simulator's launcher and spancl_add_test, in builds that the consumers' check has made."""

from __future__ import annotations

from pathlib import Path

from checks.step import CheckError, fail_saying, succeed
from checks.workshop import Workshop

ON_SIMULATOR = {"SPANCL_TEST_MODE": "simulator"}


def _expect(line: str, *command: str | Path, cwd: Path) -> None:
    output = succeed(*command, cwd=cwd, env=ON_SIMULATOR)
    if line not in output:
        raise CheckError(f"{command[0]} should print '{line}':\n{output}")


def _launch(shop: Workshop, launcher: Path, app: Path) -> None:
    _expect("rank 1 of 2 has 3", launcher, "-n", "2", "--timeout", "60", app, cwd=shop.projects)


def from_meson(shop: Workshop, build: Path) -> None:
    """`build` has spancl as a subproject, with the simulator."""
    _launch(shop, build / "subprojects/spancl/simulator/spancl-launch", build / "app")
    staged = shop.scratch / "meson simulator"
    succeed("meson", "install", "-C", build, "--no-rebuild", "--destdir", staged)
    _launch(shop, staged / "usr/local/bin/spancl-launch", build / "app")


def from_cmake(shop: Workshop, build: Path) -> None:
    """`build` has spancl as a subdirectory, with the simulator, and a test of its program."""
    _expect("rank 1 of 2 has 3", "ctest", "--verbose", cwd=build)
    succeed("cmake", "-DSPANCL_INSTALL=ON", build)
    succeed("cmake", "--install", build, "--prefix", shop.scratch / "cmake-simulator")
    prefix = (shop.scratch / "cmake-simulator").rename(shop.scratch / "moved-simulator")
    _launch(shop, prefix / "bin/spancl-launch", build / "app")
    app = shop.cmake("simulator", f"-DCMAKE_PREFIX_PATH={prefix}")
    _expect("rank 3 of 4 has 10", "ctest", "--verbose", cwd=app.parent)


def missing_from(shop: Workshop, prefix: Path) -> None:
    """`prefix` has spancl without the simulator."""
    project = shop.scratch / "no-simulator"
    project.mkdir()
    (project / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.24)\n"
        "project(app CXX)\n"
        "find_package(spancl REQUIRED)\n"
        "spancl_add_test(NAME app RANKS 2 COMMAND true)\n"
    )
    options = ["-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}", "-DSPANCL_WITH_NCCL=OFF"]
    fail_saying("-DSPANCL_BUILD_SIMULATOR=ON", "cmake", *options, "-B", "build", cwd=project)
