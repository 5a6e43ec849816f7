"""Runs a program under Open MPI on three hosts that are network namespaces, two ranks on each.

The first host's own name is a loopback address there, as on Debian. Needs root.

Usage: mpi_hosts.py [MPIRUN-OPTION...] PROGRAM [ARGUMENT...]
"""

from __future__ import annotations

import shlex
import subprocess
import sys

from network import reason_to_skip, three_hosts


def main() -> int:
    if reason := reason_to_skip():
        sys.exit(reason)
    with three_hosts() as hosts:
        hosts[0].set_names(host0="127.0.1.1", **{host.name: host.address for host in hosts[1:]})
        shell = hosts[0].names.with_name("remote-shell")
        cases = "".join(f"{host.name}) enter='{shlex.join(host.enter)}';; " for host in hosts)
        shell.write_text(f'#!/bin/sh\ncase $1 in {cases}esac\nshift\nexec $enter sh -c "$*"\n')
        shell.chmod(0o700)
        mpirun = ["mpirun", "--allow-run-as-root", "--bind-to", "none", "-n", "6"]
        mpirun += ["--host", ",".join(f"{host.name}:2" for host in hosts)]
        mpirun += ["--mca", "plm_rsh_agent", str(shell), "--mca", "mpi_yield_when_idle", "1"]
        mpirun += ["-x", f"SPANCL_SIM_SOCKET_DIR={shell.parent}"]
        return subprocess.run([*hosts[0].enter, *mpirun, *sys.argv[1:]], check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
