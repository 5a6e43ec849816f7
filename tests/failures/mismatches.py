"""Calls that differ and yet finish, under default settings: mismatches.py RANK_PROGRAM."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from job import Job, marked_line, run_checks

PROGRAM = os.path.abspath(sys.argv[1])
line = partial(marked_line, Path(__file__).with_name("differing_rank.cpp"))

OTHER_OP = [
    'disagree about call 1 on "world"',
    f"global rank 0 called all_reduce of 8 int32 with sum at {line('sum')}",
    f"global rank 1 called all_reduce of 8 int32 with maximum at {line('maximum')}",
]
NAMED = {
    "op": OTHER_OP,
    "type": ["8 int32 with sum", "8 float32 with sum"],
    "label": ["about call 2", 'sum labelled "bucket 1" at', 'sum labelled "bucket 2" at'],
    "transfer-label": ['to rank 1 labelled "keys"', 'from rank 0 labelled "values"'],
    "long-ago": ["disagree about one of calls 1 to", "no longer in their histories"],
    "order": ["(2 x 3, row-major)", "(2 x 3, column-major)"],
    "shape": ["about call 2", "(2 x 3, row-major)", "(3 x 2, row-major)"],
    "along": ["(2 x 3 x 4, row-major)", "(2 x 4 x 3, row-major)"],
    "transfer-shape": ["send of 6 int32 (2 x 3, row-major)", "recv of 6 int32 (3 x 2, row-major)"],
    "crossed": ["send of 1 int32", "recv of 1 int32", "each gets the other's data"],
    "graph": [
        "of graph 1",
        f"captured at {line('first graph')}",
        "of graph 2",
        f"captured at {line('second graph')}",
    ],
    "skip": [
        "global rank 1 did not reach call 40",
        "first part at call 12",
        line("loss"),
        line("gradients"),
    ],
}


def start(script: str, ending: str, size: int = 2, **variables: object) -> Job:
    return Job([PROGRAM, script, ending], size, {"SPANCL_TIMEOUT": 600, **variables})


def require_printed_once(job: Job, parts: list[str]) -> None:
    assert len(job.findings()) == 1, job
    assert all(part in job.findings()[0] for part in parts), f"{parts} not in:\n{job}"


def fails_at_the_end(script: str, ending: str, parts: list[str], size: int = 2) -> None:
    with start(script, ending, size) as job:
        assert any(job.wait_for_exit()), job
    require_printed_once(job, parts)


def is_thrown(script: str, ending: str, parts: list[str]) -> None:
    """The program has caught it, so its status is its own affair."""
    with start(script, ending) as job:
        assert job.wait_for_exit() == [0, 0], job
    require_printed_once(job, parts)
    for rank in job.ranks:
        (error,) = rank.said("error")
        assert error.startswith("mismatch_error") and all(part in error for part in parts), job


def is_told_while_idle(ending: str) -> None:
    with start("op", ending) as job:
        statuses = job.wait_for_exit()
    require_printed_once(job, OTHER_OP)
    if ending == "sleep":
        assert statuses == [1, 1], job
    else:
        assert all(rank.said("error")[0].startswith("mismatch_error") for rank in job.ranks), job


def terminates(script: str, part: str, ending: str = "forever") -> None:
    with start(script, ending, SPANCL_ON_HANG="terminate") as job:
        assert job.wait_for_exit() == [1, 1], job
    assert any(part in text for text in job.findings()), job
    assert not any(rank.said("error") for rank in job.ranks), job


def is_silent(script: str, ending: str, size: int = 3, **variables: object) -> None:
    with start(script, ending, size, **variables) as job:
        assert job.wait_for_exit() == [0] * size and not job.findings(), job
    assert not any(rank.said("error") for rank in job.ranks), job


def two_threads(**variables: object) -> None:
    with start("two-threads", "return", 1, **variables) as job:
        job.wait_for_exit()
    errors = job.ranks[0].said("error")
    assert len(errors) == 2 and all("another thread is inside a call" in e for e in errors), job


CHECKS: dict[str, Callable[[], None]] = {
    # The slow ones come first.
    "healthy for a while": partial(is_silent, "healthy-for-a-while", "return"),
    "told at its next call": partial(is_thrown, "op", "calls", ["disagree about"]),
    "told at its next wait": partial(is_thrown, "order", "waits", ["disagree about"]),
    "told, and makes no call": partial(is_told_while_idle, "sleep"),
    "told at close": partial(is_told_while_idle, "late-close"),
    "terminated": partial(terminates, "op", OTHER_OP[0]),
    "terminated while it makes calls": partial(terminates, "op", "disagree about", "calls"),
    "terminated while it waits": partial(terminates, "order", "disagree about", "waits"),
    "a pair's count": partial(terminates, "pair-count", "rank 0 sends 2 fewer elements to rank 1"),
    **{name: partial(fails_at_the_end, name, "return", parts) for name, parts in NAMED.items()},
    **{end: partial(fails_at_the_end, "op", end, OTHER_OP) for end in ("close", "exit", "abort")},
    "in a child": partial(fails_at_the_end, "child", "return", ['call 1 on "tp"', "maximum"], 4),
    "healthy": partial(is_silent, "healthy", "exit"),
    "healthy in checked mode": partial(is_silent, "healthy", "close", SPANCL_CHECK=1),
    "a peer that makes raw calls": partial(is_silent, "raw-peer", "return"),
    "not watched": partial(is_silent, "op", "return", SPANCL_WATCH="off"),
    "two threads": two_threads,
    "two threads in checked mode": partial(two_threads, SPANCL_CHECK=1),
}

if __name__ == "__main__":
    sys.exit(run_checks(CHECKS))
