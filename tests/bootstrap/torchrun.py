"""Starts jobs under a real torchrun. It needs PyTorch, so it is no part of the suite.

Usage, with torchrun on the PATH:

    SIMULATOR=path/to/libspancl_sim.so python3 tests/bootstrap/torchrun.py PROBE [WORD...]

torchrun's own store listens on every interface. To confine it, run this under
`unshare -rn sh -c 'ip link set lo up && ...'`.
"""

from __future__ import annotations

import os
import sys
import tempfile
import uuid
from collections.abc import Sequence

from harness import Process, free_port, run_tests

# Rank 1 fails once all have connected, so the next attempt finds the agent holding an old address.
# Rank 0 comes late to that attempt.
FAIL_ONCE = """
if mkdir "$1/$RANK" 2>/dev/null; then
  PROBE_VALUE=100 "$0" && [ "$RANK" != 1 ] && exec sleep 60
  exit 1
fi
[ "$RANK" != 0 ] || sleep 2
exec "$0"
"""


def torchrun(options: str, command: Sequence[str], **variables: object) -> Process:
    preload = ["env", f"LD_PRELOAD={os.environ.get('SIMULATOR', '')}"]
    whole = ["torchrun", *options.split(), "--nproc-per-node=2", "--no-python", *preload, *command]
    # Each agent is a node of its own to NCCL, which refuses two ranks on one GPU of one host.
    return Process(whole, {"OMP_NUM_THREADS": 1, "NCCL_HOSTID": uuid.uuid4().hex, **variables})


def expect_sums(agents: Sequence[Process], times: int) -> None:
    output = "\n".join(agent.output() for agent in agents)
    size = 2 * len(agents)
    for rank in range(size):
        line = f"rank {rank} of {size} on device {rank % 2}: sum {size}"
        assert output.splitlines().count(line) == times, output
    assert all(agent.returncode == 0 for agent in agents), output


def static() -> str:
    return f"--master-addr=127.0.0.1 --master-port={free_port()}"


def elastic() -> str:
    return f"--rdzv-backend=c10d --rdzv-endpoint=127.0.0.1:{free_port()} --rdzv-id=test"


def one_node() -> None:
    for options in ("", "--standalone", static()):
        expect_sums([torchrun(options, [sys.argv[1], "often"])], 5)


def without_the_agents_store() -> None:
    agent = torchrun("--standalone", [sys.argv[1], "often"], TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1)
    expect_sums([agent], 5)


def two_nodes() -> None:
    for options in (static(), elastic()):
        nodes = [f"{options} --nnodes=2 --node-rank={node}" for node in range(2)]
        expect_sums([torchrun(node, [sys.argv[1], "often"]) for node in nodes], 5)


def restart_with(options: Sequence[str]) -> None:
    with tempfile.TemporaryDirectory() as marks:
        command = ["sh", "-c", FAIL_ONCE, sys.argv[1], marks]
        expect_sums([torchrun(f"{node} --max-restarts=3", command) for node in options], 1)


def restart_on_one_node() -> None:
    restart_with(["--standalone"])
    restart_with([static()])


def restart_on_two_nodes() -> None:
    restart_with([f"{elastic()} --nnodes=2"] * 2)


if __name__ == "__main__":
    tests = [
        one_node,
        without_the_agents_store,
        two_nodes,
        restart_on_one_node,
        restart_on_two_nodes,
    ]
    sys.exit(run_tests(tests))
