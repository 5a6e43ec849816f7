"""The Conan recipe and the vcpkg port, offline. The machine's MPI and yaml-cpp stand in."""

from __future__ import annotations

import json
import os
import shutil
from pathlib import Path

from checks.step import CheckError, succeed
from checks.workshop import Workshop
from developing import conda

CONAN_PROFILE = """\
include(default)
[settings]
compiler.cppstd=20
build_type=Debug
[platform_requires]
openmpi/4.1.4
yaml-cpp/0.7.0
[conf]
tools.cmake.cmaketoolchain:generator=Ninja
"""


def _install(name: str, *packages: str) -> Path:
    try:
        return conda.install(name, packages)
    except conda.InstallError as error:
        raise CheckError(f"{name} comes from conda-forge, but {error}") from error


def conan(shop: Workshop) -> None:
    program = _install("conan", "conan=2") / "bin/conan"
    home = shop.scratch / "conan-home"
    home.mkdir()
    (home / "remotes.json").write_text('{"remotes": []}')
    (home / "test").write_text(CONAN_PROFILE)
    env = {"CONAN_HOME": str(home)}
    succeed(program, "profile", "detect", env=env)

    test_package = shop.repository / "tests/consumers/conan"
    create = [str(program), "create", str(shop.repository / "packaging/conan"), "--no-remote"]
    create += ["--profile", str(home / "test")]
    for wanted in (False, True):
        options = [f"--options=spancl/*:with_{name}={wanted}" for name in ("mpi", "yaml")]
        succeed(*create, *options, env=env)
        app = next(test_package.glob("build/*/app"))
        linked = succeed("ldd", app)
        if any((library in linked) != wanted for library in ("libmpi", "libyaml-cpp")):
            raise CheckError(f"with {' '.join(options)} the program links:\n{linked}")
        shop.run_on_two_ranks(app)


def vcpkg(shop: Workshop) -> None:
    prefix = _install("vcpkg", "vcpkg", "vcpkg-tool")
    root = Path(shutil.copytree(prefix / "share/vcpkg", shop.scratch / "vcpkg", symlinks=True))
    (root / "vcpkg").unlink(missing_ok=True)
    (root / "vcpkg").symlink_to(prefix / "bin/vcpkg")  # Or it would be downloaded.

    # An empty port is vcpkg's way of saying that the machine has a package.
    system_ports = shop.scratch / "system-ports"
    for name in ("mpi", "yaml-cpp"):
        (system_ports / name).mkdir(parents=True)
        (system_ports / name / "vcpkg.json").write_text(json.dumps({"name": name, "version": "1"}))
        (system_ports / name / "portfile.cmake").write_text(
            "set(VCPKG_POLICY_EMPTY_PACKAGE enabled)"
        )

    app = shop.cmake(
        "vcpkg",
        f"-DCMAKE_TOOLCHAIN_FILE={root}/scripts/buildsystems/vcpkg.cmake",
        f"-DVCPKG_OVERLAY_PORTS={shop.repository}/packaging/vcpkg;{system_ports}",
        "-DVCPKG_INSTALL_OPTIONS=--no-downloads",
        env={
            "PATH": f"{os.environ['PATH']}:{prefix}/bin",
            "VCPKG_ROOT": str(root),
            "VCPKG_DISABLE_METRICS": "1",
            "VCPKG_FORCE_SYSTEM_BINARIES": "1",
            "VCPKG_BINARY_SOURCES": "clear",
            "X_VCPKG_ASSET_SOURCES": "clear;x-block-origin",
        },
    )
    shop.run_on_two_ranks(app)
