"""Runs the report as a user does, and reads what it leaves."""

import json
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
COMMAND = [sys.executable, ROOT / "dev", "report"]

sys.path.insert(0, str(ROOT / "tests/bootstrap"))

from harness import expect, run_tests  # noqa: E402

__all__ = ["COMMAND", "ROOT", "expect", "refusal", "report", "rows", "run_tests", "slices"]


def _run(*arguments):
    return subprocess.run([*COMMAND, *arguments], capture_output=True, check=False)


def report(*arguments):
    done = _run(*arguments)
    assert (done.returncode, done.stderr) == (0, b""), done
    return done.stdout.decode()


def refusal(*arguments):
    done = _run(*arguments)
    assert done.returncode != 0 and b"Traceback" not in done.stderr, done
    return done.stderr.decode()


def rows(output):
    """The table's cells, without its headings."""
    lines = output.split("on average:\n")[1].split("\n\n")[0].splitlines()[1:]
    return [re.split(r"  +", line.strip()) for line in lines]


def slices(timeline, name):
    events = json.loads(Path(timeline).read_text())
    tracks = {each["tid"]: each["args"]["name"] for each in events if each["name"] == "thread_name"}
    found = [each for each in events if each["ph"] == "X" and each["name"] == name]
    return [{**each, "rank": int(re.findall(r"\d+", tracks[each["tid"]])[0])} for each in found]
