"""Merges the logs that tests/support/main.cpp writes, one per rank, into one result per case."""

from __future__ import annotations

import collections
from collections.abc import Iterable
from pathlib import Path

from running.results import Outcome, Result

WORST_FIRST = (Outcome.FAILED, Outcome.PASSED, Outcome.SKIPPED)


def _read(report: Path) -> list[Result]:
    rank = f"rank {report.name}"
    results = []
    for line in report.read_text(errors="replace").splitlines():
        event, _, text = line.partition("\t")
        if event == "started":
            results.append(Result(text, Outcome.FAILED, f"{rank} did not finish it"))
        else:
            results[-1] = Result(results[-1].name, Outcome(event), text or f"on {rank}")
    return results


def merge_reports(reports: Iterable[Path]) -> list[Result]:
    """A case fails if it did on any rank, and is skipped only if it was on all."""
    by_case = collections.defaultdict(list)
    for report in sorted(reports):
        for position, result in enumerate(_read(report)):
            by_case[position, result.name].append(result)

    merged = []
    for (_, name), results in by_case.items():
        outcome = min((result.outcome for result in results), key=WORST_FIRST.index)
        reasons = dict.fromkeys(result.reason for result in results if result.outcome is outcome)
        merged.append(Result(name, outcome, "; ".join(reasons)))
    return merged
