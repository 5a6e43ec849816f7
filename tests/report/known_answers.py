#!/usr/bin/env python3
"""The report on made-up traces, and on those of release 0.2: known_answers.py - [WORD...]"""

import functools
import os
import pty
import subprocess
import sys
import tempfile
from pathlib import Path

from made_up import Job
from reports import COMMAND, ROOT, expect, refusal, report, rows, run_tests, slices

OLD_TRACES = ROOT / "tests/integration/releases/traces_1"
HOUR = 3_600_000_000
TESTS = []


def case(test):
    @functools.wraps(test)
    def in_new_folder():
        with tempfile.TemporaryDirectory() as folder:
            test(Path(folder))

    TESTS.append(in_new_folder)


def training(size=4, steps=10, job=None, **extra):
    job = job or Job(size)
    for _ in range(steps):
        job.compute(5000, **extra)
        job.collective("all_reduce", 2**20, 1000, label="gradients")
    return job


def accused(output):
    return [int(line.split()[1]) for line in output.splitlines() if " is slow" in line]


@case
def a_slow_rank_is_named_with_its_host_and_cost(folder):
    for backend in ("nccl", "mpi"):
        output = report(training(job=Job(4, backend=backend, skew=-HOUR), rank2=4000).write(folder))
        # Ten steps of 10 ms, less the first 5 ms. Three of four ranks wait 4 ms in each.
        assert output.startswith(
            'Rank 2 on "node1" is slow: waiting for it cost 40 ms of 95 ms (42%).\n'
            '  It lost most before all_reduce labelled "gradients" at train.cu:10 on "world".\n\n'
        ), output
        figures = ["10", "10 MiB", "40 ms", "30 ms", "1.57 GB/s"]  # 2**20 * 1.5 bytes in 1 ms
        assert rows(output) == [[*figures, "all_reduce", "world", "train.cu:10", "gradients"]]


@case
def ranks_that_are_late_in_turn_do_not_stand_out(folder):
    job = Job(4)
    for rank in [0, 1, 2, 3] * 3:
        training(steps=1, job=job, **{f"rank{rank}": 4000})
    expect(report(job.write(folder)), "No rank stands out: each waited between 36 ms and 36 ms")
    assert report(training(rank1=10).write(folder)).startswith("No rank stands out")


@case
def all_ranks_of_a_slow_host_are_named(folder):
    assert accused(report(training(rank2=3000, rank3=4000).write(folder))) == [3, 2]


@case
def a_rank_that_was_held_up_in_another_group_is_not_blamed(folder):
    job = Job(4)
    for _ in range(10):
        job.compute(5000, rank3=4000)
        for group, pairs in (("tp", [(0, 1), (2, 3)]), ("dp", [(0, 2), (1, 3)])):
            for members in pairs:
                job.collective("all_reduce", 2**20, 1000, members, group=group)
    output = report(job.write(folder))
    assert accused(output) == [3], output
    expect(output, "cost 40 ms")


@case
def a_slow_rank_is_found_by_transfers_alone(folder):
    job = Job(8)
    for _ in range(50):
        job.compute(5000, rank5=4000)
        job.halo(2**20, 1000)
    assert accused(report(job.write(folder))) == [5]


@case
def a_rank_with_fewer_calls_is_not_slow(folder):
    job = Job(3)
    for _ in range(10):
        job.collective("all_reduce", 2**20, 9000, (0, 1), group="pair")
        job.now = [max(job.now)] * 3
        job.collective("all_reduce", 2**20, 1000)
    assert report(job.write(folder)).startswith("No rank stands out")


@case
def bus_bandwidth_is_that_of_nccl_tests(folder):
    job = Job(4)
    kinds = {"all_reduce": "12", "all_gather": "6", "reduce_scatter": "6", "all_to_all": "6"}
    kinds |= {"broadcast": "8", "reduce": "8"}
    for kind in kinds:
        job.collective(kind, 8_000_000, 1000)
    job.collective("barrier", 0, 1000)
    end = job.now[0] + 1000
    for rank in range(4):
        job.launch(rank, [job.call(rank, "gather", 2_000_000 if rank else 8_000_000)], end)
        ring = [("send", (rank + 1) % 4), ("recv", (rank - 1) % 4)]
        calls = [job.call(rank, kind, 8_000_000, peer=peer, grouped=True) for kind, peer in ring]
        job.launch(rank, calls, end + 1000)
    kinds |= {"gather": "6", "send": "8", "recv": "8"}
    found = {row[5]: row[4] for row in rows(report(job.write(folder)))}
    assert found == {"barrier": "-", **{kind: f"{rate} GB/s" for kind, rate in kinds.items()}}, (
        found
    )


