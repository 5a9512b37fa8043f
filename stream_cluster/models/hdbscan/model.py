"""The public face of incremental HDBSCAN."""

from numbers import Integral
from typing import Any, Literal, NamedTuple

import numpy as np

from stream_cluster.common.arrays import Floats, Indices, Ints, Matrix
from stream_cluster.common.interrupts import uninterrupted
from stream_cluster.common.spans import SpanLike
from stream_cluster.compiled import NONE
from stream_cluster.models.arrival import ResultBuffer
from stream_cluster.models.density.model import DensityModel
from stream_cluster.models.density.space import metric_distances
from stream_cluster.models.density.store import InputRows, Memberships, make_storable
from stream_cluster.models.density.window import stored_slots
from stream_cluster.models.hdbscan import arrivals, neighbours
from stream_cluster.models.hdbscan.arrivals import CLUSTER, Latest
from stream_cluster.models.hdbscan.hierarchy import (
    ROOT,
    Branch,
    Hierarchy,
    build_hierarchy,
    favouring,
)
from stream_cluster.models.hdbscan.identity import Succession, carry_ids_over
from stream_cluster.models.hdbscan.neighbours import MOST_MIN_SAMPLES, Graph
from stream_cluster.models.hdbscan.selection import ChosenClusters, select_clusters
from stream_cluster.models.hdbscan.spanning_tree import spanning_tree
from stream_cluster.models.results import Change
from stream_cluster.models.stored import require
from stream_cluster.models.validation import check_min_samples
from stream_cluster.snapshot import State

_STORED_FIGURES = "id", "arrivals", "scale", "reach", "limit"
_STORED_COUNTS = "next_cluster_id", "until_renewal", "held_from"


class _Present(NamedTuple):
    """HDBSCAN on the points that are stored now, in id order."""

    slots: Indices
    hierarchy: Hierarchy
    selection: ChosenClusters
    succession: Succession
    is_held: bool  # whether the latest renewal's clusters were favoured


