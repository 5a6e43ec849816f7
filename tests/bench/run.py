"""Measures each figure of docs/performance.md beside its baseline. Start it with ./dev bench."""

from __future__ import annotations

import argparse
import math
import os
import re
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import host_peers

import locate
from developing import needs, project
from launching.modes import gpu_count

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("SPANCL_BUILD_DIR", ROOT / "build/dev-bench"))
SOURCES = ROOT / "tests/bench/compile"

VALGRIND = needs.program("valgrind", "apt install valgrind")
REPEATS = 256


class Form(NamedTuple):
    name: str  # In call_cost.cpp.
    title: str
    limit: int = 0  # Of the extra instructions for each part, or 0 for none.
    ranks: int = 8
    parts: int = 1  # The calls or blocks that one repeat makes.


BLOCKS = 2 * 256  # Each rank sends a block to every expert, and receives as many.
FORMS = [
    Form("span", "all_reduce of a span", 60),
    Form("reference", "  through a communicator_ref", 100),
    Form("labelled", "  with a label of 13 bytes"),
    Form("mdspan", "  of an mdspan", 100),
    Form("any_span", "  of an any_span, with a run-time op", 100),
    Form("tensor", "  of a DLPack tensor"),
    Form("two_files", "  from two source files in turn", 100, parts=2),
    Form("shared_library", "  from a shared library", 100),
    Form("grouped", "  each of 16 in a grouped", 200, parts=16),
    Form("send_recv", "send_recv", 200),
    Form("all_gather_v", "all_gather_v", 110),
    *(Form("all_gather_v", "all_gather_v", ranks=ranks) for ranks in (64, 256, 1024)),
    *(Form("dispatch", "dispatch, each of 512 blocks", 10, ranks, BLOCKS) for ranks in (8, 64)),
]


class Source(NamedTuple):
    title: str
    file: Path
    flags: Sequence[str] = ()
    limits: Mapping[str, int] = {}  # For the host compiler, by level of optimisation.


COMPILED = ["-DSPANCL_SEPARATE_COMPILATION"]
TIMED_SOURCES = [
    Source("program, compiled mode", SOURCES / "program.cpp", COMPILED, {"-O0": 8, "-O2": 16}),
    Source("program, header-only", SOURCES / "program.cpp", [], {"-O0": 25, "-O2": 85}),
    Source("borrow and call, spancl.hpp", SOURCES / "borrow.cpp", [], {"-O2": 35}),
    Source("one call, collectives.hpp", SOURCES / "one_call.cpp", [], {"-O0": 8}),
    Source("src.hpp, once a program", ROOT / "packaging/compiled/spancl.cpp", COMPILED),
]


def against(figure: float, limit: float) -> str:
    return f"limit {limit:g}, {'met' if figure <= limit else 'MISSED'}" if limit else ""


def built(target: str) -> str:
    """Each part builds only what it runs."""
    project.run("ninja", "-C", BUILD, f"-j{project.JOBS}", target)
    return str(BUILD / target)


def instructions(forms: Sequence[Form]) -> list[tuple[float, float]]:
    """For one repeat of each form, in raw NCCL and in spancl, over a function that does nothing."""
    needs.provide(VALGRIND, needs.DLPACK)
    program = [built("tests/bench/call_cost"), str(REPEATS)]
    program += [word for form in forms for word in (form.name, str(form.ranks))]
    with tempfile.TemporaryDirectory() as folder:
        callgrind = ["valgrind", "--tool=callgrind", f"--callgrind-out-file={folder}/counts"]
        callgrind += ["--toggle-collect=measured_calls", "--dump-after=measured_calls"]
        project.quietly(*callgrind, *program)
        dumps = [Path(folder, f"counts.{n + 1}").read_text() for n in range(1 + 2 * len(forms))]
    loop, *totals = (int(re.findall(r"^totals: (\d+)", dump, re.MULTILINE)[0]) for dump in dumps)
    counts = [(total - loop) / REPEATS for total in totals]
    return list(zip(counts[::2], counts[1::2]))


def calls() -> None:
    counts = instructions(FORMS)
    print("Instructions per call, against an NCCL that does nothing")
    print(f"{'':36} {'ranks':>5} {'raw':>8} {'spancl':>8} {'extra':>8}")
    for form, both in zip(FORMS, counts):
        raw, typed = (count / form.parts for count in both)
        row = f"{form.title:36} {form.ranks:5} {raw:8.1f} {typed:8.1f} {typed - raw:8.1f}"
        print(row, against(typed - raw, form.limit))


def cpu_seconds(command: list[str]) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def find_compilers() -> dict[str, list[str]]:
    """The host compiler, and then nvcc if there is one."""
    toolkit = locate.find_toolkit()
    nccl = locate.find_nccl(toolkit) if toolkit else None
    if not toolkit or not nccl:
        sys.exit("the CUDA toolkit or NCCL was not found")
    flags = locate.flags(toolkit, nccl)
    common = ["-std=c++20", f"-I{ROOT / 'include'}", *flags["nccl_cflags"], "-c"]
    host = [*os.environ.get("CXX", "g++").split(), *common, *flags["cudart_cflags"]]
    compilers = {Path(host[0]).name: host}
    if flags["nvcc"]:
        compilers["nvcc"] = [flags["nvcc"][0], *common, "-x", "cu"]
    return compilers


