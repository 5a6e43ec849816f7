"""Compares each launch with those of the ranks that took part in it."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence

from reporting.model import REPLAY, TRANSFERS, Call, Group, Launch, Track
from reporting.reading import RankReader

Arrival = tuple[Call, Launch]
# A rank that has more than its share of these still to be compared lets the others catch up.
_MOST_QUEUED = 50_000


class _Meetings:
    """Calls that several ranks make in the same order: a group's collectives, or the transfers
    from one rank to another."""

    def __init__(self, tracks: Iterable[Track]) -> None:
        self.queues: dict[int, deque[Arrival]] = {each.global_rank: deque() for each in tracks}

    def take(self, ended: set[int]) -> Iterator[list[Arrival]]:
        """Yields each call's arrivals, once no more can come."""
        awaited = [queue for rank, queue in self.queues.items() if rank not in ended]
        queues = list(self.queues.values())
        while all(awaited) and (ready := [queue for queue in queues if queue]):
            number = min([queue[0][0].number for queue in ready])
            yield [queue.popleft() for queue in ready if queue[0][0].number == number]


class Matcher:
    def __init__(
        self, on_collective: Callable[[Sequence[Arrival]], None], least_waiting: float
    ) -> None:
        self.unmatched_calls = 0
        self._on_collective = on_collective
        self._least_waiting = least_waiting
        self._meetings: dict[Group | tuple[Track, Track], _Meetings] = {}
        self._changed: dict[_Meetings, None] = {}
        self._queued: Counter[int] = Counter()
        self._done: list[Launch] = []

    def run(
        self, readers: list[RankReader], on_read: Callable[[list[Launch], int], None]
    ) -> Iterator[list[Launch]]:
        """Yields all launches, some at a time, and holds few whatever the ranks' clocks say."""
        ended: set[int] = set()
        most = _MOST_QUEUED // len(readers) + 100
        while readers := [each for each in readers if not each.has_ended]:
            least = min(self._queued[each.file.rank] for each in readers)
            for reader in readers:
                if self._queued[reader.file.rank] <= max(most, least):
                    launches, length = reader.read()
                    on_read(launches, length)
                    for launch in launches:
                        self._queue(launch)
            if newly_ended := {each.file.rank for each in readers if each.has_ended}:
                ended |= newly_ended
                self._changed = dict.fromkeys(self._meetings.values())
            for meetings in self._changed:
                for arrivals in meetings.take(ended):
                    self._compare(arrivals, len(meetings.queues))
            yield self._done
            self._changed, self._done = {}, []

    def _meetings_for(self, track: Track, call: Call) -> _Meetings | None:
        group, kind = track.group, call.site.kind
        # A replay also holds the program's own kernels, so it takes as long on a slow rank.
        if group.is_ambiguous or kind == REPLAY:
            return None
        key: Group | tuple[Track, Track] = group
        if kind in TRANSFERS:
            peer = group.members.get(call.peer)
            if peer is None or peer is track:
                return None
            key = (track, peer) if kind == "send" else (peer, track)
        if key not in self._meetings:
            self._meetings[key] = _Meetings(
                key if isinstance(key, tuple) else group.members.values()
            )
        return self._meetings[key]

    def _queue(self, launch: Launch) -> None:
        rank = launch.track.global_rank
        for call in launch.calls:
            if meetings := self._meetings_for(launch.track, call):
                meetings.queues[rank].append((call, launch))
                self._changed[meetings] = None
                launch.unmet += 1
        self._queued[rank] += launch.unmet
        if launch.unmet == 0:
            launch.is_compared = False
            self._done.append(launch)

    def _compare(self, arrivals: list[Arrival], expected: int) -> None:
        kinds = {call.site.kind for call, _ in arrivals}
        is_whole = len(arrivals) == expected and (len(kinds) == 1 or kinds == TRANSFERS)
        if is_whole:
            durations = sorted([launch.duration for _, launch in arrivals])
            shortest, typical = durations[0], durations[expected // 2]
            largest = max([call.size for call, _ in arrivals])
            for call, launch in arrivals:
                if shortest < launch.shortest and launch.duration - shortest >= self._least_waiting:
                    launch.shortest = shortest
                if typical > launch.typical and typical - launch.duration >= self._least_waiting:
                    launch.typical = typical
                if call.size < largest:
                    launch.is_largest = False
            self._on_collective(arrivals)
        else:
            self.unmatched_calls += len(arrivals)
        for _, launch in arrivals:
            self._queued[launch.track.global_rank] -= 1
            launch.is_compared &= is_whole
            launch.unmet -= 1
            if launch.unmet == 0:
                self._done.append(launch)
