"""Reports for people: the closing summary of a run, and `inspect`."""

import re
from dataclasses import replace
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from stream_cluster.alerts.sentences import clipped
from stream_cluster.cli.text import counted, figure, listed, printable
from stream_cluster.dashboard.view import busiest_keys
from stream_cluster.engine import Reports
from stream_cluster.engine.logs import is_message
from stream_cluster.models.frames import commonest
from stream_cluster.models.results import ClusterReport, LinePattern, Profile, Report
from stream_cluster.pipeline.columns import layout_of
from stream_cluster.schema import Schema
from stream_cluster.schema.times import iso_time

_MOST_ROWS, _MOST_NEW_MESSAGES = 20, 100
_MOST_COORDINATES = 6
_LONGEST_NAME = 40


def print_reports(console: Console, reports: Reports) -> None:
    """The counts and SSE, then the largest clusters or, with keys, the busiest keys."""
    report, keyed = reports.overall(), None not in reports.by_key
    counts = [counted(report.events, "event"), counted(report.anomalies, "anomaly", "anomalies")]
    others = {
        "rejected": report.rejected,
        "filtered": reports.tally.filtered,
        "late": report.late,
    }
    counts += [f"{count:,} {name}" for name, count in others.items() if count]
    shape = [counted(len(reports.by_key), "key")] if keyed else []
    if reports.tally.dropped_keys:
        shape.append(f"{reports.tally.dropped_keys:,} dropped at --max-keys")
    clustered = reports.has_clusters
    for line in [counts, shape + _fit_of(report)] if clustered else [counts + shape]:
        console.print(", ".join(line), style="bold", soft_wrap=True)

    if clustered and (young := len(reports.by_key) - len(reports.measured)):
        console.print(f"The clusters and SSE leave out {counted(young, 'young key')}.")

    rows = len(reports.by_key) if keyed else len(report.clusters)
    if keyed and rows:
        console.print(_key_table(reports, has_sse=report.sse is not None))
    elif rows:
        console.print(_cluster_table(report, reports.schema))
    if rows > _MOST_ROWS:
        console.print(f"…and {rows - _MOST_ROWS:,} smaller. --reports or inspect --json has all.")
    if new := [one for one in reports.patterns if one.is_new]:
        # New user agents and the like are many, and say little.
        most = _MOST_NEW_MESSAGES if any(is_message(one.field) for one in new) else _MOST_ROWS // 2
        console.print(_pattern_table(new, most, keyed=keyed))
        if len(new) > most:
            console.print(f"…and {len(new) - most:,} more. --reports or inspect --json has all.")
    if report.profile:
        console.print(_profile_table(report, report.profile))
    for note in replace(report, geometric_means=()).notes() if keyed else report.notes():
        console.print(printable(note), style="dim")


def _fit_of(report: Report) -> list[str]:
    parts = [counted(len(report.clusters), "cluster")]
    if report.noise:
        parts.append(counted(report.noise, "noise point"))
    if report.sse is not None:
        units = " in scaled units" if report.sse_units == "scaled" else ""
        parts.append(f"SSE {figure(report.sse)}{units}")
    if report.recent_mse is not None:
        parts.append(f"recent mean squared error {figure(report.recent_mse)}")
    return parts


def _cluster_table(report: Report, schema: Schema | None) -> Table:
    """The centre is shown where it is a few numbers. The description tells of any other."""
    columns = layout_of(schema).columns if schema else []
    shown = [index for index, column in enumerate(columns) if column.kind == "number"]
    if len(shown) > _MOST_COORDINATES or not all(cluster.center for cluster in report.clusters):
        shown = []
    has_sse = report.sse is not None
    table = make_table("cluster", "size", *(["SSE", "radius"] if has_sse else []))
    if shown:
        table.add_column(
            f"centre ({listed([_name(columns[i].name) for i in shown])})", overflow="fold"
        )
    is_dated = any(cluster.first_seen is not None for cluster in report.clusters)
    if is_dated:
        table.add_column("first, last seen", no_wrap=True)
    table.add_column("description", overflow="fold")
    for cluster in _largest(report):
        cells = [str(cluster.id), figure(cluster.size)]
        if has_sse:
            cells += [figure(cluster.sse or 0), figure(cluster.radius or 0)]
        if shown and cluster.center:
            cells.append(listed([f"{cluster.center[index]:.5g}" for index in shown]))
        if is_dated:
            times = (cluster.first_seen, cluster.last_seen)
            cells.append("\n".join(_time(one) for one in times if one is not None))
        table.add_row(*cells, _description(cluster))
    return table


