"""The public face of online k-means."""

import copy
import inspect
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from stream_cluster.common.arrays import Floats, Ints, Matrix
from stream_cluster.common.interrupts import uninterrupted
from stream_cluster.common.spans import SpanLike, parse_span, spell_span
from stream_cluster.compiled import zeros
from stream_cluster.models import metrics
from stream_cluster.models.arrival import NOISE, ResultBuffer, scoring_in_warm_up
from stream_cluster.models.clusterer import MetricClusterer
from stream_cluster.models.kmeans import batch, learning, upkeep
from stream_cluster.models.kmeans.auto import LATEST_EVENTS
from stream_cluster.models.kmeans.clustering import clustering_of
from stream_cluster.models.kmeans.describe import describe
from stream_cluster.models.kmeans.merging import absorb_state
from stream_cluster.models.kmeans.recalibrate import end_warm_up
from stream_cluster.models.kmeans.state import (
    MOST_CLUSTERS,
    check_stored,
    export_state,
    import_state,
    new_state,
    update_centres,
)
from stream_cluster.models.protocols import Preprocessing
from stream_cluster.models.results import Change, ClusterReport, Report, Verdicts
from stream_cluster.models.threshold import WARM_UP, is_calibrated
from stream_cluster.models.validation import NO_COLUMN, as_rows, as_weights, seconds
from stream_cluster.snapshot import State

METRICS = ("euclidean", "cosine", "correlation", "haversine", "kl")


class MicroClusters(NamedTuple):
    centers: Matrix
    weights: Floats


@dataclass(frozen=True)
class Reclustering:
    """A clustering of the summary. An event belongs where its nearest micro-cluster does."""

    estimator: Any  # fitted
    labels: Ints  # of the micro-clusters
    _nearest_micro: "OnlineKMeans"

    def predict(self, X: Any) -> Ints:
        micros = self._nearest_micro.predict(X)
        return np.where(micros == NOISE, NOISE, self.labels[micros])


