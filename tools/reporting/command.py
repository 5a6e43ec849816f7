"""Says where a job's time went, and which rank the others wait for.

It reads the folder that SPANCL_TRACE named, and writes a timeline of all ranks for Perfetto.
"""

from __future__ import annotations

import argparse
import gc
import io
import math
import signal
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from reporting import text, wording
from reporting.files import FILE_NAME, ReportError, TraceFile, read_folder
from reporting.matching import Matcher
from reporting.model import Launch
from reporting.reading import RankReader, find_tracks
from reporting.runs import RunFinder
from reporting.timeline import Clocks, Timeline
from reporting.totals import Totals

# In microseconds. The host's times to enqueue differ by this much with no rank waiting.
_NOISE_IN_HOST_TIMES = 200


class _Progress:
    """One line on standard error, if that is a terminal."""

    def __init__(self) -> None:
        self._is_wanted = sys.stderr.isatty()
        self._line = ""
        self._step, self._done, self._total = "", 0, 1

    def start(self, step: str, total: int = 1) -> None:
        self._step, self._done, self._total = step, 0, total

    def advance(self, amount: int) -> None:
        self._done += amount
        self.show(self._done / self._total)

    def show(self, share: float) -> None:
        self._print(f"{self._step}: {min(share, 1):.0%}")

    def clear(self) -> None:
        self._print("")

    def _print(self, line: str) -> None:
        if self._is_wanted and line != self._line:
            print(f"\r{' ' * len(self._line)}\r{line}", end="", file=sys.stderr, flush=True)
            self._line = line


def _positive(word: str) -> int:
    if not word.isdecimal() or int(word) == 0:
        raise argparse.ArgumentTypeError(f"{word!r} is not a whole number from 1")
    return int(word)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument(
        "--job", type=_positive, metavar="N", help="of several in DIR, from 1; the last by default"
    )
    parser.add_argument(
        "--rows", type=_positive, default=20, metavar="N", help="of the table; 20 by default"
    )
    parser.add_argument(
        "--timeline", type=Path, metavar="FILE", help="DIR/timeline.json by default"
    )


def _print_parts(*parts: Iterable[str]) -> None:
    print("\n\n".join(filter(None, map("\n".join, parts))), flush=True)


def _report_job(
    files: Sequence[TraceFile], notes: list[str], rows: int, path: Path, progress: _Progress
) -> None:
    length = sum(file.length for file in files)
    progress.start("finding the groups", length)
    block_size = min(max((1 << 22) // len(files), 1 << 13), 1 << 18)
    readers = [
        RankReader(file, its_tracks, block_size, files[0].start)
        for file, its_tracks in zip(files, find_tracks(files, progress.advance))
    ]
    tracks = [track for reader in readers for track in reader.tracks]
    is_old = files[0].version == 1
    totals, runs, clocks = Totals(), RunFinder(tracks), Clocks(is_old)
    matcher = Matcher(clocks.note, _NOISE_IN_HOST_TIMES if is_old else 0)

    def on_read(launches: list[Launch], block_length: int) -> None:
        runs.add(launches)
        progress.advance(block_length)

    with tempfile.TemporaryFile() as spool:
        timeline = Timeline(spool)
        progress.start("comparing the calls", length)
        for launches in matcher.run(readers, on_read):
            totals.add(launches)
            timeline.add(launches)
        progress.clear()
        _print_parts(
            wording.finding(files, totals),
            wording.table(totals, rows),
            wording.advice(runs.finish()),
            [*notes, *wording.gaps(readers, totals, matcher.unmatched_calls)],
        )

        progress.start("writing the timeline")
        corrections = dict.fromkeys(totals.ranks, 0.0) | clocks.corrections()
        origin = min((each.first + corrections[r] for r, each in totals.ranks.items()), default=0)
        shifts = {rank: math.ceil(correction - origin) for rank, correction in corrections.items()}
        try:
            with path.open("w", encoding="ascii") as out:
                timeline.write(out, files, tracks, shifts, progress.show)
        except OSError as failure:
            advice = "give --timeline another file"
            raise ReportError(f"{path} cannot be written: {failure.strerror}; {advice}") from None
    progress.clear()
    print(f"\nThe timeline is in {text.printable(str(path))}; open it at ui.perfetto.dev.")


def _report(args: argparse.Namespace, progress: _Progress) -> None:
    path = args.timeline or args.folder / "timeline.json"
    if FILE_NAME.fullmatch(path.resolve().name):
        raise ReportError(f"{path} is the name of a trace; give --timeline another file")
    folder = read_folder(args.folder)
    count = len(folder.jobs)
    chosen = args.job or count
    if chosen > count:
        raise ReportError(
            f"there is no job {chosen}: {args.folder} has {text.counted(count, 'job')}"
        )
    files = folder.jobs[chosen - 1]
    notes = [f"Left out: {fault}." for fault in folder.unreadable]
    if count > 1:
        notes += [f"This is job {chosen} of {count}, that of {files[0].path.name}; --job chooses."]
    _report_job(files, notes, args.rows, path, progress)


def report(args: argparse.Namespace) -> int:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # for `| head`
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    gc.disable()  # Launches make no cycles, and looking for some would double the time.
    progress = _Progress()
    try:
        _report(args, progress)
    except (ReportError, OSError) as failure:
        progress.clear()
        cause = str(failure)
        if isinstance(failure, OSError) and failure.filename:
            cause = f"{failure.filename}: {failure.strerror}"
        print(f"spancl-report: {text.printable(cause)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        progress.clear()
        return 130
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(prog="spancl-report", description=__doc__)
    add_arguments(parser)
    return report(parser.parse_args())
