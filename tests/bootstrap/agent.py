"""Stands in for the store of torchrun's agent. torchrun.py tests against the real one.

Usage, inside a network namespace: agent.py PORT
"""

from __future__ import annotations

import contextlib
import socketserver
import struct
import sys
import threading
from collections.abc import Iterator


@contextlib.contextmanager
def agent(values: dict[bytes, bytes], address: tuple[str, int] = ("127.0.0.1", 0)) -> Iterator[int]:
    """Serves `values`, and gives its port."""

    class Handler(socketserver.StreamRequestHandler):
        def text(self) -> bytes:
            return self.rfile.read(struct.unpack("<Q", self.rfile.read(8))[0])

        def handle(self) -> None:
            assert self.rfile.read(5) == struct.pack("<BI", 0, 0x3C85F7CE)
            while request := self.rfile.read(1):
                if request == b"\1":
                    key = self.text()
                    values[key] = self.text()
                elif request == b"\3":
                    value = values[self.text()]
                    self.wfile.write(struct.pack("<Q", len(value)) + value)
                else:
                    assert request + self.rfile.read(8) == struct.pack("<BQ", 5, 1)
                    self.wfile.write(b"\0" if self.text() in values else b"\1")

    with socketserver.ThreadingTCPServer(address, Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


if __name__ == "__main__":
    with agent({}, ("", int(sys.argv[1]))):
        sys.stdin.read()
