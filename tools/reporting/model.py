"""The things that a job's traces tell of. Times are in microseconds, on each rank's own clock."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

REPLAY = "graph::launch"
TRANSFERS = frozenset(("send", "recv"))


class Site(NamedTuple):
    """What the calls in one row of the table share."""

    where: str
    label: str
    kind: str
    group: str


class Call(NamedTuple):
    site: Site
    size: int  # in bytes
    number: int  # of a collective in its group, or of a transfer between its two ranks
    peer: int  # of a transfer; otherwise -1
    place: int  # among all the calls on its communicator
    is_grouped: bool


@dataclass(eq=False)
class Group:
    name: str
    size: int  # 0 if it is not known
    is_on_gpu: bool
    is_checked: bool = False
    members: dict[int, Track] = field(
        default_factory=dict
    )  # those with a trace, by their rank here
    is_ambiguous: bool = False  # it stands for several groups of one name


@dataclass(eq=False)
class Track:
    """One rank of one group."""

    group: Group
    rank: int
    global_rank: int
    number: int  # unique in the job


class Launch:
    """Calls that ran as one on a rank, and what the other ranks' times say of it."""

    __slots__ = (
        *("calls", "duration", "is_compared", "is_largest", "shortest"),
        *("start", "track", "typical", "unmet"),
    )

    def __init__(self, track: Track, calls: list[Call], start: float, duration: float) -> None:
        self.track = track
        self.calls = calls
        self.start = start
        self.duration = duration
        self.shortest = duration  # among the ranks that took part
        self.typical = duration  # their median, if that is longer
        self.is_largest = True  # none of them had more bytes
        self.is_compared = True
        self.unmet = 0  # calls that are still to be compared

    @property
    def waiting(self) -> float:
        """All ranks end at about the same time, so the one that took least came last."""
        return self.duration - self.shortest

    @property
    def lateness(self) -> float:
        return self.typical - self.duration
