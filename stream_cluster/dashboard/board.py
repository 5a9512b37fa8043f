"""Where the engine's thread leaves what the server's thread hands out. Neither waits."""

import time
from collections import deque
from dataclasses import dataclass, replace
from typing import Any

from stream_cluster.dashboard.backlog import Backlog, message
from stream_cluster.dashboard.budget import Budget
from stream_cluster.dashboard.history import History
from stream_cluster.dashboard.prometheus import Metrics
from stream_cluster.dashboard.view import Views, Wanted, busiest_keys
from stream_cluster.engine import Observer, Reports, RunState, Status
from stream_cluster.pipeline import Batch
from stream_cluster.pipeline.lines import change_lines
from stream_cluster.schema import Key

_SECONDS_BETWEEN_COUNTS = 0.4
_COUNTS_IN_RATE = 8
_SECONDS_BETWEEN_BUSY_FRAMES = 3.0
_LINES_OF_A_BATCH = 1000  # anomalies, and again changes
_SMALL_BATCH = 1000  # shows that the stream has time to spare
_SHARE_OF_TIME = 0.003  # for lines, and again for reports
_SHARE_FOR_FRAMES = 0.01
_SHARE_FOR_CHOICES = 0.04  # A page's first frame has a person waiting for it.
_KEYS_IN_LAST_FRAME = 24
_MOST_KEYS_UNASKED = 100  # A report on more is only made once a client has asked for one.


@dataclass(eq=False)
class Viewer:
    """An open page. It has room for one frame, and gets no other until that is taken."""

    key: Key  # None for the overview
    search: str  # among the keys
    wanted: Wanted
    frame: bytes | None = None
    shown: tuple[int, int] | None = None  # the counts of records and of incident lines


