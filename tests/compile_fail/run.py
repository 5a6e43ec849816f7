#!/usr/bin/env python3
"""Checks that wrong calls fail to compile, with the right message: run.py BUILD_DIR FILE...

A file holds several cases. Each is selected by a macro, and followed by a part of its message:

    #include <spancl/spancl.hpp>

    void use(spancl::communicator_ref comm, std::span<bool> flags) {
    #if defined(SUM_OF_BOOL)
      // error: bool can only be reduced with
      spancl::all_reduce(comm, flags, spancl::sum);
    #elif defined(ANOTHER_CASE)
      // error: a long message may go on
      // error: over several lines
      ...
    #else
      spancl::all_reduce(comm, flags, spancl::logical_or);
    #endif
    }

`#ifdef NAME` works too, and a file may have many such blocks. With no macro defined the file is
the control, which must compile. A case must fail, its text must be in one of the compiler's error
lines, and under g++ the whole diagnostic must be at most 25 lines long.

A file's headers are precompiled, once for all files that include the same <spancl/...> ones.
Each case still pays for instantiating what those use, so include only the parts that it needs.
"""

from __future__ import annotations

import collections
import concurrent.futures
import re
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tools"))

from developing.compile_commands import compiler_for
from developing.project import JOBS
from running.results import Outcome, Result, print_tap

MAX_LINES = 25
CASE = re.compile(
    r"^#\s*(?:ifdef\s+|(?:el)?if\s+defined\s*\()(\w+)\)?((?:\s*// error: .*)+)", re.MULTILINE
)
EXPECTATION = re.compile(r"// error: (.*)")
INCLUDE = re.compile(r"^#include <.*>", re.MULTILINE)


def cases_of(source: Path) -> dict[str, str]:
    """The expected message for each macro."""
    text = source.read_text()
    found = CASE.findall(text)
    cases = {name: EXPECTATION.findall(comments) for name, comments in found}
    if not cases or sum(map(len, cases.values())) != len(EXPECTATION.findall(text)):
        sys.exit(f"{source}: each '// error:' must follow the #if of a case with its own name")
    return {name: " ".join(part.strip() for part in parts) for name, parts in cases.items()}


def compile_only(command: list[str]) -> subprocess.CompletedProcess[str]:
    return subprocess.run([*command, "-fsyntax-only"], capture_output=True, text=True, check=False)


def is_clang(compiler: list[str]) -> bool:
    return "clang" in subprocess.check_output([compiler[0], "--version"], text=True)


def precompile(compiler: list[str], includes: str, header: Path) -> None:
    """On failure the header is read as text, and the control shows the errors."""
    header.write_text(includes + "\n")
    command = [*compiler, "-x", "c++-header", str(header), "-o", f"{header}.gch"]
    subprocess.run(command, capture_output=True, check=False)


def fault_of_case(command: list[str], expected: str, limit_lines: bool) -> str:
    compiled = compile_only(command)
    lines = compiled.stderr.splitlines()
    if compiled.returncode == 0:
        return "it compiled"
    if not any("error" in line and expected in line.partition("error")[2] for line in lines):
        return f"no error says '{expected}':\n{compiled.stderr}"
    if limit_lines and len(lines) > MAX_LINES:
        return f"the diagnostic has {len(lines)} lines, over {MAX_LINES}:\n{compiled.stderr}"
    return ""


def check(source: Path, command: list[str]) -> list[Result]:
    control = compile_only(command)
    faults = {"control": control.stderr if control.returncode != 0 else ""}
    limit_lines = not is_clang(command)
    with concurrent.futures.ThreadPoolExecutor(JOBS) as pool:
        pending = {
            macro: pool.submit(fault_of_case, [*command, f"-D{macro}"], expected, limit_lines)
            for macro, expected in cases_of(source).items()
        }
    faults |= {macro: fault.result() for macro, fault in pending.items()}
    return [
        Result(f"{source.name}: {case}", Outcome.FAILED if fault else Outcome.PASSED, fault)
        for case, fault in faults.items()
    ]


def includes_of(*sources: Path) -> list[str]:
    return [line for source in sources for line in INCLUDE.findall(source.read_text())]


def main(build_dir: str, *files: str) -> int:
    groups = collections.defaultdict(list)
    for source in map(Path, files):
        groups[tuple(line for line in includes_of(source) if "<spancl/" in line)].append(source)

    results = []
    for sources in groups.values():
        compiler = compiler_for(Path(build_dir), sources[0])
        with tempfile.TemporaryDirectory() as scratch:
            header = Path(scratch, "includes.hpp")
            precompile(compiler, "\n".join(includes_of(*sources)), header)
            for source in sources:
                results += check(source, [*compiler, "-include", str(header), str(source)])
    return print_tap(results)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
