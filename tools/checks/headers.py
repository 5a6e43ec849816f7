"""Every header compiles alone and without warnings.

Two things keep this affordable. One file checks a chain of headers, in which each includes the one
before it anyway, and so sees nothing that it would not see alone. And nvcc, which finds the same
declarations as its host compiler, gets only the headers that no other includes. The compatibility
check takes all headers together through each compiler.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from checks.layers import reached_from
from checks.step import INCLUDE_DIR, NVCC_WARNINGS, WARNINGS, Steps, Toolchain, headers, succeed
from developing.project import ROOT


def _chains(reached: Mapping[Path, set[Path]]) -> Iterator[list[Path]]:
    """Each header is in one chain, and each chain starts with its innermost header."""
    left = sorted(reached, key=lambda header: len(reached[header]), reverse=True)
    while left:
        chain = [left[0]]
        for header in left:
            if reached[header] < reached[chain[0]]:
                chain.insert(0, header)
        left = [header for header in left if header not in chain]
        yield chain


def _including(chain: Sequence[Path], scratch: Path, prefix: str) -> tuple[str, Path]:
    names = [str(header.relative_to(INCLUDE_DIR)) for header in chain]
    source = scratch / f"{prefix}-{names[-1].replace('/', '-')}.cpp"
    source.write_text("".join(f"#include <{name}>\n" for name in names))
    return f"{prefix} {' '.join(name.removeprefix('spancl/') for name in names)}", source


def steps(scratch: Path) -> Steps:
    tools = Toolchain()
    includes = [f"-I{INCLUDE_DIR}", *tools.optional_includes]
    host = [tools.cxx, "-std=c++20", *WARNINGS, *includes, *tools.gpu_includes, "-fsyntax-only"]
    # Only the front end of the device pass, which parses the host code too.
    nvcc = [*tools.nvcc(*includes), *NVCC_WARNINGS, "-ptx"]
    reached = {header: reached_from(header) for header in headers()}

    found = {}
    for chain in _chains(reached):
        name, source = _including(chain, scratch, "host")
        found[name] = functools.partial(succeed, *host, source)
    for header in reached:
        if not any(reached[header] < other for other in reached.values()):
            name, source = _including([header], scratch, "nvcc")
            found[name] = functools.partial(succeed, *nvcc, source, "-o", f"{source}.ptx")
    compiled = ["-DSPANCL_SEPARATE_COMPILATION", str(ROOT / "packaging/compiled/spancl.cpp")]
    found["host src.hpp"] = functools.partial(succeed, *host, *compiled)
    found["nvcc src.hpp"] = functools.partial(succeed, *nvcc, *compiled, "-o", scratch / "src.ptx")
    return found