class Board(Observer):
    """With `scheduled`, the feed has the user's own schedule of reports, and else timely ones."""

    reads_labels = False

    def __init__(self, history: History, metrics: Metrics, *, scheduled: bool) -> None:
        self.wants_reports = scheduled
        self.backlog = Backlog()
        self.metrics = metrics
        self.viewers: set[Viewer] = set()
        self.reports: Reports | None = None
        self.is_asked = False  # for a report, since the last was made
        self.failure: str | None = None
        self._status: dict[str, Any] = {}
        self._awaits_asking = False  # a fresh report is due, but dear
        self._heard_at: float | None = None  # from the engine
        self._read_at = time.monotonic()  # the last record
        self._history = history
        self._views: Views | None = None
        self._published: tuple[int, int] | None = None  # events and rejects in the last report
        self._lines, self._reporting = Budget(_SHARE_OF_TIME), Budget(_SHARE_OF_TIME)
        self._drawing, self._answering = Budget(_SHARE_FOR_FRAMES), Budget(_SHARE_FOR_CHOICES)
        self._counts: deque[tuple[float, int]] = deque(maxlen=_COUNTS_IN_RATE)  # when, how many
        self._drawn_at, self._worked = time.monotonic(), 0.0  # seconds on batches, since then

    def status(self) -> dict[str, Any]:
        """For the server's thread: the pace, and the seconds since the last signs of life."""
        now, heard_at = time.monotonic(), self._heard_at
        stalled = 0 if heard_at is None else now - heard_at
        return self._status | {"stalled": stalled, "idle": now - self._read_at}

    @property
    def owes_report(self) -> bool:
        """Whether a fresh one is about to be made, because a client has asked."""
        return self.is_asked and self._awaits_asking

    def started(self, state: RunState) -> None:
        self.metrics.tally, self._heard_at = state.tally, time.monotonic()

    def judged(self, batch: Batch) -> None:
        verdicts = batch.verdicts
        skipped = len(verdicts.explanations) + len(verdicts.changes)
        if skipped and (len(batch.events) < _SMALL_BATCH or self._lines.available):
            with self._lines:
                anomalies = batch.latest_anomaly_lines(_LINES_OF_A_BATCH)
                latest = slice(-_LINES_OF_A_BATCH, None)
                changes = change_lines(
                    batch.schema, batch.events, verdicts.changes[latest], batch.causes[latest]
                )
                self.backlog.publish("change", changes)
                self.backlog.publish("anomaly", anomalies)
            skipped -= len(anomalies) + len(changes)
        if skipped:
            self.backlog.publish("skipped", [{"messages": skipped}])

    def reported(self, reports: Reports, *, final: bool) -> None:
        is_news = self._published != (reports.tally.events, reports.tally.rejected)
        self._take(reports, publish=is_news or not final)
        if final and (viewers := tuple(self.viewers)) and self._history.state.models.by_key:
            # The pages can ask for nothing more, so each gets a small report.
            whole = self._viewing().whole(_KEYS_IN_LAST_FRAME, {one.key for one in viewers})
            for viewer in viewers:
                viewer.frame = message("view", whole)

    def progressed(self, status: Status) -> None:
        tally, now = status.tally, time.monotonic()
        self._heard_at, self._worked = now, self._worked + status.batch_seconds
        self.metrics.progressed(status)
        self.metrics.incidents = self._history.incidents
        is_due = self._is_stale(status.state) and self._reporting.available
        self._awaits_asking = is_due and len(status.state.models.by_key) > _MOST_KEYS_UNASKED
        is_awaited = not all(viewer.shown for viewer in tuple(self.viewers))
        if not self._counts or now - self._counts[-1][0] >= _SECONDS_BETWEEN_COUNTS:
            if not self._counts or self._counts[-1][1] != tally.records:
                self._read_at = now
            self._counts.append((now, tally.records))
            since, records = self._counts[0]
            self._status = status.progress._asdict() | {
                "rate": max(tally.records - records, 0) / (now - since) if now > since else None,
                "learning": status.learning_pass,
            }
            if is_due and (self.is_asked or not self._awaits_asking):
                with self._reporting:
                    self._take(status.state.reports(), publish=not self.wants_reports)
        elif not is_awaited:
            return
        # A browser spends ten times as much on a frame as this does, perhaps on the same cores.
        is_busy = now - self._drawn_at < min(2 * self._worked, _SECONDS_BETWEEN_BUSY_FRAMES)
        budget = self._answering if is_awaited else self._drawing
        if budget.available and (is_awaited or not is_busy) and not status.learning_pass:
            with budget:
                self._draw()
            self._drawn_at, self._worked = now, 0.0

    def saved(self) -> None:
        self.metrics.saved()

    def _is_stale(self, state: RunState) -> bool:
        return self.reports is None or self.reports.tally.records != state.tally.records

    def _take(self, reports: Reports, *, publish: bool) -> None:
        self.reports = self.metrics.reports = reports
        self.is_asked = self._awaits_asking = False
        if publish:
            self._published = reports.tally.events, reports.tally.rejected
            self.backlog.publish("report", replace(reports, lag=None).lines(busiest_keys(reports)))

    def _draw(self) -> None:
        """Extend the curves, and give a frame to each page that is ready for one and lacks it."""
        history, state = self._history, self._history.state
        if not (models := state.models.by_key):
            return
        counts = state.tally.records, sum(one.lines for one in history.incidents.open)
        viewers = tuple(self.viewers)
        ready = [viewer for viewer in viewers if viewer.frame is None and viewer.shown != counts]
        keys = {viewer.key for viewer in ready if viewer.key in models}
        history.viewed = {viewer.key for viewer in viewers if viewer.key is not None}
        for key in keys:
            history.follow(key)
        # Reports of all keys may be dear, and so rare. Those of the few that are followed are not.
        reports = self.reports
        if reports is None or self._is_stale(state) or not keys <= reports.measured.keys():
            reports = state.reports(keys)
            history.note(state.reports({*history.curved_keys()} - keys, descriptions=False))
        history.note(reports)
        views = self._viewing()
        for viewer in ready:
            content = {
                "overview": views.overview(viewer.wanted, viewer.search),
                "view": views.view(viewer.key, reports, viewer.wanted)
                if viewer.key in keys
                else None,
            }
            viewer.frame, viewer.shown = message("view", content), counts

    def _viewing(self) -> Views:
        self._views = self._views or Views(self._history, records=True)
        return self._views
