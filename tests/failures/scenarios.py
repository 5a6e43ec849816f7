"""Failures that need real processes, and the variables: scenarios.py RANK_PROGRAM."""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Callable
from functools import partial

from job import Fault, Rank, run_checks, run_job

PROGRAM = os.path.abspath(sys.argv[1])
REMOTE_ERROR = "backend_error 6: "


def expect(ranks: list[Rank], but: int | None, event: str, *parts: str) -> None:
    for number, rank in enumerate(ranks):
        text = "\n".join(rank.said(event))
        assert number == but or all(part in text for part in parts), f"{parts} not in {rank}"


def recovers(fault: Fault, *parts: str, **variables: object) -> None:
    ranks = run_job(PROGRAM, "recover", 3, fault, variables)
    expect(ranks, fault.victim, "error", "timeout_error", "pending: call 2, all_reduce", *parts)
    expect(ranks, fault.victim, "recovered", "2")


def asynchronous_error(victim: int, **variables: object) -> list[Rank]:
    """The timeout is beyond the job's limit, so only NCCL's error can end the wait."""
    variables["SPANCL_TIMEOUT"] = 70
    ranks = run_job(PROGRAM, "recover", 3, Fault(victim), variables, own_hosts=True)
    expect(ranks, victim, "error", REMOTE_ERROR, "in the background", "pending: call 2")
    return ranks


def recovers_from_asynchronous_error(**variables: object) -> None:
    ranks = asynchronous_error(1, **variables)
    expect(ranks, 1, "error", "rank 1 did not reach call 2")
    expect(ranks, 1, "recovered", "2")


def store_outlives_rank_0() -> None:
    with tempfile.TemporaryDirectory() as folder:
        expect(asynchronous_error(0, SPANCL_STORE=folder), 0, "recovered", "2")


def neither_store_nor_handle() -> None:
    expect(asynchronous_error(0), 0, "error", "the survivors cannot meet", "holds an error")


def cannot_revoke() -> None:
    ranks = run_job(PROGRAM, "recover", 3, Fault(0), {"SPANCL_SIM_NCCL_VERSION": 22703})
    expect(ranks, 0, "error", "the survivors cannot meet", "needs NCCL 2.28.7")


def skips_a_call(victim: int) -> None:
    ranks = run_job(PROGRAM, "skip", 3, Fault(victim, "throw", point=99))
    expect(ranks, victim, "error", f"rank {victim} did not reach call 2", "and closed")


def first_barrier_of_a_set() -> None:
    ranks = run_job(PROGRAM, "set", 2, Fault(1, "throw"))
    expect(ranks, 1, "error", "timeout_error: barrier", "ranks 2, 3 did not reach call 1")


def without_threads() -> None:
    errors = run_job(PROGRAM, "no-threads", 1)[0].said("error")
    assert len(errors) == 3, errors
    assert all(e.startswith("backend_error") and "cannot start a thread" in e for e in errors)


def variables_override() -> None:
    for timeout, check, options in (
        ("", "", "77000 ms, checked"),
        ("30", "0", "30000 ms, unchecked"),
        ("12.5", "1", "12500 ms, checked"),
    ):
        variables = {"SPANCL_TIMEOUT": timeout, "SPANCL_CHECK": check}
        expect(run_job(PROGRAM, "options", 1, None, variables), None, "options", options)
    assert run_job(PROGRAM, "options", 1, None, {"SPANCL_TIMEOUT": "9" * 30})[0].said("finished")


def bad_variables() -> None:
    bad = {
        "SPANCL_TIMEOUT": ("0", "-1", "5s", "1e3", ".", "0.0001", "1.2.3"),
        "SPANCL_CHECK": ("yes", "2"),
        "SPANCL_WATCH": ("1", "all"),
        "SPANCL_ON_HANG": ("abort",),
    }
    for name, values in bad.items():
        for value in values:
            ranks = run_job(PROGRAM, "options", 1, None, {name: value})
            expect(ranks, None, "error", f'{name} is "{value}", but must be')


CHECKS: dict[str, Callable[[], None]] = {
    "rank 0 is stopped": partial(recovers, Fault(0, "stop"), "has not answered"),
    "rank 0 is killed": partial(recovers, Fault(0), "the store is gone"),
    "rank 0 is killed, non-blocking": partial(recovers, Fault(0), NCCL_COMM_BLOCKING=0),
    "rank 1 is killed": partial(recovers, Fault(1), "rank 1 did not reach call 2 or died in it"),
    "rank 1 is stopped": partial(recovers, Fault(1, "stop"), "no answer"),
    "rank 1 is killed, old NCCL": partial(recovers, Fault(1), SPANCL_SIM_NCCL_VERSION=22203),
    "rank 0 is killed, and NCCL cannot revoke": cannot_revoke,
    "an asynchronous error": recovers_from_asynchronous_error,
    "an asynchronous error, non-blocking": partial(
        recovers_from_asynchronous_error, NCCL_COMM_BLOCKING=0
    ),
    "a directory store outlives rank 0": store_outlives_rank_0,
    "shrink says why the survivors cannot meet": neither_store_nor_handle,
    "rank 0 skips a call and leaves": partial(skips_a_call, 0),
    "rank 2 skips a call and leaves": partial(skips_a_call, 2),
    "a set's first barrier has a deadline": first_barrier_of_a_set,
    "a thread that cannot start is a backend_error": without_threads,
    "the variables override the options": variables_override,
    "bad variables are named": bad_variables,
}

if __name__ == "__main__":
    sys.exit(run_checks(CHECKS))
