"""Measures each figure of docs/performance.md beside its baseline. Start it with ./dev bench."""

from __future__ import annotations

import argparse
import os
import re
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import host_peers

import locate
from running.modes import gpu_count

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("SPANCL_BUILD_DIR", ROOT / "build/dev-bench"))
PROGRAMS = BUILD / "tests/bench"
SOURCES = ROOT / "tests/bench/compile"

COMPILE_TURNS = 3
COMPILED = "-DSPANCL_SEPARATE_COMPILATION"
# The title, the file in compile/, more flags, and the limits for g++ at -O0 and -O2.
COMPILE_ROWS = [
    ("program, compiled mode", "program.cpp", [COMPILED], (8, 14)),
    ("program, header-only", "program.cpp", [], (25, 60)),
    ("one call, collectives.hpp", "one_call.cpp", [], (8, 0)),
    ("src.hpp, once a program", "../../../packaging/compiled/spancl.cpp", [COMPILED], (0, 0)),
]


def against(figure: float, limit: float) -> str:
    return f"limit {limit:g}, {'met' if figure <= limit else 'MISSED'}"


def instructions(kind: str, ranks: int) -> float:
    """Per call. The difference between two runs leaves out the dynamic linker's first call."""

    def count(calls: int) -> int:
        command = ["valgrind", "--tool=callgrind", f"--callgrind-out-file={os.devnull}"]
        command += ["--toggle-collect=*measured_*", str(PROGRAMS / "call_cost")]
        done = subprocess.run(
            [*command, kind, str(ranks), str(calls)], check=True, capture_output=True, text=True
        )
        return int(re.findall(r"Collected : (\d+)", done.stderr)[0])

    return (count(200) - count(100)) / 100


def calls() -> None:
    print("Instructions per call, against an NCCL that does nothing")
    print(f"{'call':14} {'ranks':>5} {'raw':>8} {'spancl':>8} {'extra':>7} {'per rank':>9}")
    rows = [("all_reduce", 8, 36), ("all_gather_v", 8, 85)]
    rows += [("all_gather_v", ranks, 0) for ranks in (64, 256, 1024)]
    for call, ranks, limit in rows:
        raw, typed = (instructions(f"{style}_{call}", ranks) for style in ("raw", "spancl"))
        extra = typed - raw
        row = f"{call:14} {ranks:5} {raw:8.0f} {typed:8.0f} {extra:7.0f} {extra / ranks:9.1f}"
        print(row, against(extra, limit) if limit else "")
    blocks = 2 * 256  # each rank sends a block to every expert, and receives as many
    print(f"{'256 experts':14} {'ranks':>5} {'raw':>8} {'spancl':>8} {'extra':>7} {'per block':>9}")
    for ranks in (8, 64):
        raw, typed = (instructions(f"{style}_dispatch", ranks) for style in ("raw", "spancl"))
        extra = typed - raw
        row = f"{'dispatch':14} {ranks:5} {raw:8.0f} {typed:8.0f} {extra:7.0f}"
        print(row, f"{extra / blocks:9.1f}", against(extra / blocks, 10))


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


def compile_time() -> None:
    compilers = find_compilers()
    print(f"Compile time in CPU seconds, the least of {COMPILE_TURNS} turns each")
    print(f"{'':36} {'nccl.h':>7} {'spancl':>7} {'ratio':>6}")
    for name, compiler in compilers.items():
        for column, level in enumerate(("-O0", "-O2")):
            files = [("nccl_only.cpp", []), *((file, more) for _, file, more, _ in COMPILE_ROWS)]
            with tempfile.NamedTemporaryFile(suffix=".o") as output:
                commands = [
                    [*compiler, level, *more, str(SOURCES / file), "-o", output.name]
                    for file, more in files
                ]
                turns = [list(map(cpu_seconds, commands)) for _ in range(COMPILE_TURNS)]
            bare, *others = map(min, zip(*turns))
            for (title, _, _, limits), seconds in zip(COMPILE_ROWS, others):
                limit = limits[column] if name != "nvcc" else 0
                ratio = seconds / bare
                row = f"{name:4} {level} {title:27} {bare:7.2f} {seconds:7.2f} {ratio:6.1f}"
                print(row, against(ratio, limit) if limit else "", flush=True)


def startup() -> None:
    subprocess.run([str(PROGRAMS / "startup")], check=True)


def on_gpus(*program: str) -> None:
    ranks = str(max(2, gpu_count()))
    command = [sys.executable, str(ROOT / "tools/launch.py"), "-n", ranks]
    command += ["--simulator", str(BUILD / "simulator/libspancl_sim.so")]
    subprocess.run([*command, *program], check=True)


def sweep() -> None:
    on_gpus(str(PROGRAMS / "sweep"))


def enqueue() -> None:
    on_gpus(str(PROGRAMS / "enqueue"))
    on_gpus(sys.executable, str(ROOT / "tests/bench/enqueue_torch.py"))


PARTS: dict[str, Callable[[], None]] = {
    "calls": calls,
    "compile": compile_time,
    "size": code_size,
    "host": host_peers.compare,
    "startup": startup,
    "sweep": sweep,
    "enqueue": enqueue,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; all")
    chosen = parser.parse_args().parts or list(PARTS)
    if unknown := [name for name in chosen if name not in PARTS]:
        parser.error(f"there is no part {unknown[0]!r}; the parts are {', '.join(PARTS)}")
    for name in chosen:
        print(f"\n== {name}", flush=True)
        PARTS[name]()
        sys.stdout.flush()


if __name__ == "__main__":
    main()
