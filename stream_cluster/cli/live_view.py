"""What a terminal shows under the progress bar: SSE, the largest clusters, the latest anomalies."""

import heapq
from collections import deque
from collections.abc import Iterator
from itertools import islice

from rich.text import Text

from stream_cluster.alerts.flags import BatchFlags, Flag
from stream_cluster.cli.text import counted, figure, printable, sparkline
from stream_cluster.dashboard.budget import Budget
from stream_cluster.dashboard.view import busiest_keys
from stream_cluster.engine import Batch, Reports, RunState

_ROWS = 5
_ANOMALIES = 3
_SPARKS = 40
_BAR_WIDTH = 16
_SHARE_OF_TIME = 0.01
_MOST_KEYS = 500  # a report on more would hold up the stream for too long at once


class LiveView:
    def __init__(self) -> None:
        self._anomalies: deque[Flag] = deque(maxlen=_ANOMALIES)
        self._sses: list[float] = []  # one of every `_stride` reports, and the latest
        self._stride, self._count = 1, 0
        self._reports: Reports | None = None
        self._budget = Budget(_SHARE_OF_TIME)

    def judged(self, batch: Batch) -> None:
        if batch.verdicts.explanations:
            flags = BatchFlags(batch, 0)
            self._anomalies.extend(map(flags.flag, range(len(flags.rows))[-_ANOMALIES:]))

    def lines(self, state: RunState) -> Iterator[Text]:
        """Each stays on one line, however narrow the terminal is."""
        keys = len(state.models.by_key)
        is_stale = self._reports is None or self._reports.tally.events != state.tally.events
        if is_stale and self._budget.available:
            with self._budget:
                self._reports = state.reports(list(islice(state.models.by_key.grown, _MOST_KEYS)))
            if (sse := self._reports.overall().sse) is not None:
                self._note(sse)
        assert self._reports is not None
        for line in (
            *self._fit(self._reports, keys),
            *(_keys(self._reports) if state.models.keyed else _clusters(self._reports)),
            *self._latest(),
        ):
            line.no_wrap, line.overflow = True, "ellipsis"
            yield line

    def _note(self, sse: float) -> None:
        """The sparkline covers the whole run, so it is halved whenever it is full."""
        if len(self._sses) == _SPARKS:
            self._sses, self._stride = self._sses[1::2], 2 * self._stride
        if self._count % self._stride:
            self._sses.pop()
        self._sses.append(sse)
        self._count += 1

    def _fit(self, reports: Reports, keys: int) -> Iterator[Text]:
        if not reports.has_clusters:
            return
        report = reports.overall()
        parts = [counted(len(report.clusters), "cluster")]
        if report.noise:
            parts.append(f"{report.noise:,} noise")
        if keys > _MOST_KEYS:
            parts.append(f"in the first {_MOST_KEYS} of {keys:,} keys")
        line = Text()
        if report.sse is not None:
            line.append("SSE ", "bold").append(sparkline(self._sses), "cyan")
            line.append(f" {figure(report.sse)}", "bold").append("  ")
        line.append(", ".join(parts))
        yield line.append("  drift", "yellow") if report.drift else line

    def _latest(self) -> Iterator[Text]:
        if self._anomalies:
            yield Text("Latest anomalies", "bold")
        for line in (flag.line for flag in reversed(self._anomalies)):
            key = "" if line["key"] is None else f" ({line['key']})"
            yield Text.assemble(
                (f"  score {figure(line['score']):<7} ", "red"),
                printable(f"record {line['position']}{key}: {line['text']}"),
            )


def _clusters(reports: Reports) -> Iterator[Text]:
    largest = heapq.nlargest(_ROWS, reports.overall().clusters, key=lambda cluster: cluster.size)
    if largest:
        yield Text("Largest clusters", "bold")
    for cluster in largest:
        detail = printable(f"cluster {cluster.id}: {cluster.description}")
        yield _bar(cluster.size, largest[0].size, detail)


def _keys(reports: Reports) -> Iterator[Text]:
    busiest = [(key, reports.by_key[key]) for key in busiest_keys(reports, _ROWS)]
    yield Text("Busiest keys", "bold")
    for key, report in busiest:
        detail = printable(key)
        if reports.has_clusters:
            detail += f", {counted(len(report.clusters), 'cluster')}"
        yield _bar(report.events, busiest[0][1].events, detail)


def _bar(size: float, top: float, detail: str) -> Text:
    bar = "━" * round(_BAR_WIDTH * size / (top or 1))
    return Text.assemble((f"  {bar:<{_BAR_WIDTH}}", "cyan"), f" {size:>11,.0f}  {detail}")
