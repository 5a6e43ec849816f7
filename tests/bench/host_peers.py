"""./dev bench host: builds host.cpp against each MPI that can be had, and judges the figures."""

from __future__ import annotations

import functools
import json
import os
import platform
import statistics
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from developing import conda
from developing.project import BUILD_DIR, DEPS_DIR, ROOT, capture, note, quietly
from launching.jobs import mpirun_command

RUNS = 3
HERE = Path(__file__).resolve().parent
OUTPUT = BUILD_DIR / "host"
# host.cpp's names for the cases in the chart, and their titles.
CHARTED = {
    "all_reduce": "float",
    "all_reduce_in_place": "float, in place",
    "all_reduce_bfloat16": "bfloat16",
    "all_reduce_bfloat16_in_place": "bfloat16, in place",
}
TARGETS = {
    "reduce": 1.3,
    "all_gather_v": 1.3,
    "reduce_scatter_v": 1.3,
    "bfloat16_vs_float": 0.8,
    "float16_vs_float": 0.8,
}


@dataclass(frozen=True)
class Peer:
    name: str
    compiler: Sequence[str]
    libraries: Sequence[str]
    launcher: Sequence[str]
    variables: dict[str, str] = field(default_factory=dict)

    @property
    def program(self) -> Path:
        return OUTPUT / self.name.lower().replace(" ", "_")


class Figure(NamedTuple):
    spancl: float  # Times are in microseconds.
    baseline: float
    memcpy: float
    speed_up: float


# By case and size in bytes, and then by peer, with one figure for each run.
Figures = dict[tuple[str, int], dict[str, list[Figure]]]


def pip_install(name: str, *packages: str) -> Path:
    prefix = DEPS_DIR / name
    if not conda.installed(name, packages):
        note(f"installing {' '.join(packages)} from PyPI into {prefix}")
        for command in (
            [sys.executable, "-m", "venv", "--clear", str(prefix)],
            [str(prefix / "bin/pip"), "install", "--quiet", *packages],
        ):
            if (done := capture(*command)).returncode != 0:
                raise conda.InstallError(done.stdout)
        (prefix / ".packages").write_text(" ".join(packages))
    return prefix


def installed_peer(name: str, prefix: Path, options: str, variables: dict[str, str]) -> Peer:
    return Peer(
        name,
        [*os.environ.get("CXX", "c++").split(), "-isystem", str(prefix / "include")],
        [f"{prefix}/lib/libmpi.so", f"-Wl,--allow-shlib-undefined,-rpath,{prefix}/lib"],
        [f"{prefix}/bin/mpiexec.hydra", *options.split(), "-hosts", "127.0.0.1", "-n", "2"],
        variables,
    )


def intel_mpi() -> Peer:
    if platform.machine() != "x86_64":
        raise conda.InstallError("it exists only for x86-64")
    prefix = pip_install("intel-mpi", "impi-rt", "impi-devel")
    variables = {
        "I_MPI_ROOT": str(prefix),
        "I_MPI_FABRICS": "shm",
        "I_MPI_PIN_PROCESSOR_LIST": "0,1",
        "PATH": f"{prefix}/bin:{os.environ['PATH']}",
        "LD_LIBRARY_PATH": f"{prefix}/lib",
    }
    return installed_peer("Intel MPI", prefix, "-bootstrap fork -localhost 127.0.0.1", variables)


def mpich() -> Peer:
    prefix = conda.install("mpich", ["mpich=5"])
    return installed_peer("MPICH", prefix, "-launcher fork -bind-to core", {})


def open_mpi() -> Peer:
    # The tests let ranks share cores, which would slow the baseline. Here each has its own.
    command = " ".join(mpirun_command(2)).replace("--bind-to none", "--bind-to core")
    if "--mca" not in command:
        raise conda.InstallError("the mpirun on PATH is another MPI's; set SPANCL_FROM_CONDA=mpi")
    command = command.replace("mpi_yield_when_idle 1", "mpi_yield_when_idle 0")
    return Peer("Open MPI", ["mpicxx", "-DOMPI_SKIP_MPICXX"], [], command.split())


