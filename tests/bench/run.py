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

import locate
from running.jobs import mpirun_command
from running.modes import gpu_count

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("SPANCL_BUILD_DIR", ROOT / "build/dev-bench"))
PROGRAMS = BUILD / "tests/bench"

COMPILE_TURNS = 15
ONE_CALL = """#include <spancl/spancl.hpp>
void f(ncclComm_t handle, cudaStream_t stream, std::span<float> values) {
  auto comm = spancl::borrow(handle, stream);
  spancl::all_reduce(comm, values, spancl::sum);
}
"""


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
    rows = [("all_reduce", 8, 30), ("all_gather_v", 8, 80)]
    rows += [("all_gather_v", ranks, 0) for ranks in (64, 256, 1024)]
    for call, ranks, limit in rows:
        raw, typed = (instructions(f"{style}_{call}", ranks) for style in ("raw", "spancl"))
        extra = typed - raw
        row = f"{call:14} {ranks:5} {raw:8.0f} {typed:8.0f} {extra:7.0f} {extra / ranks:9.1f}"
        print(row, against(extra, limit) if limit else "")


def cpu_seconds(command: list[str]) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def compile_time() -> None:
    toolkit = locate.find_toolkit()
    nccl = locate.find_nccl(toolkit) if toolkit else None
    if not toolkit or not nccl:
        sys.exit("the CUDA toolkit or NCCL was not found")
    flags = locate.flags(toolkit, nccl)
    compiler = [*os.environ.get("CXX", "g++").split(), "-std=c++20", f"-I{ROOT / 'include'}"]
    compiler += [*flags["nccl_cflags"], *flags["cudart_cflags"], "-c", "-o", os.devnull]
    print(f"Compile time in CPU seconds, the least of {COMPILE_TURNS} turns each")
    print(f"{'':4} {'nccl.h':>7} {'one call':>9} {'ratio':>6}")
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, "bare.cpp"), Path(folder, "one_call.cpp")]
        for file, text in zip(files, ("#include <nccl.h>\n", ONE_CALL)):
            file.write_text(text)
        for level in ("-O0", "-O2"):
            commands = [[*compiler, level, str(file)] for file in files]
            turns = [list(map(cpu_seconds, commands)) for _ in range(COMPILE_TURNS)]
            bare, one_call = map(min, zip(*turns))
            ratio = one_call / bare
            verdict = against(ratio, 5) if level == "-O0" else ""
            print(f"{level:4} {bare:7.2f} {one_call:9.2f} {ratio:6.1f}", verdict)


def host() -> None:
    # The tests let ranks share cores, which would slow the baseline. Here each has its own.
    command = " ".join(mpirun_command(2)).replace("--bind-to none", "--bind-to core")
    command = command.replace("mpi_yield_when_idle 1", "mpi_yield_when_idle 0")
    subprocess.run([*command.split(), str(PROGRAMS / "host")], check=True)


def startup() -> None:
    subprocess.run([str(PROGRAMS / "startup")], check=True)


def sweep() -> None:
    ranks = str(max(2, gpu_count()))
    command = [sys.executable, str(ROOT / "tools/launch.py"), "-n", ranks]
    command += ["--simulator", str(BUILD / "simulator/libspancl_sim.so")]
    subprocess.run([*command, str(PROGRAMS / "sweep")], check=True)


PARTS: dict[str, Callable[[], None]] = {
    "calls": calls,
    "compile": compile_time,
    "host": host,
    "startup": startup,
    "sweep": sweep,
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
