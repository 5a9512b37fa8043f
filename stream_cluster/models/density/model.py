"""The calls that DBSCAN and HDBSCAN have in common."""

from abc import abstractmethod
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from stream_cluster.common.arrays import Flags, Floats, Indices, Ints, Matrix
from stream_cluster.common.interrupts import uninterrupted
from stream_cluster.common.needs import Needs
from stream_cluster.common.spans import SpanLike, parse_span, spell_span
from stream_cluster.compiled import NONE
from stream_cluster.models import metrics
from stream_cluster.models.arrival import ResultBuffer, new_buffer, scoring_in_warm_up
from stream_cluster.models.clusterer import MetricClusterer
from stream_cluster.models.density.space import METRICS
from stream_cluster.models.density.store import (
    InputRows,
    Memberships,
    PointStore,
    describe,
    given_rows,
)
from stream_cluster.models.density.window import slots_of, stored_slots
from stream_cluster.models.results import Change, ClusterReport, Points, Verdicts
from stream_cluster.models.stored import count_rows, require
from stream_cluster.models.threshold import is_calibrated
from stream_cluster.models.validation import NO_IDS, as_ids, check_min_samples, read_only
from stream_cluster.snapshot import State

UNJUDGED = new_buffer(0, 0)

_ROWS_RESTORED_AT_ONCE = 4096  # so that float32 rows are never all held as float64


