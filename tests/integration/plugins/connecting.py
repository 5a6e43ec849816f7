"""Two libraries in each rank call connect(), in a job that has no id: connecting.py LOADER."""

from __future__ import annotations

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "bootstrap"))

from harness import Process, expect, free_port, run_tests
from starting import agent


def run_job(**variables: object) -> None:
    job = {"WORLD_SIZE": 2, "MASTER_ADDR": "127.0.0.1", **variables}
    command = [sys.argv[1], "[.connect]"]
    ranks = [Process(command, {**job, "RANK": rank, "LOCAL_RANK": rank}) for rank in range(2)]
    for rank in ranks:
        expect(rank.output(), "All tests passed")
        assert rank.returncode == 0


def with_variables_set_by_hand() -> None:
    run_job(MASTER_PORT=free_port())


def under_torchruns_agent() -> None:
    with agent({}) as port:
        run_job(MASTER_PORT=port, TORCHELASTIC_USE_AGENT_STORE=True)


if __name__ == "__main__":
    sys.exit(run_tests([with_variables_set_by_hand, under_torchruns_agent]))
