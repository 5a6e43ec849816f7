"""An uneven all-gather with a backward pass, compared with torch.distributed.

    PYTHONPATH=build torchrun --nproc-per-node 2 gather_rows.py [RENDEZVOUS_URL]

It runs on CPU tensors, and also on CUDA tensors if PyTorch has a GPU.
"""

from __future__ import annotations

import os
import sys
from typing import Any

import torch
import torch.distributed as dist
from spancl_example import ArgumentError, Group


class GatherRows(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, rows: torch.Tensor, group: Group, counts: list[int]) -> torch.Tensor:
        context.group, context.counts = group, counts
        return group.all_gather(rows, counts)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return context.group.reduce_scatter(gradient, context.counts), None, None


def whole_numbers(rows: int, dtype: torch.dtype) -> torch.Tensor:
    """Small enough that sums are exact in any order, even in bfloat16."""
    return torch.randint(-8, 8, (rows, 2, 3)).to(dtype)


def compare(group: Group, counts: list[int], dtype: torch.dtype, device: str) -> None:
    rank = dist.get_rank()
    mine, gradient = whole_numbers(counts[rank], dtype), whole_numbers(sum(counts), dtype)

    rows = mine.to(device, copy=True).requires_grad_()
    gathered = GatherRows.apply(rows, group, counts)
    gathered.backward(gradient.to(device, copy=True))

    # Gloo gathers only equal sizes, so each rank broadcasts its rows.
    parts = [mine if r == rank else whole_numbers(n, dtype) for r, n in enumerate(counts)]
    for source, part in enumerate(parts):
        dist.broadcast(part, source)
    dist.all_reduce(gradient)
    torch.testing.assert_close(gathered.cpu(), torch.cat(parts), rtol=0, atol=0)
    torch.testing.assert_close(rows.grad.cpu(), gradient.split(counts)[rank], rtol=0, atol=0)


def compare_all(group: Group, device: str) -> None:
    size = dist.get_world_size()
    for counts in ([3 * r for r in range(size)], [5 - r % 2 for r in range(size)], [2] * size):
        for dtype in (torch.float32, torch.bfloat16, torch.float64):
            compare(group, counts, dtype, device)
    try:
        group.all_gather(torch.ones(3, device=device), [2] * size)
    except ArgumentError:
        print(f"rank {dist.get_rank()} agrees with torch.distributed on {device}", flush=True)
    else:
        raise AssertionError("three rows were taken for two")


def main() -> None:
    url = sys.argv[1] if len(sys.argv) > 1 else "env://"
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    store = next(dist.rendezvous(url, rank, size))[0]
    dist.init_process_group("gloo", store=store, rank=rank, world_size=size)
    torch.manual_seed(rank)
    group = Group(store, rank, size, int(os.environ["LOCAL_RANK"]))

    compare_all(group, "cpu")
    if torch.cuda.is_available():
        with torch.cuda.stream(torch.cuda.Stream()):
            compare_all(group, "cuda")
    else:
        print(f"rank {rank} skips CUDA tensors: PyTorch has no GPU", flush=True)

    group.close()
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
