"""Finds runs of small calls, which one fused call could replace."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from reporting.model import Launch, Site, Track

# The arguments of each call that takes lists.
FUSED_FORMS = {
    "all_reduce": "spancl::fused(buffers), op",
    "broadcast": "spancl::fused(buffers), root",
    "all_gather": "spancl::fused(inputs), spancl::fused(outputs)",
    "reduce_scatter": "spancl::fused(inputs), spancl::fused(outputs), op",
}
SMALL = 64 * 1024
SHORTEST_RUN = 8
# After a longer pause, in microseconds, the next call probably needed work that came between.
LONGEST_PAUSE = 100


@dataclass
class Run:
    """One run, or the sum of those that start at the same line."""

    site: Site
    calls: int = 0
    size: int = 0
    count: int = 1
    end: float = 0


class RunFinder:
    """Follows one rank of each group, since all make the same collectives."""

    def __init__(self, tracks: Iterable[Track]) -> None:
        firsts = {track.group: track for track in reversed(list(tracks))}
        self._open: dict[Track, Run | None] = dict.fromkeys(firsts.values())
        self._found: dict[tuple[Site, Track], Run] = {}

    def add(self, launches: Iterable[Launch]) -> None:
        """Takes each track's launches in order."""
        for launch in launches:
            track = launch.track
            if track not in self._open:
                continue
            run = self._open[track]
            if run and launch.start - run.end > LONGEST_PAUSE:
                self._close(track, run)
                run = None
            for site, size, *_ in launch.calls:
                is_small = site.kind in FUSED_FORMS and size <= SMALL
                if run and not (is_small and site.kind == run.site.kind):
                    self._close(track, run)
                    run = None
                if is_small:
                    run = run or Run(site._replace(label=""))
                    run.calls += 1
                    run.size += size
                    run.end = launch.start + launch.duration
            self._open[track] = run

    def _close(self, track: Track, run: Run) -> None:
        if run.calls >= SHORTEST_RUN:
            total = self._found.setdefault((run.site, track), Run(run.site, count=0))
            total.calls += run.calls
            total.size += run.size
            total.count += 1

    def finish(self) -> list[Run]:
        """One for each line, those with the most calls first."""
        for track, run in self._open.items():
            if run:
                self._close(track, run)
        by_site: dict[Site, Run] = {}
        for run in sorted(self._found.values(), key=lambda each: -each.calls):
            by_site.setdefault(run.site, run)
        return list(by_site.values())
