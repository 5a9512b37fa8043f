"""The public face of incremental DBSCAN."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any, Literal, Self

import numpy as np

from stream_cluster.common.arrays import Indices, Ints, Matrix
from stream_cluster.common.spans import SpanLike
from stream_cluster.models.arrival import ResultBuffer
from stream_cluster.models.dbscan import learning, shortlists
from stream_cluster.models.dbscan.changes import drain_changes
from stream_cluster.models.dbscan.eps import suggest_eps
from stream_cluster.models.dbscan.judging import find_clusters
from stream_cluster.models.dbscan.store import Store, make_room, new_store, refit_axes
from stream_cluster.models.density.model import UNJUDGED, DensityModel
from stream_cluster.models.density.space import new_space
from stream_cluster.models.density.store import InputRows, Memberships, make_storable
from stream_cluster.models.density.window import stored_slots
from stream_cluster.models.results import Change, Report
from stream_cluster.models.validation import seconds
from stream_cluster.snapshot import State

_ROWS_AT_ONCE = 1 << 16  # so that a long call still answers Ctrl-C
_FEWEST_POINTS_FOR_ADVICE = 100
_NEARLY_ALL = 0.9
_DEFAULT_EPS = 0.5  # scikit-learn's. Only this very object means that none was given.


class IncrementalDBSCAN(DensityModel):
    """DBSCAN that stays exact while points come and go.

    After any insertions, deletions and expiries it has the core points, clusters and noise that
    batch DBSCAN finds on the stored points. Clusters keep their ids for as long as they live.

    Parameters
    ----------
    eps
        Points this far apart or less are neighbours; in km for haversine. "auto" leaves the
        choice to an `Engine`, and so does giving none; see also `suggest_eps`.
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
    eps: float | Literal["auto"]
    _store: Store

    def __init__(
        self,
        eps: float | Literal["auto"] = _DEFAULT_EPS,
        min_samples: int = 5,
        *,
        metric: str = "euclidean",
        window: SpanLike | None = None,
        alert_rate: float = 0.001,
    ) -> None:
        if eps != "auto" and not (isinstance(eps, Real) and 1e-100 <= float(eps) <= 1e100):
            raise ValueError(f"eps must be a positive number, from 1e-100 to 1e100, not {eps!r}")
        super().__init__(min_samples, metric, window, alert_rate)
        self.eps = eps

    @property
    def _needs_tuning(self) -> bool:
        return self.eps == "auto"

    def _for_a_run(self) -> Self:
        return self.clone({"eps": "auto"} if self.eps is _DEFAULT_EPS else {})

    def _tuned(self, vectors: Matrix) -> Self:
        return self.clone({"eps": suggest_eps(vectors, self.min_samples, self.metric)})

    def _advice(self, reports: Sequence[Report]) -> str | None:
        """If DBSCAN ended as nearly all noise or as one blob, which way to move eps."""
        noise = sum(report.noise for report in reports)
        sizes = [[cluster.size for cluster in report.clusters] for report in reports]
        stored = noise + sum(map(sum, sizes))
        largest = sum(max(of_key, default=0) for of_key in sizes)
        if stored < _FEWEST_POINTS_FOR_ADVICE or self.eps == "auto":
            return None
        if noise > _NEARLY_ALL * stored:
            return (
                f"Nearly all points are noise ({noise / stored:.0%}). "
                f"Try a larger --eps than {self.eps:.4g}, or a smaller --min-samples."
            )
        if largest > _NEARLY_ALL * stored:
            return (
                f"Nearly all points are in one cluster ({largest / stored:.0%}). "
                f"If you expected several, try a smaller --eps than {self.eps:.4g}."
            )
        return None

    def _allocate(self, dimensions: int) -> None:
        if self.eps == "auto":
            raise ValueError('eps="auto" needs an Engine to read ahead; or use suggest_eps(X)')
        space = new_space(self._metric, dimensions, float(self.eps))
        self._store = new_store(self._arrival, space, dimensions, self.min_samples, self.horizon)

    def _insert(self, given: InputRows, buffer: ResultBuffer) -> list[Change]:
        store, changes, row = self._store, [], 0
        while row < len(given.rows):
            if self.next_id >= store.next_fit:
                refit_axes(store)
            make_room(store)
            make_storable(store, given.rows[row])
            store.log.count = 0
            most = shortlists.BLOCK_ROWS if store.space.is_long else _ROWS_AT_ONCE
            stop = min(len(given.rows), row + min(store.next_fit - self.next_id, most))
            row = self._insert_block(given, buffer, row, stop)
            if store.log.count and buffer is not UNJUDGED:
                changes += drain_changes(store.log)
        return changes

    def _insert_block(self, given: InputRows, buffer: ResultBuffer, row: int, stop: int) -> int:
        store, lists = self._store, self._store.shortlists
        shortlists.discard(lists)  # An interrupted call may have left some.
        points = store.slots.touched - store.slots.returned
        if shortlists.will_pay(lists, store.space, points, stop - row):
            ids = given.ids[row:stop] if len(given.ids) else np.arange(stop - row) + self.next_id
            shortlists.draw_up(lists, store.forest, store.window, given.rows[row:stop], ids.copy())
        row = learning.learn_rows(store, given, buffer, row, stop)
        shortlists.discard(lists)
        return row

    def _learn_event(self, time: Any) -> tuple[int, int, float, bool]:
        return learning.learn_event(self._store, self._event, seconds(time) if self._timed else 0.0)

    def _delete(self, ids: Ints) -> list[Change]:
        changes, done = [], 0
        self._store.log.count = 0  # An interrupted call may have left some.
        while done < len(ids):
            done = learning.delete_ids(self._store, ids, done)
            changes += drain_changes(self._store.log)
        return changes

    def _label(self, rows: Matrix, labels: Ints, buffer: ResultBuffer) -> None:
        learning.judge_rows(self._store, rows, labels, buffer)

    def _clustering(self, slots: Indices, *, borders: bool = True) -> Memberships:
        store = self._store
        clusters, is_core = np.empty(len(slots), np.int64), np.empty(len(slots), np.bool_)
        find_clusters(store, slots, borders, clusters, is_core)
        return Memberships(clusters, is_core, store.clusters["label"][: store.cluster_pool.touched])

    def _export(self) -> State:
        store, slots = self._store, stored_slots(self._store.window)
        cores = self._clustering(slots, borders=False)
        live = np.bincount(cores.clusters[cores.is_core]).nonzero()[0]
        live = live[cores.ids[live].argsort()]
        arrivals = store.clusters["arrivals"][live]
        return self._export_points(slots, core_of=cores.labels) | {
            "clusters": {
                "id": cores.ids[live],
                "arrivals": arrivals,
                "arrival_centre": np.where(arrivals[:, None] > 0, store.arrival_centres[live], 0.0),
            },
            "next_cluster_id": store.next_label,
        }

    def _import(self, learnt: State) -> None:
        """Insert the points again, then give the clusters that they form their saved ids."""
        store, points, saved = self._store, learnt["points"], learnt["clusters"]
        self._check_stored(learnt)
        make_room(store, len(points["id"]))
        # The count starts again, so that the index's axes are fitted as the points come in.
        next_id, self._arrival.id = self.next_id, 0
        length, store.window.length = store.window.length, math.inf  # so that none expires
        for given in self._stored_rows(points):
            self._insert(given, UNJUDGED)
        store.window.length, self._arrival.id = length, next_id

        clusters, is_core, _ = self._clustering(stored_slots(store.window), borders=False)
        labels, first_core = np.unique(points["core_of"][is_core], return_index=True)
        records = clusters[is_core][first_core]
        is_one_to_one = np.array_equal(np.sort(records), np.unique(clusters[is_core]))
        if not (is_one_to_one and np.array_equal(labels, saved["id"])):
            raise ValueError("its points do not form its clusters")
        store.clusters["label"][records] = labels
        store.clusters["arrivals"][records] = saved["arrivals"]
        store.arrival_centres[records] = saved["arrival_centre"]
        store.next_label = learnt["next_cluster_id"]
        store.window.assign({name: learnt[name] for name in ("clock", "late")})