def built_peers() -> Iterator[Peer]:
    OUTPUT.mkdir(parents=True, exist_ok=True)
    source = HERE / "host.cpp"
    changed = max(each.stat().st_mtime for each in [source, *(ROOT / "include").rglob("*pp")])
    for find in (intel_mpi, mpich, open_mpi):
        try:
            peer = find()
        except conda.InstallError as error:
            note(f"going on without {find.__name__}: {error}")
            continue
        if not peer.program.exists() or peer.program.stat().st_mtime < changed:
            note(f"building against {peer.name}")
            flags = ["-std=c++20", "-O2", "-DNDEBUG", f"-I{ROOT / 'include'}"]
            quietly(*peer.compiler, *flags, source, *peer.libraries, "-o", peer.program)
        yield peer


def measure(peers: Sequence[Peer], only: Sequence[str]) -> Figures:
    figures: Figures = defaultdict(functools.partial(defaultdict, list))
    for run in range(1, RUNS + 1):
        for peer in peers:
            note(f"run {run} of {RUNS} beside {peer.name}")
            table = subprocess.check_output(
                [*peer.launcher, peer.program, *only],
                env={**os.environ, **peer.variables},
                text=True,
            )
            Path(f"{peer.program}-{run}.txt").write_text(table)
            for case, size, *numbers in map(str.split, table.splitlines()[1:]):
                figures[case, int(size)][peer.name].append(Figure(*map(float, numbers)))
    return figures


def target(case: str, size: int) -> float:
    """The least speed-up that is good enough."""
    if case in ("broadcast", "all_to_all"):
        return 1.3 if 1 << 12 <= size <= 1 << 20 else 1.0
    if case in ("barrier", "all_reduce_value"):
        return 1.2
    if case == "all_reduce_fused":
        return 5 if size <= 10**6 else 1.0
    if case.startswith("all_reduce"):
        return 1.3
    return TARGETS.get(case, 0.95)


def speed_up(runs: Sequence[Figure]) -> float:
    return statistics.median(each.speed_up for each in runs)


def size_name(size: int) -> str:
    if size >= 10**6:
        return f"{size / 10**6:g} MB"
    return f"{size / 1000:g} KB" if size >= 1000 else f"{size} B"


def report(figures: Figures) -> None:
    peers = list(next(iter(figures.values())))
    print(f"Two ranks. Medians of {RUNS} runs; beside each speed-up is that of the worst run.")
    print("The baseline is the MPI that spancl was built on, or in *_vs_float spancl's own float.")
    print(f"{'case':29}{'size':>8}{'us':>10}{'memcpys':>8}", *(f"{name:>13}" for name in peers))
    for (case, size), by_peer in sorted(figures.items()):
        every = [figure for runs in by_peer.values() for figure in runs]
        time = statistics.median(each.spancl for each in every)
        copies = statistics.median(each.spancl / max(each.memcpy, 0.001) for each in every)
        row, misses = f"{case:29}{size_name(size):>8}{time:10.2f}{copies:8.1f}", ""
        for peer, runs in by_peer.items():
            worst = min(each.speed_up for each in runs)
            row += f" {speed_up(runs):7.2f} {worst:5.2f}"
            if missed := sum(each.speed_up < target(case, size) for each in runs):
                misses += f"  MISSED {target(case, size)} in {missed} ({peer})"
        print(row + misses)
    against_mpi = [by_peer for (case, _), by_peer in figures.items() if "_vs_float" not in case]
    for peer in peers if against_mpi else ():
        mean = statistics.geometric_mean(speed_up(by_peer[peer]) for by_peer in against_mpi)
        print(f"The geometric mean against {peer} is {mean:.2f}.")


def draw(figures: Figures) -> None:
    lines = {
        title: {
            size_name(size): min(map(speed_up, by_peer.values()))
            for (case, size), by_peer in figures.items()
            if case == charted
        }
        for charted, title in CHARTED.items()
    }
    data = OUTPUT / "chart.json"
    data.write_text(json.dumps({"peers": list(next(iter(figures.values()))), "lines": lines}))
    chart = OUTPUT / "host-speed-up.svg"
    try:
        python = pip_install("matplotlib", "matplotlib") / "bin/python"
    except conda.InstallError as error:
        note(f"there is no chart without matplotlib: {error}")
        return
    quietly(python, HERE / "host_chart.py", data, chart)
    print(f"The chart is {chart}. Copy it to docs/ to publish it.")


def compare(only: Sequence[str] = ()) -> None:
    """`only` has host.cpp's names of cases, and sizes in bytes."""
    peers = list(built_peers())
    if not peers:
        sys.exit("no MPI could be installed")
    figures = measure(peers, only)
    if not figures:
        sys.exit(f"host.cpp has no case for {' '.join(only)}")
    report(figures)
    if not only:
        draw(figures)