def code_size() -> None:
    compiler = next(iter(find_compilers().values()))
    source = str(SOURCES / "c_interface.cpp")

    def kilobytes(variant: str) -> float:
        with tempfile.NamedTemporaryFile(suffix=".o") as output:
            command = [*compiler, "-O2", "-fPIC", f"-D{variant}", source, "-o", output.name]
            subprocess.run(command, check=True)
            return int(subprocess.check_output(["size", output.name]).split()[6]) / 1000

    one, untyped, visited = map(kilobytes, ("ONE_TYPE", "ANY_SPAN", "VISIT"))
    print(f"Code of a C interface in KB: float alone {one:.1f}, visit {visited:.1f}")
    print(f"any_span {untyped:.1f}, which is {untyped - one:.1f} more;", against(untyped - one, 15))


def time_compiler(
    name: str, compiler: Sequence[str], level: str, sources: Sequence[Source], turns: int
) -> None:
    with tempfile.NamedTemporaryFile(suffix=".o") as output:

        def seconds(file: Path, *flags: str) -> float:
            return cpu_seconds([*compiler, level, *flags, str(file), "-o", output.name])

        # The short baseline varies most, so it is timed again before each source.
        baselines, times = [], [math.inf] * len(sources)
        for _ in range(turns):
            for index, source in enumerate(sources):
                baselines.append(seconds(SOURCES / "nccl_only.cpp"))
                times[index] = min(times[index], seconds(source.file, *source.flags))
    bare = min(baselines)
    for source, time in zip(sources, times):
        limit = source.limits.get(level, 0) if name != "nvcc" else 0
        row = f"{name:4} {level} {source.title:27} {bare:7.2f} {time:7.2f} {time / bare:6.1f}"
        print(row, against(time / bare, limit), flush=True)


def print_compile_heading(turns: int) -> None:
    print(f"Compile time in CPU seconds, the least of {turns} turn(s) each")
    print(f"{'':36} {'nccl.h':>7} {'spancl':>7} {'ratio':>6}")


def compile_time() -> None:
    turns = 3
    print_compile_heading(turns)
    for name, compiler in find_compilers().items():
        for level in ("-O0", "-O2"):
            time_compiler(name, compiler, level, TIMED_SOURCES, turns)


def compile_limits() -> None:
    """One turn of the rows that have a limit at -O2, for use while changing the library."""
    print_compile_heading(1)
    name, compiler = next(iter(find_compilers().items()))
    time_compiler(name, compiler, "-O2", [s for s in TIMED_SOURCES if "-O2" in s.limits], 1)


def startup() -> None:
    subprocess.run([built("tests/bench/startup")], check=True)


def on_gpus(*program: str) -> None:
    ranks = str(max(2, gpu_count()))
    command = [sys.executable, str(project.LAUNCHER), "-n", ranks]
    command += ["--simulator", built("simulator/libspancl_sim.so")]
    subprocess.run([*command, *program], check=True)


def sweep() -> None:
    on_gpus(built("tests/bench/sweep"))


def enqueue() -> None:
    on_gpus(built("tests/bench/enqueue"))
    on_gpus(sys.executable, str(ROOT / "tests/bench/enqueue_torch.py"))


def patterns() -> None:
    on_gpus(built("tests/bench/patterns"))
    on_gpus(sys.executable, str(ROOT / "tests/bench/patterns_torch.py"))


def kernels() -> None:
    env = {"LD_PRELOAD": built("simulator/libspancl_sim.so"), "SPANCL_SIM_LOG_KERNELS": "1"}
    program = built("tests/bench/interpreter")
    done = subprocess.run(
        [program], env=os.environ | env, capture_output=True, text=True, check=True
    )
    counts = re.findall(r"ran (\d+) thread-instructions", done.stderr)
    print("The simulator's interpreter, by the process's CPU time. This is not a GPU's speed.")
    print(f"{'':34} {'ms':>7} {'million thread-instructions a second':>37}")
    for line, count in zip(done.stdout.splitlines(), counts):
        title, seconds = line.split("\t")
        rate = int(count) / float(seconds) / 1e6
        verdict = "met" if rate >= 300 else "MISSED"
        print(f"{title:34} {1000 * float(seconds):7.0f} {rate:37.0f} at least 300, {verdict}")


PARTS: dict[str, Callable[[], None]] = {
    "calls": calls,
    "compile": compile_time,
    "size": code_size,
    "host": host_peers.compare,
    "startup": startup,
    "kernels": kernels,
    "sweep": sweep,
    "enqueue": enqueue,
    "patterns": patterns,
}
# These repeat some of the above, so they run only by name.
SHORTCUTS: dict[str, Callable[[], None]] = {"compile-limits": compile_limits}


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    known = PARTS | SHORTCUTS
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(known)}; all")
    parser.add_argument(
        "--only", nargs="+", default=(), metavar="CASE", help="the calls and sizes that host times"
    )
    arguments = parser.parse_args()
    known["host"] = lambda: host_peers.compare(arguments.only)
    chosen = arguments.parts or list(PARTS)
    if unknown := [name for name in chosen if name not in known]:
        parser.error(f"there is no part {unknown[0]!r}; the parts are {', '.join(known)}")
    for name in chosen:
        print(f"\n== {name}", flush=True)
        known[name]()
        sys.stdout.flush()


if __name__ == "__main__":
    main()
