"""Hosts on one machine: network namespaces on a bridge, each with its own names for the others.

Every namespace belongs to a process of the test, so none outlives it, and the machine's own
network and files are left alone.
"""

from __future__ import annotations

import contextlib
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from harness import Process

UNSHARE = ["unshare", "--net", "--uts", "--mount"]


def reason_to_skip() -> str:
    if missing := [tool for tool in ("ip", "unshare", "nsenter") if not shutil.which(tool)]:
        return f"needs the programs {', '.join(missing)}"
    attempt = "ip link add name x0 type bridge && ip link add name x1 type veth peer name x2"
    made = subprocess.run([*UNSHARE, "sh", "-c", attempt], capture_output=True, check=False)
    return "needs the right to make network namespaces" if made.returncode != 0 else ""


class Namespace:
    def __init__(self) -> None:
        holder = Process([*UNSHARE, "sh", "-c", "echo ready && read line"], {})
        assert holder.line() == "ready"
        self.pid = holder.pid
        self.enter = ["nsenter", f"--target={self.pid}", "--net", "--uts", "--mount", "--wd"]

    def run(self, script: str) -> None:
        subprocess.run([*self.enter, "sh", "-ec", script], check=True)


class Host(Namespace):
    """Called hostN, at 192.0.2.(N + 1), which is a range kept for examples."""

    def __init__(self, number: int, switch: Namespace, folder: Path) -> None:
        super().__init__()
        self.name = f"host{number}"
        self.address = f"192.0.2.{number + 1}"
        self.switch = switch
        self.names = folder / self.name
        self.names.touch()
        lookups = folder / "nsswitch.conf"
        lookups.write_text("hosts: files\npasswd: files\ngroup: files\n")
        switch.run(f"ip link add {self.name} up type veth peer name eth0 netns {self.pid}")
        self.run(
            f"hostname {self.name}; ip link set lo up; ip link set eth0 up;"
            f"mount --bind {self.names} /etc/hosts; mount --bind {lookups} /etc/nsswitch.conf"
        )
        self.add_address()
        self.plug_in()

    def set_names(self, **addresses: str) -> None:
        lines = {"localhost": "127.0.0.1", **addresses}.items()
        self.names.write_text("".join(f"{address} {name}\n" for name, address in lines))

    def add_address(self) -> None:
        self.run(f"ip address add {self.address}/24 dev eth0")

    def remove_address(self) -> None:
        self.run("ip address flush dev eth0")

    def plug_in(self) -> None:
        self.switch.run(f"ip link set {self.name} master bridge0")

    def cut_off(self) -> None:
        """Its packets vanish, and neither side is told."""
        self.switch.run(f"ip link set {self.name} nomaster")

    def listening(self) -> list[str]:
        """The local addresses of its listening TCP sockets."""
        command = [*self.enter, "ss", "--listening", "--tcp", "--numeric", "--no-header"]
        return [
            line.split()[3] for line in subprocess.check_output(command, text=True).splitlines()
        ]


@contextlib.contextmanager
def three_hosts() -> Iterator[list[Host]]:
    with tempfile.TemporaryDirectory() as folder:
        switch = Namespace()
        switch.run("ip link add bridge0 up type bridge")
        hosts = [Host(number, switch, Path(folder)) for number in range(3)]
        for host in hosts:
            host.set_names(**{each.name: each.address for each in hosts})
        yield hosts
