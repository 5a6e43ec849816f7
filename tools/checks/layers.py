"""Includes point one way, and the neutral folders know neither CUDA nor MPI."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from checks.step import INCLUDE_DIR, CheckError, Steps
from developing.project import ROOT

LIBRARY = INCLUDE_DIR / "spancl"
# A folder includes only itself and those before it. The umbrella headers, ".", come last.
ORDER = (
    *("core", "detail/trace", "detail/compare", "detail/state", "detail/batch"),
    *("detail/rendezvous", "detail/watchdog", "collectives", "groups", "detail/cuda"),
    *("policies", "nccl", "mpi", "bootstrap", "adapters", "."),
)
NEUTRAL = ORDER[: ORDER.index("detail/cuda")]
# Headers whose place in the order is not that of their folder.
COUNTED_WITH = {"version.hpp": "core", "fwd.hpp": "nccl"}
CUDA = r"cuda|nccl|driver_types|vector_types|thrust/|cub/"
MPI = r"mpi\.h"
# What starts a job or tears it down.
COLD = (
    r"spancl/(detail/(rendezvous|watchdog)/|bootstrap/"
    r"|nccl/detail/(entries|create|teardown|waits))"
)


def includes_of(file: Path) -> list[str]:
    return re.findall(r'^\s*#\s*include\s*[<"](.*?)[>"]', file.read_text(), re.MULTILINE)


def reached_from(header: Path) -> set[Path]:
    reached, pending = set(), [header]
    while pending:
        if (each := pending.pop()) not in reached:
            reached.add(each)
            pending += [INCLUDE_DIR / n for n in includes_of(each) if n.startswith("spancl/")]
    return reached


def _folder(header: Path) -> str:
    if (name := header.relative_to(LIBRARY).as_posix()) in COUNTED_WITH:
        return COUNTED_WITH[name]
    folders = header.relative_to(LIBRARY).parts[:-1]
    return "/".join(folders[: 2 if folders[:1] == ("detail",) else 1]) or "."


def _wrong_order() -> Iterator[str]:
    for header in LIBRARY.rglob("*.[hi]pp"):
        if _folder(header) not in ORDER:
            yield f"{header} is in a folder that has no place in the order"
            continue
        allowed = ORDER[: ORDER.index(_folder(header)) + 1]
        for name in includes_of(header):
            if name.startswith("spancl/") and _folder(INCLUDE_DIR / name) not in allowed:
                yield f"{header} includes {name}, from a later folder"


def _reaching(pattern: str, *starts: str) -> Iterator[str]:
    for start in starts:
        firsts = [LIBRARY / start] if start.endswith(".hpp") else (LIBRARY / start).rglob("*.hpp")
        for header in sorted({each for first in firsts for each in reached_from(first)}):
            for name in filter(re.compile(pattern).match, includes_of(header)):
                yield f"{start} reaches <{name}> through {header}"


def _misplaced() -> Iterator[str]:
    """An umbrella header opens no namespace, and so may be anywhere."""
    # A namespace.hpp only sets the namespaces up, and declares nothing in them.
    for header in (each for each in LIBRARY.rglob("*.hpp") if each.name != "namespace.hpp"):
        spaces = re.findall(r"^namespace (SPANCL_\S+)", header.read_text(), re.MULTILINE)
        is_public = any("detail" not in name.lower() for name in spaces)
        if spaces and is_public == ("detail" in header.relative_to(LIBRARY).parts):
            yield f"{header} is {'public' if is_public else 'private'}"


def _library_in_simulator() -> Iterator[str]:
    for folder in ("simulator", "tests/simulator"):
        for file in (ROOT / folder).rglob("*.[ch]pp"):
            yield from (
                f"{file} includes {n}" for n in includes_of(file) if n.startswith("spancl/")
            )


def _expect_none(find: Callable[..., Iterator[str]], *arguments: str) -> None:
    if faults := list(find(*arguments)):
        raise CheckError("\n".join(faults))


def steps(_scratch: Path) -> Steps:
    step = functools.partial(functools.partial, _expect_none)
    return {
        "folders include only earlier ones": step(_wrong_order),
        "no CUDA on the host side": step(_reaching, CUDA, *NEUTRAL, "mpi", "mpi.hpp", "adapters"),
        "MPI is opt-in": step(_reaching, MPI, *NEUTRAL, "spancl.hpp"),
        "yaml-cpp is opt-in": step(_reaching, "yaml-cpp/", "spancl.hpp", "mpi.hpp"),
        "the adapters are opt-in": step(_reaching, "spancl/adapters/", "spancl.hpp", "mpi.hpp"),
        "collectives.hpp has no cold code": step(_reaching, COLD, "collectives.hpp"),
        "only private headers are in detail folders": step(_misplaced),
        "no private header of libstdc++": step(_reaching, "bits/", "spancl.hpp", "mpi.hpp"),
        "the simulator and its judges do not use spancl": step(_library_in_simulator),
    }
