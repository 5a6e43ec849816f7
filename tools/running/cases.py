"""Runs the cases of a test that is written in Python, and prints them as TAP."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Mapping
from multiprocessing.pool import ThreadPool

from launching import children
from running.results import Outcome, Result, any_failed, print_result


def run_cases(cases: Mapping[str, Callable[[], object]], at_once: int = 1) -> int:
    """A case fails by raising. No `Child` outlives the last one. Returns an exit code."""

    def run(name: str) -> Result:
        try:
            cases[name]()
        except (Exception, SystemExit):
            return Result(name, Outcome.FAILED, traceback.format_exc())
        return Result(name, Outcome.PASSED)

    children.exit_on_signals()
    print(f"1..{len(cases)}", flush=True)
    results = []
    try:
        # Unlike a ThreadPoolExecutor's, these threads do not hold up the exit after a signal.
        with ThreadPool(at_once) as pool:
            # Each is printed at once, so that a test that hangs shows how far it got.
            for number, result in enumerate(pool.imap(run, cases), start=1):
                print_result(number, result)
                results.append(result)
    finally:
        children.kill_all()
    return int(any_failed(results))
