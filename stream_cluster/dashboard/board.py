"""Where the engine's thread leaves what the server's thread hands out. Neither waits."""

import time
from collections import deque
from dataclasses import dataclass, replace
from typing import Any

from stream_cluster.dashboard.backlog import Backlog, message
from stream_cluster.dashboard.budget import Budget
from stream_cluster.dashboard.history import History
from stream_cluster.dashboard.prometheus import Metrics
from stream_cluster.dashboard.view import Views, busiest_keys, key_list
from stream_cluster.engine import Observer, Reports, RunState, Status
from stream_cluster.pipeline import Batch
from stream_cluster.pipeline.lines import anomaly_lines, change_lines
from stream_cluster.schema import Key

_SECONDS_BETWEEN_FRAMES = 0.4
_FRAMES_IN_RATE = 8
_LINES_OF_A_BATCH = 1000  # anomalies, and again changes
_SMALL_BATCH = 1000  # shows that the stream has time to spare
_SHARE_OF_TIME = 0.006  # for each of: lines, reports and frames


@dataclass(eq=False)
class Viewer:
    """An open page. It has room for one frame, and gets no other until that is taken."""

    key: Key
    features: frozenset[int]
    frame: bytes | None = None
    records_shown: int = -1


class Board(Observer):
    """With `scheduled`, the feed has the user's own schedule of reports, and else timely ones."""

    def __init__(self, history: History, *, scheduled: bool) -> None:
        self.wants_reports = scheduled
        self.backlog = Backlog()
        self.metrics = Metrics()
        self.viewers: set[Viewer] = set()
        self.reports: Reports | None = None
        self.status: dict[str, Any] = {}
        self._history = history
        self._views: Views | None = None
        self._state: RunState | None = None
        self._busiest: list[Key] = []
        self._published: tuple[int, int] | None = None  # events and rejects in the last report
        self._lines, self._reporting, self._drawing = (Budget(_SHARE_OF_TIME) for _ in range(3))
        self._counts: deque[tuple[float, int]] = deque(maxlen=_FRAMES_IN_RATE)  # when, how many

    def started(self, state: RunState) -> None:
        self.metrics.tally = state.tally

    def judged(self, batch: Batch) -> None:
        verdicts = batch.verdicts
        skipped = len(verdicts.explanations) + len(verdicts.changes)
        if skipped and (len(batch.events) < _SMALL_BATCH or self._lines.available):
            with self._lines:
                anomalies = anomaly_lines(batch.schema, batch.events, verdicts, _LINES_OF_A_BATCH)
                latest = slice(-_LINES_OF_A_BATCH, None)
                changes = change_lines(batch.events, verdicts.changes[latest], batch.causes[latest])
                self.backlog.publish("change", changes)
                self.backlog.publish("anomaly", anomalies)
            skipped -= len(anomalies) + len(changes)
        if skipped:
            self.backlog.publish("skipped", [{"messages": skipped}])

    def reported(self, reports: Reports, *, final: bool) -> None:
        is_news = self._published != (reports.tally.events, reports.tally.rejected)
        self._take(reports, publish=is_news or not final)
        if final and self._state:
            self._draw(self._state, final=True)

    def progressed(self, status: Status) -> None:
        self._state, tally, now = status.state, status.tally, time.monotonic()
        self.metrics.progressed(status)
        if not self._counts or now - self._counts[-1][0] >= _SECONDS_BETWEEN_FRAMES:
            self._counts.append((now, tally.records))
            since, records = self._counts[0]
            self.status = status.progress._asdict() | {
                "rate": max(tally.records - records, 0) / (now - since) if now > since else None,
                "learning": status.learning_pass,
            }
            is_stale = self.reports is None or self.reports.tally.records != tally.records
            if is_stale and self._reporting.available:
                with self._reporting:
                    self._take(status.state.reports(), publish=not self.wants_reports)
        elif all(viewer.records_shown >= 0 for viewer in tuple(self.viewers)):
            return
        if self._drawing.available:
            with self._drawing:
                self._draw(status.state)

    def saved(self) -> None:
        self.metrics.saved()

    def _take(self, reports: Reports, *, publish: bool) -> None:
        self.reports = self.metrics.reports = reports
        self._busiest = busiest_keys(reports)
        if publish:
            self._published = reports.tally.events, reports.tally.rejected
            self.backlog.publish("report", replace(reports, lag=None).lines(self._busiest))

    def _draw(self, state: RunState, *, final: bool = False) -> None:
        """Extend the curves, and give a frame to each page that is ready for one."""
        models = state.models.by_key
        first = next((key for key in self._busiest if key in models), None)
        if self.reports is None or first not in models:
            return
        ready = [viewer for viewer in tuple(self.viewers) if final or viewer.frame is None]
        keys = {viewer: viewer.key if viewer.key in models else first for viewer in ready}
        for viewer, key in keys.items():
            viewer.key = key
            self._history.follow(key)
        # Reports of all keys may be dear, and so rare. Those of the few that are followed are not.
        keyed = state.models.keyed
        reports = state.reports({*self._history.traces, *keys.values()}) if keyed else self.reports
        if not self.status["learning"]:
            self._history.note(reports)
        self._views = self._views or Views(state, self._history)
        for viewer, key in keys.items():
            frame = message("status", self.status)
            if final or viewer.records_shown != reports.tally.records:
                content = {
                    "view": self._views.view(key, reports, viewer.features),
                    "keys": key_list(self.reports, self._busiest),
                    "anomalies": self._views.anomalies_of_all_keys(),
                }
                frame += message("view", content)
            viewer.frame, viewer.records_shown = frame, reports.tally.records
