"""What the charts remember of a stream. It is kept in snapshots, so it is small and cheap."""

import heapq
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from itertools import islice
from typing import Literal, Self

import numpy as np

from stream_cluster.alerts.flags import times_of
from stream_cluster.alerts.incidents import Incidents
from stream_cluster.alerts.log import joined_logs
from stream_cluster.dashboard.changes import ChangeHistory, Milestone
from stream_cluster.dashboard.counts import Counts
from stream_cluster.dashboard.points import plotted_columns
from stream_cluster.dashboard.readings import Columns, Readings, Table
from stream_cluster.dashboard.trace import CURVE_POINTS, Moment, Trace, events_held
from stream_cluster.engine import Reports, RunState
from stream_cluster.models.protocols import StoresPoints
from stream_cluster.models.results import Change
from stream_cluster.pipeline import Batch, Stage
from stream_cluster.pipeline.columns import Layout, readings_in
from stream_cluster.schema import Key
from stream_cluster.snapshot import State

MOST_POINTS = 3000
_FEWEST_POINTS = 100
_MOST_VALUES = 100_000  # in one model's points
_MOST_KEYS = 64  # that are followed
_MAIN_KEYS = 16  # of those: the first get more points, and the worst get curves
_MAIN_KEY_SHARE, _OTHER_KEY_SHARE = 4, 8  # of the points
_FEW_KEYS = 100
_STEP_FOR_EACH_OF_FEW_KEYS, _STEP_FOR_EACH_OF_MANY = 300, 5000
_CHEAP_WINDOW = 20_000
_LONGEST_STEP = 1_000_000
_NO_TIMES = np.empty(0)