def _pattern_table(patterns: list[LinePattern], most: int, *, keyed: bool) -> Table:
    """In the order in which they came. Of too many, the grave ones and then the latest."""
    ranked = sorted(patterns, key=lambda one: (one.level, is_message(one.field), one.first_event))
    table = make_table("first seen", *(["key"] if keyed else []), "lines")
    table.add_column("new pattern", overflow="fold")
    for one in sorted(ranked[-most:], key=lambda one: one.first_event):
        first = f"line {one.first_event + 1:,}" if one.first_seen is None else _time(one.first_seen)
        cells = [first, *([_name(one.key)] if keyed else []), figure(one.size)]
        table.add_row(*cells, Text(printable(clipped(one.description))))
    return table


def _description(cluster: ClusterReport) -> Text:
    """With an example below it, if that adds anything."""
    text = Text(printable(cluster.description or ""))
    example = " ".join(cluster.examples[0].split()) if cluster.examples else ""
    if clipped(example)[:-1] not in (cluster.description or ""):  # which may quote it
        text.append(f"\n{printable(clipped(example))}", style="dim")
    return text


def _time(seconds: float) -> str:
    """In UTC, to the second. Times that came without a year are counted from 1970."""
    written = iso_time(seconds) or ""
    return re.sub(r"^19(69|7[0-2])-|\.\d+|\+00:00$", "", written).replace("T", " ")


def _profile_table(report: Report, whole: Profile) -> Table:
    table = make_table("cluster")
    for field, summary in whole.items():
        figures = "commonest" if "commonest" in summary else "mean (median)"
        table.add_column(f"{_name(field)}: {figures}", overflow="fold")
    rows = {str(cluster.id): cluster.profile for cluster in _largest(report)} | {"all": whole}
    for name, profile in rows.items():
        table.add_row(name, *map(_profile_cell, (profile or {}).values()))
    return table


def _profile_cell(summary: dict[str, Any]) -> str:
    if "commonest" in summary:
        return printable(commonest(summary["commonest"]))
    return f"{figure(summary['mean'])} ({figure(summary['median'])})"


def _largest(report: Report) -> list[ClusterReport]:
    return sorted(report.clusters, key=lambda cluster: -cluster.size)[:_MOST_ROWS]


def _key_table(reports: Reports, *, has_sse: bool) -> Table:
    headers = ["key", "events", "anomalies"]
    if reports.has_clusters:
        headers += ["clusters", "noise", "SSE"] if has_sse else ["clusters", "noise"]
    table = make_table(*headers)
    names = table.columns[0]
    names.justify, names.no_wrap, names.overflow = "left", False, "fold"
    for key in busiest_keys(replace(reports, by_key=reports.measured), _MOST_ROWS):
        report = reports.by_key[key]
        counts = [report.events, report.anomalies, len(report.clusters), report.noise]
        figures = [*counts, report.sse or 0][: len(headers) - 1]
        table.add_row(clipped(printable(key)), *map(figure, figures))
    return table


def make_table(*headers: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for header in headers:
        table.add_column(header, justify="right", no_wrap=True)
    return table


def _name(text: object) -> str:
    shown = printable(text)
    return shown if len(shown) <= _LONGEST_NAME else shown[: _LONGEST_NAME - 1] + "…"