@case
def a_batch_shares_its_time_by_bytes_and_leaves_out_what_was_captured(folder):
    job = Job(2)
    for rank in range(2):
        job.call(rank, "all_reduce", 2**20, label="captured", grouped=True)
        calls = [job.call(rank, "broadcast", n * 2**20, label=f"{n}", grouped=True) for n in (3, 1)]
        job.launch(rank, calls, 2000)
        job.launch(rank, calls, 4000)  # its second part
    output = report(job.write(folder))
    assert [(row[8], row[2]) for row in rows(output)] == [("3", "3 ms"), ("1", "1 ms")], output
    expect(output, "Left out: 2 calls with no time")


@case
def only_a_run_of_small_calls_gets_advice(folder):
    job = Job(2)
    for _ in range(3):
        for line, count, size, pause in [
            (1, 12, 512, 5),
            (2, 7, 512, 5),
            (3, 12, 2**20, 5),
            (4, 12, 512, 900),
        ]:
            job.compute(5000)
            for index in range(count):
                job.compute(pause)
                job.collective("all_reduce", size, 20, where=f"a.cu:{line}", label=f"{index}")
    output = report(job.write(folder))
    assert output.split("\n\n")[2].splitlines()[1:] == [
        '  3 runs of 12 calls of 512 B, from all_reduce at a.cu:1 on "world":',
        "    spancl::all_reduce(comm, spancl::fused(buffers), op)",
    ], output
    expect(output, "and 23 more rows, which --rows 43 shows")
    assert len(rows(report(folder, "--rows", "43"))) == 43


@case
def the_timeline_is_aligned_by_the_collectives(folder):
    job = Job(4, skew=HOUR)
    for _ in range(3):
        job.compute(5000, rank3=4000)
        for members in [(2, 3), (0, 1), (1, 2)]:  # No group has all ranks.
            job.collective("all_gather", 2**20, 1000, members, group=f"from {members[0]}")
    report(job.write(folder))
    found = slices(folder / "timeline.json", "all_gather")
    ends = [max(each["ts"] + each["dur"] for each in found if each["rank"] == r) for r in range(4)]
    assert ends == [now - 5000 for now in job.now], ends
    first = min(slices(folder / "timeline.json", "waiting"), key=lambda each: each["ts"])
    assert (first["rank"], first["ts"], first["dur"]) == (2, 0, 4000), first


@case
def a_missing_rank_is_named(folder):
    training(rank1=4000).write(folder)
    (folder / "rank-3.json").unlink()
    output = report(folder)
    assert accused(output) == [1]
    expect(output, "There is no trace of rank 3.")


@case
def a_rank_that_was_killed_first_is_not_slow(folder):
    job = training()
    del job.events[1][2 + 3 * 4 + 1 :]  # It ends with the beginning of call 5.
    output = report(job.write(folder))
    expect(
        output,
        "No rank stands out",
        "On rank 1, the trace ends before the end of call 5, all_reduce",
    )
    expect(output, "Not compared: 18 calls")


@case
def damage_loses_only_what_is_damaged(folder):
    job = training(rank2=4000)
    job.events[0][5:5] = ["\0\0\0", "7", '{"ph":"B"}', '{"ph":"X","tid":4194304,"args":[]}']
    job.write(folder)
    (folder / "rank-1.json").write_bytes((folder / "rank-1.json").read_bytes()[:-20])
    (folder / "rank-9.json").write_text("")
    output = report(folder)
    assert accused(output) == [2]
    expect(output, "5 damaged lines, of ranks 0-1", "rank-9.json does not start as")


