"""A program that uses every part of the library compiles without warnings on each toolchain.

Each compile takes many seconds, so each varies several things at once: the compiler, its flags and
the versions of NCCL and CUDA. What cannot work must give one clear error.
"""

from __future__ import annotations

import functools
import re
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from checks.step import (
    EVERYTHING,
    INCLUDE_DIR,
    NVCC_WARNINGS,
    WARNINGS,
    CheckError,
    Steps,
    Toolchain,
    fail_saying,
    from_conda,
    headers,
    succeed,
)
from developing.needs import CONDA_ARCH
from developing.project import DEPS_DIR, ROOT

NVCC_12_KERNELS = ROOT / "tests/kernels/older_nvcc.cu"
UMBRELLAS = ("spancl.hpp", "collectives.hpp", "mpi.hpp")


@dataclass(frozen=True)
class Compilers:
    """Each method installs what it needs, and returns a command that lacks only the files."""

    tools: Toolchain

    def _host(self, *compiler: str, cuda: str = "") -> list[str]:
        includes = [f"-I{INCLUDE_DIR}", *self.tools.optional_includes]
        if cuda:
            major, minor = map(int, cuda.split("."))
            parts = [
                f"cuda-{name}_linux-{CONDA_ARCH}" for name in ("cudart-dev", "crt-dev", "cccl")
            ]
            prefix = from_conda(f"cuda-headers-{cuda}", [f"cuda-version={cuda}", *parts])
            includes += [f"-isystem{next(prefix.glob('targets/*/include'))}"]
            includes += [f"-DEXPECTED_CUDA={major * 1000 + minor * 10}"]
        return [*compiler, "-std=c++20", *WARNINGS, *includes, *self.tools.gpu_includes]

    def own(self) -> list[str]:
        return self._host(self.tools.cxx)

    def _conda_gxx(self, version: int, arch: str = CONDA_ARCH) -> str:
        packages = [f"gxx_impl_linux-{arch}={version}", f"sysroot_linux-{arch}=2.28"]
        return str(next(from_conda(f"gxx-{version}-{arch}", packages).glob("bin/*-gnu-g++")))

    def gxx(self, version: int, arch: str = CONDA_ARCH, cuda: str = "") -> list[str]:
        # It has a C library of its own, and does not look where the machine keeps yaml-cpp.
        return self._host(self._conda_gxx(version, arch), "-idirafter", "/usr/include", cuda=cuda)

    def clang_with_libcxx(self, version: int) -> list[str]:
        prefix = from_conda(f"libcxx-{version}", [f"libcxx-devel={version}"])
        return self._host(self.tools.clang, "-nostdinc++", f"-isystem{prefix}/include/c++/v1")

    def own_nvcc(self) -> list[str]:
        return [*self.tools.nvcc(f"-I{INCLUDE_DIR}", *self.tools.optional_includes), *NVCC_WARNINGS]

    def nvcc(self, version: str) -> list[str]:
        """With g++ 11, because an older nvcc refuses a newer host compiler."""
        packages = [f"cuda-version={version}", "cuda-nvcc-impl", "cuda-cudart-dev"]
        nvcc = from_conda(f"nvcc-{version}", packages) / "bin/nvcc"
        command = [str(nvcc), "-ccbin", self._conda_gxx(11), "-std=c++20", "-x", "cu"]
        command += ["-Xcompiler=-idirafter,/usr/include", *NVCC_WARNINGS, f"-I{INCLUDE_DIR}"]
        return command + self.tools.for_nvcc(self.tools.optional_includes)


def _nccl_flags(version: str) -> list[str]:
    """For that nccl.h. The library, hundreds of megabytes, is not kept."""
    folder = DEPS_DIR / f"nccl-header-{version}"
    if not (folder / "nccl.h").is_file():
        prefix = from_conda(f"nccl-{version}", [f"nccl={version}"], "--no-deps")
        folder.mkdir(exist_ok=True)
        shutil.copy(prefix / "include/nccl.h", folder)
        shutil.rmtree(prefix)
    return [f"-I{folder}", f"-DEXPECTED_NCCL_MINOR={version.partition('.')[2]}"]


