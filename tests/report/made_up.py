"""Traces of jobs that never ran, in which every time follows from the test's figures."""

import json
from pathlib import Path

EPOCH = 1_800_000_000_000_000
FIRST_TRACK = 1 << 22


class Job:
    """A collective starts on each rank when that rank is free, and ends on all at once."""

    def __init__(self, size, name="job", backend="nccl", skew=0, start=0):
        self.backend = backend
        self.now = [0] * size
        self.clocks = [EPOCH + start + rank * skew for rank in range(size)]
        self.events = [[] for _ in range(size)]
        self.counts = {}
        self.tracks = [{} for _ in range(size)]
        self.everyone = tuple(range(size))
        for rank in self.everyone:
            about = {"version": 2, "job": name, "size": size, "host": f"node{rank // 2}"}
            self.add(rank, "M", 0, 0, name="process_name", args={"name": f"rank {rank}", **about})

    def add(self, rank, phase, time, track, **rest):
        place = {"ts": self.clocks[rank] + time, "pid": rank, "tid": track}
        self.events[rank].append(json.dumps({"ph": phase, **place, **rest}, separators=(",", ":")))

    def compute(self, time, **extra):
        """`rank3=5` gives rank 3 that much more."""
        self.now = [now + time + extra.get(f"rank{r}", 0) for r, now in enumerate(self.now)]

    def call(self, rank, kind, size, members=None, group="world", end=None, **more):
        """Returns the call's track and index. It returns to the program at `end`, or at once."""
        members, tracks = members or self.everyone, self.tracks[rank]
        if (group, members) not in tracks:
            tracks[group, members] = FIRST_TRACK + len(tracks)
            about = {"name": group, "id": f"{group}{members}", "rank": members.index(rank)}
            about |= {"size": len(members), "backend": self.backend}
            self.add(rank, "M", 0, tracks[group, members], name="thread_name", args=about)
        track = tracks[group, members]
        number, index = self.counts.get((rank, track), (0, 0))
        number, index = self.counts[rank, track] = (number + ("peer" not in more), index + 1)
        about = {"group": group, "rank": members.index(rank), "number": number, "bytes": size}
        about |= {"where": "train.cu:10", **more, "track": track, "index": index}
        self.add(rank, "B", self.now[rank], 7, name=kind, args=about)
        self.add(rank, "E", end or self.now[rank], 7, name=kind)
        return track, index

    def launch(self, rank, calls, end):
        (track, first), (_, last), start = calls[0], calls[-1], self.now[rank]
        about = {"first": first, "last": last}
        self.add(rank, "X", start, track, dur=end - start, name="launch", args=about)
        self.now[rank] = end

    def collective(self, kind, size, time, members=None, **more):
        end = max(self.now[rank] for rank in members or self.everyone) + time
        for rank in members or self.everyone:
            if self.backend == "mpi":
                self.call(rank, kind, size, members, end=end, **more)
                self.now[rank] = end
            else:
                self.launch(rank, [self.call(rank, kind, size, members, **more)], end)

    def halo(self, size, time):
        """Each rank trades with its neighbours in a line, in one batch."""
        starts = list(self.now)
        for rank in self.everyone:
            peers = [peer for peer in (rank - 1, rank + 1) if peer in self.everyone]
            calls = [
                self.call(rank, kind, size, peer=peer, grouped=True)
                for peer in peers
                for kind in ("send", "recv")
            ]
            self.launch(rank, calls, max(starts[each] for each in (rank, *peers)) + time)

    def write(self, folder, suffix=""):
        for rank, events in enumerate(self.events):
            Path(folder, f"rank-{rank}{suffix}.json").write_text(
                "[\n" + ",\n".join(events) + "\n]\n"
            )
        return Path(folder)
