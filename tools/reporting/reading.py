"""Turns a rank's events into launches, a block of its file at a time."""

from __future__ import annotations

import json
import re
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

from reporting.files import DAMAGE, TraceFile, parse_line
from reporting.model import REPLAY, Call, Group, Launch, Site, Track

_COMMUNICATOR = re.compile(rb'\{"ph":"M",[^\n]*"name":"thread_name"[^\n]*')
_GROUP_IN_VERSION_1 = re.compile(rb'"args":(\{"group":"[^"\n]*","rank":\d+)')
# Calls that have waited for their times behind so many others will get none.
_MOST_UNTIMED = 1 << 17
_LATEST_TIME = 1e18

Tracks = dict[Hashable, Track]


def _communicators(file: TraceFile, on_read: Callable[[int], None]) -> Iterator[Any]:
    """Yields the key by which events refer to each, with the arguments of its introduction."""
    pattern = _GROUP_IN_VERSION_1 if file.version == 1 else _COMMUNICATOR
    found: dict[bytes, None] = {}
    for block in file.blocks(1 << 20):
        found.update(dict.fromkeys(pattern.findall(block)))
        on_read(len(block))
    for text in found:
        try:
            if file.version == 1:
                about = json.loads(text + b"}")
                name, rank = about["group"], about["rank"]
                yield (name, rank), name, Group(name, 0, False), rank
            else:
                event = parse_line(text)
                about = event["args"]
                group = Group(str(about["name"]), int(about["size"]), about["backend"] == "nccl")
                group.is_checked = "checked" in about
                yield int(event["tid"]), str(about["id"]), group, int(about["rank"])
        except DAMAGE:  # Its calls will be counted as damaged.
            continue


def find_tracks(files: Sequence[TraceFile], on_read: Callable[[int], None]) -> list[Tracks]:
    """Each file's tracks. Knowing a group's members first tells whom its calls must wait for."""
    groups: dict[str, Group] = {}
    by_file: list[Tracks] = []
    count = 0
    for file in files:
        by_file.append({})
        for key, identity, described, rank in _communicators(file, on_read):
            group = groups.setdefault(identity, described)
            group.is_ambiguous |= rank in group.members
            count += 1
            group.members[rank] = by_file[-1][key] = Track(group, rank, file.rank, count)
    return by_file


class _TrackState:
    def __init__(self, track: Track) -> None:
        self.track = track
        self.untimed: deque[Call] = deque()
        self.latest: Launch | None = None  # held back, since a later part may extend it
        self.transfers: Counter[tuple[str, int]] = Counter()


class RankReader:
    def __init__(self, file: TraceFile, tracks: Tracks, block_size: int, origin: float) -> None:
        self.file = file
        self.tracks = list(tracks.values())
        self.has_ended = False
        self.damaged_lines = 0
        self.untimed_calls = 0
        self._origin = origin  # so that the times keep their nanoseconds
        self._blocks = file.blocks(block_size)
        self._states = {key: _TrackState(track) for key, track in tracks.items()}
        self._open: dict[int, list[tuple[_TrackState, Call, float]]] = {}  # by thread
        self._launches: list[Launch] = []

    def read(self) -> tuple[list[Launch], int]:
        """The launches that the next block completes, and its length."""
        block = next(self._blocks, b"")
        handlers = {"B": self._begin, "E": self._end, "X": self._launch}
        for event in self._parse(block):
            try:
                if handler := handlers.get(event["ph"]):
                    handler(event)
            except DAMAGE:
                self.damaged_lines += 1
        if not block:
            self.has_ended = True
            for state in self._states.values():
                self._launches += [state.latest] if state.latest else []
                self.untimed_calls += len(state.untimed)
        launches, self._launches = self._launches, []
        return launches, len(block)

    def unfinished_call(self) -> Call | None:
        """At the end of the file, a call that has not returned, or else not ended on the device."""
        calls = [call for stack in self._open.values() for _, call, _ in stack]
        calls += [state.untimed[0] for state in self._states.values() if state.untimed]
        return calls[0] if calls else None

    def _parse(self, block: bytes) -> list[Any]:
        try:
            return list(json.loads(b"[" + block.strip(b"[],\n") + b"]"))
        except DAMAGE:
            events = []
            for line in block.split(b"\n"):
                try:
                    events += [parse_line(line)] if line.strip(b"[], \r") else []
                except DAMAGE:
                    self.damaged_lines += 1
            return events

    def _begin(self, event: Any) -> None:
        about = event["args"]
        state = self._states[about.get("track") or (about["group"], about["rank"])]
        site = Site(
            str(about["where"]),
            str(about.get("label", "")),
            str(event["name"]),
            state.track.group.name,
        )
        number, peer = int(about["number"]), int(about.get("peer", -1))
        if peer >= 0:
            number = state.transfers[site.kind, peer] = state.transfers[site.kind, peer] + 1
        size, place = int(about["bytes"]), int(about.get("index", 0))
        if not 0 <= size < 1 << 64:
            raise ValueError(size)
        call = Call(site, size, number, peer, place, "grouped" in about)
        self._open.setdefault(event["tid"], []).append((state, call, event["ts"]))
        if call.is_grouped or state.track.group.is_on_gpu:
            untimed = state.untimed
            # A capture that fails gives its places back. A replay may have none of its own.
            while untimed and untimed[-1].place >= place and site.kind != REPLAY:
                untimed.pop()
                self.untimed_calls += 1
            untimed.append(call)
            if len(untimed) > _MOST_UNTIMED:
                untimed.popleft()
                self.untimed_calls += 1

    def _end(self, event: Any) -> None:
        state, call, start = self._open[event["tid"]].pop()
        if not (call.is_grouped or state.track.group.is_on_gpu):
            self._add(state, [call], start, event["ts"] - start)

    def _launch(self, event: Any) -> None:
        state, about = self._states[event["tid"]], event["args"]
        first, last, untimed = about["first"], about["last"], state.untimed
        calls: list[Call] = []
        while untimed and untimed[0].place <= last and not (calls and calls[-1].place == last):
            call = untimed.popleft()
            if call.place == last or (call.is_grouped and call.place >= first):
                calls.append(call)
            else:
                self.untimed_calls += 1
        self._add(state, calls, event["ts"], event["dur"])

    def _add(self, state: _TrackState, calls: list[Call], start: float, duration: float) -> None:
        """With no calls, it is a further part of the latest launch."""
        if not (abs(start) < _LATEST_TIME and abs(duration) < _LATEST_TIME):
            raise ValueError(start, duration)
        start -= self._origin
        if latest := state.latest:
            if not calls:
                latest.duration = max(latest.duration, start + duration - latest.start)
                return
            self._launches.append(latest)
            # A communicator runs one launch at a time, even if they are on different streams.
            if (overlap := latest.start - start + latest.duration) > 0:
                start, duration = start + overlap, duration - overlap
        if calls:
            state.latest = Launch(state.track, calls, start, duration if duration > 0 else 0)
