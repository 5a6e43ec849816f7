"""The enqueues of enqueue.cpp through torch.distributed, timed in the same way. It prints TAP.

    ./dev launch -n RANKS python3 tests/bench/enqueue_torch.py

The times include Python's part of a call. PyTorch may bring another NCCL than enqueue.cpp loads.
"""

import statistics
import time

from torch_job import RANK, RANKS, dist, run, say, torch

ELEMENTS = 1024
UNTIMED_CALLS = 4
TIMED_CALLS = 16
FEWEST_TURNS = 3
SECONDS_PER_CALL = 2


def mean_of_ranks(*values):
    """It waits for the stream."""
    total = torch.tensor(values, dtype=torch.float64, device="cuda")
    dist.all_reduce(total)
    return [value / RANKS for value in total.tolist()]


def time_enqueues(name, call):
    turns = []
    end = time.monotonic() + SECONDS_PER_CALL
    while mean_of_ranks(float(time.monotonic() < end)) == [1] or len(turns) < FEWEST_TURNS:
        for _ in range(UNTIMED_CALLS):
            call()
        cpu_before, before = time.thread_time(), time.perf_counter()
        for _ in range(TIMED_CALLS):
            call()
        elapsed, cpu = time.perf_counter() - before, time.thread_time() - cpu_before
        turns.append(mean_of_ranks(cpu, elapsed))
    cpu, elapsed = (statistics.median(times) * 1e6 / TIMED_CALLS for times in zip(*turns))
    cpu_text = f"{cpu:.2f} us" if cpu else "unknown, since its clock is too coarse"
    say(f"# {name}: CPU {cpu_text}, wall {elapsed:.2f} us; {len(turns)} turns")
    say(f"ok - {name}")


def all_reduce():
    values = torch.full((ELEMENTS,), RANK + 1.0, device="cuda")
    dist.all_reduce(values)
    assert values.tolist() == [RANKS * (RANKS + 1) / 2] * ELEMENTS
    values.zero_()  # PyTorch reduces in place, so any other sum would overflow.
    time_enqueues("enqueueing all_reduce", lambda: dist.all_reduce(values))


def all_gather_v():
    """Given blocks of different sizes, PyTorch also groups a broadcast from each rank."""
    share = max(4, ELEMENTS // (RANKS * (RANKS + 1) // 2) // 4 * 4)
    counts = [share * (rank + 1) for rank in range(RANKS)]
    mine = torch.full((counts[RANK],), float(RANK), device="cuda")
    gathered = torch.full((sum(counts),), -1.0, device="cuda")
    blocks = list(gathered.split(counts))
    dist.all_gather(blocks, mine)
    assert gathered.tolist() == [rank for rank, count in enumerate(counts) for _ in range(count)]
    time_enqueues("enqueueing all_gather, uneven", lambda: dist.all_gather(blocks, mine))


if __name__ == "__main__":
    run(all_reduce, all_gather_v)
