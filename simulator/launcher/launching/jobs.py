"""The processes that make up a job, for each way of starting one."""

from __future__ import annotations

import os
import re
import shutil
import socket
import subprocess
import sys
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from launching.modes import Mode, job_variables, rank_variables
from launching.processes import Process

# A job started from inside another one must not take itself for a part of it.
OUTER_JOB_NAMES = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
OUTER_JOB_PREFIXES = ("MASTER_", "TORCHELASTIC_", "SLURM_", "OMPI_COMM_WORLD_", "PMI_", "PMIX_")

OPEN_MPI_OPTIONS = (
    "--allow-run-as-root --oversubscribe --bind-to none --mca pml ob1 --mca mpi_yield_when_idle 1"
)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def mpirun_command(ranks: int) -> list[str]:
    """mpirun, confined to this machine and willing to start more ranks than there are cores."""
    mpirun = shutil.which("mpirun")
    if not mpirun:
        sys.exit("mpirun was not found: install Open MPI or MPICH, and put it on PATH")
    version = subprocess.check_output([mpirun, "--version"], text=True)
    if re.search(r"(Open MPI|OpenRTE)\) 4\.", version):
        options = f"{OPEN_MPI_OPTIONS} --mca btl self,vader --mca oob_tcp_if_include lo"
    elif "Open MPI" in version:
        options = f"{OPEN_MPI_OPTIONS} --mca btl self,sm"
    else:
        options = "-launcher fork -hosts 127.0.0.1"
    return [mpirun, *options.split(), "-n", str(ranks)]


@dataclass(frozen=True)
class Job:
    command: Sequence[str]
    mode: Mode | None
    simulator: Path | None = None
    variables: Mapping[str, str] = field(default_factory=dict)

    def _base(self) -> dict[str, str]:
        inherited = {
            name: value
            for name, value in os.environ.items()
            if name not in OUTER_JOB_NAMES and not name.startswith(OUTER_JOB_PREFIXES)
        }
        return {"NCCL_SOCKET_IFNAME": "lo", **inherited, **self.variables}

    def _mode_variables(self) -> dict[str, str]:
        return job_variables(self.mode, self.simulator, self._base()) if self.mode else {}

    def alone(self) -> list[Process]:
        return [Process("the program", self.command, self._base() | self._mode_variables())]

    def under_launcher(
        self, ranks: int, may_die: int | None = None, port: int | None = None
    ) -> list[Process]:
        """One process per rank, with the variables that torchrun sets."""
        run_id = uuid.uuid4().hex
        shared = self._base() | self._mode_variables()
        shared |= {
            "WORLD_SIZE": str(ranks),
            "LOCAL_WORLD_SIZE": str(ranks),
            "GROUP_RANK": "0",
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": str(port or free_port()),
            "TORCHELASTIC_RUN_ID": run_id,
            "TORCHELASTIC_RESTART_COUNT": "0",
        }
        processes = []
        for rank in range(ranks):
            own = {"RANK": str(rank), "LOCAL_RANK": str(rank)}
            own |= rank_variables(self.mode, run_id, rank)
            processes.append(Process(f"rank {rank}", self.command, shared | own, rank == may_die))
        return processes

    def under_mpirun(self, ranks: int) -> list[Process]:
        # The mode's variables go to the ranks alone: mpirun itself must not load the simulator.
        assignments = [f"{name}={value}" for name, value in self._mode_variables().items()]
        command = [*mpirun_command(ranks), "env", *assignments, *self.command]
        env = self._base()
        # Open MPI leaks by design.
        env["LSAN_OPTIONS"] = "detect_leaks=0"
        return [Process("mpirun", command, env)]
