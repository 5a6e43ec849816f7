"""What the watchdog says of whole processes, and when it says nothing: hangs.py RANK_PROGRAM."""

from __future__ import annotations

import os
import signal
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from job import BOUND, TIMEOUT, Job, marked_line, run_checks

PROGRAM = os.path.abspath(sys.argv[1])
line = partial(marked_line, Path(__file__).with_name("hanging_rank.cpp"))


def start(script: str, size: int, **variables: object) -> Job:
    return Job([PROGRAM, *script.split()], size, variables)


def require(text: str, cause: str, *parts: str) -> None:
    assert cause in text.splitlines()[0], f"the first line lacks {cause!r}: {text}"
    assert all(part in text for part in parts), f"{parts} not in: {text}"


def reports(script: str, size: int, cause: str, *parts: str, **variables: object) -> None:
    """One process prints the finding, once, and none is ended."""
    with start(script, size, **variables) as job:
        job.wait_until(job.findings)
        time.sleep(1.5 * TIMEOUT)
        assert len(job.findings()) == 1, job
        require(job.findings()[0], cause, *parts)
        assert not any(rank.ended for rank in job.ranks), job


def is_silent(script: str, size: int, **variables: object) -> None:
    with start(script, size, **{"SPANCL_ON_HANG": "terminate", **variables}) as job:
        require_quiet_end(job)


def require_quiet_end(job: Job) -> None:
    assert job.wait_for_exit() == [0] * len(job.ranks), job
    assert all(rank.said("finished") for rank in job.ranks) and not job.findings(), job


def lost_rank_is_no_news() -> None:
    with start("idle-after-shrink", 3, SPANCL_ON_HANG="terminate") as job:
        assert job.wait_for_exit() == [0, 0, 0] and not job.findings(), job
        assert job.ranks[0].said("finished") and job.ranks[1].said("finished"), job


def stays_silent(script: str, **variables: object) -> None:
    with start(script, 2, **variables) as job:
        time.sleep(3 * TIMEOUT)
        assert not job.findings() and not any(rank.ended for rank in job.ranks), job


def terminates(script: str, size: int, cause: str, **variables: object) -> None:
    with start(script, size, SPANCL_ON_HANG="terminate", **variables) as job:
        assert job.wait_for_exit() == [1] * size, job
        in_full = [text for text in job.findings() if not text.startswith("the job hangs")]
        assert len(in_full) == 1, job
        require(in_full[0], cause)


def every_error_leads_to_the_sleeper(**variables: object) -> None:
    with start("sleeper 1", 4, **variables) as job:
        job.wait_until(lambda: all(rank.said("error") for rank in job.ranks[:3]))
        for rank in job.ranks[:3]:
            require(rank.said("error")[0].partition("\n")[2], "global rank 3 ")


def one_error_has_both_communicators() -> None:
    with start("opposite-orders 1", 2) as job:
        job.wait_until(lambda: any(rank.said("error") for rank in job.ranks))
        require(next(text for rank in job.ranks for text in rank.said("error")), *CROSSED)


def fires_again() -> None:
    with start("late-twice", 2) as job:
        for count in (1, 2):
            job.wait_until(lambda count=count: len(job.findings()) == count)
            job.release(1)
        assert job.wait_for_exit() == [0, 0], job
        calls = sorted(text.partition(", all_reduce")[0] for text in job.findings())
        assert calls == [f"global rank 1 did not reach call {n}" for n in (2, 3)], job


def rank_0_fails(script: str, timeout: str) -> None:
    """The timeout is far beyond the job's limit."""
    with start(script, 2, SPANCL_TIMEOUT=timeout) as job:
        job.wait_until(lambda: job.ranks[0].ended)
        job.wait_until(job.findings)
        require(job.findings()[0], "global rank 0 did not reach call 2", "and closed")


def goes_on_after_a_pause(stopped: list[int], seconds: float, timeout: float) -> None:
    variables = {"SPANCL_CHECK": 1, "SPANCL_TIMEOUT": timeout, "SPANCL_ON_HANG": "terminate"}
    with start("paused", 3, **variables) as job:
        job.wait_until(lambda: all(rank.said("warm") for rank in job.ranks))
        # Its first meeting was at start-up. Once stopped, it could not reach the second.
        job.wait_until(lambda: len(job.ranks[1].said("meet")) == 2)
        for rank in stopped:
            job.signal(rank, signal.SIGSTOP)
        job.release(1)
        time.sleep(seconds)
        for rank in stopped:
            job.signal(rank, signal.SIGCONT)
        require_quiet_end(job)


def wait_in_vain_ends() -> None:
    with start("closed-long-ago 1", 2, SPANCL_TIMEOUT=600) as job:
        job.wait_until(lambda: job.ranks[0].said("error"))
        require(job.ranks[0].said("error")[0], "timeout_error", "rank 1 did not reach", "closed")


def names_the_stopped_rank(version: int) -> None:
    with start("closing", 3, SPANCL_SIM_NCCL_VERSION=version) as job:
        job.wait_until(lambda: len(job.ranks[1].said("meet")) == 2)
        job.signal(1, signal.SIGSTOP)
        job.wait_until(lambda: job.ranks[0].ended and job.ranks[2].ended)
        assert any("global rank 1 has not finished" in text for text in job.findings()), job


def names_the_forgotten_graph() -> None:
    with start("slow-to-free 1", 2, SPANCL_SIM_NCCL_VERSION=23200) as job:
        job.wait_for_exit()
        assert any("every CUDA graph" in text for text in job.findings()), job


