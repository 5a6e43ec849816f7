#!/usr/bin/env python3
"""The files that SPANCL_TRACE leaves, as a JSON parser reads them: tracing.py PROGRAM [WORD...]"""

import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "bootstrap"))

from harness import expect, run_tests


def trace(folder, *arguments):
    env = {**os.environ, "SPANCL_TRACE": str(folder)}
    command = [sys.argv[1], *arguments]
    return subprocess.run(command, env=env, capture_output=True, timeout=60, check=False)


def events(file):
    return [event for event in json.loads(file.read_text("utf-8")) if event["ph"] in "BE"]


def each_rank_has_a_file_of_its_calls():
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "not/yet/there")
        assert trace(folder, "tp").returncode == 0
        assert sorted(os.listdir(folder)) == ["rank-0.json", "rank-1.json"]
        for rank in range(2):
            found = events(folder / f"rank-{rank}.json")
            assert [event["ph"] for event in found] == ["B", "E", "B", "E"]
            assert {(event["name"], event["pid"]) for event in found} == {("broadcast", rank)}
            details = found[2]["args"]
            assert details.pop("where").startswith("traced.cpp:")
            track = details.pop("track")
            expected = {"group": "tp", "rank": rank, "number": 2, "bytes": 16}
            assert details == {**expected, "grouped": True, "index": 2}
            everything = json.loads((folder / f"rank-{rank}.json").read_text())
            launches = [(each["tid"], each["args"]) for each in everything if each["ph"] == "X"]
            assert launches == [(track, {"first": call, "last": call}) for call in (1, 2)]

        before = (folder / "rank-0.json").read_text()
        assert trace(folder, "dp").returncode == 0
        assert (folder / "rank-0.json").read_text() == before
        assert events(folder / "rank-0.1.json")[0]["args"]["group"] == "dp"


def the_first_barrier_of_a_set_is_timed_like_the_next():
    with tempfile.TemporaryDirectory() as folder:
        assert trace(folder, "barriers").returncode == 0
        for rank in range(2):
            everything = json.loads(Path(folder, f"rank-{rank}.json").read_text())
            launches = [each["args"] for each in everything if each["ph"] == "X"]
            assert launches == [{"first": call, "last": call} for call in (1, 2)]


def a_killed_job_leaves_the_call_that_it_was_in():
    with tempfile.TemporaryDirectory() as folder:
        assert trace(folder, "tp", "die").returncode == -signal.SIGKILL
        last = events(Path(folder, "rank-0.json"))[-1]
        assert (last["ph"], last["args"]["number"]) == ("B", 3)


def a_name_stays_text():
    name = '"},{\\\n\t\x01 é 模型 🙂 '
    broken = b"\xff \xc0\xaf \xed\xa0\x80 \xf4\x90\x80\x80 \xf8\x88\x80\x80\x80 \xe2"
    with tempfile.TemporaryDirectory() as folder:
        assert trace(folder, name.encode() + broken).returncode == 0
        details = events(Path(folder, "rank-1.json"))[0]["args"]
        assert details["group"] == details["label"] == name + broken.decode(errors="replace")


def a_folder_that_cannot_be_made_is_refused():
    with tempfile.NamedTemporaryFile() as file:
        done = trace(file.name, "tp")
        assert done.returncode == 1
        expect(done.stdout.decode(), "SPANCL_TRACE", file.name, "Not a directory")


if __name__ == "__main__":
    tests = [
        each_rank_has_a_file_of_its_calls,
        the_first_barrier_of_a_set_is_timed_like_the_next,
        a_killed_job_leaves_the_call_that_it_was_in,
        a_name_stays_text,
        a_folder_that_cannot_be_made_is_refused,
    ]
    sys.exit(run_tests(tests))
