"""Makes one of four ranks go wrong at a seeded point of a job, and requires that it is named.

faults.py RANK_PROGRAM runs a few seeds; SPANCL_FAULT_SEEDS=200 runs that many, and
SPANCL_FAULT_JOBS says how many at a time. SPANCL_HEALTHY_SEEDS is the same for jobs with no fault,
which must finish without a word.

At its point the rank throws, is killed or stopped 10 us to 20 ms later, or makes a wrong call: it
skips a sum or halves its count, or gives another op, type, root or shape, or exchanges two calls.
Every other rank must exit within 20 s of the job's start, and leave no process or file. Unless all
of them finish in silence, some message must name the rank at fault as its cause. After a wrong call
the job must fail, and the rank need only be one of those that differ. Only then, unchecked, may a
rank see wrong data. On a GPU, calls that move other bytes are made in checked mode only.
"""

from __future__ import annotations

import os
import random
import re
import sys
from collections import Counter
from collections.abc import Callable
from functools import partial

from job import BOUND, IS_SIMULATED, JOBS_AT_ONCE, TIMEOUT, Fault, Job, run_checks, run_job

PROGRAM = os.path.abspath(sys.argv[1])
SIZE = 4
# The numbers of rank.cpp's points in each phase.
PHASES = {
    "connect": [0],
    "split": [2, 3],
    "collective": [1, 4, 5, 6, 10, 11, 12, 13],
    "sub-group": [7, 8, 9],
    "teardown": [14, 15],
}
BEFORE_A_SUM = [5, 7]
BEFORE_EQUAL_BYTES = [9, 13]  # The second is before the job's last calls.
OTHER_BYTES = ("skip", "change")
# These finish. Each has the words by which the wrong call is known in a report.
EQUAL_BYTES = {
    "op": "with minimum",
    "type": "64 float32",
    "root": "from root 1",
    "shape": "(16 x 4, row-major)",
    "exchange": "with maximum",
}
# The suite runs one seed for each of these.
FAULTS = [
    *((fate, points) for fate in ("kill", "stop", "throw") for points in PHASES.values()),
    *((fate, [point]) for fate in OTHER_BYTES for point in BEFORE_A_SUM),
    *((fate, BEFORE_EQUAL_BYTES) for fate in EQUAL_BYTES),
]
ACCUSATION = re.compile(
    r"ranks? ([\d, ]+?)(?: \(ranks? [\d, ]+ there\))? "
    r"(?:did not|had failed|closed the|never came|called|left|has not finished)"
)

tally: Counter[str] = Counter()
delays: dict[str, list[float]] = {"error": [0], "exit": [0]}


def without_fault() -> None:
    for rank in run_job(PROGRAM, "life", SIZE, None, {"SPANCL_TIMEOUT": BOUND}):
        assert rank.said("finished"), rank
        phases = [phase.replace("warm-up", "collective") for phase in rank.said("point")]
        assert {name: [i for i, p in enumerate(phases) if p == name] for name in PHASES} == PHASES


def accused(message: str) -> list[str]:
    """The lists of ranks that a message blames, in its order."""
    named = ACCUSATION.findall(message)
    return named or (["0"] if re.search("rank 0's store|global rank 0 serves it", message) else [])


def require_named(job: Job, fault: Fault) -> None:
    messages = job.findings() + [text for rank in job.ranks for text in rank.said("error")]
    if fault.fate in (*OTHER_BYTES, *EQUAL_BYTES):
        # Of two ranks that differ, no program can tell which is right.
        call = EQUAL_BYTES.get(fault.fate, "")
        assert any(str(fault.victim) in accused(text) and call in text for text in messages), job
    elif messages:
        assert any(accused(text)[:1] == [str(fault.victim)] for text in messages), job


