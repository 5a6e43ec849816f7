"""What the commands need. The machine's own copy is used if it has one, else conda-forge's.

SPANCL_FROM_CONDA=mpi,yaml (or "all") ignores the machine's copy of the named ones.
"""

from __future__ import annotations

import os
import platform
import re
import shutil
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import locate
from developing import conda
from developing.project import capture, note

CONDA_ARCH = "aarch64" if platform.machine() == "aarch64" else "64"


@dataclass(frozen=True)
class Need:
    name: str
    packages: Sequence[str]
    by_hand: str
    present: Callable[[], object]
    programs: Sequence[str] = ()  # These, and no others of the prefix, are put on PATH.
    variables: dict[str, str] = field(default_factory=dict)  # "{}" stands for the prefix.


def version_of(program: str) -> tuple[int, ...]:
    """The first three numbers that `--version` prints; empty if there is no such program."""
    if not shutil.which(program):
        return ()
    found = re.search(r"(\d+)\.(\d+)\.(\d+)", capture(program, "--version").stdout)
    return tuple(map(int, found.groups())) if found else ()


def llvm_tool(name: str) -> str | None:
    """Version 19 exactly, because each release formats and warns a little differently."""
    return next((each for each in (f"{name}-19", name) if version_of(each)[:1] == (19,)), None)


def _has_package(requirement: str) -> bool:
    return capture("pkg-config", "--exists", requirement).returncode == 0


def _has_mpi() -> bool:
    if not (shutil.which("mpirun") and shutil.which("mpicxx")):
        return False
    return capture("mpicxx", "-E", "-include", "mpi.h", "-x", "c++", os.devnull).returncode == 0


def _has_versioned_dlpack() -> bool:
    macros = capture("c++", "-E", "-dM", "-include", "dlpack/dlpack.h", "-x", "c++", os.devnull)
    return "DLPACK_MAJOR_VERSION" in macros.stdout


def program(name: str, by_hand: str, package: str = "") -> Need:
    return Need(name, [package or name], by_hand, lambda: shutil.which(name), [name])


COMPILER = Need(
    "compiler",
    ["gxx=14", f"sysroot_linux-{CONDA_ARCH}=2.28"],
    "apt install g++ (12 or later), or set CXX",
    lambda: os.environ.get("CXX") or version_of("c++") >= (12,),
    ["c++", "g++", "cc", "gcc", "ar", "strip"],
)
MESON = Need(
    "meson", ["meson"], "apt install meson", lambda: version_of("meson") >= (1, 0, 1), ["meson"]
)
NINJA = program("ninja", "apt install ninja-build")
PKG_CONFIG = program("pkg-config", "apt install pkg-config")
CUDA = Need(
    "cuda",
    ["cuda-version=13.0", "cuda-cudart-dev", "cuda-cccl", "cuda-nvcc-impl"],
    "install the CUDA toolkit (12 or later) and set CUDA_HOME",
    locate.find_toolkit,
    variables={"CUDAToolkit_ROOT": "{}"},
)
CATCH2 = Need(
    "catch2",
    ["catch2=3.6.0"],  # Later builds need a newer libstdc++ than g++ 12 has.
    "install Catch2 3.4 or later where pkg-config finds it",
    lambda: _has_package("catch2 >= 3.4"),
)
MPI = Need(
    "mpi",
    ["openmpi=5"],
    "apt install libopenmpi-dev openmpi-bin",
    _has_mpi,
    ["mpirun", "mpicxx", "mpic++", "mpicc"],
    {"OMPI_CXX": "c++"},
)
YAML = Need("yaml", ["yaml-cpp"], "apt install libyaml-cpp-dev", lambda: _has_package("yaml-cpp"))
EIGEN = Need("eigen", ["eigen"], "apt install libeigen3-dev", lambda: _has_package("eigen3"))
DECOMPRESSORS = Need(
    "decompressors",
    ["zstd", "lz4-c"],
    "apt install libzstd-dev liblz4-dev",
    lambda: _has_package("libzstd liblz4"),
)
DLPACK = Need(
    "dlpack",
    ["dlpack"],
    "install DLPack 1.0 or later and set DLPACK_ROOT",
    lambda: os.environ.get("DLPACK_ROOT") or _has_versioned_dlpack(),
    variables={"DLPACK_ROOT": "{}"},
)
LLVM = Need(
    "llvm",
    ["clang-tools=19", "clang=19", "clangxx=19"],
    "apt install clang-19 clang-tidy-19 clang-format-19",
    lambda: all(map(llvm_tool, ("clang++", "clang-tidy", "clang-format"))),
    ["clang++", "clang-tidy", "clang-format"],
)


def nccl() -> Need:
    """A build for the toolkit's major version, so CUDA must have been provided first."""
    toolkit = locate.find_toolkit()
    assert toolkit
    header = (toolkit.include_dir / "cuda_runtime_api.h").read_text(errors="replace")
    major = int(re.findall(r"#define CUDART_VERSION +(\d+)", header)[0]) // 1000
    return Need(
        "nccl",
        ["nccl", f"cuda-version={major}"],
        f"pip install nvidia-nccl-cu{major}, or install NCCL and set NCCL_ROOT",
        lambda: locate.find_nccl(toolkit),
        variables={"NCCL_ROOT": "{}"},
    )


def _prepend(variable: str, folder: Path) -> None:
    others = [each for each in os.environ.get(variable, "").split(":") if each != str(folder)]
    os.environ[variable] = ":".join(filter(None, [str(folder), *others]))


def _activate(need: Need, prefix: Path) -> None:
    # A prefix also holds what its packages depend on, such as a Python, which must stay hidden.
    exposed = prefix / "exposed"
    for name in need.programs:
        if not (exposed / name).is_symlink():
            exposed.mkdir(exist_ok=True)
            (exposed / name).symlink_to(prefix / "bin" / name)
        _prepend("PATH", exposed)
    if need in (CATCH2, MPI, YAML, EIGEN, DECOMPRESSORS):
        for folder in prefix.glob("*/pkgconfig"):
            _prepend("PKG_CONFIG_PATH", folder)
    if need.name == "nccl":
        # It needs a newer libstdc++ than g++ 12's. That gets a folder of its own, because CMake
        # gives no run path to a folder on LIBRARY_PATH.
        link = exposed / "lib/libstdc++.so"
        if not link.is_symlink():
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(prefix / "lib/libstdc++.so.6")
        _prepend("LIBRARY_PATH", link.parent)
    os.environ.update({name: value.format(prefix) for name, value in need.variables.items()})


def provide(*needs: Need, optional: Sequence[Need] = ()) -> None:
    """Makes these usable in this process and its children, or exits saying what to install."""
    forced = os.environ.get("SPANCL_FROM_CONDA", "").split(",")
    missing = []
    for need in (*needs, *optional):
        if need.name not in forced and "all" not in forced and need.present():
            continue
        try:
            _activate(need, conda.install(need.name, need.packages))
        except conda.InstallError as error:
            message = f"{need.name} is missing: {need.by_hand}\n     (conda-forge: {error})"
            if need in needs:
                missing.append(f"dev: {message}")
            else:
                note(f"going on, though {message}")
    if missing:
        sys.exit("\n".join(missing))


def provide_for_building() -> None:
    provide(COMPILER, MESON, NINJA, PKG_CONFIG, CUDA)
    provide(nccl(), optional=(CATCH2, MPI, YAML, EIGEN, DLPACK, DECOMPRESSORS))
