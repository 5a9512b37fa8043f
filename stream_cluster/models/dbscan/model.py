"""The public face of incremental DBSCAN."""

import math
from collections.abc import Sequence
from functools import partial
from numbers import Integral, Real
from typing import Any, Literal, Self

import numpy as np

from stream_cluster.common.arrays import Flags, Floats, Indices, Ints, Matrix
from stream_cluster.common.interrupts import uninterrupted
from stream_cluster.common.needs import Needs
from stream_cluster.common.spans import SpanLike, parse_span, spell_span
from stream_cluster.compiled import NONE, zeros
from stream_cluster.models import metrics
from stream_cluster.models.arrival import ResultBuffer, new_buffer, scoring_in_warm_up
from stream_cluster.models.clusterer import MetricClusterer
from stream_cluster.models.dbscan import learning, shortlists, upkeep
from stream_cluster.models.dbscan.advice import advice_on_eps
from stream_cluster.models.dbscan.changes import drain_changes
from stream_cluster.models.dbscan.describe import (
    clusters_of,
    describe,
    given_rows,
    labels_of,
    stored_slots,
)
from stream_cluster.models.dbscan.eps import suggest_eps
from stream_cluster.models.dbscan.learning import InputRows
from stream_cluster.models.dbscan.space import METRICS, new_space
from stream_cluster.models.dbscan.store import Store, new_store
from stream_cluster.models.results import Change, ClusterReport, Points, Report, Verdicts
from stream_cluster.models.stored import count_rows, require
from stream_cluster.models.threshold import is_calibrated
from stream_cluster.models.validation import as_ids, read_only, seconds
from stream_cluster.snapshot import State

_NO_IDS = as_ids([])
_UNJUDGED = new_buffer(0, 0)
_FIRST_REFIT = 256  # events before the index's axes are first fitted
_ROWS_RESTORED_AT_ONCE = 4096  # so that float32 rows are never all held as float64
_ROWS_AT_ONCE = 1 << 16  # so that a long call still answers Ctrl-C


