"""What the charts remember of a stream. It is kept in snapshots, so it is small and cheap."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice
from typing import Self

import numpy as np

from stream_cluster.alerts.incidents import Incidents
from stream_cluster.alerts.log import joined_logs
from stream_cluster.dashboard.changes import ChangeHistory, Milestone
from stream_cluster.dashboard.readings import Readings
from stream_cluster.dashboard.trace import CURVE_POINTS, Moment, Trace, events_held
from stream_cluster.engine import Reports, RunState
from stream_cluster.models.protocols import StoresPoints
from stream_cluster.pipeline import Batch, Stage
from stream_cluster.schema import Key
from stream_cluster.schema.events import Groups
from stream_cluster.snapshot import State

MOST_POINTS = 3000
_FEWEST_POINTS = 100
_MOST_VALUES = 100_000  # in one model's points
_KEY_SHARE_OF_POINTS = 4
_FIRST_KEYS = 24  # followed from the start
_MOST_KEYS = 48  # with those picked on the live page
_FIRST_KEYS_WITH_CHANGES = 100
_FEW_KEYS = 100
_STEP_FOR_EACH_OF_FEW_KEYS, _STEP_FOR_EACH_OF_MANY = 300, 5000
_CHEAP_WINDOW = 20_000
_LONGEST_STEP = 1_000_000


class History(Stage):
    """Readings and changes, and a trace of the one model or of a few.

    A report costs as much as many events, so the curves skip those that are due too soon after
    the last. If the user chose the schedule (`detailed`), they skip only what would not fit.
    """

    name = "history"
    state: RunState  # The run sets these.
    incidents: Incidents
    source: str | None = None

    def __init__(self, *, detailed: bool = False) -> None:
        self._detailed = detailed

    @classmethod
    def of(cls, state: RunState) -> Self:
        """The one that a snapshot holds."""
        history = cls()
        history.state, history.incidents = state, Incidents.stored(state.stages, state.schema)
        history.restore(state.stages.get(cls.name))
        return history

    def restore(self, saved: State | None) -> None:
        saved, layout = saved or {}, self.state.models.fitter.layout
        self.traces: dict[Key, Trace] = {
            key: Trace.from_state(one) for key, one in saved.get("traces", ())
        }
        self.changes: dict[Key, ChangeHistory] = {
            key: ChangeHistory.from_state(one) for key, one in saved.get("changes", ())
        }
        self.readings = Readings(layout, saved.get("readings"))
        self.source = self.source or saved.get("source")
        self.has_scored: bool = saved.get("has_scored", False)
        # The count of events before it began to keep incidents.
        self.start: int = saved.get("start", self.state.tally.events)
        self._next_point: int = saved.get("next_glance", 0)  # the same, for the curves' next
        self._layout = layout

    def _change_features(self) -> None:
        self._layout = self.state.models.fitter.layout
        self.traces, self._next_point, self.readings = {}, 0, Readings(self._layout, None)

    def snapshot(self) -> State:
        return {
            "traces": [(key, trace.to_state()) for key, trace in self.traces.items()],
            "changes": [(key, one.to_state()) for key, one in self.changes.items()],
            "readings": self.readings.snapshot(),
            "source": self.source,
            "has_scored": self.has_scored,
            "start": self.start,
            "next_glance": self._next_point,
        }

    def follow(self, key: Key) -> None:
        """Trace this key from now on, if need be in place of one that was picked earlier."""
        if key not in self.traces:
            if len(self.traces) >= _MOST_KEYS:
                del self.traces[list(self.traces)[_FIRST_KEYS]]
            width = self.state.models.fitter.layout.width
            points = min(MOST_POINTS, _MOST_VALUES // width)
            if key is not None:
                points //= _KEY_SHARE_OF_POINTS
            self.traces[key] = Trace(max(points, _FEWEST_POINTS), width)
        if key not in self.changes:
            if len(self.changes) >= _FIRST_KEYS_WITH_CHANGES + _MOST_KEYS - _FIRST_KEYS:
                del self.changes[list(self.changes)[_FIRST_KEYS_WITH_CHANGES]]
            self.changes[key] = ChangeHistory()

    def process(self, batch: Batch) -> Iterable[Batch]:
        if batch.schema.features != self._layout.schema.features:
            self._change_features()
        before = max(self.state.tally.events - len(batch.events), 0)
        if len(batch.events):
            self._add_events(batch, before)
        for _, key in batch.dropped_keys:
            if key not in self.state.models.by_key:
                self._forget(key)
        if batch.report_due and self.wants_report(self.state.tally.events):
            self._extend_curves()
        return (batch,)

    def _add_events(self, batch: Batch, before: int) -> None:
        events, groups = batch.events, batch.events.groups
        self.has_scored = self.has_scored or not np.isnan(batch.verdicts.scores).all()
        self.readings.admit(groups.keys)
        for key, span in _newcomers(groups, self.changes, _FIRST_KEYS_WITH_CHANGES):
            self.changes[key] = ChangeHistory(is_whole=self._is_new(key, span.stop - span.start))
        for key, _ in _newcomers(groups, self.traces, _FIRST_KEYS):
            self.follow(key)
        followed = self.readings.keys | self.traces.keys()
        spans = {
            key: slice(*groups.bounds[index : index + 2])
            for index, key in enumerate(groups.keys)
            if key in followed
        }
        self.readings.add(batch, before, spans)
        has_points = batch.schema.encoding != "text"
        for key in spans.keys() & self.traces.keys() if has_points else ():
            rows, trace, verdicts = groups.order[spans[key]], self.traces[key], batch.verdicts
            if events.entities is None:
                trace.add_points(events.readings, verdicts.anomalies, rows)
            else:  # The model has each entity's point, and lets go of it when that is deleted.
                trace.flagged += verdicts.ids[rows[verdicts.anomalies[rows]]].tolist()
        self._add_changes(batch, before)

    def _forget(self, key: Key) -> None:
        self.traces.pop(key, None)
        self.changes.pop(key, None)
        self.readings.forget(key)

    def _is_new(self, key: Key, events: int) -> bool:
        """Whether these are all the events that its model has learnt."""
        own = self.state.models.by_key.grown.get(key)
        return own is not None and own.model.next_id <= events

    def wants_report(self, events: int) -> bool:
        return self.state.models.has_clusters and events >= self._next_point

    def _extend_curves(self) -> None:
        events, models = self.state.tally.events, self.state.models.by_key
        reports = self.state.reports(self.traces, descriptions=False)
        self.note(reports)
        step = events // CURVE_POINTS if self._detailed else events // 10
        if isinstance(self.state.models.fitter.template, StoresPoints) and not self._detailed:
            # Its report goes through every stored point.
            stored = sum(map(events_held, reports.by_key.values()))
            step = max(step, min(int(stored) - _CHEAP_WINDOW, events // 3))
        step = min(step, _LONGEST_STEP)
        if not self._detailed:  # A report cuts a batch in two, and each key pays for each part.
            each = (
                _STEP_FOR_EACH_OF_FEW_KEYS if len(models) <= _FEW_KEYS else _STEP_FOR_EACH_OF_MANY
            )
            step = max(step, each * (len(models) - 1))
        self._next_point = events + step

    def note(self, reports: Reports) -> None:
        """Extend the curves of the keys that are followed."""
        for key, trace in self.traces.items():
            if key in reports.measured:
                trace.add_moment(Moment.of(key, reports))

    def _add_changes(self, batch: Batch, before: int) -> None:
        events, changes, causes = batch.events, batch.verdicts.changes, list(batch.causes)
        if not changes:
            return
        nothing = [None] * len(causes)
        keys = nothing if events.keys is None else events.keys[causes].to_list()
        times = nothing if events.times is None else events.times[causes].tolist()
        for key, time, cause, change in zip(keys, times, causes, changes, strict=True):
            if own := self.changes.get(key):
                kind, cluster, others, _ = change
                own.add(Milestone(before + cause + 1, time, kind, cluster, list(others)))


def _newcomers(groups: Groups, known: Collection[Key], most: int) -> Iterator[tuple[Key, slice]]:
    """The first keys that are not `known`, until that would have `most`."""
    spans = ((key, span) for key, span in groups.spans() if key not in known)
    return islice(spans, max(most - len(known), 0))


def joined_histories(states: Sequence[RunState]) -> dict[str, State]:
    """For a merged state: the anomalies and incidents of its parts, as if one followed another."""
    histories = list(map(History.of, states))
    parts = [(one.incidents.snapshot(), one.state.tally.events) for one in histories]
    sources = dict.fromkeys(history.source or "an unnamed source" for history in histories)
    start = sum(history.start for history in histories)
    return {
        Incidents.name: {"log": joined_logs(parts)},
        History.name: {"source": f"merged from {', '.join(sources)}", "start": start},
    }