class IncrementalHDBSCAN(DensityModel):
    """HDBSCAN on a stream: clusters of any shape and density, and noise, with no eps.

    `points`, `labels`, `report` and `hierarchy` describe the points that are stored now. An
    arriving event is judged by the latest hierarchy. That is renewed each time 5% of the window has
    changed, and then the changes to the clusters are given out.

    Parameters
    ----------
    min_cluster_size
        The fewest points that make a cluster. With "auto", a group needs the more points the less
        it stands out from its surroundings, and a split or merge that may be chance waits until it
        has lasted for a window.
    min_samples
        The density at a point is measured by the distance that holds this many, itself included.
    metric
        "euclidean", "manhattan", "chebyshev", "cosine", "correlation" or "haversine".
    window
        How many of the latest events, or how long a time, to keep. None keeps everything.
    alert_rate
        At most this share of a clean, steady stream is flagged as anomalies.
    borders
        Whether a noise point that lies close beside a cluster joins it.

    Examples
    --------
    >>> from stream_cluster import IncrementalHDBSCAN
    >>> model = IncrementalHDBSCAN(min_cluster_size=3, min_samples=2)
    >>> ids = model.insert([[0.0], [0.1], [0.2], [50.0], [55.0], [60.0], [200.0]])
    >>> model.points().labels
    array([ 0,  0,  0,  1,  1,  1, -1])

    References
    ----------
    R. Campello, D. Moulavi and J. Sander, Density-based clustering based on hierarchical density
    estimates, 2013.
    """

    kind = "hdbscan"
    _store: Graph
    _latest: Latest

    def __init__(
        self,
        min_cluster_size: int | Literal["auto"] = "auto",
        min_samples: int = 5,
        *,
        metric: str = "euclidean",
        window: SpanLike | None = None,
        alert_rate: float = 0.001,
        borders: bool = True,
    ) -> None:
        is_number = isinstance(min_cluster_size, Integral) and 2 <= int(min_cluster_size) < 2**31
        if not is_number and min_cluster_size != "auto":
            raise ValueError(
                f'min_cluster_size must be "auto" or a whole number over 1, '
                f"not {min_cluster_size!r}"
            )
        if not isinstance(borders, bool | np.bool_):
            raise ValueError(f"borders must be True or False, not {borders!r}")
        check_min_samples(min_samples, MOST_MIN_SAMPLES)
        super().__init__(min_samples, metric, window, alert_rate)
        self.min_cluster_size = min_cluster_size
        self.borders = borders
        self._forget_present()

    def hierarchy(self) -> list[Branch]:
        """The nested clusters of the stored points, each after its parent."""
        with self._lock:
            if not self._dimensions:
                return []
            _, hierarchy, selection, succession, _ = self._present()
            ids = dict(zip(selection.branches.tolist(), succession.ids.tolist(), strict=True))
            # The root has all the points at any distance. It begins where they first come apart.
            begins = np.minimum(hierarchy.begins, hierarchy.highest_level)
            columns = zip(
                hierarchy.parents.tolist(),
                hierarchy.sizes.tolist(),
                metric_distances(self._metric, begins).tolist(),
                metric_distances(self._metric, hierarchy.ends).tolist(),
                strict=True,
            )
            return [
                Branch(None if place == ROOT else parent, size, begins_at, ends_at, ids.get(place))
                for place, (parent, size, begins_at, ends_at) in enumerate(columns)
            ]

    def renew(self) -> list[Change]:
        """Renew the hierarchy ahead of its time, so that `predict` knows of all stored points."""
        with self._lock:
            return self._renew(self.next_id - 1) if self._dimensions else []

    def _conclude(self) -> None:
        self.renew()

    def _cluster_ids(self) -> list[int]:
        """Those that the changes have announced. A report may be ahead of them."""
        return sorted(self._latest.clusters["id"].tolist()) if self._dimensions else []

    def _allocate(self, dimensions: int) -> None:
        self._store = neighbours.new_graph(
            self._arrival, self._metric, dimensions, self.min_samples, self.horizon
        )
        self._latest = Latest(
            arrival_centres=np.empty((0, len(self._arrival.expected))),
            borders=bool(self.borders),
            until_renewal=arrivals.renewal_interval(self._store),
        )

    def _insert(self, given: InputRows, buffer: ResultBuffer) -> list[Change]:
        graph, latest, changes, row = self._store, self._latest, [], 0
        while row < len(given.rows):
            stop = min(
                len(given.rows), row + min(latest.until_renewal, neighbours.most_queries(graph))
            )
            neighbours.make_room(graph, stop - row)
            make_storable(graph, given.rows[row])
            products = neighbours.products_for_rows(graph, given.rows[row:stop])
            self._forget_present()
            row = arrivals.learn_rows(graph, latest, given, products, buffer, row, stop)
            if not latest.until_renewal:
                changes += self._renew(self.next_id - 1)
        return changes

    def _delete(self, ids: Ints) -> list[Change]:
        changes, done = [], 0
        while done < len(ids):
            self._forget_present()
            done = arrivals.delete_ids(self._store, self._latest, ids, done)
            if not self._latest.until_renewal:
                changes += self._renew(int(ids[max(done - 1, 0)]))
        return changes

    def _label(self, rows: Matrix, labels: Ints, buffer: ResultBuffer) -> None:
        graph = self._store
        for start in range(0, len(rows), neighbours.most_queries(graph)):
            stop = min(start + neighbours.most_queries(graph), len(rows))
            products = neighbours.products_for_rows(graph, rows[start:stop])
            arrivals.judge_rows(graph, self._latest, rows, products, labels, buffer, start, stop)

    def _forget_present(self) -> None:
        self._known_present: _Present | None = None
        self._present_by_slot: Memberships | None = None

    def _present(self) -> _Present:
        """What a renewal would find now. Working it out changes no later result."""
        if self._known_present is None:
            graph = self._store
            neighbours.settle(graph)
            slots = stored_slots(graph.window)
            size = None if self.min_cluster_size == "auto" else self.min_cluster_size
            hierarchy = build_hierarchy(graph, slots, spanning_tree(graph, slots), size)
            present = self._find_clusters(slots, hierarchy, is_held=False)
            if self._may_be_chance(present):
                hierarchy = favouring(graph, slots, hierarchy, graph.cores.of_slot[slots])
                present = self._find_clusters(slots, hierarchy, is_held=True)
            self._known_present = present
        return self._known_present

    def _find_clusters(self, slots: Indices, hierarchy: Hierarchy, *, is_held: bool) -> _Present:
        latest, selection = self._latest, select_clusters(hierarchy)
        old_ids, before = latest.clusters["id"], self._store.cores.of_slot[slots]
        succession = carry_ids_over(old_ids, before, selection.core_of, latest.next_cluster_id)
        return _Present(slots, hierarchy, selection, succession, is_held)

    def _may_be_chance(self, found: _Present) -> bool:
        """Splits and merges may be, until they have lasted for a whole window of new points.

        While no point has left, nothing is doubted, so the order of a table's rows does not matter.
        """
        kinds, stored = {change.kind for change in found.succession.changes}, len(found.slots)
        return (
            found.hierarchy.rule.is_automatic
            and not kinds.isdisjoint({"split", "merged"})
            and "born" not in kinds
            and self.next_id - self._latest.held_from < stored < self.next_id
        )

    @uninterrupted
    def _renew(self, event: int) -> list[Change]:
        slots, hierarchy, selection, (ids, forebears, changes), is_held = self._present()
        graph, latest = self._store, self._latest
        clusters = np.zeros(len(ids), CLUSTER)
        clusters["id"], clusters["scale"] = ids, selection.scales
        clusters["reach"], clusters["limit"] = selection.reaches, selection.limits
        centres, is_heir = np.zeros((len(ids), len(self._arrival.expected))), forebears != NONE
        clusters["arrivals"][is_heir] = latest.clusters["arrivals"][forebears[is_heir]]
        centres[is_heir] = latest.arrival_centres[forebears[is_heir]]
        self._adopt(slots, selection.core_of, hierarchy.levels, clusters, centres)
        if not is_held:
            latest.held_from = self.next_id
        latest.next_cluster_id += int((~is_heir).sum())
        latest.until_renewal = arrivals.renewal_interval(graph)
        if any(change.kind == "born" for change in changes):
            # Borders would hardly change a description, and each costs a search.
            self._present_by_slot = self._cluster_all(borders=False)
        changes = self._with_descriptions([change._replace(event=event) for change in changes])
        self._forget_present()
        return changes

    def _adopt(
        self, slots: Indices, core_of: Indices, levels: Floats, clusters: Any, centres: Matrix
    ) -> None:
        """Judge the coming events by these clusters."""
        graph = self._store
        clusters["cores"] = np.bincount(core_of + 1, minlength=len(clusters) + 1)[1:]
        self._latest.clusters, self._latest.arrival_centres = clusters, centres
        graph.cores.of_slot[slots], graph.levels[slots] = core_of, levels
        neighbours.group_tree(graph, graph.cores)

    def _clustering(self, slots: Indices) -> Memberships:
        if self._present_by_slot is None:
            self._present_by_slot = self._cluster_all(borders=self.borders)
        clusters, is_core, ids = self._present_by_slot
        return Memberships(clusters[slots], is_core[slots], ids)

    def _cluster_all(self, *, borders: bool) -> Memberships:
        """By slot."""
        slots, hierarchy, selection, succession, _ = self._present()
        clusters, core_of = np.full((2, self._store.slots.touched), NONE)
        clusters[slots], core_of[slots] = selection.members, selection.core_of
        if borders:
            clusters[slots] = arrivals.with_borders(self._store, slots, hierarchy, selection)
        return Memberships(clusters, core_of != NONE, succession.ids)

    def _export(self) -> State:
        graph, latest, slots = self._store, self._latest, stored_slots(self._store.window)
        clusters = {name: latest.clusters[name].copy() for name in _STORED_FIGURES}
        columns = {"core_of": graph.cores.of_slot[slots], "level": graph.levels[slots]}
        return self._export_points(slots, **columns) | {
            "clusters": clusters | {"arrival_centre": latest.arrival_centres.copy()},
            **latest.export(*_STORED_COUNTS),
        }

    def _import(self, learnt: State) -> None:
        graph, points, saved = self._store, learnt["points"], learnt["clusters"]
        self._check_stored(learnt)
        require(points["core_of"], "a point's cluster", least=NONE, below=len(saved["id"]))
        require(learnt["until_renewal"], "the count until a renewal")
        require(learnt["held_from"], "the event from which its clusters are held")
        if len(np.unique(saved["id"])) < len(saved["id"]) or (saved["scale"] <= 0).any():
            raise ValueError("its clusters are not such as the model finds")
        neighbours.make_room(graph, len(points["id"]))
        for given in self._stored_rows(points):
            neighbours.add_unlinked(graph, given)
        neighbours.settle(graph)
        clusters = np.zeros(len(saved["id"]), CLUSTER)
        for name in _STORED_FIGURES:
            clusters[name] = saved[name]
        slots = stored_slots(graph.window)
        self._adopt(slots, points["core_of"], points["level"], clusters, saved["arrival_centre"])
        self._latest.assign({name: learnt[name] for name in _STORED_COUNTS})
        graph.window.assign({name: learnt[name] for name in ("clock", "late")})