class IncrementalDBSCAN(MetricClusterer):
    """DBSCAN that stays exact while points come and go.

    After any insertions, deletions and expiries it has the core points, clusters and noise that
    batch DBSCAN finds on the stored points. Clusters keep their ids for as long as they live.

    Parameters
    ----------
    eps
        Points this far apart or less are neighbours; in km for haversine. "auto" leaves the
        choice to an `Engine`; see also `suggest_eps`.
    min_samples
        A point with this many neighbours, itself included, is a core point.
    metric
        "euclidean", "manhattan", "chebyshev", "cosine", "correlation" or "haversine".
    window
        How many of the latest events, or how long a time, to keep. None keeps everything.
    alert_rate
        At most this share of a clean, steady stream is flagged as anomalies.

    Examples
    --------
    >>> from stream_cluster import IncrementalDBSCAN
    >>> model = IncrementalDBSCAN(eps=1, min_samples=3)
    >>> model.update([[0.0], [1.0], [2.0], [9.0]]).labels
    array([-1, -1,  0, -1])
    >>> model.delete([0])
    [Change(kind='died', cluster=0, others=(), event=0)]

    References
    ----------
    M. Ester, H.-P. Kriegel, J. Sander, M. Wimmer and X. Xu, Incremental clustering for mining in
    a data warehousing environment, 1998.
    """

    kind = "dbscan"
    needs = Needs(takes_gaps=False)
    eps: float | Literal["auto"]
    min_samples: int
    metric: str
    _store: Store
    _next_refit: int  # the event at which the index's axes are next fitted

    def __init__(
        self,
        eps: float | Literal["auto"] = 0.5,
        min_samples: int = 5,
        *,
        metric: str = "euclidean",
        window: SpanLike | None = None,
        alert_rate: float = 0.001,
    ) -> None:
        if eps != "auto" and not (isinstance(eps, Real) and 1e-100 <= float(eps) <= 1e100):
            raise ValueError(f"eps must be a positive number, from 1e-100 to 1e100, not {eps!r}")
        if not isinstance(min_samples, Integral) or not 1 <= int(min_samples) < 2**31:
            raise ValueError(f"min_samples must be a positive whole number, not {min_samples!r}")
        horizon = None if window is None else parse_span(window, "window")
        super().__init__(metrics.metric_code(metric, METRICS), horizon, alert_rate)
        self.eps = eps
        self.min_samples = min_samples
        self.metric = metric
        self.window = window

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
            replaced = _NO_IDS if replaces is None else as_ids(replaces)
            if replaces is not None and len(replaced) != len(rows):
                raise ValueError(f"replaces has {len(replaced)} ids for {len(rows)} rows")
            return self._update(rows, names, times, replaces=replaced)

    def _learn(self, rows: Matrix, times: Floats, replaces: Ints = _NO_IDS) -> Verdicts:
        given = InputRows(rows, times, read_only(replaces), _NO_IDS)
        return self._feed(rows, partial(self._run, given))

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

    @property
    def _needs_tuning(self) -> bool:
        return self.eps == "auto"

    def _tuned(self, vectors: Matrix) -> Self:
        return self.clone({"eps": suggest_eps(vectors, self.min_samples, self.metric)})

    def _advice(self, reports: Sequence[Report]) -> str | None:
        return None if self.eps == "auto" else advice_on_eps(reports, self.eps)

    def insert(self, X: Any, *, times: Any = None) -> Ints:
        """Store rows without judging them, and return their ids."""
        with self._lock:
            rows, names = self._checked(X)
            given = InputRows(rows, self._checked_times(times, len(rows)), _NO_IDS, _NO_IDS)
            self._admit(rows, names)
            ids = np.arange(self.next_id, self.next_id + len(rows))
            if len(rows):
                self._run(given, _UNJUDGED)
            return ids

    def delete(self, ids: Any) -> list[Change]:
        """Delete stored points in the order given, and return what that did to the clusters."""
        with self._lock:
            ids = as_ids(ids)
            self._slots_of(ids)
            if len(np.unique(ids)) < len(ids):
                raise KeyError("an id is given twice")
            changes, done = [], 0
            if len(ids):
                self._store.log.count = 0  # An interrupted call may have left some.
            while done < len(ids):
                done = learning.delete_ids(self._store, ids, done)
                changes += drain_changes(self._store.log)
            return changes

    def stored(self, ids: Any) -> Flags:
        """Whether each id is that of a stored point."""
        with self._lock:
            return self._look_up(as_ids(ids)) != NONE  # type: ignore[no-any-return]

    def labels(self, ids: Any) -> Ints:
        """The current clusters of stored points."""
        with self._lock:
            slots = self._slots_of(as_ids(ids))
            if not len(slots):
                return np.empty(0, np.int64)
            return labels_of(self._store, clusters_of(self._store, slots)[0])

    def points(self) -> Points:
        """All stored points, in id order."""
        with self._lock:
            if not self._dimensions:
                return Points(_NO_IDS, np.empty((0, 0)), _NO_IDS, np.empty(0, np.bool_))
            store, slots = self._store, stored_slots(self._store)
            clusters, is_core = clusters_of(store, slots)
            X = self._readings(self._rows(slots).astype(np.float64, copy=False))
            return Points(store.ids[slots], X, labels_of(store, clusters), is_core)

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"window": spell_span(self.horizon)}

    def _rows(self, slots: Indices) -> Matrix:
        return given_rows(self._store, slots, self._dimensions or 0)

    def _look_up(self, ids: Ints) -> Indices:
        """The slots of these ids, NONE for those not stored."""
        window = self._store.window if self._dimensions else None
        if window is None or window.first == window.end:
            return np.full(len(ids), NONE, np.int32)
        places = window.first + np.searchsorted(window.ids[window.first : window.end - 1], ids)
        return np.where(window.ids[places] == ids, window.slots[places], NONE)

    def _slots_of(self, ids: Ints) -> Indices:
        slots = self._look_up(ids)
        if (slots == NONE).any():
            raise KeyError(f"no point with id {ids[slots.argmin()]} is stored")
        return slots

    def _run(self, given: InputRows, buffer: ResultBuffer) -> list[Change]:
        store, changes, row = self._store, [], 0
        while row < len(given.rows):
            if self.next_id >= self._next_refit:
                self._next_refit = self.next_id + upkeep.refit_axes(store, given.rows.shape[1])
            upkeep.make_room(store)
            upkeep.make_storable(store, given.rows[row])
            store.log.count = 0
            most = shortlists.BLOCK_ROWS if store.space.is_long else _ROWS_AT_ONCE
            stop = min(len(given.rows), row + min(self._next_refit - self.next_id, most))
            row = self._run_block(given, buffer, row, stop)
            if store.log.count and buffer is not _UNJUDGED:
                changes += drain_changes(store.log)
        return changes

    def _run_block(self, given: InputRows, buffer: ResultBuffer, row: int, stop: int) -> int:
        store, lists = self._store, self._store.shortlists
        shortlists.discard(lists)  # An interrupted call may have left some.
        points = store.slots.touched - store.slots.returned
        if shortlists.will_pay(lists, store.space, points, stop - row):
            ids = given.ids[row:stop] if len(given.ids) else np.arange(stop - row) + self.next_id
            shortlists.draw_up(lists, store.forest, store.window, given.rows[row:stop], ids.copy())
        row = learning.learn_rows(store, given, buffer, row, stop)
        shortlists.discard(lists)
        return row

    def _allocate(self, dimensions: int) -> None:
        if self.eps == "auto":
            raise ValueError('eps="auto" needs an Engine to read ahead; or use suggest_eps(X)')
        space = new_space(self._metric, dimensions, float(self.eps))
        self._store = new_store(self._arrival, space, dimensions, self.min_samples, self.horizon)
        self._next_refit = _FIRST_REFIT if space.is_long else 2**62
        upkeep.open_store(self._store)
        self._arrival.expected = zeros(space.rows.shape[1])

    def _learn_event(self, time: Any) -> tuple[int, int, float, bool]:
        time = seconds(time) if self._timed else 0.0
        return learning.learn_event(self._store, self._event, time, self._next_refit)

    def _judge_into(self, rows: Matrix, buffer: ResultBuffer) -> None:
        if is_calibrated(self._arrival.threshold):
            learning.judge_rows(self._store, rows, buffer.labels, buffer)
        else:
            self._judge_in_warm_up(rows, buffer)

    @uninterrupted
    def _judge_in_warm_up(self, rows: Matrix, buffer: ResultBuffer) -> None:
        with scoring_in_warm_up(self._arrival):
            learning.judge_rows(self._store, rows, buffer.labels, buffer)

    def _predict(self, rows: Matrix, labels: Ints) -> None:
        learning.judge_rows(self._store, rows, labels, _UNJUDGED)

    def _describe(self) -> tuple[list[ClusterReport], int, float | None]:
        return *describe(self._store, self._dimensions or 0), None

    def _export(self) -> State:
        store, slots = self._store, stored_slots(self._store)
        clusters = clusters_of(store, slots, borders=False)[0]
        live = np.bincount(clusters + 1)[1:].nonzero()[0]
        live = live[labels_of(store, live).argsort()]
        arrivals = store.clusters["arrivals"][live]
        return {
            "points": {
                "id": store.ids[slots],
                "row": self._rows(slots),
                "time": store.times[slots] if self._timed else np.empty(0),
                "core_of": labels_of(store, clusters),
            },
            "clusters": {
                "id": labels_of(store, live),
                "arrivals": arrivals,
                "arrival_centre": np.where(arrivals[:, None] > 0, store.arrival_centres[live], 0.0),
            },
            "next_cluster_id": store.next_label,
            **store.window.export("clock", "late"),
        }

    def _import(self, learnt: State) -> None:
        """Insert the points again, then give the clusters that they form their saved ids."""
        store, points, saved = self._store, learnt["points"], learnt["clusters"]
        self._check_stored(learnt)
        # The count starts again, so that the index's axes are fitted as the points come in.
        next_id, self._arrival.id = self.next_id, 0
        upkeep.make_room(store, len(points["id"]))
        times, ids = read_only(points["time"]), read_only(points["id"])
        length, store.window.length = store.window.length, math.inf  # so that none expires
        for start in range(0, len(ids), _ROWS_RESTORED_AT_ONCE):
            part = slice(start, start + _ROWS_RESTORED_AT_ONCE)
            rows = read_only(points["row"][part].astype(np.float64))
            if self._faults(rows):
                raise ValueError("its points are not such as the model takes")
            self._run(InputRows(rows, times[part], _NO_IDS, ids[part]), _UNJUDGED)
        store.window.length, self._arrival.id = length, next_id
        clusters, is_core = clusters_of(store, stored_slots(store), borders=False)
        labels, first_core = np.unique(points["core_of"][is_core], return_index=True)
        records = clusters[is_core][first_core]
        if not np.array_equal(labels, saved["id"]) or not np.array_equal(
            np.sort(records), np.unique(clusters[is_core])
        ):
            raise ValueError("its points do not form its clusters")
        store.clusters["label"][records] = labels
        store.clusters["arrivals"][records] = saved["arrivals"]
        store.arrival_centres[records] = saved["arrival_centre"]
        store.next_label = learnt["next_cluster_id"]
        store.window.assign({name: learnt[name] for name in ("clock", "late")})

    def _check_stored(self, learnt: State) -> None:
        points, clusters = learnt["points"], learnt["clusters"]
        columns = ["id", "row", "core_of"] + ["time"] * self._timed
        count_rows({name: points[name] for name in columns}, row=self._dimensions or 0)
        count_rows(clusters, arrival_centre=self._store.arrival_centres.shape[1])
        dtypes = [points[name].dtype for name in ("id", "row", "time")]
        if dtypes not in ([np.int64, row, np.float64] for row in (np.float32, np.float64)):
            raise ValueError("its points are not such as the model takes")
        if points["time"].shape != (len(points["id"]) * self._timed,):
            raise ValueError("its points and their times differ in number")
        require(points["id"], "a point's id", below=self.next_id)
        require(np.diff(points["id"]), "the order of the points", least=1)
        require([learnt["next_cluster_id"], learnt["late"]], "a count")
        require(clusters["id"], "a cluster's id", below=learnt["next_cluster_id"])
        require(clusters["arrivals"], "a cluster's count")
