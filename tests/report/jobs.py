#!/usr/bin/env python3
"""The report on the traces of a real job with one slow rank: jobs.py PROGRAM [WORD...]"""

import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from reports import ROOT, expect, report, rows, run_tests, slices

IS_ON_HOST = sys.argv[1].endswith("host")


def run_job(folder, *arguments, **variables):
    how = ["--simulator", os.environ["SIMULATOR"], *(["--mpirun"] if IS_ON_HOST else [])]
    launch = [sys.executable, ROOT / "simulator/launcher/launch.py", "-n", "4", *how]
    env = {**os.environ, "SPANCL_TRACE": folder, "SPANCL_TEST_MODE": "simulator", **variables}
    return subprocess.run(
        [*launch, sys.argv[1], *arguments], env=env, capture_output=True, check=False
    )


def check_whole_job(**variables):
    with tempfile.TemporaryDirectory() as folder:
        done = run_job(folder, "500", **variables)
        assert done.returncode == 0, done
        output = report(folder)
        assert output.startswith(f'Rank 2 on "{socket.gethostname()}" is slow: '), output
        assert "trace ends" not in output and "Not compared" not in output, output
        found = {row[5]: (row[0], row[1], row[6]) for row in rows(output)}
        replays = found.pop("graph::launch", None)
        assert found == {
            "split": ("1", found["split"][1], "world"),
            "all_gather": ("6", "48 KiB", "tp"),
            "all_reduce": ("6", "1.5 MiB", "world"),
            "send": ("6", "24 KiB", "world"),
            "recv": ("6", "24 KiB", "world"),
            "all_reduce_value": ("1", "4 B", "world"),
        }, output
        if not IS_ON_HOST:
            assert replays == ("3", "0 B", "world"), output
            expect(output, "Left out: 4 calls with no time", "A graph's replay")
        assert len(slices(Path(folder, "timeline.json"), "all_reduce gradients")) == 24


def the_slow_rank_is_found():
    check_whole_job()


def it_is_found_with_other_options_too():
    check_whole_job(SPANCL_WATCH="completion", NCCL_COMM_BLOCKING="0")


def checked_mode_is_pointed_out():
    with tempfile.TemporaryDirectory() as folder:
        assert run_job(folder, "0", SPANCL_CHECK="nan").returncode == 0
        expect(report(folder), "In checked mode the ranks meet")


def a_nan_is_found_only_on_request():
    with tempfile.TemporaryDirectory() as folder:
        assert run_job(folder, "0", "nan", SPANCL_CHECK="1").returncode == 0
        done = run_job(folder, "0", "nan", SPANCL_CHECK="nan")
        assert done.returncode != 0
        expect(done.stdout.decode(), 'labelled "gradients"', "rank 1 ", "NaN at index 4711")


def a_killed_job_is_read():
    with tempfile.TemporaryDirectory() as folder:
        assert run_job(folder, "500", "die").returncode != 0
        assert report(folder).startswith("Rank 2 on")


if __name__ == "__main__":
    sys.exit(
        run_tests(
            [
                the_slow_rank_is_found,
                it_is_found_with_other_options_too,
                checked_mode_is_pointed_out,
                a_nan_is_found_only_on_request,
                a_killed_job_is_read,
            ]
        )
    )