@case
def jobs_in_one_folder_are_kept_apart(folder):
    for names in (("first", "second"), ("", "")):  # A job without a store has no id.
        training(job=Job(4, names[0]), rank1=4000).write(folder)
        second = training(job=Job(4, names[1], start=HOUR), rank3=4000)
        second.write(folder, ".1")
        os.replace(folder / "rank-2.1.json", folder / "rank-2.json")  # as if the first lacked it
        output = report(folder)
        assert accused(output) == [3] and "no trace of" not in output, output
        expect(output, "This is job 2 of 2")
        expect(report(folder, "--job", "1"), 'Rank 1 on "node0" is slow', "no trace of rank 2")
    expect(refusal(folder, "--job", "3"), "there is no job 3")


@case
def text_stays_text(folder):
    text = '"},{\\\n\x1b[2J\x9b\u202e\ud800 é 模型'
    job = Job(2)
    for _ in range(9):
        job.compute(0, rank1=4000)
        job.collective("all_reduce" + text, 8, 10, group=text, label=text, where=text)
    job.events[1][0] = job.events[1][0].replace("node0", "\\u001b]0;")
    output = report(job.write(folder))
    assert all(line.isprintable() for line in output.split("\n")), output
    shown = r'"},{\\n\x1b[2J\x9b\u202e\ud800 é 模型'
    expect(output, shown, r'Rank 1 on "\x1b]0;"')
    assert len(slices(folder / "timeline.json", f"all_reduce{shown} {shown}")) == 18


@case
def a_label_for_each_call_does_not_grow_the_table(folder):
    job = Job(2)
    for step in range(2500):
        job.collective("all_reduce", 2**20, 10, label=f"step {step}")
    first = rows(report(job.write(folder)))[0]
    assert (first[0], first[8]) == ("500", "(other labels)"), first


@case
def long_traces_are_matched_across_blocks(folder):
    output = report(training(job=Job(2, skew=HOUR), steps=30_000, rank0=1000).write(folder))
    expect(output, 'Rank 0 on "node0" is slow: waiting for it cost 30 s of 210 s')
    assert rows(output)[0][:4] == ["30,000", "29.3 GiB", "45 s", "15 s"]


@case
def bad_input_gets_a_plain_error(folder):
    expect(refusal(folder / "absent"), "absent: No such file or directory")
    expect(refusal(folder), "holds no trace", "SPANCL_TRACE")
    job = training()
    before = (job.write(folder) / "rank-0.json").read_text()
    expect(refusal(folder, "--timeline", folder / "rank-0.json"), "is the name of a trace")
    assert (folder / "rank-0.json").read_text() == before
    expect(refusal(folder, "--timeline", folder / "absent/a.json"), "cannot be written")
    expect(refusal(folder, "--rows", "0"), "not a whole number from 1")
    job.events[0][0] = job.events[0][0].replace('"version":2', '"version":3')
    expect(refusal(job.write(folder)), "version 3")


@case
def a_terminal_is_shown_progress(folder):
    ours, theirs = pty.openpty()
    command = [*COMMAND, training().write(folder)]
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=theirs, check=True)
    os.close(theirs)
    expect(os.read(ours, 4096).decode(), "comparing the calls: 100%")


@case
def the_traces_of_release_0_2_open(folder):
    output = report(OLD_TRACES / "slow", "--timeline", folder / "out.json")
    assert output.startswith("Rank 2 is slow by the host's times"), output
    expect(output, "from spancl 0.2", 'The groups named "tp" cannot be told apart')
    calls = {row[5]: (row[0], row[1], row[4]) for row in rows(output)}
    assert calls["all_reduce"] == ("4", "16 KiB", "-") and calls["all_gather"][0] == "4", calls
    assert len(slices(folder / "out.json", "all_reduce")) == 16

    output = report(OLD_TRACES / "killed", "--timeline", folder / "out.json")
    expect(output, "On ranks 0-3, the trace ends before the end of call 4, all_reduce at train.cpp")
    output = report(OLD_TRACES / "incomplete", "--timeline", folder / "out.json")
    expect(output, "Rank 2 is slow", "There is no trace of rank 1.")


if __name__ == "__main__":
    sys.exit(run_tests(TESTS))
