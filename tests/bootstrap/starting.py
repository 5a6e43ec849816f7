"""Starts jobs rank by rank, as each launcher would, and in the ways that go wrong.

Usage: starting.py PROBE [WORD...]
"""

from __future__ import annotations

import socket
import sys
import tempfile
import time
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path

from agent import agent
from harness import Process, expect, free_port, run_tests, wait_until


def new_job(size: int, **more: object) -> dict[str, object]:
    return {
        "WORLD_SIZE": size,
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": free_port(),
        "TORCHELASTIC_RUN_ID": uuid.uuid4().hex,
        **more,
    }


def start_with(variables: Mapping[str, object], way: str = "once") -> Process:
    process = Process([sys.argv[1], way], variables)
    assert process.line() == "started"
    return process


def start(job: Mapping[str, object], rank: int, way: str = "once", **more: object) -> Process:
    return start_with({**job, "RANK": rank, "LOCAL_RANK": rank, **more}, way)


def expect_sums(ranks: Sequence[Process], total: int, times: int = 1) -> None:
    for rank, process in enumerate(ranks):
        line = f"rank {rank} of {len(ranks)} on device {rank}: sum {total}"
        output = process.output()
        assert output.splitlines() == [line] * times, output
        assert process.returncode == 0


def name_of(process: Process) -> str:
    return f'process {process.pid} on "{socket.gethostname()}"'


def a_program_without_a_launcher_is_one_rank() -> None:
    expect_sums([start_with({})], 1)


def several_connects_in_one_job_work() -> None:
    job = new_job(3)
    expect_sums([start(job, rank, "often") for rank in (2, 1, 0)][::-1], 3, times=5)


def a_device_that_the_program_chose_is_kept() -> None:
    for devices in ((1, 0), (3, 2), (2,)):
        job = new_job(len(devices))
        ranks = [start(job, i, "allocated", PROBE_DEVICE=one) for i, one in enumerate(devices)]
        for device, process in zip(devices, ranks):
            expect(process.output(), f"on device {device}: sum {len(devices)}")


def ranks_that_would_share_a_gpu_take_their_local_ranks() -> None:
    for variables in ({}, {"PROBE_DEVICE": 3}):
        job = new_job(3, **variables)
        expect_sums([start(job, rank, "allocated") for rank in range(3)], 3)


def the_same_number_may_name_different_gpus() -> None:
    job = new_job(2, PROBE_DEVICE=0)
    visible = ("0,1", "2,3")
    for process in [start(job, i, "allocated", CUDA_VISIBLE_DEVICES=visible[i]) for i in range(2)]:
        expect(process.output(), "on device 0: sum 2")


def connect_local_joins_no_other_process() -> None:
    job = new_job(2)
    for rank, process in enumerate([start(job, rank, "local") for rank in range(2)]):
        assert process.output() == f"rank 1 of 2 on device {2 * rank + 1}: sum 2"


def a_rank_variable_that_is_left_over_is_named() -> None:
    for left_over, error in ((0, "mismatch_error"), (1, "timeout_error")):
        job = new_job(2, RANK=left_over, OMPI_COMM_WORLD_SIZE=2, TORCHELASTIC_RUN_ID="")
        job["PMIX_NAMESPACE"] = uuid.uuid4().hex
        job["SPANCL_TIMEOUT"] = 1 if error == "timeout_error" else 60
        places = [{"OMPI_COMM_WORLD_RANK": i, "OMPI_COMM_WORLD_LOCAL_RANK": i} for i in range(2)]
        cause = f"comes from RANK ({left_over}), not from OMPI_COMM_WORLD_RANK"
        for process in [start_with({**job, **place}) for place in places]:
            expect(process.output(), error, cause, "unset RANK and WORLD_SIZE")


def one_program_can_follow_another_in_a_job() -> None:
    job = new_job(2)
    script = ["sh", "-c", 'for i in 1 2 3; do "$0" || exit; done', sys.argv[1]]
    ranks = [Process(script, {**job, "RANK": rank, "LOCAL_RANK": rank}) for rank in range(2)]
    assert [process.output().count("sum 2") for process in ranks] == [3, 3]


def slurm_variables_are_enough() -> None:
    for nodes in (1, 2):
        step = {
            "SLURM_JOB_ID": uuid.uuid4().int % 10**9,
            "SLURM_STEP_ID": 0,
            "SLURM_STEP_NUM_TASKS": 2,
            "SLURM_STEP_NUM_NODES": nodes,
            "SLURM_STEP_NODELIST": f"127.0.0.[1-{nodes}]",
            "MASTER_PORT": free_port(),
        }
        ranks = [start_with({**step, "SLURM_PROCID": i, "SLURM_LOCALID": i}) for i in range(2)]
        expect_sums(ranks, 2)


