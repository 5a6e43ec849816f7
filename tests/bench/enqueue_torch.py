"""The enqueues of enqueue.cpp through torch.distributed, timed in the same way. It prints TAP.

    ./dev launch -n RANKS python3 tests/bench/enqueue_torch.py

The times include Python's part of a call. PyTorch may bring another NCCL than enqueue.cpp loads.
"""

import os
import statistics
import sys
import tempfile
import time
from datetime import timedelta
from pathlib import Path

try:
    import torch
    import torch.distributed as dist
except ImportError:
    torch = None

ELEMENTS = 1024
UNTIMED_CALLS = 4
TIMED_CALLS = 16
FEWEST_TURNS = 3
SECONDS_PER_CALL = 2

RANK = int(os.environ["RANK"])
RANKS = int(os.environ["WORLD_SIZE"])


def say(line):
    if RANK == 0:
        print(line, flush=True)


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


def reason_to_skip():
    if os.environ.get("SPANCL_TEST_MODE") == "simulator":
        return "PyTorch needs a real GPU"
    if torch is None:
        return f"{sys.executable} has no PyTorch"
    if not (torch.cuda.is_available() and dist.is_available() and dist.is_nccl_available()):
        return "this PyTorch cannot use the GPU through NCCL"
    return None


def main():
    if reason := reason_to_skip():
        say(f"ok - torch.distributed # SKIP {reason}")
        return
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    # The TCP store would listen on every interface. The last rank to leave removes this file.
    store = Path(tempfile.gettempdir(), f"spancl-enqueue-{os.environ['TORCHELASTIC_RUN_ID']}")
    dist.init_process_group(
        "nccl", store.as_uri(), timeout=timedelta(seconds=60), world_size=RANKS, rank=RANK
    )
    say(f"# {RANKS} ranks, {torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    all_reduce()
    all_gather_v()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
