"""Every header compiles alone and without warnings, under the host compiler and under nvcc.

Two things keep this affordable. A header that is another's first include is compiled alone when
that one is, so it needs no run of its own. And only the front ends run: that of nvcc's device pass
parses the host code too. The compatibility check takes all headers together through every pass.
"""

from __future__ import annotations

import functools
import re
from pathlib import Path

from checks.step import INCLUDE_DIR, NVCC_WARNINGS, WARNINGS, Steps, Toolchain, headers, succeed
from developing.project import ROOT

FIRST_INCLUDE = re.compile(r"#pragma once\s+(?://.*\s+)*#include <(spancl/.*)>")


def _not_covered_by_another() -> list[str]:
    covered = {name for header in headers() for name in FIRST_INCLUDE.findall(header.read_text())}
    names = (str(header.relative_to(INCLUDE_DIR)) for header in headers())
    return [name for name in names if name not in covered]


def steps(scratch: Path) -> Steps:
    tools = Toolchain()
    includes = [f"-I{INCLUDE_DIR}", *tools.optional_includes]
    host = [tools.cxx, "-std=c++20", *WARNINGS, *includes, *tools.gpu_includes, "-fsyntax-only"]
    nvcc = [*tools.nvcc(*includes), *NVCC_WARNINGS, "-ptx"]

    found = {}
    for name in _not_covered_by_another():
        source = scratch / f"{name.replace('/', '-')}.cpp"
        source.write_text(f"#include <{name}>\n")
        found[f"host {name}"] = functools.partial(succeed, *host, source)
        found[f"nvcc {name}"] = functools.partial(succeed, *nvcc, source, "-o", f"{source}.ptx")
    compiled = ["-DSPANCL_SEPARATE_COMPILATION", str(ROOT / "packaging/compiled/spancl.cpp")]
    found["host spancl/src.hpp"] = functools.partial(succeed, *host, *compiled)
    found["nvcc spancl/src.hpp"] = functools.partial(
        succeed, *nvcc, *compiled, "-o", scratch / "src.ptx"
    )
    return found
