"""Kills, stops or makes throw one of four ranks at a seeded point of a job's life.

faults.py RANK_PROGRAM runs a few seeds; SPANCL_FAULT_SEEDS=200 runs that many.
"""

from __future__ import annotations

import os
import random
import sys
from collections import Counter
from collections.abc import Callable
from functools import partial

from job import BOUND, TIMEOUT, Fault, run_checks, run_job

PROGRAM = os.path.abspath(sys.argv[1])
SIZE = 4
# The numbers of rank.cpp's points in each phase.
PHASES = {"connect": [0], "split": [2, 3], "collective": [1, *range(4, 10)], "teardown": [10, 11]}

tally: Counter[str] = Counter()
delays: dict[str, list[float]] = {"error": [0], "exit": [0]}


def without_fault() -> None:
    for rank in run_job(PROGRAM, "life", SIZE, None, {"SPANCL_TIMEOUT": BOUND}):
        assert rank.said("finished"), rank
        phases = [phase.replace("warm-up", "collective") for phase in rank.said("point")]
        assert {name: [i for i, p in enumerate(phases) if p == name] for name in PHASES} == PHASES


def with_fault(seed: int) -> None:
    dice = random.Random(seed)
    # Twelve seeds in a row cover every fate in every phase.
    fate = ("kill", "stop", "throw")[seed % 3]
    point = dice.choice(list(PHASES.values())[seed % 4])
    fault = Fault(dice.randrange(SIZE), fate, point, int(10 ** dice.uniform(1, 4.3)))
    variables = {
        "SPANCL_SIM_SEED": seed,
        "SPANCL_SIM_NCCL_VERSION": dice.choice([22809, 22809, 22703, 22203]),
        "NCCL_COMM_BLOCKING": dice.choice([1, 1, 0]),
        "SPANCL_CHECK": dice.choice([0, 0, 1]),
    }
    own_hosts = dice.random() < 0.3
    try:
        ranks = run_job(PROGRAM, "life", SIZE, fault, variables, own_hosts)
        victim = ranks.pop(fault.victim)
        assert all(rank.said("finished") or rank.said("error") for rank in ranks), ranks
        assert not any(text.startswith("other") for r in ranks for text in r.said("error")), ranks
    except AssertionError as failure:
        raise AssertionError(f"{fault}, {variables}, own hosts: {own_hosts}") from failure

    struck = victim.time_of("fault")
    if struck is None:
        tally["the job was over first"] += 1
        return
    phase = [text for event, when, text in victim.events if event == "point" and when <= struck][-1]
    tally.update([fate, f"in {phase}", *(["on rank 0"] if fault.victim == 0 else [])])
    for rank in ranks:
        tally["survivors that threw" if rank.said("error") else "survivors that finished"] += 1
        delays["error"].append((rank.time_of("error") or struck) - struck)
        delays["exit"].append((rank.ended or struck) - struck)


def main() -> int:
    checks: dict[str, Callable[[], None]] = {"no fault": without_fault}
    for seed in range(int(os.environ.get("SPANCL_FAULT_SEEDS", "12"))):
        checks[f"seed {seed}"] = partial(with_fault, seed)
    status = run_checks(checks)
    print(f"# {dict(sorted(tally.items()))}")
    for event, seconds in delays.items():
        print(
            f"# timeout {TIMEOUT:g} s; the latest {event} came {max(seconds):.1f} s after its fault"
        )
    return status


if __name__ == "__main__":
    sys.exit(main())