class History(Stage):
    """Readings and counts, and the points, curves and changes of the one model or of a few.

    Those are of the first keys, until another has a higher score than the mildest of them.

    A report costs as much as many events, so the curves skip those that are due too soon after
    the last. If the user chose the schedule (`detailed`), they skip only what would not fit.
    """

    name = "history"
    state: RunState  # The run sets these.
    incidents: Incidents
    source: str | None = None
    viewed: Collection[Key] = ()  # on a live page, and so followed whatever their scores

    def __init__(self, *, detailed: bool = False) -> None:
        self._detailed = detailed

    @classmethod
    def of(cls, state: RunState) -> Self:
        """The one that a snapshot holds."""
        history = cls()
        history.state, history.incidents = state, Incidents.stored(state.stages, state.schema)
        history.restore(state.stages.get(cls.name))
        return history

    @property
    def subject(self) -> Literal["incidents", "clusters", "texts"]:
        """What the page is about."""
        if not self.state.models.has_clusters:
            return "incidents"
        return "texts" if self.state.schema.encoding == "text" else "clusters"

    def restore(self, saved: State | None) -> None:
        saved, layout = saved or {}, self.state.models.fitter.layout
        self.traces: dict[Key, Trace] = {
            key: Trace.from_state(one) for key, one in saved.get("traces", ())
        }
        self.changes: dict[Key, ChangeHistory] = {
            key: ChangeHistory.from_state(one) for key, one in saved.get("changes", ())
        }
        self.readings = Readings(saved.get("readings"), self.traces)
        self.counts = Counts(saved.get("counts"))
        self.source = self.source or saved.get("source")
        self.has_scored: bool = saved.get("has_scored", False)
        # The count of events before it began to keep incidents.
        self.start: int = saved.get("start", self.state.tally.events)
        self._next_point: int = saved.get("next_glance", 0)  # the same, for the curves' next
        self._names = tuple(saved.get("names", layout.names))  # of the points' columns
        self._follow_features()

    def snapshot(self) -> State:
        return {
            "traces": [(key, trace.to_state()) for key, trace in self.traces.items()],
            "changes": [(key, one.to_state()) for key, one in self.changes.items()],
            "readings": self.readings.snapshot(),
            "counts": self.counts.snapshot(),
            "names": self._names,
            "source": self.source,
            "has_scored": self.has_scored,
            "start": self.start,
            "next_glance": self._next_point,
        }

    def _follow_features(self) -> None:
        """Readings go by name, but points cannot outlast a change of features."""
        if (names := self.state.models.fitter.layout.names) != self._names:
            self._names, self._next_point = names, 0
            for key, old in self.traces.items():
                self.traces[key] = Trace(old.capacity, len(names), old.worst)

    def follow(self, key: Key, *, is_whole: bool = False) -> None:
        """From now on, if need be in place of the mildest. It may be `is_whole`: a new model."""
        if key in self.traces:
            return
        layout = self.state.models.fitter.layout
        share = _MAIN_KEY_SHARE if len(self.traces) < _MAIN_KEYS else _OTHER_KEY_SHARE
        points = min(MOST_POINTS, _MOST_VALUES // layout.width) // (1 if key is None else share)
        mildest = self._mildest() if len(self.traces) >= _MOST_KEYS else None
        self.traces[key] = Trace(max(points, _FEWEST_POINTS), layout.width)
        self.changes.setdefault(key, ChangeHistory(is_whole=is_whole))
        if mildest is not None:
            del self.traces[mildest]
            self.changes.pop(mildest, None)
            self.readings.favour(key, charted(layout), in_place_of=mildest)

    def _mildest(self) -> Key:
        """Of equals the last to come, so that one key that is picked replaces another."""
        scores = {key: one.worst for key, one in self.traces.items() if key not in self.viewed}
        return min(reversed(scores or self.traces), key=lambda key: scores.get(key, 0))

    def process(self, batch: Batch) -> Iterable[Batch]:
        self._follow_features()
        if len(batch.events):
            self._add_events(batch, max(self.state.tally.events - len(batch.events), 0))
        gone = [key for _, key in batch.dropped_keys if key not in self.state.models.by_key]
        for key in gone:
            self.traces.pop(key, None)
            self.changes.pop(key, None)
            self.readings.forget(key)
        if gone and self.subject == "texts":
            self.counts.forget(gone)
        if batch.report_due and self.wants_report(self.state.tally.events):
            self._extend_curves()
        return (batch,)

    def _add_events(self, batch: Batch, before: int) -> None:
        events, verdicts = batch.events, batch.verdicts
        self.has_scored = self.has_scored or not np.isnan(verdicts.scores).all()
        if self.subject == "texts":
            self.counts.add(events.keys, verdicts.labels, times_of(events), before)
            for key, _, change in _changes(batch):
                self.counts.note(key, change)
            return
        if batch.patterns:  # Those of `watch` are shared by all keys.
            self.counts.add(None, batch.patterns.labels, times_of(events), before)
            for change in batch.patterns.changes:
                self.counts.note(None, change)
        self._add_to_keys(batch, before)

    def _add_to_keys(self, batch: Batch, before: int) -> None:
        events, verdicts, groups = batch.events, batch.verdicts, batch.events.groups
        spans = ((key, span) for key, span in groups.spans() if key not in self.traces)
        for key, span in islice(spans, max(_MOST_KEYS - len(self.traces), 0)):
            own = self.state.models.by_key.grown.get(key)
            is_new = own is not None and own.model.next_id <= span.stop - span.start
            self.follow(key, is_whole=is_new)
        self.readings.admit(groups.keys, charted(self.state.models.fitter.layout))
        traced_from, read_from = self._follow_the_worst(batch)
        followed = self.readings.keys | self.traces.keys()
        own_spans = {
            key: slice(*groups.bounds[index : index + 2])
            for index, key in enumerate(groups.keys)
            if key in followed
        }
        for key in own_spans.keys() & self.traces.keys():
            rows, trace = groups.order[own_spans[key]], self.traces[key]
            rows = rows[rows >= traced_from[key]] if key in traced_from else rows
            if events.entities is None:
                trace.add_points(events.readings, verdicts.anomalies, rows)
            else:  # The model has each entity's point, and lets go of it when that is deleted.
                trace.flagged += verdicts.ids[rows[verdicts.anomalies[rows]]].tolist()
        for key in read_from.keys() & own_spans.keys():
            span = own_spans[key]
            skipped = int(np.searchsorted(groups.order[span], read_from[key]))
            own_spans[key] = slice(span.start + skipped, span.stop)
        self._add_readings(batch, before, own_spans)
        for key, row, (kind, cluster, others, _) in _changes(batch):
            if key in self.changes and row >= traced_from.get(key, 0):
                time = None if events.times is None else events.times.item(row)
                self.changes[key].add(Milestone(before + row + 1, time, kind, cluster, [*others]))

    def _follow_the_worst(self, batch: Batch) -> tuple[dict[Key, int], dict[Key, int]]:
        """Returns the rows at which keys began to be followed, and to have readings."""
        traced_from, read_from = dict[Key, int](), dict[Key, int]()
        if (keys := batch.events.keys) is None or not batch.verdicts.explanations:
            return traced_from, read_from
        scores, least = batch.verdicts.scores, self.traces[self._mildest()].worst
        rows = np.flatnonzero(batch.verdicts.anomalies & (scores > least))
        for row, key, score in zip(rows.tolist(), keys[rows], scores[rows].tolist(), strict=True):
            if key not in self.traces and score > least:
                least = self.traces[self._mildest()].worst  # It may have risen.
            if key not in self.traces and score > least:
                traced_from[key] = row
                if key not in self.readings.keys:
                    read_from[key] = row
                self.follow(key)
            if trace := self.traces.get(key):
                trace.worst = max(trace.worst, score)
        return traced_from, read_from

    def _add_readings(self, batch: Batch, before: int, spans: dict[Key, slice]) -> None:
        events, order = batch.events, batch.events.groups.order
        times = _NO_TIMES if (own := times_of(events)) is None else own
        by_layout = defaultdict[Layout, dict[Key, slice]](dict)
        usual, kept = self.state.models.fitter.layout, self.readings.keys
        for key, span in spans.items():
            if key in kept:
                layout = usual if events.layouts is None else events.layouts[order[span.stop - 1]]
                by_layout[layout][key] = span
        for layout, alike in by_layout.items():
            values, rows = events.readings, order
            if layout is not usual:  # These keys have fields of their own.
                places, rows = np.r_[tuple(alike.values())], np.empty_like(order)
                values = readings_in(layout, batch.schema, events, order[places])
                rows[places] = np.arange(len(places))
            self.readings.add(alike, order, before, times, Table(values, rows, charted(layout)))

    def wants_report(self, events: int) -> bool:
        return self.subject == "clusters" and events >= self._next_point

    def curved_keys(self) -> list[Key]:
        """Those whose curves are worth a report."""
        keys = self.traces if self.subject == "clusters" else ()
        return heapq.nlargest(_MAIN_KEYS, keys, key=lambda key: self.traces[key].worst)

    def _extend_curves(self) -> None:
        events, models = self.state.tally.events, self.state.models.by_key
        reports = self.state.reports(self.curved_keys(), descriptions=False)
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


@lru_cache(maxsize=256)
def charted(layout: Layout) -> Columns:
    if layout.schema.delete_when:  # An erased entity's readings could not be taken out again.
        return {}
    numbers = (index for index in plotted_columns(layout) if layout.columns[index].kind == "number")
    return {layout.names[index]: index for index in numbers}


def _changes(batch: Batch) -> Iterable[tuple[Key, int, Change]]:
    """Each with its key, and the row of its event."""
    rows, keys = list(batch.causes), batch.events.keys
    owners = keys[rows].to_list() if rows and keys is not None else [None] * len(rows)
    return zip(owners, rows, batch.verdicts.changes, strict=True)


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
