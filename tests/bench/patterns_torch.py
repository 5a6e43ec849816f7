"""The patterns of patterns.cu that torch.distributed has a call for, at its sizes. It prints TAP.

./dev launch -n RANKS python3 tests/bench/patterns_torch.py
"""

import statistics
import time

from torch_job import RANK, RANKS, dist, run, say, torch


def ones(size):
    return torch.ones(size, device="cuda")


def time_pattern(name, call, result, expected):
    call()
    assert bool((result == expected).all()), name
    turns = []
    for _ in range(7):
        dist.barrier()
        torch.cuda.synchronize()
        start = time.perf_counter()
        call()
        torch.cuda.synchronize()
        turns.append(time.perf_counter() - start)
    say(f"# {name}: {statistics.median(turns) * 1e6:.0f} us")
    say(f"ok - {name}")


def gradients():
    grads = [ones(1 + (at * 7919 % 8192 >> at % 5)) for at in range(1000)]
    time_pattern(
        "1,000 small gradients", lambda: dist.all_reduce_coalesced(grads), grads[-1], RANKS
    )


def uneven():
    share, rest = divmod(4_000_001, RANKS)
    counts = [share + (rank < rest) for rank in range(RANKS)]
    whole, mine = torch.zeros(sum(counts), device="cuda"), ones(counts[RANK])
    blocks = list(whole.split(counts))
    time_pattern("an uneven gather", lambda: dist.all_gather(blocks, mine), whole, 1)
    time_pattern("an uneven reduce-scatter", lambda: dist.reduce_scatter(mine, blocks), mine, RANKS)


def large_sum():
    grads = ones(32 << 20)

    def as_bfloat16():
        narrow = grads.bfloat16()
        dist.all_reduce(narrow)
        grads.copy_(narrow)

    time_pattern("float gradients, cast to bfloat16 and added there", as_bfloat16, grads, RANKS)


if __name__ == "__main__":
    run(gradients, uneven, large_sum)