def the_variables_of_flux_and_pals_are_enough() -> None:
    flux = {"FLUX_JOB_ID": uuid.uuid4().hex, "FLUX_JOB_SIZE": 2, "FLUX_JOB_NNODES": 1}
    pals = {"PALS_APID": uuid.uuid4().hex, "PMI_SIZE": 2, "PALS_LOCAL_SIZE": 2}
    for job, rank, local_rank in (
        (flux, "FLUX_TASK_RANK", "FLUX_TASK_LOCAL_ID"),
        (pals, "PALS_RANKID", "PALS_LOCAL_RANKID"),
    ):
        expect_sums([start_with({**job, rank: i, local_rank: i}) for i in range(2)], 2)


def a_placement_works_with_a_store_or_a_callback() -> None:
    for way in ("tcp_store", "exchange"):
        job = new_job(2)
        expect_sums([start(job, rank, way) for rank in range(2)], 2)


def an_agent_may_hold_the_port_across_restarts() -> None:
    values: dict[bytes, bytes] = {}
    with agent(values) as port:
        job = new_job(2, MASTER_PORT=port, TORCHELASTIC_USE_AGENT_STORE=True)
        expect(start(job, 1, SPANCL_TIMEOUT=0.2).output(), "timeout_error", "rank 0 never came")
        doomed = start(job, 0)
        wait_until(lambda: bool(values))
        doomed.kill()
        early = start(job, 1, TORCHELASTIC_RESTART_COUNT=1)
        expect_sums([start(job, 0), early], 2)


def a_rerun_ignores_what_a_killed_job_left_and_cleans_up() -> None:
    with tempfile.TemporaryDirectory() as directory:
        job = new_job(3, SPANCL_STORE=directory)
        doomed = [start(job, rank) for rank in range(2)]
        wait_until(lambda: len(list(Path(directory).glob("*/*"))) >= 3)
        for process in doomed:
            process.kill()

        job["WORLD_SIZE"] = 2
        early = start(job, 1)
        time.sleep(1)
        expect_sums([start(job, 0), early], 2)
        assert not list(Path(directory).iterdir())


def a_timeout_names_rank_0_if_it_never_comes() -> None:
    with tempfile.TemporaryDirectory() as directory:
        for job in (new_job(2), new_job(2, SPANCL_STORE=directory)):
            doomed = start(job, 0)
            if "SPANCL_STORE" in job:
                wait_until(lambda: len(list(Path(directory).glob("*/*"))) >= 2)
            doomed.kill()
            output = start(job, 1, SPANCL_TIMEOUT=0.2).output()
            expect(output, "timeout_error", "200 ms", "rank 0 never came")
        assert not list(Path(directory).iterdir())


def a_timeout_lists_who_never_came() -> None:
    job = new_job(4)
    for process in [start(job, 2), start(job, 0, SPANCL_TIMEOUT=2)]:
        expect(
            process.output(),
            "timeout_error",
            "ranks 1, 3 never came; rank 0 listened on 127.0.0.1:",
        )


def two_jobs_in_one_directory_never_meet() -> None:
    with tempfile.TemporaryDirectory() as directory:
        one, two = (new_job(2, SPANCL_STORE=directory, PROBE_VALUE=value) for value in (1, 10))
        one_0, two_1, two_0, one_1 = start(one, 0), start(two, 1), start(two, 0), start(one, 1)
        expect_sums([one_0, one_1], 2)
        expect_sums([two_0, two_1], 20)


def two_jobs_on_one_port_never_meet() -> None:
    one = new_job(2)
    two = new_job(2, MASTER_PORT=one["MASTER_PORT"], SPANCL_TIMEOUT=0.1)
    leader = start(one, 0)
    wait_until(lambda: "it belongs to another job" in start(two, 1).output())
    expect(start(two, 0).output(), "config_error", "Address already in use", "MASTER_PORT")
    expect_sums([leader, start(one, 1)], 2)


def a_repeated_rank_is_named() -> None:
    for ranks, repeated in (((0, 1, 1), 1), ((0, 0), 0)):
        job = new_job(len(ranks))
        processes = [start(job, rank) for rank in ranks]
        rivals = [name_of(process) for process in processes[1:]] if repeated else []
        for process in processes:
            expect(process.output(), "mismatch_error", f"claims rank {repeated}", *rivals)


