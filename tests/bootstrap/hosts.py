"""Starts jobs over three hosts that are network namespaces.

The store's traffic crosses their network. The simulator's does not: it goes through files.

Usage: hosts.py PROBE [WORD...]
"""

from __future__ import annotations

import sys
import uuid
from collections.abc import Sequence
from pathlib import Path

from harness import Process, expect, run_tests, wait_until
from network import Host, reason_to_skip, three_hosts

PORT = 29500


def start(host: Host, rank: int, way: str = "once", **more: object) -> Process:
    variables = {
        "RANK": rank,
        "WORLD_SIZE": 3,
        "LOCAL_RANK": 0,
        "MASTER_ADDR": "host0",
        "MASTER_PORT": PORT,
        "NCCL_HOSTID": f"{host.name}-{rank}",
        "SPANCL_SIM_SOCKET_DIR": host.names.parent,
    }
    process = Process([*host.enter, sys.argv[1], way], {**variables, **more})
    assert process.line() == "started"
    return process


def start_all(hosts: Sequence[Host], way: str = "once", **more: object) -> list[Process]:
    return [start(host, rank, way, **more) for rank, host in enumerate(hosts)]


def expect_sums(ranks: Sequence[Process]) -> None:
    for rank, process in enumerate(ranks):
        expect(process.output(), f"rank {rank} of 3 on device 0: sum 3")


def rank_0_may_come_last_and_listens_on_one_address() -> None:
    with three_hosts() as hosts:
        early = start(hosts[1], 1)
        leader = start(hosts[0], 0)
        wait_until(lambda: hosts[0].listening() == [f"{hosts[0].address}:{PORT}"])
        expect_sums([leader, early, start(hosts[2], 2)])


def the_name_may_mean_something_else_on_the_host_of_rank_0() -> None:
    with three_hosts() as hosts:
        # Debian's entry for a host's own name, IPv6 alone, a translated address, and no entry.
        for names in ({"host0": "127.0.1.1"}, {"host0": "::1"}, {"host0": "192.0.2.99"}, {}):
            hosts[0].set_names(**names)
            expect_sums(start_all(hosts))


def so_may_the_name_of_the_agent_of_torchrun() -> None:
    with three_hosts() as hosts:
        hosts[0].set_names(host0="127.0.1.1")
        script = Path(__file__).with_name("agent.py")
        Process([*hosts[0].enter, sys.executable, str(script), str(PORT)], {})
        job = {"TORCHELASTIC_USE_AGENT_STORE": True, "TORCHELASTIC_RUN_ID": uuid.uuid4().hex}
        expect_sums(start_all(hosts, "often", **job))


def a_job_on_one_host_listens_on_nothing_public() -> None:
    with three_hosts() as hosts:
        host = hosts[0]
        host.set_names(host0="127.0.1.1")
        for address, job in (
            ("127.0.1.1", {"LOCAL_WORLD_SIZE": 3}),
            ("127.0.0.1", {"MASTER_ADDR": "localhost"}),
        ):
            leader = start(host, 0, "once", **job)
            wait_until(lambda: bool(host.listening()))
            assert host.listening() == [f"{address}:{PORT}"]
            expect_sums([leader, *(start(host, rank, "once", **job) for rank in (1, 2))])


def the_network_may_come_up_after_the_ranks() -> None:
    with three_hosts() as hosts:
        hosts[0].remove_address()
        hosts[1].set_names()
        hosts[2].cut_off()
        ranks = start_all(hosts)
        wait_until(lambda: bool(hosts[0].listening()))
        hosts[0].add_address()
        hosts[1].set_names(host0=hosts[0].address)
        hosts[2].plug_in()
        expect_sums(ranks)


def both_sides_of_a_cut_link_name_their_address() -> None:
    with three_hosts() as hosts:
        hosts[2].cut_off()
        *reachable, cut = start_all(hosts, SPANCL_TIMEOUT=2)
        for process in reachable:
            expect(process.output(), "rank 2 never came", f"listened on 192.0.2.1:{PORT}")
        expect(cut.output(), "timeout_error", f"host0:{PORT}", "dialled 192.0.2.1")


def the_survivors_of_a_lost_host_shrink() -> None:
    with three_hosts() as hosts:
        # Only a store that is not served by rank 0 can outlive its host.
        shared = {"SPANCL_STORE": hosts[0].names.parent, "SPANCL_JOB_ID": "job"}
        for lost, job in ((2, {}), (0, shared)):
            ranks = start_all(hosts, "survive", PROBE_LOST=lost, SPANCL_TIMEOUT=10, **job)
            for process in ranks:
                expect(process.line(), "sum 3")
            hosts[lost].cut_off()
            ranks.pop(lost).kill()
            for process in ranks:
                expect(process.ask(), "_error: all_reduce_value")
            for rank, process in enumerate(ranks):
                expect(process.output(), f"rank {rank} of 2 on device 0: sum 2")


if __name__ == "__main__":
    sys.exit(
        run_tests(
            [
                rank_0_may_come_last_and_listens_on_one_address,
                the_name_may_mean_something_else_on_the_host_of_rank_0,
                so_may_the_name_of_the_agent_of_torchrun,
                a_job_on_one_host_listens_on_nothing_public,
                the_network_may_come_up_after_the_ranks,
                both_sides_of_a_cut_link_name_their_address,
                the_survivors_of_a_lost_host_shrink,
            ],
            reason_to_skip(),
        )
    )
