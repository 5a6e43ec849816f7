"""The Conan recipe and the vcpkg port, offline. The machine's libraries stand in.

Each is tried in the checkout, and as tools/release.py writes it for a registry.
"""

from __future__ import annotations

import json
import os
import shutil
import sys
from pathlib import Path

from checks import simulator
from checks.step import CheckError, from_conda, succeed
from checks.workshop import Workshop
from version import version

CONAN_PROFILE = """\
include(default)
[settings]
compiler.cppstd=20
build_type=Debug
[platform_requires]
openmpi/4.1.4
yaml-cpp/0.7.0
zstd/1.5.4
lz4/1.9.4
[conf]
tools.cmake.cmaketoolchain:generator=Ninja
tools.build:jobs=1
tools.build:cxxflags=["-g0"]
"""


def _release(shop: Workshop, name: str) -> Path:
    """Returns the archive, beside which are the recipes. Their checkout is then gone."""
    folder, checkout = shop.scratch / f"{name}-release", shop.scratch / f"{name}-checkout"
    archive = folder / f"spancl-{version()}.tar.gz"
    succeed("git", "clone", shop.url, checkout)
    addresses = [f"--url={archive.as_uri()}", f"--homepage={shop.url}"]
    succeed(sys.executable, checkout / "tools/release.py", *addresses, folder)
    shutil.rmtree(checkout)
    return archive


def _expect_links(app: Path, optional_libraries: bool) -> None:
    linked = succeed("ldd", app)
    if any((name in linked) != optional_libraries for name in ("libmpi", "libyaml-cpp")):
        should = "should" if optional_libraries else "should not"
        raise CheckError(f"{app} {should} link MPI and yaml-cpp:\n{linked}")


class Conan:
    """With a home of its own, and no remote."""

    def __init__(self, home: Path) -> None:
        self.program = from_conda("conan", ["conan=2"]) / "bin/conan"
        self.profile = home / "test"
        self.env = {"CONAN_HOME": str(home)}
        home.mkdir()
        (home / "remotes.json").write_text('{"remotes": []}')
        self.profile.write_text(CONAN_PROFILE)
        succeed(self.program, "profile", "detect", env=self.env)

    def run(self, *words: str | Path) -> str:
        return succeed(self.program, *words, "--no-remote", "--profile", self.profile, env=self.env)


def conan_from_checkout(shop: Workshop) -> None:
    names = ("with_mpi", "with_yaml", "build_simulator")
    options = [f"--options=spancl/*:{name}=True" for name in names]
    Conan(shop.scratch / "conan-1").run("create", shop.repository / "packaging/conan", *options)
    app = next(shop.repository.glob("tests/integration/consumers/conan/build/*/app"))
    package = next(shop.scratch.glob("conan-1/p/**/p/bin")).parent
    shop.run_report(package / "bin/spancl-report")
    _expect_links(app, optional_libraries=True)
    simulator.launch(shop, package / "bin/spancl-launch", app)
    simulator.expect_interpreter(package)


def conan_from_release(shop: Workshop) -> None:
    recipe = _release(shop, "conan").parent / "recipes/spancl/all"
    conan = Conan(shop.scratch / "conan-2")
    output = conan.run("create", recipe, f"--version={version()}")
    if "5 rows" not in output:
        raise CheckError(f"the test package should have run:\n{output}")

    project = shop.projects / "conan_meson"
    conan.run("install", project, "--output-folder", project / "build")
    succeed("meson", "setup", "--native-file=build/conan_meson_native.ini", "build", cwd=project)
    succeed("ninja", "-C", "build", "-j1", cwd=project)
    _expect_links(project / "build/app", optional_libraries=False)
    shop.run_on_two_ranks(project / "build/app")


def _configure_with_vcpkg(
    shop: Workshop, root: Path, ports: Path, *downloads: Path, feature: str = ""
) -> Path:
    """Installs the port for the consumer called vcpkg, and returns that project's build folder."""
    prefix = from_conda("vcpkg", ["vcpkg", "vcpkg-tool"])
    # Of the thousands of ports, ours needs one.
    shutil.copytree(
        prefix / "share/vcpkg", root, ignore=shutil.ignore_patterns("ports", "versions")
    )
    shutil.copytree(prefix / "share/vcpkg/ports/vcpkg-cmake", root / "ports/vcpkg-cmake")
    (root / "vcpkg").symlink_to(prefix / "bin/vcpkg")  # Or it would be downloaded.
    (root / "downloads").mkdir(exist_ok=True)
    for file in downloads:  # Its checksum is tested all the same.
        shutil.copy(file, root / "downloads")

    # An empty port is vcpkg's way of saying that the machine has a package.
    for name in ("mpi", "yaml-cpp", "zstd", "lz4"):
        port = root / "ports" / name
        port.mkdir()
        (port / "vcpkg.json").write_text(json.dumps({"name": name, "version": "1"}))
        (port / "portfile.cmake").write_text("set(VCPKG_POLICY_EMPTY_PACKAGE enabled)")

    output = succeed(
        *("cmake", "-GNinja", "-S", shop.projects / "vcpkg", "-B", root / "build"),
        f"-DCMAKE_TOOLCHAIN_FILE={root}/scripts/buildsystems/vcpkg.cmake",
        f"-DVCPKG_OVERLAY_PORTS={ports}",
        f"-DVCPKG_MANIFEST_FEATURES={feature}",
        "-DVCPKG_INSTALL_OPTIONS=--no-downloads;--enforce-port-checks",
        env={
            "PATH": f"{os.environ['PATH']}:{prefix}/bin",
            "VCPKG_ROOT": str(root),
            "VCPKG_DISABLE_METRICS": "1",
            "VCPKG_FORCE_SYSTEM_BINARIES": "1",
            "VCPKG_BINARY_SOURCES": "clear",
            "X_VCPKG_ASSET_SOURCES": "clear;x-block-origin",
        },
    )
    if "Link spancl::compiled instead" not in output:
        raise CheckError(f"vcpkg should have shown the usage file:\n{output}")
    return root / "build"


def vcpkg_from_checkout(shop: Workshop) -> None:
    """It installs the same headers as the release's port, whose program is built."""
    ports = shop.repository / "packaging/vcpkg"
    build = _configure_with_vcpkg(shop, shop.scratch / "vcpkg-1", ports)
    shop.run_report(next(build.glob("vcpkg_installed/*/tools/spancl/spancl-report")))


def vcpkg_from_release(shop: Workshop) -> None:
    archive = _release(shop, "vcpkg")
    root, ports = shop.scratch / "vcpkg-2", archive.parent / "ports"
    build = _configure_with_vcpkg(shop, root, ports, archive, feature="tests")
    succeed("cmake", "--build", build, "-j1")
    _expect_links(build / "app", optional_libraries=True)
    simulator.run_ctest(build)
    simulator.expect_interpreter(build / "vcpkg_installed")