class DensityModel(MetricClusterer):
    """A model that stores its events as points, in a window, and finds their dense regions."""

    needs = Needs(takes_gaps=False)
    min_samples: int
    metric: str
    _store: PointStore

    def __init__(
        self, min_samples: int, metric: str, window: SpanLike | None, alert_rate: float
    ) -> None:
        check_min_samples(min_samples)
        horizon = None if window is None else parse_span(window, "window")
        super().__init__(metrics.metric_code(metric, METRICS), horizon, alert_rate)
        self.min_samples = min_samples
        self.metric = metric
        self.window = window

    # What a model supplies

    @abstractmethod
    def _insert(self, given: InputRows, buffer: ResultBuffer) -> list[Change]:
        """Store the rows in turn, and judge them too unless the buffer is `UNJUDGED`."""

    @abstractmethod
    def _delete(self, ids: Ints) -> list[Change]:
        """There is at least one id, and all are stored."""

    @abstractmethod
    def _label(self, rows: Matrix, labels: Ints, buffer: ResultBuffer) -> None:
        """Label rows without storing them, and score them too unless the buffer is `UNJUDGED`."""

    @abstractmethod
    def _clustering(self, slots: Indices) -> Memberships: ...

    # Public calls

    @property
    def late(self) -> int:
        return self._store.window.late if self._dimensions else 0

    def update(self, X: Any, *, times: Any = None, replaces: Any = None) -> Verdicts:
        """Judge and insert each row of `X` in order.

        `replaces` gives for each row the id of a point that moves there, if it is still stored. The
        point gets the row's id, and only the net effect on the clusters is reported.
        """
        with self._lock:
            rows, names = self._checked(X)
            replaced = NO_IDS if replaces is None else as_ids(replaces)
            if replaces is not None and len(replaced) != len(rows):
                raise ValueError(f"replaces has {len(replaced)} ids for {len(rows)} rows")
            return self._update(rows, names, times, replaces=replaced)

    def insert(self, X: Any, *, times: Any = None) -> Ints:
        """Store rows without judging them, and return their ids."""
        with self._lock:
            rows, names = self._checked(X)
            given = InputRows(rows, self._checked_times(times, len(rows)), NO_IDS, NO_IDS)
            self._admit(rows, names)
            ids = np.arange(self.next_id, self.next_id + len(rows))
            if len(rows):
                self._insert(given, UNJUDGED)
            return ids

    def delete(self, ids: Any) -> list[Change]:
        """Delete stored points in the order given, and return what that did to the clusters."""
        with self._lock:
            ids = as_ids(ids)
            self._slots_of(ids)
            if len(np.unique(ids)) < len(ids):
                raise KeyError("an id is given twice")
            return self._delete(ids) if len(ids) else []

    def stored(self, ids: Any) -> Flags:
        """Whether each id is that of a stored point."""
        with self._lock:
            return self._look_up(as_ids(ids)) != NONE  # type: ignore[no-any-return]

    def labels(self, ids: Any) -> Ints:
        """The current clusters of stored points."""
        with self._lock:
            slots = self._slots_of(as_ids(ids))
            return self._clustering(slots).labels if len(slots) else np.empty(0, np.int64)

    def points(self) -> Points:
        """All stored points, in id order."""
        with self._lock:
            if not self._dimensions:
                return Points(NO_IDS, np.empty((0, 0)), NO_IDS, np.empty(0, np.bool_))
            store, slots = self._store, stored_slots(self._store.window)
            found = self._clustering(slots)
            X = self._readings(given_rows(store, slots).astype(np.float64, copy=False))
            return Points(store.ids[slots], X, found.labels, found.is_core)

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"window": spell_span(self.horizon)}

    # The steps of those calls

    def _learn(self, rows: Matrix, times: Floats, replaces: Ints = NO_IDS) -> Verdicts:
        given = InputRows(rows, times, read_only(replaces), NO_IDS)
        return self._feed(rows, partial(self._insert, given))

    @uninterrupted
    def _redate(self, time: float) -> None:
        with self._lock:
            if not (self._timed and self._dimensions):
                return
            window = self._store.window
            heap = window.by_time
            times, ids = heap.keys[: heap.size], heap.values[: heap.size]
            times[:] = np.where(ids == self.next_id - 1, time, np.minimum(times, time))
            order = np.lexsort((ids, times))  # A sorted array is a heap.
            times[:], ids[:] = times[order], ids[order]
            slots = self._look_up(ids)
            self._store.times[slots[slots != NONE]] = times[slots != NONE]
            window.clock = time

    def _look_up(self, ids: Ints) -> Indices:
        if not self._dimensions:
            return np.full(len(ids), NONE, np.int32)
        return slots_of(self._store.window, ids)

    def _slots_of(self, ids: Ints) -> Indices:
        slots = self._look_up(ids)
        if (slots == NONE).any():
            raise KeyError(f"no point with id {ids[slots.argmin()]} is stored")
        return slots

    def _judge_into(self, rows: Matrix, buffer: ResultBuffer) -> None:
        if is_calibrated(self._arrival.threshold):
            self._label(rows, buffer.labels, buffer)
        else:
            self._judge_in_warm_up(rows, buffer)

    @uninterrupted
    def _judge_in_warm_up(self, rows: Matrix, buffer: ResultBuffer) -> None:
        with scoring_in_warm_up(self._arrival):
            self._label(rows, buffer.labels, buffer)

    def _predict(self, rows: Matrix, labels: Ints) -> None:
        self._label(rows, labels, UNJUDGED)

    def _describe(self) -> tuple[list[ClusterReport], int, float | None]:
        slots = stored_slots(self._store.window)
        found = self._clustering(slots)
        return describe(self._store, slots, found), int((found.clusters == NONE).sum()), None

    # Snapshots. A model adds its own columns to the points, and a table of its clusters.

    def _export_points(self, slots: Indices, **columns: Any) -> State:
        store = self._store
        times = store.times[slots] if self._timed else np.empty(0)
        points = {"id": store.ids[slots], "row": given_rows(store, slots), "time": times}
        return {"points": points | columns, **store.window.export("clock", "late")}

    def _check_stored(self, learnt: State) -> None:
        columns, clusters = dict(learnt["points"]), learnt["clusters"]
        ids, rows, times = columns["id"], columns["row"], columns["time"]
        if not self._timed and not len(times):
            del columns["time"]
        count_rows(columns, row=self._store.dimensions)
        count_rows(clusters, arrival_centre=len(self._arrival.expected))
        has_types = ids.dtype == np.int64 and times.dtype == np.float64
        if not has_types or rows.dtype not in (np.float32, np.float64):
            raise ValueError("its points are not such as the model takes")
        require(ids, "a point's id", below=self.next_id)
        require(np.diff(ids), "the order of the points", least=1)
        require([learnt["next_cluster_id"], learnt["late"]], "a count")
        require(clusters["id"], "a cluster's id", below=learnt["next_cluster_id"])
        require(clusters["arrivals"], "a cluster's count")

    def _stored_rows(self, points: State) -> Iterator[InputRows]:
        """A snapshot's points, a part at a time."""
        times, ids = read_only(points["time"]), read_only(points["id"])
        for start in range(0, len(ids), _ROWS_RESTORED_AT_ONCE):
            part = slice(start, start + _ROWS_RESTORED_AT_ONCE)
            rows = read_only(points["row"][part].astype(np.float64))
            if self._faults(rows):
                raise ValueError("its points are not such as the model takes")
            yield InputRows(rows, times[part], NO_IDS, ids[part])