def names_groups_and_the_process() -> None:
    with start("namesakes", 4) as job:
        job.wait_until(job.findings)
        (pid,) = job.ranks[3].said("pid")
        parts = ('"split" {2, 3}', '"split" {1, 3}', f"global rank 3 is process {pid} on ")
        require(job.findings()[0], "global rank 3 ", *parts)


ALONE = f"call 1, broadcast of 8 int32 from root 0 at {line('alone')}"
FOURTH = (
    "the ranks disagree about call 4",
    f"global rank 1 called all_reduce of 4 int32 with sum at {line('queued')}",
)
CROSSED = ("", '"tp"', '"dp"', line("tp"), line("dp"), "in different orders")
HELD_UP = ("global rank 1 cannot finish", "held up by earlier work", "global rank 1 is process")
CHECKS: dict[str, Callable[[], None]] = {
    "the others outlive rank 0": partial(is_silent, "outlive-rank-0", 3),
    "exit during a checkpoint": partial(is_silent, "checkpoint 0", 2),
    "rank 0's quick_exit during a checkpoint": partial(is_silent, "checkpoint 1", 2),
    "rank 1's quick_exit during a checkpoint": partial(is_silent, "checkpoint 2", 2),
    "an early receive": partial(is_silent, "early-receive", 2),
    "a rank that is stopped while the job closes": partial(names_the_stopped_rank, 23200),
    "the same with an older NCCL": partial(names_the_stopped_rank, 22809),
    "a rank finishes long before its host's others": partial(
        is_silent, "slow-to-free", 2, SPANCL_SIM_NCCL_VERSION=23200
    ),
    "a graph that is never destroyed": names_the_forgotten_graph,
    "a thread that waits while another steps": partial(
        reports, "early-receive 1", 2, "global rank 1 did not make the send", line("letter")
    ),
    "a group closed long ago": partial(
        reports, "closed-long-ago", 2, "global rank 1 did not reach", "closed the communicator"
    ),
    "a wait for a rank that has left": wait_in_vain_ends,
    "groups of one name": names_groups_and_the_process,
    "a rank 0 that finishes first still serves": partial(
        is_silent, "rank-0-first", 3, SPANCL_TIMEOUT=600
    ),
    "a failing rank 0 leaves soon, CUDA's wait": partial(rank_0_fails, "rank-0-fails", "600"),
    "a failing rank 0 leaves soon, own wait": partial(rank_0_fails, "rank-0-fails 1", "9" * 30),
    "rank 0 is paused": partial(goes_on_after_a_pause, [0], 6, BOUND),
    "the job is suspended": partial(goes_on_after_a_pause, [0, 1, 2], 3 * TIMEOUT, 2 * TIMEOUT),
    "sums of different lengths": partial(
        reports,
        "different-sums",
        2,
        "the ranks disagree about call 1",
        f"global rank 0 called all_reduce of 8 int32 with sum at {line('eight')}",
        f"global rank 1 called all_reduce of 4 int32 with sum at {line('four')}",
    ),
    "NCCL's first connection": partial(
        reports, "first-call-alone", 2, f"global rank 1 did not reach {ALONE}"
    ),
    "no store": partial(reports, "without-store", 2, f"cannot finish {ALONE}", "without a store"),
    "a destructor": partial(
        reports, "in-a-destructor", 2, "global rank 1 did not reach call 2", line("freed")
    ),
    "148 calls queued": partial(reports, "many-queued 148", 2, *FOURTH),
    "2,000 calls queued": partial(reports, "many-queued 2004", 2, *FOURTH),
    "a missing transfer": partial(
        reports, "short-ring", 3, "global rank 1 did not make the", "send 6", line("ring")
    ),
    "a sleeper in a mesh": partial(reports, "sleeper", 4, "global rank 3 "),
    "a sleeper in a mesh, own waits": every_error_leads_to_the_sleeper,
    "a sleeper in a mesh, checked": partial(every_error_leads_to_the_sleeper, SPANCL_CHECK=1),
    "opposite orders": partial(reports, "opposite-orders", 2, *CROSSED, SPANCL_WATCH="completion"),
    "opposite orders, own waits": one_error_has_both_communicators,
    "it fires again": fires_again,
    "waits with longer limits": partial(is_silent, "longer-limits", 2),
    "an idle job": partial(is_silent, "idle", 3),
    "an idle job, watching completion": partial(is_silent, "idle", 3, SPANCL_WATCH="completion"),
    "idle members": partial(is_silent, "idle-members", 4),
    "a graph of transfers": partial(is_silent, "replayed-transfers", 2, SPANCL_WATCH="completion"),
    "a missing replay": partial(
        reports, "replayed-transfers 1", 2, "global rank 1 did not make the", line("halo")
    ),
    "a group that has no calls here": partial(is_silent, "other-communicator", 4),
    "a rank that was given up": lost_rank_is_no_news,
    "watch::off": partial(stays_silent, "different-sums", SPANCL_WATCH="off"),
    "watch::calls does not see unfinished work": partial(stays_silent, "never-finishes"),
    "unfinished work": partial(
        reports, "never-finishes", 2, *HELD_UP, line("stuck"), SPANCL_WATCH="completion"
    ),
    "an unfinished graph": partial(
        reports, "never-finishes 1", 2, *HELD_UP, line("replayed"), SPANCL_WATCH="completion"
    ),
    "a capture is left alone": partial(is_silent, "long-capture", 2, SPANCL_WATCH="completion"),
    "terminate ends all ranks": partial(terminates, "sleeper", 4, "global rank 3 "),
    "terminate while CUDA is stuck": partial(
        terminates, "never-finishes", 2, "cannot finish", SPANCL_WATCH="completion"
    ),
    "a forked worker": partial(is_silent, "forked-worker", 2),
}

if __name__ == "__main__":
    sys.exit(run_checks(CHECKS, at_once=12))