def a_running_job_refuses_other_processes_and_rank_0_says_so() -> None:
    for job_id in ("", "guessed"):
        job = new_job(2, TORCHELASTIC_RUN_ID=job_id)
        ranks = [start(job, rank, "reconnect") for rank in range(2)]
        for process in ranks:
            expect(process.line(), "sum 2")
        expect(start(job, 1, "visit").output(), "it lets in only the ranks of its job")
        for rank, holder in enumerate(ranks):
            surplus = start(job, rank)
            both = f"claims rank {rank}: {name_of(holder)} and {name_of(surplus)}, which is refused"
            expect(surplus.output(), "mismatch_error", both)
            expect(ranks[0].line(), "spancl: more than one process", both)
        for process in ranks:
            process.tell()
        for process in ranks:
            expect(process.line(), "sum 2")


def a_lost_rank_can_be_replaced() -> None:
    for lose in (Process.kill, Process.stop):
        job = new_job(2)
        survivor, lost = (start(job, rank, "reconnect") for rank in range(2))
        for process in (survivor, lost):
            expect(process.line(), "sum 2")
        lose(lost)
        replacement = start(job, 1)
        expect(survivor.ask(), "sum 2")
        expect(replacement.line(), "sum 2")


def a_rank_that_reached_the_last_server_still_has_all_its_time() -> None:
    job = new_job(2, TORCHELASTIC_RUN_ID="probe")
    old = start(job, 0, "count_lines")
    expect(old.ask(), "count 1")
    early, impatient = start(job, 1, SPANCL_TIMEOUT=16), start(job, 1, SPANCL_TIMEOUT=2.5)
    time.sleep(0.5)
    old.kill()
    expect(impatient.output(), "timed out after 2500 ms: rank 0 never came")
    expect_sums([start(job, 0), early], 2)


def a_differing_world_size_is_named() -> None:
    job = new_job(3)
    for process in [start(job, 1, WORLD_SIZE=2), start(job, 2), start(job, 0)]:
        expect(process.output(), "mismatch_error", "3 on ranks 0, 2; 2 on rank 1")


def a_missing_variable_is_named() -> None:
    output = start_with({"RANK": 1, "WORLD_SIZE": 2}).output()
    expect(output, "config_error", "MASTER_ADDR is not set")


def too_few_descriptors_are_named() -> None:
    script = ["sh", "-c", 'ulimit -n 100 && exec "$0"', sys.argv[1]]
    output = Process(script, new_job(1000, RANK=0, LOCAL_RANK=0)).output()
    expect(output, "config_error", "1000 ranks", "ulimit -n")


def a_low_soft_limit_on_descriptors_is_raised() -> None:
    script = ["sh", "-c", 'ulimit -S -n 100 && exec "$0"', sys.argv[1]]
    output = Process(script, new_job(200, RANK=0, LOCAL_RANK=0, SPANCL_TIMEOUT=0.1)).output()
    expect(output, "timeout_error", "never came")


def a_stopped_server_gives_errors_until_it_continues() -> None:
    job = new_job(2)
    server, client = (start(job, rank, "count_lines") for rank in range(2))
    assert client.ask() == "count 1"
    server.stop()
    for _ in range(3):
        expect(client.ask(), "backend_error", "has not answered for 4 s")
    server.resume()
    # Only the first of the failed calls was sent.
    wait_until(lambda: client.ask() == "count 3")
    server.kill()
    expect(client.ask(), "backend_error", "is gone")


if __name__ == "__main__":
    sys.exit(
        run_tests(
            [
                a_program_without_a_launcher_is_one_rank,
                several_connects_in_one_job_work,
                a_device_that_the_program_chose_is_kept,
                ranks_that_would_share_a_gpu_take_their_local_ranks,
                the_same_number_may_name_different_gpus,
                connect_local_joins_no_other_process,
                a_rank_variable_that_is_left_over_is_named,
                one_program_can_follow_another_in_a_job,
                slurm_variables_are_enough,
                the_variables_of_flux_and_pals_are_enough,
                a_placement_works_with_a_store_or_a_callback,
                an_agent_may_hold_the_port_across_restarts,
                a_rerun_ignores_what_a_killed_job_left_and_cleans_up,
                a_timeout_names_rank_0_if_it_never_comes,
                a_timeout_lists_who_never_came,
                two_jobs_in_one_directory_never_meet,
                two_jobs_on_one_port_never_meet,
                a_repeated_rank_is_named,
                a_running_job_refuses_other_processes_and_rank_0_says_so,
                a_lost_rank_can_be_replaced,
                a_rank_that_reached_the_last_server_still_has_all_its_time,
                a_differing_world_size_is_named,
                a_missing_variable_is_named,
                too_few_descriptors_are_named,
                a_low_soft_limit_on_descriptors_is_raised,
                a_stopped_server_gives_errors_until_it_continues,
            ]
        )
    )
