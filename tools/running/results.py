"""Test results, and the Test Anything Protocol (TAP) in which they travel."""

from __future__ import annotations

import collections
import enum
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass

TAP_LINE = re.compile(
    r"^(not )?ok\b[ \d]*(?:- )?([^#\n]*)(# *SKIP\S*)? *(.*)$", re.MULTILINE | re.IGNORECASE
)


class Outcome(enum.Enum):
    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"


@dataclass(frozen=True)
class Result:
    name: str
    outcome: Outcome
    reason: str = ""


def any_failed(results: Sequence[Result]) -> bool:
    return any(result.outcome is Outcome.FAILED for result in results)


def print_result(number: int, result: Result) -> None:
    """One line of TAP. The reason for a failure goes to standard error."""
    status = "not ok" if result.outcome is Outcome.FAILED else "ok"
    skip = f" # SKIP {result.reason}" if result.outcome is Outcome.SKIPPED else ""
    print(f"{status} {number} - {result.name.replace('#', 'no.')}{skip}", flush=True)
    if result.outcome is Outcome.FAILED and result.reason:
        print(f"FAILED {result.name}: {result.reason}", file=sys.stderr)


def print_tap(results: Sequence[Result]) -> int:
    """Returns an exit code."""
    print(f"1..{len(results)}")
    for number, result in enumerate(results, start=1):
        print_result(number, result)
    return int(any_failed(results))


def parse_tap(text: str) -> list[Result]:
    results = []
    for failed, name, skipped, reason in TAP_LINE.findall(text):
        outcome = Outcome.FAILED if failed else Outcome.SKIPPED if skipped else Outcome.PASSED
        results.append(Result(name.strip(), outcome, reason))
    return results


def results_of_test(name: str, tap: str, succeeded: bool) -> list[Result]:
    """What a test printed, plus a failure if it broke down without reporting one."""
    results = parse_tap(tap)
    if not results or not (succeeded or any_failed(results)):
        results.append(Result(name, Outcome.FAILED))
    return [
        Result(name if r.name == name else f"{name}: {r.name}", r.outcome, r.reason)
        for r in results
    ]


def print_summary(results: Sequence[Result]) -> int:
    """Lists the skips and failures, and ends with the counts. Returns an exit code."""
    skips = collections.Counter(r.reason for r in results if r.outcome is Outcome.SKIPPED)
    for reason, count in skips.items():
        print(f"{count} skipped: {reason}")
    for result in results:
        if result.outcome is Outcome.FAILED:
            print(f"FAILED {result.name}")
    counts = collections.Counter(result.outcome for result in results)
    print(", ".join(f"{counts[outcome]} {outcome.value}" for outcome in Outcome))
    return int(any_failed(results))
