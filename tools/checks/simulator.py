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


def launch(shop: Workshop, launcher: Path, app: Path) -> None:
    _expect("rank 1 of 2 has 3", launcher, "-n", "2", "--timeout", "60", app, cwd=shop.projects)


def run_ctest(build: Path, line: str = "rank 1 of 2 has 3") -> None:
    _expect(line, "ctest", "--verbose", cwd=build)


def expect_interpreter(folder: Path) -> None:
    """A build that finds no zstd or LZ4 only warns."""
    library = next(folder.rglob("libspancl_sim.so"))
    if b"ZSTD_decompress" not in library.read_bytes():
        raise CheckError(f"{library} should have been built with zstd and LZ4")


def from_meson(shop: Workshop, build: Path) -> None:
    """`build` has spancl as a subproject, with the simulator."""
    launch(shop, build / "subprojects/spancl/simulator/spancl-launch", build / "app")
    staged = shop.scratch / "meson simulator"
    succeed("meson", "install", "-C", build, "--no-rebuild", "--destdir", staged)
    launch(shop, staged / "usr/local/bin/spancl-launch", build / "app")
    expect_interpreter(staged)


def from_cmake(shop: Workshop, build: Path) -> None:
    """`build` has spancl as a subdirectory, with the simulator, and a test of its program."""
    run_ctest(build)
    succeed("cmake", "-DSPANCL_INSTALL=ON", build)
    succeed("cmake", "--install", build, "--prefix", shop.scratch / "cmake-simulator")
    prefix = (shop.scratch / "cmake-simulator").rename(shop.scratch / "moved-simulator")
    launch(shop, prefix / "bin/spancl-launch", build / "app")
    expect_interpreter(prefix)
    app = shop.cmake("simulator", f"-DCMAKE_PREFIX_PATH={prefix}")
    run_ctest(app.parent, "rank 3 of 4 has 10")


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