def with_fault(seed: int) -> None:
    dice = random.Random(seed)
    fate, points = FAULTS[seed % len(FAULTS)]
    fault = Fault(dice.randrange(SIZE), fate, dice.choice(points), int(10 ** dice.uniform(1, 4.3)))
    waits_in_cuda = dice.random() < 0.5
    is_wrong_call = fate in (*OTHER_BYTES, *EQUAL_BYTES)
    # What a real NCCL does with other byte counts is undefined, so there they must not reach it.
    is_checked = dice.choice([False, False, True]) or (fate in OTHER_BYTES and not IS_SIMULATED)
    variables = {
        "SPANCL_SIM_SEED": seed,
        "SPANCL_SIM_NCCL_VERSION": dice.choice([22809, 22809, 22703, 22203]),
        "NCCL_COMM_BLOCKING": dice.choice([1, 1, 0]),
        "SPANCL_CHECK": int(is_checked),
        "SPANCL_ON_HANG": "terminate" if waits_in_cuda else "report",
    }
    own_hosts = dice.random() < 0.3
    survivors = fault.survivors(SIZE)
    try:
        with Job([PROGRAM, "life", *fault.words()], SIZE, variables, own_hosts) as job:
            # Unchecked, NCCL pairs a wrong call with whatever the other ranks have made.
            statuses = job.wait_for_exit(survivors, is_checked or not is_wrong_call)
        for number, status in zip(survivors, statuses, strict=True):
            rank = job.ranks[number]
            has_returned = rank.said("finished") or rank.said("error") or rank.said("threw")
            may_fail = waits_in_cuda or (is_wrong_call and has_returned)
            assert (status == 0 and has_returned) or (status == 1 and may_fail), job
            assert not any(text.startswith("other") for text in rank.said("error")), job
        has_failed = any(statuses) or any(rank.said("error") for rank in job.ranks)
        assert has_failed or not is_wrong_call, job
        require_named(job, fault)
    except AssertionError as failure:
        raise AssertionError(f"{fault}, {variables}, own hosts: {own_hosts}") from failure
    count(job, fault, waits_in_cuda)


def healthy(seed: int) -> None:
    variables = {"SPANCL_SIM_SEED": seed, "SPANCL_ON_HANG": "terminate"}
    with Job([PROGRAM, "healthy", *Fault(-1, point=seed).words()], SIZE, variables) as job:
        assert job.wait_for_exit() == [0] * SIZE, job
    assert all(rank.said("finished") and not rank.stderr for rank in job.ranks), job


def count(job: Job, fault: Fault, waits_in_cuda: bool) -> None:
    victim = job.ranks[fault.victim]
    struck = victim.time_of("fault")
    if struck is None:
        tally["the job was over first"] += 1
        return
    phase = [text for event, when, text in victim.events if event == "point" and when <= struck][-1]
    tally.update([fault.fate, f"in {phase}", "CUDA's waits" if waits_in_cuda else "own waits"])
    tally.update(["on rank 0"] if fault.victim == 0 else [])
    for rank in (rank for rank in job.ranks if rank is not victim):
        end = (
            "threw" if rank.said("error") else "finished" if rank.said("finished") else "were ended"
        )
        tally[f"others that {end}"] += 1
        delays["error"].append((rank.time_of("error") or struck) - struck)
        delays["exit"].append((rank.ended or struck) - struck)


def main() -> int:
    checks: dict[str, Callable[[], None]] = {"no fault": without_fault}
    for seed in range(int(os.environ.get("SPANCL_HEALTHY_SEEDS", 6))):
        checks[f"healthy seed {seed}"] = partial(healthy, seed)
    for seed in range(int(os.environ.get("SPANCL_FAULT_SEEDS", len(FAULTS)))):
        checks[f"seed {seed}"] = partial(with_fault, seed)
    status = run_checks(checks, int(os.environ.get("SPANCL_FAULT_JOBS", JOBS_AT_ONCE)))
    print(f"# {dict(sorted(tally.items()))}")
    for event, seconds in delays.items():
        print(
            f"# timeout {TIMEOUT:g} s; the latest {event} came {max(seconds):.1f} s after its fault"
        )
    return status


if __name__ == "__main__":
    sys.exit(main())
