"""Where a job's ranks run, and the variables that put them there."""

from __future__ import annotations

import ctypes
import enum
import functools
import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path

# With an NCCL_HOSTID for each rank, these let ranks share a GPU and talk over sockets.
SHARED_GPU_VARIABLES = {
    "NCCL_NET": "Socket",
    "NCCL_IB_DISABLE": "1",
    "NCCL_MNNVL_ENABLE": "0",
    "NCCL_NVLS_ENABLE": "0",
}


class Mode(enum.Enum):
    GPU_PER_RANK = "gpu-per-rank"
    SHARED_GPU = "shared-gpu"
    SIMULATOR = "simulator"

    def describe(self) -> str:
        return {
            Mode.GPU_PER_RANK: "a GPU per rank",
            Mode.SHARED_GPU: "all ranks on one GPU, through real NCCL (timings mean nothing)",
            Mode.SIMULATOR: "the simulator, on the CPU (no GPU is used)",
        }[self]


@functools.cache
def gpu_count() -> int:
    """Asks the driver, which honours CUDA_VISIBLE_DEVICES."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return 0
    count = ctypes.c_int(0)
    if driver.cuInit(0) != 0 or driver.cuDeviceGetCount(ctypes.byref(count)) != 0:
        return 0
    return count.value


def _best_mode(ranks: int) -> Mode:
    """The one that SPANCL_TEST_MODE names, else the most real one that this machine allows."""
    if forced := os.environ.get("SPANCL_TEST_MODE"):
        names = [mode.value for mode in Mode]
        if forced not in names:
            sys.exit(f"SPANCL_TEST_MODE is '{forced}', but must be one of {', '.join(names)}")
        return Mode(forced)
    if gpu_count() == 0:
        return Mode.SIMULATOR
    return Mode.GPU_PER_RANK if gpu_count() >= ranks else Mode.SHARED_GPU


def choose_mode(ranks: int, under_mpirun: bool = False) -> Mode:
    """Sharing a GPU needs a variable per rank, which only our own launcher sets."""
    mode = _best_mode(ranks)
    return Mode.SIMULATOR if under_mpirun and mode is Mode.SHARED_GPU else mode


def _preloading(library: Path, base: Mapping[str, str]) -> dict[str, str]:
    if re.search("[:;]", str(library)):
        sys.exit(f"the loader cannot preload {library}: move it to a path without ':' or ';'")
    additions = {"LD_PRELOAD": str(library)}
    if " " in str(library):  # LD_PRELOAD is split at spaces too.
        additions = {"LD_PRELOAD": library.name, "LD_LIBRARY_PATH": str(library.parent)}
    return {
        name: ":".join(filter(None, [base.get(name), added])) for name, added in additions.items()
    }


def job_variables(mode: Mode, simulator: Path | None, base: Mapping[str, str]) -> dict[str, str]:
    """What every rank needs on top of `base`."""
    variables = {"SPANCL_TEST_MODE": mode.value}
    if mode is Mode.SIMULATOR:
        if simulator is None or not simulator.is_file():
            sys.exit(f"no GPU is in use, and the simulator is missing ({simulator or 'not given'})")
        variables |= _preloading(simulator.resolve(), base)
        # AddressSanitizer insists on being loaded first, though the simulator replaces none of it.
        variables["ASAN_OPTIONS"] = "verify_asan_link_order=0:" + base.get("ASAN_OPTIONS", "")
    elif mode is Mode.SHARED_GPU:
        variables["CUDA_VISIBLE_DEVICES"] = base.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
        variables |= SHARED_GPU_VARIABLES
    return variables


def rank_variables(mode: Mode | None, run_id: str, rank: int) -> dict[str, str]:
    """NCCL refuses two ranks on one GPU, unless they seem to be on different hosts."""
    return {"NCCL_HOSTID": f"{run_id}-{rank}"} if mode is Mode.SHARED_GPU else {}