def _compiles(
    source: Path, output: Path, compiler: Callable[[], list[str]], flags: str, nccl: str
) -> None:
    program, *options = compiler()
    nccl_flags = _nccl_flags(nccl) if nccl else []
    succeed(program, *nccl_flags, *options, *flags.split(), "-c", source, "-o", output)
    # A definition that lacks `inline` would collide in a program of two files.
    symbols = succeed("nm", "--demangle", "--extern-only", "--defined-only", output)
    if strong := re.findall(r"^\w+ [BDRT] (.*spancl::.*)", symbols, re.MULTILINE):
        raise CheckError("\n".join(["these are not inline:", *strong]))


def _refuses(reason: str, compiler: Callable[[], Sequence[str]], *flags: str) -> None:
    command = [*compiler(), *flags, "-c", "-o", "/dev/null"]
    # Any other header adds the error that stops the compiler.
    expected = {**dict.fromkeys(UMBRELLAS, 1), "policies/yaml.hpp": 2, "bootstrap/mpi.hpp": 2}
    for header, errors in expected.items():
        output = fail_saying(reason, *command, "-include", f"spancl/{header}", "/dev/null")
        if output.count("error:") != errors:
            raise CheckError(f"{header} should give {errors} error(s):\n{output}")


def _runs_kernels(use: Compilers, compiler: Callable[[], list[str]], program: Path) -> None:
    """nvcc 12 launches through other functions, and compresses its PTX with LZ4."""
    flags = ["-arch=compute_80", "-Xfatbin=-compress-all", "-Xcompiler=-fPIE", "-w", "-c"]
    succeed(*compiler(), *flags, NVCC_12_KERNELS, "-o", f"{program}.o")
    succeed(use.tools.cxx, f"{program}.o", "-o", program, *use.tools.gpu_libraries)
    succeed(program, env={"LD_PRELOAD": str(use.tools.build.simulator())})


def steps(scratch: Path) -> Steps:
    step = functools.partial
    use = Compilers(Toolchain())
    source = scratch / "everything.cpp"
    lines = [f"#include <{header.relative_to(INCLUDE_DIR)}>" for header in headers()]
    source.write_text("\n".join([*lines, f'#include "{EVERYTHING}"', ""]))

    # The compiler, its flags, and a version of NCCL if not the machine's. Some warnings need the
    # optimiser, and some its absence. The slowest come first.
    cases: dict[str, tuple[Callable[[], list[str]], str, str]] = {
        "g++ 15, optimised, NCCL 2.32": (step(use.gxx, 15), "-O2", "2.32"),
        "the machine's g++, optimised": (use.own, "-O2", ""),
        "the machine's nvcc": (use.own_nvcc, "", ""),
        "nvcc 12.4, NCCL 2.27": (step(use.nvcc, "12.4"), "", "2.27"),
        "nvcc 12.2, NCCL 2.22": (step(use.nvcc, "12.2"), "", "2.22"),
        "g++ 11, CUDA 12.9, NCCL 2.27": (step(use.gxx, 11, cuda="12.9"), "", "2.27"),
        "g++ 14 for aarch64": (step(use.gxx, 14, "aarch64"), "", ""),
        "clang++ with libc++ 18": (step(use.clang_with_libcxx, 18), "", ""),
        "no RTTI, libstdc++'s debug mode": (use.own, "-fno-rtti -D_GLIBCXX_DEBUG", ""),
    }
    found: dict[str, Callable[[], object]] = {
        name: step(_compiles, source, scratch / f"{number}.o", *case)
        for number, (name, case) in enumerate(cases.items())
    }

    def declares_without_exceptions() -> None:
        flags = ["-fno-exceptions", "-fsyntax-only", "-xc++", "-include", "spancl/fwd.hpp"]
        succeed(*use.own(), *flags, "/dev/null")

    return found | {
        "the simulator runs kernels of nvcc 12.4": step(
            _runs_kernels, use, step(use.nvcc, "12.4"), scratch / "kernels"
        ),
        "refuses C++17": step(_refuses, "-std=c++20", use.own, "-std=c++17", "-xc++"),
        "refuses -fno-exceptions": step(
            _refuses, "without -fno-exceptions", use.own, "-fno-exceptions", "-xc++"
        ),
        "refuses nvcc 12.1": step(_refuses, "nvcc 12.2 or later", step(use.nvcc, "12.1")),
        "fwd.hpp needs no exceptions": declares_without_exceptions,
    }
