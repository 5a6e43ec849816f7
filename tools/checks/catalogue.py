"""The checks by name, and how their steps are run."""

from __future__ import annotations

import concurrent.futures
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from checks import adapters, compatibility, consumers, docs, headers, layers
from checks.step import CheckError, Steps
from developing.project import JOBS
from running.results import Outcome, Result, print_summary

LINES_SHOWN = 30  # From each end of a failure's output.

# Each takes a scratch folder outside the checkout.
CHECKS: dict[str, Callable[[Path], Steps]] = {
    "layers": layers.steps,
    "headers": headers.steps,
    "docs": docs.steps,
    "compatibility": compatibility.steps,
    "consumers": consumers.steps,
    "adapters": adapters.steps,
}


def _run(name: str, step: Callable[[], object]) -> Result:
    started = time.monotonic()
    try:
        step()
    except (CheckError, OSError) as error:
        lines = str(error).splitlines()
        if len(lines) > 2 * LINES_SHOWN:
            lines[LINES_SHOWN:-LINES_SHOWN] = ["[...]"]
        print("\n".join([f"FAILED {name}", *lines, ""]), flush=True)
        return Result(name, Outcome.FAILED)
    print(f"ok {time.monotonic() - started:5.1f} s  {name}", flush=True)
    return Result(name, Outcome.PASSED)


def check(name: str, parts: Sequence[str]) -> int:
    with tempfile.TemporaryDirectory(prefix="spancl-") as scratch:
        steps = CHECKS[name](Path(scratch))
        chosen = [step for step in steps if not parts or any(part in step for part in parts)]
        if not chosen:
            sys.exit(f"dev: no step matches. There are: {', '.join(steps)}")
        with concurrent.futures.ThreadPoolExecutor(JOBS) as pool:
            return print_summary(list(pool.map(_run, chosen, map(steps.__getitem__, chosen))))
