"""Finds the CUDA runtime and NCCL. As a program, prints their flags for meson.build.

The Conan package carries a copy, so it imports only the standard library.
packaging/cmake/spanclTargets.cmake searches the same places in the same order.
"""

from __future__ import annotations

import argparse
import os
import platform
import shutil
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

NO_TOOLKIT = """\
The CUDA toolkit (cuda_runtime_api.h and libcudart.so) was not found{where}.
Install CUDA 12 or later, then pass -Dtoolkit_root=DIR or set CUDA_HOME=DIR.
To use the host backend alone, pass -Dnccl=false."""

NO_NCCL = """\
NCCL (include/nccl.h and lib/libnccl.so.2) was not found{where}.
Install it (the libnccl-dev package, nccl from conda-forge, or the nvidia-nccl-cu12 or -cu13 wheel)
or point at a copy: set NCCL_ROOT=DIR, or pass -Dnccl_root=DIR (-Dspancl:nccl_root=DIR to a parent
project)."""

SYSTEM_ROOTS = (Path("/usr/local"), Path("/usr"))
TARGET = "targets/sbsa-linux" if platform.machine() == "aarch64" else "targets/x86_64-linux"
MULTIARCH = f"lib/{platform.machine()}-linux-gnu"


@dataclass(frozen=True)
class Library:
    root: Path
    include_dir: Path
    file: Path

    def link_flags(self) -> list[str]:
        # By file name, because a wheel has no unversioned link.
        folder = self.file.parent
        return [f"-L{folder}", f"-Wl,-rpath,{folder}", f"-l:{self.file.name}"]


def _from_environment(*names: str) -> list[Path]:
    return [Path(os.environ[name]) for name in names if os.environ.get(name)]


def _first_file(root: Path, folders: Iterable[str], name: str) -> Path | None:
    return next((root / each / name for each in folders if (root / each / name).is_file()), None)


def library_under(root: Path, name: str) -> Path | None:
    return _first_file(root, ("lib64", "lib", MULTIARCH, f"{TARGET}/lib"), name)


def _find(roots: Iterable[Path], header: str, library: str) -> Library | None:
    for root in map(Path.absolute, roots):
        found_header = _first_file(root, ("include", f"{TARGET}/include"), header)
        found_library = library_under(root, library)
        if found_header and found_library:
            return Library(root, found_header.parent, found_library)
    return None


def toolkit_roots() -> Iterator[Path]:
    yield from _from_environment("CUDAToolkit_ROOT", "CUDA_HOME", "CUDA_PATH")
    if nvcc := shutil.which("nvcc"):
        yield Path(nvcc).resolve().parents[1]
    yield from _from_environment("CONDA_PREFIX")
    yield from (Path("/usr/local/cuda"), Path("/opt/cuda"), *SYSTEM_ROOTS)


def nccl_roots(toolkits: Iterable[Path]) -> Iterator[Path]:
    yield from _from_environment("NCCL_ROOT", "NCCL_HOME")
    yield from (*toolkits, *SYSTEM_ROOTS, *_from_environment("CONDA_PREFIX"))
    yield from (Path(folder, "nvidia/nccl") for folder in sys.path)


def find_toolkit(root: str = "") -> Library | None:
    return _find([Path(root)] if root else toolkit_roots(), "cuda_runtime_api.h", "libcudart.so")


def find_nccl(toolkit: Library, root: str = "") -> Library | None:
    return _find([Path(root)] if root else nccl_roots([toolkit.root]), "nccl.h", "libnccl.so.2")


def flags(toolkit: Library, nccl: Library) -> dict[str, list[str]]:
    # Naming the compiler's own folder again would break libstdc++'s #include_next.
    implicit = Path("/usr/include")
    toolkit_dirs = [toolkit.include_dir, toolkit.include_dir / "cccl"]
    nvcc = toolkit.root / "bin/nvcc"
    found = {
        "cudart_cflags": [f"-isystem{d}" for d in toolkit_dirs if d.is_dir() and d != implicit],
        "cudart_libs": toolkit.link_flags(),
        # Plain -I comes first in the search, so another nccl.h in the toolkit cannot shadow it.
        "nccl_cflags": [f"-I{d}" for d in {nccl.include_dir} - {implicit, toolkit.include_dir}],
        "nccl_libs": nccl.link_flags(),
        "nvcc": [str(nvcc)] if nvcc.is_file() else [],
    }
    # NCCL has no pkg-config file, so ours names its folders, in flags that nvcc accepts too.
    cflags = found["nccl_cflags"] + found["cudart_cflags"]
    libs = found["nccl_libs"] + found["cudart_libs"]
    return found | {
        "pkg_config_cflags": [flag.replace("-isystem", "-I", 1) for flag in cflags],
        "pkg_config_libs": [flag for flag in libs if not flag.startswith("-Wl,")],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--toolkit-root", default="")
    parser.add_argument("--nccl-root", default="")
    args = parser.parse_args()

    toolkit = find_toolkit(args.toolkit_root)
    if not toolkit:
        sys.exit(NO_TOOLKIT.format(where=args.toolkit_root and f" in {args.toolkit_root}"))
    nccl = find_nccl(toolkit, args.nccl_root)
    if not nccl:
        sys.exit(NO_NCCL.format(where=args.nccl_root and f" in {args.nccl_root}"))
    for key, words in flags(toolkit, nccl).items():
        print(key, *words, sep="\t")


if __name__ == "__main__":
    main()