class OnlineKMeans(MetricClusterer):
    """k-means in one pass, as good as the batch algorithm whatever order the events come in.

    Each event moves its nearest centre, and joins a bounded summary of micro-clusters. Now and
    then k-means is solved again on that summary, which undoes a bad start or a sorted stream.

    Parameters
    ----------
    n_clusters
        How many clusters, or "auto" to let the number follow the stream.
    metric
        "euclidean", "cosine", "correlation", "haversine" or "kl".
    init
        How `fit` starts: "k-means++", "random", "random-space", "dense", "uniform", or an array
        of centres. An array also starts a stream.
    half_life
        After how many events, or how long, an event counts half. None never forgets.
    alert_rate
        The share of a clean, steady stream to flag as anomalies.
    random_state
        Seeds `fit`. The stream itself draws no random numbers.

    Examples
    --------
    >>> from stream_cluster import OnlineKMeans
    >>> model = OnlineKMeans(n_clusters=2)
    >>> model.update([[0.0], [10.0], [1.0], [12.0]]).labels
    array([0, 1, 0, 1])
    >>> model.centers_.tolist(), model.report().sse
    ([[0.5], [11.0]], 2.5)

    References
    ----------
    J. MacQueen, Some methods for classification and analysis of multivariate observations, 1967.
    T. Zhang, R. Ramakrishnan and M. Livny, BIRCH, 1996.
    """

    kind = "kmeans"
    _reads_float32 = True
    n_iter_ = 0  # the rounds of the best run in `fit`; snapshots do not keep it

    def __init__(
        self,
        n_clusters: int | Literal["auto"] = 8,
        *,
        metric: str = "euclidean",
        init: Any = "k-means++",
        half_life: SpanLike | None = None,
        alert_rate: float = 0.001,
        random_state: int | None = 0,
    ) -> None:
        is_count = isinstance(n_clusters, Integral) and 1 <= int(n_clusters) <= MOST_CLUSTERS
        if not is_count and n_clusters != "auto":
            raise ValueError(
                f'n_clusters must be "auto" or 1 to {MOST_CLUSTERS}, not {n_clusters!r}'
            )
        horizon = None if half_life is None else parse_span(half_life, "half_life")
        super().__init__(metrics.metric_code(metric, METRICS), horizon, alert_rate)
        self.n_clusters = n_clusters
        self.metric = metric
        self.init = init
        self.half_life = half_life
        self.random_state = random_state
        if not isinstance(init, str):
            self._start_from(init)
        elif init not in batch.SEEDINGS:
            names = ", ".join(batch.SEEDINGS)
            raise ValueError(f"init must be an array or one of {names}, not {init!r}")

    def _set_preprocessing(self, preprocessing: Preprocessing | None) -> None:
        super()._set_preprocessing(preprocessing)
        if not isinstance(self.init, str) and not self.events:
            self._start_from(self.init)  # Those centres are in the user's units.

    def update(self, X: Any, *, times: Any = None, sample_weight: Any = None) -> Verdicts:
        """Judge and learn each row of `X` in order. A row of weight zero is only judged."""
        with self._lock:
            rows, names = self._checked(X)
            weights = NO_COLUMN if sample_weight is None else as_weights(sample_weight, len(rows))
            return self._update(rows, names, times, weights=weights)

    @uninterrupted
    def _redate(self, time: float) -> None:
        """Only the clock is put back. An event's weight stays as it was learnt."""
        with self._lock:
            if self._timed and self._dimensions and time < (fading := self._state.fading).clock:
                fading.epoch -= fading.clock - time
                fading.clock = time

    def fit(
        self,
        X: Any,
        *,
        n_init: int = 10,
        max_iter: int = 300,
        tol: float = 1e-4,
        sample_weight: Any = None,
    ) -> Self:
        """Start afresh from batch k-means on `X`: the best of `n_init` runs of Lloyd's algorithm.

        A run stops when no row changes cluster, when the centres move by less than `tol` times
        the features' mean variance, or after `max_iter` rounds.
        """
        if n_init < 1 or max_iter < 1 or tol < 0:
            raise ValueError("n_init and max_iter must be at least 1, and tol not negative")
        fresh = OnlineKMeans(**self._given_settings())
        if self._preprocessing:
            fresh.feature_names, fresh.preprocessing = self.feature_names, self._preprocessing
        rows, names = fresh._checked(X)
        weights = as_weights(
            np.ones(len(rows)) if sample_weight is None else sample_weight, len(rows)
        )
        if not weights.any():
            raise ValueError("fit needs at least one row whose weight is not zero")
        fresh._begin(rows.shape[1], names)
        k = self.n_clusters if self.n_clusters != "auto" else self._natural_count(rows, weights)
        blank = fresh._state.clustering
        points = metrics.embedded(self._metric, rows[weights > 0], fresh._state.width)
        best = batch.best_clustering(
            clustering_of(self._metric, blank.dimensions, points, weights[weights > 0], k),
            k,
            batch.SEEDINGS[self.init] if isinstance(self.init, str) else blank.means,
            np.random.default_rng(self.random_state),
            batch.Limits(n_init, max_iter, tol * points.var(0).sum() / rows.shape[1]),
        )
        batch.set_centres(fresh._state, best.means)
        fresh.n_iter_ = best.rounds
        fresh._state.pinned = True
        fresh._learn(rows, NO_COLUMN, weights)
        fresh._state.pinned = False
        fresh._arrival.threshold.flagged = 0
        return self._become(fresh)

    @uninterrupted
    def merge(self, other: "OnlineKMeans") -> Self:
        """Absorb a model that saw other events. This model's settings and cluster ids stay.

        So does its scaling, into which the other's summary is converted. A blank model has none,
        and takes the other's.
        """
        if not isinstance(other, OnlineKMeans) or other.metric != self.metric:
            raise ValueError(
                f"only another OnlineKMeans with the {self.metric} metric can be merged"
            )
        other = copy.copy(other)
        with self._lock:
            if not other.events:
                return self
            order = self._order_of_features(other)
            is_blank = not (self._dimensions or self._preprocessing)
            if is_blank and order == sorted(order):
                self.preprocessing = other.preprocessing
            self._begin(len(order), self.feature_names or other.feature_names)
            absorb_state(
                self._state, other._state, order, partial(self._from_units_of, other, order)
            )
            upkeep.solve_summary(self._state)
            upkeep.bound_summary(self._state)
            return self

    @property
    def centers_(self) -> Matrix:
        if not self._dimensions:
            return np.empty((0, 0))
        with self._lock:
            update_centres(self._state)
            clustering = self._state.clustering
            return self._readings(self._restored(clustering.centres[: clustering.count]))

    @property
    def cluster_ids_(self) -> Ints:
        if not self._dimensions:
            return np.empty(0, np.int64)
        return self._state.ids[: self._state.clustering.count].copy()

    def micro_clusters(self) -> MicroClusters:
        """The bounded summary that stands for all the events held."""
        with self._lock:
            if not self._dimensions:
                return MicroClusters(np.empty((0, 0)), np.empty(0))
            clustering, size = self._state.clustering, self._state.clustering.size
            weights = clustering.weights[:size] / self._state.fading.unit
            return MicroClusters(self._readings(self._restored(clustering.points[:size])), weights)

    def recluster(self, estimator: Any) -> Reclustering:
        """Fit a scikit-learn clusterer on `micro_clusters()`, scaled as the model's events are."""
        with self._lock:
            weights = self.micro_clusters().weights
            if not len(weights):
                raise ValueError("there is nothing to recluster: the model has seen no events")
            vectors = self._restored(self._state.clustering.points[: len(weights)])
        takes_weights = "sample_weight" in inspect.signature(estimator.fit).parameters
        options = {"sample_weight": weights} if takes_weights else {}
        labels = np.asarray(estimator.fit_predict(vectors, **options), np.int64)
        nearest_micro = OnlineKMeans("auto", metric=self.metric, init=self._readings(vectors))
        nearest_micro.feature_names = self.feature_names
        nearest_micro.preprocessing = self._preprocessing
        return Reclustering(estimator, labels, nearest_micro)

    def settings(self) -> dict[str, Any]:
        init = self.init if isinstance(self.init, str) else np.asarray(self.init, float).tolist()
        return super().settings() | {"init": init, "half_life": spell_span(self.horizon)}

    def _start_from(self, centres: Any) -> None:
        rows, names = as_rows(
            centres,
            self.feature_names,
            self._dimensions,
            are_places=self._metric == metrics.HAVERSINE,
        )
        rows = self._preprocessing.to_vectors(rows) if self._preprocessing else rows
        metrics.check_rows(self._metric, rows)
        if not len(rows) or self.n_clusters not in ("auto", len(rows)):
            raise ValueError(f"init has {len(rows)} centres, but n_clusters is {self.n_clusters}")
        self._begin(rows.shape[1], names)
        batch.set_centres(self._state, metrics.embedded(self._metric, rows, self._state.width))

    def _natural_count(self, rows: Matrix, weights: Floats) -> int:
        if not isinstance(self.init, str):
            return len(self.init)
        trial = OnlineKMeans("auto", metric=self.metric)
        trial.update(rows, sample_weight=weights)
        update_centres(trial._state)
        upkeep.solve_summary(trial._state)
        return len(trial.cluster_ids_)

    def _from_units_of(self, other: "OnlineKMeans", order: list[int], vectors: Matrix) -> Matrix:
        """Convert vectors that are in this model's order of features, but in the other's units."""
        readings = other._readings(vectors[:, np.argsort(order)])[:, order]
        return self._preprocessing.to_vectors(readings) if self._preprocessing else readings

    def _order_of_features(self, other: "OnlineKMeans") -> list[int]:
        """Where each of this model's features stands in `other`."""
        mine, theirs = self.feature_names, other.feature_names
        if self._dimensions in (None, other._dimensions):
            if not mine or not theirs or mine == theirs:
                return list(range(other._dimensions or 0))
            if set(mine) == set(theirs) and self._metric != metrics.HAVERSINE:
                return [theirs.index(name) for name in mine]
        raise ValueError(
            "cannot merge models with different features: "
            f"{mine or self._dimensions} and {theirs or other._dimensions}"
        )

    def _learn(self, rows: Matrix, times: Floats, weights: Floats = NO_COLUMN) -> Verdicts:
        return self._feed(rows, partial(self._learn_into, rows, times, weights))

    def _learn_into(
        self, rows: Matrix, times: Floats, weights: Floats, buffer: ResultBuffer
    ) -> list[Change]:
        state, changes, row = self._state, [], 0
        while True:
            start, count = row, state.clustering.count
            row = learning.learn_rows(state, rows, times, weights, buffer, row)
            for new in range(count, state.clustering.count):
                cluster = int(state.ids[new])
                first = start + int((buffer.labels[start:row] == cluster).argmax())
                changes.append(Change("born", cluster, (), self.next_id - row + first))
            if row == len(rows):
                return changes
            # Centres that the user gave get the warm-up to find their events before any is moved.
            held = state.pinned or (not isinstance(self.init, str) and self.next_id < WARM_UP)
            changes += self._with_descriptions(upkeep.do_upkeep(state, held=held))

    def _allocate(self, dimensions: int) -> None:
        self._state = new_state(self._arrival, self._metric, dimensions, self.horizon)
        self._state.wanted_clusters = 1 if self.n_clusters == "auto" else self.n_clusters
        self._state.next_cluster_id = self._state.wanted_clusters
        self._state.automatic = self.n_clusters == "auto"
        if self._state.automatic and self.horizon:
            self._state.enlarge("latest", rows=LATEST_EVENTS)
        self._arrival.expected = zeros(self._state.width)

    def _learn_event(self, time: Any) -> tuple[int, int, float, bool]:
        return learning.learn_event(self._state, self._event, seconds(time) if self._timed else 0.0)

    def _is_blank(self) -> bool:
        return not self._dimensions or not self._state.clustering.count

    def _judge_into(self, rows: Matrix, buffer: ResultBuffer) -> None:
        state = self._state
        if is_calibrated(self._arrival.threshold) or not state.clustering.size:
            learning.judge_rows(state, rows, buffer)
            return
        state = new_state(self._arrival, self._metric, self._dimensions or 0, self.horizon)
        state.latest = self._state.latest.copy()
        import_state(state, self._export())  # Judging must leave the model as it was.
        with scoring_in_warm_up(self._arrival, end_warm_up(state)):
            learning.judge_rows(state, rows, buffer)

    def _predict(self, rows: Matrix, labels: Ints) -> None:
        learning.predict_rows(self._state, rows, labels)

    def _describe(self) -> tuple[list[ClusterReport], int, float | None]:
        clusters, davies_bouldin = describe(self._state, self._dimensions or 0)
        return clusters, self._state.noise, davies_bouldin

    def _report(self, descriptions: bool) -> Report:
        """A micro-cluster may hold events from both sides of a border between clusters."""
        report = super()._report(descriptions)
        has_borders = len(report.clusters) > 1
        is_estimated = (
            has_borders and self._state.clustering.scatters[: self._state.clustering.size].any()
        )
        return replace(report, estimated=bool(is_estimated))

    def _cluster_ids(self) -> list[int]:
        return list(self.cluster_ids_.tolist())

    def _centres(self) -> list[tuple[int, list[float]]]:
        return list(zip(self.cluster_ids_.tolist(), self.centers_.tolist(), strict=True))

    def _export(self) -> State:
        return export_state(self._state)

    def _import(self, learnt: State) -> None:
        check_stored(learnt, self._state)
        import_state(self._state, learnt)
