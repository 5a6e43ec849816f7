"""The report's parts: its finding, the table, advice, and what the traces lack."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from reporting import text
from reporting.files import TraceFile
from reporting.model import TRANSFERS, Call, Site
from reporting.reading import RankReader
from reporting.runs import FUSED_FORMS, Run
from reporting.totals import Row, Totals

_MOST_LISTED = 8


def _name(site: Site) -> str:
    label = f" labelled {text.quoted(site.label)}" if site.label else ""
    return text.printable(f"{site.kind}{label} at {site.where}") + f" on {text.quoted(site.group)}"


def finding(files: Sequence[TraceFile], totals: Totals) -> Iterator[str]:
    hosts = {file.rank: file.host for file in files}
    basis = " by the host's times" if files[0].version == 1 else ""
    span, slow_ranks = totals.span(), totals.slow_ranks()
    for slow in slow_ranks[:_MOST_LISTED]:
        share = slow.cost / max(span, slow.cost)
        host = f" on {text.quoted(hosts[slow.rank])}" if hosts[slow.rank] else ""
        yield (
            f"Rank {slow.rank}{host} is slow{basis}: waiting for it cost"
            f" {text.duration(slow.cost)} of {text.duration(span)} ({share:.0%})."
        )
        yield f"  It lost most before {_name(slow.site)}."
    if rest := slow_ranks[_MOST_LISTED:]:
        yield f"Also slow: {text.ranks(each.rank for each in rest)}."
    if slow_ranks:
        return
    waits = [each.waiting for each in totals.compared_ranks().values()]
    if len(waits) < 2:
        yield "No rank stands out: the traces have no call whose times can be compared."
    else:
        yield (
            f"No rank stands out{basis}: each waited between {text.duration(min(waits))} and"
            f" {text.duration(max(waits))} of {text.duration(span)}."
        )


def _cells(row: Row) -> list[str]:
    ranks, site = len(row.ranks), row.site
    return [
        f"{row.calls / ranks:,.0f}",
        text.size(row.size / ranks),
        text.duration(row.time / ranks),
        text.duration(row.waiting / ranks) if row.is_compared else "-",
        text.bandwidth(row.bus_bytes / row.bus_time) if row.bus_bytes and row.bus_time else "-",
        *map(text.printable, (site.kind, site.group, site.where, site.label)),
    ]


def table(totals: Totals, most_rows: int) -> Iterator[str]:
    rows = sorted(totals.rows.values(), key=lambda row: (-row.time / len(row.ranks), row.site))
    if not rows:
        return
    heading = ["calls", "bytes", "time", "waiting", "bus bw", "call", "group", "line", "label"]
    yield "For each rank, on average:"
    yield from text.table([heading, *map(_cells, rows[:most_rows])], figures=5)
    if rest := rows[most_rows:]:
        yield f"and {text.counted(len(rest), 'more row')}, which --rows {len(rows)} shows"


def advice(runs: Sequence[Run]) -> Iterator[str]:
    if runs:
        yield "Small calls in a row, which can be one call if none needs another's result:"
    for run in runs[:_MOST_LISTED]:
        yield (
            f"  {text.counted(run.count, 'run')} of {run.calls / run.count:,.0f} calls of"
            f" {text.size(run.size / run.calls)}, from {_name(run.site)}:"
        )
        yield f"    spancl::{run.site.kind}(comm, {FUSED_FORMS[run.site.kind]})"


def _name_call(call: Call) -> str:
    number = "" if call.site.kind in TRANSFERS else f"call {call.number}, "
    return number + _name(call.site)


def _missing_ranks(files: Sequence[TraceFile]) -> Iterator[str]:
    present = {file.rank for file in files}
    size = min(files[0].job_size or max(present) + 1, 1 << 20)
    if missing := set(range(size)) - present:
        yield (
            f"There is no trace of {text.ranks(missing)}. Waiting for a rank without a trace"
            " looks like the call's own time."
        )


def _unfinished_calls(readers: Sequence[RankReader]) -> Iterator[str]:
    ranks_by_call: dict[str, list[int]] = {}
    for reader in readers:
        if call := reader.unfinished_call():
            ranks_by_call.setdefault(_name_call(call), []).append(reader.file.rank)
    for name, ranks in list(ranks_by_call.items())[:_MOST_LISTED]:
        yield f"On {text.ranks(ranks)}, the trace ends before the end of {name}."
    if rest := [rank for ranks in list(ranks_by_call.values())[_MOST_LISTED:] for rank in ranks]:
        yield f"On {text.ranks(rest)}, it ends in other calls."


def gaps(readers: Sequence[RankReader], totals: Totals, unmatched_calls: int) -> Iterator[str]:
    files = [reader.file for reader in readers]
    if files[0].version == 1:
        yield (
            "These traces are from spancl 0.2, and have only the host's times. On the GPU those are"
            " the times to enqueue, which do not show a slow rank. They also lack hosts, labels,"
            " peers and the number of ranks, and so bandwidth."
        )
    groups = {track.group for reader in readers for track in reader.tracks}
    if any(each.is_checked for each in groups):
        yield "In checked mode the ranks meet before each call, which can hide a slow rank."
    for name in sorted({each.name for each in groups if each.is_ambiguous})[:_MOST_LISTED]:
        yield f"The groups named {text.quoted(name)} cannot be told apart, nor compared."
    yield from _missing_ranks(files)
    yield from _unfinished_calls(readers)
    if untimed := sum(reader.untimed_calls for reader in readers):
        yield f"Left out: {text.counted(untimed, 'call')} with no time (captured, or unfinished)."
    if unmatched_calls:
        yield f"Not compared: {text.counted(unmatched_calls, 'call')} that another rank lacks."
    if totals.has_replays():
        yield "A graph's replay is timed as a whole, which does not show waiting inside it."
    if damaged := [reader for reader in readers if reader.damaged_lines]:
        lines = text.counted(sum(reader.damaged_lines for reader in damaged), "damaged line")
        yield f"Left out: {lines}, of {text.ranks(reader.file.rank for reader in damaged)}."
