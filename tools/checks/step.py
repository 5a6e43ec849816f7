"""What the checks are made of."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import locate
from developing import conda, needs
from developing.build import Build
from developing.compile_commands import compiler_for
from developing.project import ROOT, capture

# By name. A step raises CheckError to fail. Steps run side by side.
Steps = Mapping[str, Callable[[], object]]

INCLUDE_DIR = ROOT / "include"
ADAPTERS = INCLUDE_DIR / "spancl/adapters"
EVERYTHING = ROOT / "tests/integration/headers/everything.cpp"
WARNINGS = ("-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Werror")
NVCC_WARNINGS = ("-Werror=all-warnings", "-Xcompiler=-Wall,-Wextra,-Wconversion,-Werror")


class CheckError(Exception):
    """The message says what is wrong."""


def succeed(
    *command: str | Path, cwd: Path | None = None, env: Mapping[str, str] | None = None
) -> str:
    done = capture(*command, cwd=cwd, env=env)
    if done.returncode != 0:
        raise CheckError(f"{' '.join(map(str, command))}\n{done.stdout}")
    return done.stdout


def fail_saying(
    text: str, *command: str | Path, cwd: Path | None = None, env: Mapping[str, str] | None = None
) -> str:
    done = capture(*command, cwd=cwd, env=env)
    if done.returncode == 0 or text not in " ".join(done.stdout.split()):
        shown = " ".join(map(str, command))
        raise CheckError(f"this should fail and say '{text}': {shown}\n{done.stdout}")
    return done.stdout


def from_conda(name: str, packages: list[str], *options: str) -> Path:
    """Installs what only a check needs, and returns its prefix."""
    try:
        return conda.install(name, packages, *options)
    except conda.InstallError as error:
        raise CheckError(f"{name} comes from conda-forge, but {error}") from error


def headers() -> list[Path]:
    """All but the adapters, which have their own check, and src.hpp, which is for one file."""
    left_out = {INCLUDE_DIR / "spancl/src.hpp", *ADAPTERS.glob("*.hpp")}
    return sorted(set(INCLUDE_DIR.rglob("*.hpp")) - left_out)


class Toolchain:
    """The compilers and dependencies of the test build."""

    def __init__(self) -> None:
        self.build = Build()
        needs.provide(needs.CATCH2, needs.MPI, needs.YAML, needs.LLVM)
        toolkit = locate.find_toolkit()
        nccl = toolkit and locate.find_nccl(toolkit)
        assert toolkit and nccl
        self.toolkit, self.nccl = toolkit, nccl
        flags = locate.flags(toolkit, nccl)
        self.gpu_includes = flags["nccl_cflags"] + flags["cudart_cflags"]
        self.gpu_libraries = flags["nccl_libs"] + flags["cudart_libs"]

        self.cxx, *options = compiler_for(self.build.dir, EVERYTHING)
        self.clang = str(needs.llvm_tool("clang++"))
        # MPI's, yaml-cpp's and DLPack's.
        self.optional_includes = [
            option
            for option in options
            if option.startswith(("-isystem", "-DOMPI", "-DMPICH"))
            and option not in self.gpu_includes
        ]

    def for_nvcc(self, flags: Iterable[str]) -> list[str]:
        """Leaves out the toolkit's folders, which nvcc adds itself."""
        words = []
        for flag in flags:
            if not flag.startswith("-isystem"):
                words.append(flag)
            elif flag not in self.gpu_includes:
                words += ["-isystem", flag.removeprefix("-isystem")]
        return words

    def nvcc(self, *includes: str) -> list[str]:
        """Compiles any file as CUDA."""
        nvcc = [str(self.toolkit.root / "bin/nvcc"), "-ccbin", self.cxx, "-std=c++20", "-x", "cu"]
        return nvcc + self.for_nvcc([*self.gpu_includes, *includes])
