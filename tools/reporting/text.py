"""Numbers and users' text, as the report prints them."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence


def printable(text: str) -> str:
    """Spells out what a terminal would obey, or could not show."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def quoted(text: str) -> str:
    return '"' + printable(text.replace("\\", "\\\\").replace('"', '\\"')) + '"'


def _scaled(value: float, step: int, units: Sequence[str]) -> str:
    for unit in units:
        if round(value) < step or unit == units[-1]:
            break
        value /= step
    return f"{value:.0f} {unit}" if value >= 99.95 else f"{round(value, 3):.3g} {unit}"


def duration(microseconds: float) -> str:
    return _scaled(microseconds, 1000, ("us", "ms", "s"))


def size(count: float) -> str:
    return _scaled(count, 1024, ("B", "KiB", "MiB", "GiB", "TiB"))


def bandwidth(bytes_per_microsecond: float) -> str:
    return _scaled(bytes_per_microsecond * 1000, 1000, ("kB/s", "MB/s", "GB/s"))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def ranks(numbers: Iterable[int]) -> str:
    """Such as "rank 3" or "ranks 0-2, 5"."""
    ordered = sorted(numbers)
    runs = [list(run) for _, run in itertools.groupby(enumerate(ordered), lambda x: x[1] - x[0])]
    parts = [f"{run[0][1]}-{run[-1][1]}" if run[1:] else str(run[0][1]) for run in runs]
    shown = ", ".join(parts[:12]) + (" and more" if parts[12:] else "")
    return f"rank {shown}" if len(ordered) == 1 else f"ranks {shown}"


def table(rows: Sequence[Sequence[str]], figures: int) -> list[str]:
    """The first `figures` columns are set to the right."""
    widths = [min(max(map(len, column)), 40) for column in zip(*rows)]
    return [
        "  ".join(
            cell.rjust(width) if index < figures else cell.ljust(width)
            for index, (cell, width) in enumerate(zip(row, widths))
        ).rstrip()
        for row in rows
    ]
