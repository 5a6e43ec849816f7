"""Finds the trace files of a folder, and which of them make one job.

A file has one event on each line. Version 1, of release 0.2, has only the host's times, and names
no job, host or group member.
"""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

NEWEST_VERSION = 2
FILE_NAME = re.compile(r"rank-(\d+)(?:\.\d+)?\.json")
# What reading an event of the wrong form can raise.
DAMAGE = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)


class ReportError(Exception):
    """A fault that the user can mend."""


@dataclass
class TraceFile:
    path: Path
    rank: int
    length: int  # when it was found; the job may still be writing
    version: int
    job: tuple[int, str, int]  # equal in all files of a job, but not only there
    host: str
    start: float

    @property
    def job_size(self) -> int:
        """0 if it is not known."""
        return self.job[2]

    def blocks(self, size: int) -> Iterator[bytes]:
        """Whole lines. The file is closed in between, since a job can have thousands."""
        offset = 0
        while offset < self.length:
            with self.path.open("rb") as file:
                file.seek(offset)
                block = file.read(size) + file.readline(1 << 24)
            if not block:
                return
            offset += len(block)
            yield block


@dataclass
class Folder:
    jobs: list[list[TraceFile]] = field(default_factory=list)  # oldest first, each by rank
    unreadable: list[str] = field(default_factory=list)


def parse_line(line: bytes) -> Any:
    return json.loads(line.rstrip(b",\r\n"))


def _open(path: Path, rank: int) -> TraceFile:
    with path.open("rb") as file:
        _, first, second = (file.readline(1 << 20) for _ in range(3))
    header = parse_line(first)
    if header["name"] != "process_name":
        raise ValueError(header)
    about = header["args"]
    version = int(about.get("version", 1))
    if version > NEWEST_VERSION:
        raise ReportError(
            f"{path} is a trace of version {version}; use the spancl-report of the release that"
            " wrote it"
        )
    job = (version, str(about.get("job", "")), int(about.get("size", 0)))
    start = float((parse_line(second) if version == 1 else header)["ts"])
    if not math.isfinite(start):
        raise ValueError(start)
    return TraceFile(
        path, rank, path.stat().st_size, version, job, str(about.get("host", "")), start
    )


def _separate(files: list[TraceFile]) -> list[list[TraceFile]]:
    """Tells apart jobs with no id. The rank with the most files has one from each of them."""
    by_rank: dict[int, list[TraceFile]] = {}
    for file in sorted(files, key=lambda each: each.rank):
        by_rank.setdefault(file.rank, []).append(file)
    starts = [file.start for file in max(by_rank.values(), key=len)]
    jobs: list[list[TraceFile]] = [[] for _ in starts]
    for own in by_rank.values():
        pairs = [(abs(f.start - s), i, j) for i, f in enumerate(own) for j, s in enumerate(starts)]
        placed = set()
        for _, index, job in sorted(pairs):
            if index not in placed and not (jobs[job] and jobs[job][-1].rank == own[index].rank):
                placed.add(index)
                jobs[job].append(own[index])
    return jobs


def read_folder(path: Path) -> Folder:
    folder = Folder()
    alike: dict[tuple[int, str, int], list[TraceFile]] = {}
    for entry in sorted(path.iterdir()):
        if (name := FILE_NAME.fullmatch(entry.name)) and entry.is_file():
            try:
                file = _open(entry, int(name[1]))
                alike.setdefault(file.job, []).append(file)
            except OSError as failure:
                folder.unreadable.append(f"{entry.name} cannot be read: {failure.strerror}")
            except DAMAGE:
                folder.unreadable.append(f"{entry.name} does not start as spancl's traces do")
    folder.jobs = [job for files in alike.values() for job in _separate(files)]
    folder.jobs.sort(key=lambda job: min(file.start for file in job))
    if not folder.jobs:
        advice = f"run the job with SPANCL_TRACE={path}"
        raise ReportError(f"{path} holds no trace: {(folder.unreadable or [advice])[0]}")
    return folder
