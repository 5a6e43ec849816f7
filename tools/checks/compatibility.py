"""All headers together compile without warnings against each supported NCCL and CUDA."""

from __future__ import annotations

import functools
import shutil
import sys
from collections.abc import Callable, Sequence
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
    headers,
    succeed,
)
from developing import conda
from developing.needs import CONDA_ARCH
from developing.project import DEPS_DIR

NCCL_VERSIONS = ("2.22", "2.27", "2.28", "2.32")
CUDA_VERSIONS = ("12.9", "13.0")


def _header_defines(header: Path, *lines: str) -> bool:
    words = " ".join(header.read_text(errors="replace").split())
    return all(f"#define {line} " in words for line in lines)


def _nccl_folder(tools: Toolchain, version: str) -> Path:
    """A folder with that nccl.h alone. The library, hundreds of megabytes, is not kept."""
    folder = DEPS_DIR / f"nccl-header-{version}"
    if not (folder / "nccl.h").is_file():
        folder.mkdir(parents=True, exist_ok=True)
        if _header_defines(tools.nccl.include_dir / "nccl.h", f"NCCL_MINOR {version[2:]}"):
            shutil.copy(tools.nccl.include_dir / "nccl.h", folder)
        else:
            prefix = conda.install(f"nccl-{version}", [f"nccl={version}"], "--no-deps")
            shutil.copy(prefix / "include/nccl.h", folder)
            shutil.rmtree(prefix)
    return folder


def _cuda_folder(version: str) -> Path:
    packages = [f"cuda-{name}_linux-{CONDA_ARCH}" for name in ("cudart-dev", "crt-dev", "cccl")]
    prefix = conda.install(f"cuda-headers-{version}", [f"cuda-version={version}", *packages])
    return next(prefix.glob("targets/*/include"))


def _against(tools: Toolchain, source: Path, nccl: str, cuda: str) -> list[str]:
    major, minor = map(int, cuda.split("."))
    return [
        *(tools.cxx, "-std=c++20", *WARNINGS, f"-I{INCLUDE_DIR}", "-fsyntax-only", str(source)),
        *(f"-I{_nccl_folder(tools, nccl)}", f"-isystem{_cuda_folder(cuda)}"),
        *tools.optional_includes,
        *(f"-DEXPECTED_NCCL_MINOR={nccl[2:]}", f"-DEXPECTED_CUDA={major * 1000 + minor * 10}"),
        "-DWITH_MAIN",
    ]


def _link_two_copies(tools: Toolchain, compiler: Sequence[str], source: Path) -> None:
    """The second is optimised, because some warnings appear only then."""
    first, second = source.with_name("first.o"), source.with_name("second.o")
    succeed(*compiler, "-c", source, "-o", first)
    succeed(*compiler, "-c", source, "-o", second, "-DWITH_MAIN", "-O2")
    libraries = [*tools.gpu_libraries, *tools.optional_libraries, "-pthread"]
    succeed(tools.cxx, first, second, "-o", source.with_name("linked"), *libraries)


def _refuses_cxx17(compiler: Sequence[str], source: Path) -> None:
    output = fail_saying("C++20", *compiler, "-std=c++17", "-fsyntax-only", source)
    if output.count("error:") != 1:
        raise CheckError(f"there should be one error:\n{output}")


def steps(scratch: Path) -> Steps:
    tools = Toolchain()
    source = scratch / "everything.cpp"
    lines = [f"#include <{header.relative_to(INCLUDE_DIR)}>" for header in headers()]
    source.write_text("\n".join([*lines, f'#include "{EVERYTHING}"', ""]))

    try:
        commands = {
            f"NCCL {nccl}, CUDA {cuda}": _against(tools, source, nccl, cuda)
            for nccl in NCCL_VERSIONS
            for cuda in CUDA_VERSIONS
        }
    except conda.InstallError as error:
        sys.exit(f"dev: the other versions' headers come from conda-forge, but {error}")

    includes = [f"-I{INCLUDE_DIR}", *tools.optional_includes]
    flags = ["-std=c++20", *WARNINGS, *includes, *tools.gpu_includes]
    nvcc = [*tools.nvcc(*includes), *NVCC_WARNINGS, "-DWITH_MAIN"]
    found: dict[str, Callable[[], object]] = {
        "nvcc": functools.partial(succeed, *nvcc, "-c", source, "-o", scratch / "nvcc.o"),
        "two translation units link": functools.partial(
            _link_two_copies, tools, [tools.cxx, *flags], source
        ),
        "clang++": functools.partial(
            succeed, tools.clang, *flags, "-DWITH_MAIN", "-fsyntax-only", source
        ),
        **{name: functools.partial(succeed, *command) for name, command in commands.items()},
    }
    for umbrella in ("spancl.hpp", "collectives.hpp", "mpi.hpp"):
        old = scratch / f"cxx17-{umbrella}.cpp"
        old.write_text(f"#include <spancl/{umbrella}>\n")
        found[f"{umbrella} as C++17"] = functools.partial(_refuses_cxx17, [tools.cxx, *flags], old)
    return found
