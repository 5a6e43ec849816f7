"""Adds up the launches by source line and by rank, and finds the ranks that others wait for."""

from __future__ import annotations

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from reporting.model import REPLAY, TRANSFERS, Launch, Site

# Labels that hold a step's number would otherwise give each call a row.
MOST_ROWS = 2000
OTHER_LABELS = "(other labels)"
# A rank stands out if it cost this much of the job's time, and of a typical rank's waiting.
LEAST_SHARE_OF_TIME = 0.02
LEAST_SHARE_OF_WAITING = 0.25
LEAST_COST = 1000

# Only the root's buffer has the size that nccl-tests counts.
_ROOTED = frozenset(("gather", "scatter", "gather_v", "scatter_v"))
_EXCHANGES = ("all_gather", "reduce_scatter", "all_to_all", "gather", "scatter")
_ALL_BUT_OWN_SHARE = frozenset(
    (*(kind + form for kind in _EXCHANGES for form in ("", "_v", "_along")), "dispatch", "combine")
)


def bus_factor(kind: str, ranks: int) -> float:
    """What nccl-tests multiplies size over time by, or 0 for a call that it has no figure for."""
    if ranks < 2:
        return 0
    if kind == "all_reduce":
        return 2 * (ranks - 1) / ranks
    if kind in _ALL_BUT_OWN_SHARE:
        return (ranks - 1) / ranks
    return 1 if kind in TRANSFERS or kind in ("broadcast", "reduce") else 0


@dataclass(eq=False)
class Row:
    """Sums over all ranks."""

    site: Site
    ranks: set[int] = field(default_factory=set)
    calls: int = 0
    size: int = 0
    time: float = 0
    waiting: float = 0
    is_compared: bool = False
    bus_bytes: float = 0
    bus_time: float = 0


@dataclass
class RankTotals:
    first: float = math.inf
    last: float = -math.inf
    time: float = 0  # in the launches that were compared
    waiting: float = 0
    lateness: defaultdict[Row, float] = field(default_factory=lambda: defaultdict(float))


@dataclass
class SlowRank:
    rank: int
    cost: float
    site: Site  # where it was latest


class Totals:
    def __init__(self) -> None:
        self.rows: dict[Site, Row] = {}
        self.ranks: defaultdict[int, RankTotals] = defaultdict(RankTotals)

    def add(self, launches: Iterable[Launch]) -> None:
        for launch in launches:
            global_rank, duration, waiting = (
                launch.track.global_rank,
                launch.duration,
                launch.waiting,
            )
            rank = self.ranks[global_rank]
            rank.first = min(rank.first, launch.start)
            rank.last = max(rank.last, launch.start + duration)
            if launch.is_compared:
                rank.time += duration
                rank.waiting += waiting
            for (site, size, *_), (share, bus_share) in zip(launch.calls, _shares(launch)):
                row = self.rows.get(site) or self._new_row(site)
                row.ranks.add(global_rank)
                row.calls += 1
                row.size += size
                row.time += share * duration
                if not launch.is_compared:
                    continue
                row.is_compared = True
                row.waiting += share * waiting
                rank.lateness[row] += share * launch.lateness
                if launch.is_largest or site.kind not in _ROOTED:
                    row.bus_bytes += size * bus_factor(site.kind, launch.track.group.size)
                    row.bus_time += bus_share * launch.shortest

    def _new_row(self, site: Site) -> Row:
        if len(self.rows) >= MOST_ROWS and site.label:
            site = site._replace(label=OTHER_LABELS)
        if site not in self.rows:
            self.rows[site] = Row(site)
        return self.rows[site]

    def span(self) -> float:
        """From a typical rank's first launch to the end of its last."""
        return statistics.median([each.last - each.first for each in self.ranks.values()] or [0])

    def has_replays(self) -> bool:
        return any(site.kind == REPLAY for site in self.rows)

    def compared_ranks(self) -> dict[int, RankTotals]:
        return {rank: each for rank, each in self.ranks.items() if each.lateness}

    def slow_ranks(self) -> list[SlowRank]:
        """The worst first.

        A slow rank comes late to its calls, and so spends less time in them than the others do.
        Both must hold: a rank that is late only because it waited in another group spends as much
        as any, and one that has fewer calls to make is not late.
        """
        ranks = self.compared_ranks()
        if len(ranks) < 2:
            return []
        typical_time = statistics.median_high(each.time for each in ranks.values())
        typical_waiting = statistics.median_high(each.waiting for each in ranks.values())
        least = max(
            LEAST_COST, LEAST_SHARE_OF_TIME * self.span(), LEAST_SHARE_OF_WAITING * typical_waiting
        )
        found = []
        for rank, each in ranks.items():
            cost = min(typical_time - each.time, sum(each.lateness.values()))
            if cost >= least:
                found.append(
                    SlowRank(rank, cost, max(each.lateness, key=each.lateness.__getitem__).site)
                )
        return sorted(found, key=lambda slow: (-slow.cost, slow.rank))


def _shares(launch: Launch) -> list[tuple[float, float]]:
    """Each call's share of the launch's time, by its bytes, and its share of one direction's.

    Sends and receives run at once, so nccl-tests counts only one of the two.
    """
    if len(launch.calls) == 1:
        return [(1, 1)]
    sizes: Counter[str] = Counter()
    for call in launch.calls:
        sizes[call.site.kind] += call.size or 1
    total = sum(sizes.values())
    beside = {"send": sizes["recv"], "recv": sizes["send"]}
    return [
        ((call.size or 1) / total, (call.size or 1) / (total - beside.get(call.site.kind, 0)))
        for call in launch.calls
    ]
