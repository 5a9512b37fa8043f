"""What the charts remember of a stream. It is kept in snapshots, so it is small and cheap."""

from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np

from stream_cluster.common.arrays import Ints
from stream_cluster.dashboard.trace import (
    ANOMALIES,
    CHANGES,
    CURVE_POINTS,
    Anomaly,
    Milestone,
    Moment,
    Trace,
    events_held,
    latest_anomalies,
)
from stream_cluster.engine import Reports, RunState
from stream_cluster.pipeline import Batch, Stage
from stream_cluster.schema import Key
from stream_cluster.snapshot import State

MOST_POINTS = 3000
_FEWEST_POINTS = 100
_MOST_VALUES = 100_000  # in one model's points
_KEY_SHARE_OF_POINTS = 4
_FIRST_KEYS = 24  # followed from the start
_MOST_KEYS = 48  # with those picked on the live page
_ROWS_SEARCHED = 8192  # for each key's latest points, once all of them have enough
_EVENTS_PER_KEY = 300
_CHEAP_WINDOW = 20_000
_LONGEST_STEP = 1_000_000


class History(Stage):
    """A trace of the one model or, with keys, of a few of them, whatever their number.

    A report costs as much as many events, so the curves skip those that are due too soon after
    the last. If the user chose the schedule (`detailed`), they skip only what would not fit.
    """

    name = "history"
    learns = True
    state: RunState  # of the run, which sets it
    source: str | None = None

    def __init__(self, *, detailed: bool = False) -> None:
        self._detailed = detailed
        self.restore(None)

    def restore(self, saved: State | None) -> None:
        saved = saved or {"traces": [], "anomalies": [], "next_glance": 0}
        self.traces: dict[Key, Trace] = {key: Trace.from_state(one) for key, one in saved["traces"]}
        # Of all keys, if there are any.
        self.anomalies = deque((Anomaly(*one) for one in saved["anomalies"]), ANOMALIES)
        self._next_point: int = saved["next_glance"]  # the count of events for the curves' next

    def snapshot(self) -> State:
        return {
            "traces": [(key, trace.to_state()) for key, trace in self.traces.items()],
            "anomalies": list(self.anomalies),
            "next_glance": self._next_point,
        }

    def follow(self, key: Key) -> Trace:
        """Trace this key from now on, if need be in place of one that was picked earlier."""
        if key not in self.traces:
            if len(self.traces) >= _MOST_KEYS:
                del self.traces[list(self.traces)[_FIRST_KEYS]]
            width = self.state.models.fitter.layout.width
            points = min(MOST_POINTS, _MOST_VALUES // width)
            points //= 1 if key is None else _KEY_SHARE_OF_POINTS
            self.traces[key] = Trace(max(points, _FEWEST_POINTS), width)
        return self.traces[key]

    def process(self, batch: Batch) -> Iterable[Batch]:
        if len(batch.events):
            self._add(batch)
        if batch.report_due and self.wants_report(self.state.tally.events):
            self._extend_curves()
        return (batch,)

    def _add(self, batch: Batch) -> None:
        events = batch.events
        if events.keys is None:
            trace, rows = (
                self.follow(None),
                np.arange(max(len(events) - MOST_POINTS, 0), len(events)),
            )
            self._add_points(trace, batch, rows)
            trace.anomalies.extend(latest_anomalies(batch, ANOMALIES))
        else:
            self.anomalies.extend(latest_anomalies(batch, ANOMALIES))
            for trace, rows in self._rows_of_traces(batch):
                self._add_points(trace, batch, rows)
                trace.anomalies.extend(latest_anomalies(batch, ANOMALIES, among=rows))
        self._add_changes(batch)

    def wants_report(self, events: int) -> bool:
        return events >= self._next_point

    def _extend_curves(self) -> None:
        events, models = self.state.tally.events, self.state.models.by_key
        self.traces = {key: trace for key, trace in self.traces.items() if key in models}
        reports = self.state.reports(self.traces, descriptions=False)
        self.note(reports)
        step = events // CURVE_POINTS if self._detailed else events // 10
        if self.state.models.fitter.template.stores_points and not self._detailed:
            # Its report goes through every stored point.
            stored = sum(map(events_held, reports.by_key.values()))
            step = max(step, min(int(stored) - _CHEAP_WINDOW, events // 3))
        if not self._detailed:  # A report cuts a batch in two, and each key pays for each part.
            step = max(step, _EVENTS_PER_KEY * (len(models) - 1))
        self._next_point = events + min(step, _LONGEST_STEP)

    def note(self, reports: Reports) -> None:
        """Extend the curves of the keys that are followed."""
        for key, trace in self.traces.items():
            if key in reports.by_key:
                trace.add_moment(Moment.of(reports.by_key[key], reports.tally))

    def _rows_of_traces(self, batch: Batch) -> Iterator[tuple[Trace, Ints]]:
        keys = batch.events.keys
        assert keys is not None
        if (room := _FIRST_KEYS - len(self.traces)) > 0:
            newcomers = keys.filter(~keys.is_in(list(self.traces)))
            for key in newcomers.unique(maintain_order=True).head(room):
                self.follow(key)
        wanted = np.ones(len(keys), np.bool_)
        if all(trace.is_full for trace in self.traces.values()):
            wanted[:-_ROWS_SEARCHED] = batch.verdicts.anomalies[:-_ROWS_SEARCHED]
        rows = np.flatnonzero(wanted)
        rows = rows[keys[rows].is_in(list(self.traces)).to_numpy()]
        if len(rows):
            groups = batch.events.take(rows).groups
            for key, span in groups.spans():
                yield self.traces[key], rows[groups.order[span]]

    def _add_points(self, trace: Trace, batch: Batch, rows: Ints) -> None:
        deletes = batch.events.deletes
        rows = rows if deletes is None else rows[~deletes[rows]]
        trace.add_points(batch.events.readings, batch.verdicts.anomalies, rows)

    def _add_changes(self, batch: Batch) -> None:
        events, changes, causes = batch.events, batch.verdicts.changes, batch.causes
        if not changes:
            return
        keys: list[Key]
        if events.keys is None:
            changes, causes = changes[-CHANGES:], causes[-CHANGES:]
            keys = [None] * len(causes)
        else:
            keys = events.keys[list(causes)].to_list()
        before = self.state.tally.events - len(events)
        for key, change, cause in zip(keys, changes, causes, strict=True):
            if trace := self.traces.get(key):
                time = None if events.times is None else float(events.times[cause])
                place, others = before + cause + 1, list(change.others)
                trace.changes.append(Milestone(place, time, change.kind, change.cluster, others))
