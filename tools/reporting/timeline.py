"""One timeline of all ranks, in the JSON trace format of Chrome and Perfetto."""

from __future__ import annotations

import functools
import json
import marshal
import statistics
from collections.abc import Callable, Iterable, Sequence
from typing import IO, TextIO

from reporting.files import TraceFile
from reporting.matching import Arrival
from reporting.model import Group, Launch, Site, Track
from reporting.text import printable

# No rank can end these before the last has begun, and the first of them block on any backend.
_BLOCKING = frozenset(("barrier", "split", "all_reduce_value", "all_gather_value"))
_SYNCHRONISING = _BLOCKING | {
    kind + form
    for kind in ("all_reduce", "all_gather", "reduce_scatter", "all_to_all")
    for form in ("", "_along")
}
_MOST_SAMPLES = 128


class Clocks:
    """Finds how far apart the ranks' clocks are, from collectives that end on all at once."""

    def __init__(self, has_only_host_times: bool) -> None:
        self._kinds = _BLOCKING if has_only_host_times else _SYNCHRONISING
        self._ends: dict[Group, list[dict[int, float]]] = {}  # evenly spread over the job
        self._seen: dict[Group, tuple[int, int]] = {}  # the count of collectives, and the stride

    def note(self, arrivals: Sequence[Arrival]) -> None:
        call, launch = arrivals[0]
        if call.site.kind not in self._kinds:
            return
        group = launch.track.group
        count, stride = self._seen.get(group, (0, 1))
        if count % stride == 0:
            ends = self._ends.setdefault(group, [])
            ends.append(
                {each.track.global_rank: each.start + each.duration for _, each in arrivals}
            )
            if len(ends) == _MOST_SAMPLES:
                del ends[1::2]
                stride *= 2
        self._seen[group] = (count + 1, stride)

    def corrections(self) -> dict[int, float]:
        """What to add to each rank's times. A rank with no such collective keeps its clock."""
        found: dict[int, float] = {}
        left = sorted(self._ends.values(), key=len, reverse=True)
        while left:
            ends = next((each for each in left if not found.keys().isdisjoint(each[0])), left[0])
            left = [each for each in left if each is not ends]
            known = min(ends[0].keys() & found.keys() or ends[0])
            base = found.get(known, 0)
            for rank in ends[0].keys() - found.keys():
                found[rank] = base + statistics.median(each[known] - each[rank] for each in ends)
        return found


@functools.lru_cache(maxsize=4096)
def _describe(site: Site, calls: int) -> str:
    name = f"{site.kind} {site.label}".rstrip() + (f" and {calls - 1} more" if calls > 1 else "")
    return f'"name":{_string(name)},"args":{{"where":{_string(site.where)}'


def _string(text: str) -> str:
    return json.dumps(printable(text))


class Timeline:
    """Keeps the slices in `spool` until the clocks are known."""

    def __init__(self, spool: IO[bytes]) -> None:
        self._spool = spool
        self._chunks: list[int] = []

    def add(self, launches: Iterable[Launch]) -> None:
        slices = []
        for launch in launches:
            track, calls, waiting = launch.track, launch.calls, launch.waiting
            place = f'"pid":0,"tid":{track.number}'
            size = calls[0].size if len(calls) == 1 else sum(call.size for call in calls)
            name = _describe(calls[0].site, len(calls))
            about = f'{name},"number":{calls[0].number},"bytes":{size}}}'
            slices.append(
                (track.global_rank, launch.start, f'"dur":{launch.duration:.3f},{place},{about}')
            )
            if waiting > launch.duration / 10:
                slices.append(
                    (
                        track.global_rank,
                        launch.start,
                        f'"dur":{waiting:.3f},{place},"name":"waiting"',
                    )
                )
        self._chunks.append(self._spool.write(marshal.dumps(slices)))

    def write(
        self,
        out: TextIO,
        files: Iterable[TraceFile],
        tracks: Iterable[Track],
        shifts: dict[int, int],
        on_progress: Callable[[float], None],
    ) -> None:
        # All tracks are in one process, since Perfetto would order processes by their slices.
        out.write('[\n{"ph":"M","name":"process_name","pid":0,"args":{"name":"job"}}')
        hosts = {file.rank: f" on {file.host}" if file.host else "" for file in files}
        for track in tracks:
            name = f"rank {track.global_rank}{hosts[track.global_rank]}: {track.group.name}"
            place = f'"pid":0,"tid":{track.number}'
            out.write(
                f',\n{{"ph":"M","name":"thread_name",{place},"args":{{"name":{_string(name)}}}}}'
            )
        self._spool.seek(0)
        for index, length in enumerate(self._chunks):
            out.writelines(
                f',\n{{"ph":"X","ts":{start + shifts[rank]:.3f},{rest}}}'
                for rank, start, rest in marshal.loads(self._spool.read(length))
            )
            on_progress(index / len(self._chunks))
        out.write("\n]\n")
