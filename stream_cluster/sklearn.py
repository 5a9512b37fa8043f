"""The models as scikit-learn estimators, in place of MiniBatchKMeans, DBSCAN and HDBSCAN.

Each wraps a native model, kept as `model_`: river and scikit-learn both read a class's tags, in
ways that one class cannot satisfy.
"""

from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np

from stream_cluster.common import extras
from stream_cluster.common.arrays import Floats, Ints, Matrix
from stream_cluster.common.places import place_order
from stream_cluster.common.spans import SpanLike
from stream_cluster.models import dbscan, hdbscan, kmeans, metrics
from stream_cluster.models.arrival import NOISE
from stream_cluster.models.density.model import DensityModel
from stream_cluster.models.validation import as_weights, read_only

with extras.needed("sklearn"):
    from scipy.sparse import issparse
    from scipy.special import kl_div
    from sklearn.base import (
        BaseEstimator,
        ClassNamePrefixFeaturesOutMixin,
        ClusterMixin,
        TransformerMixin,
    )
    from sklearn.utils import check_random_state
    from sklearn.utils.validation import check_is_fitted, validate_data

__all__ = ["IncrementalDBSCAN", "IncrementalHDBSCAN", "OnlineKMeans"]

MOST_SPARSE_CELLS = 2**27  # a gibibyte, once dense

_MOST_ROWS_FOR_RESTARTS = 10_000
_MINKOWSKI = {1: "manhattan", 2: "euclidean", np.inf: "chebyshev"}
_ALIASES = {"cityblock": "manhattan", "l1": "manhattan", "l2": "euclidean", "infinity": "chebyshev"}


class _Clusterer(ClusterMixin, BaseEstimator):  # type: ignore[misc]
    _fixed: ClassVar[tuple[str, ...]]  # the arguments that shape what has been learnt

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def _rows(self, X: Any, *, reset: bool) -> Matrix:
        """`X`, checked by scikit-learn, as the native models take it."""
        if not reset:
            check_is_fitted(self)
        X = validate_data(self, X, reset=reset, dtype=np.float64, accept_sparse="csr")
        if issparse(X) and X.shape[0] * X.shape[1] > MOST_SPARSE_CELLS:
            raise ValueError(
                f"sparse input is made dense, and {X.shape} is over {MOST_SPARSE_CELLS:,} cells: "
                "give partial_fit fewer rows at a time, or reduce the features with TruncatedSVD"
            )
        rows = np.ascontiguousarray(X.toarray() if issparse(X) else X)
        if reset:
            self._fitted_with = {name: getattr(self, name) for name in self._fixed}
        rows = self._native(rows)
        if self._has_places and (abs(rows[:, 0]) > 90).any():
            raise ValueError("haversine takes latitude and longitude in radians: use np.radians(X)")
        return read_only(rows)

    def _check_settings(self) -> None:
        """In mid-stream only the alert rate can change. The rest waits for the next `fit`."""
        for name, value in self._fitted_with.items():
            if getattr(self, name) != value:
                raise ValueError(f"{name} has changed since the first rows: start afresh with fit")
        self.model_.alert_rate = self.alert_rate

    # scikit-learn's haversine is in radians, and the native models' in degrees, latitude first.

    @property
    def _has_places(self) -> bool:
        return bool(self._fitted_with["metric"] == "haversine")

    def _native(self, rows: Matrix) -> Matrix:
        return np.degrees(self._swapped(rows)) if self._has_places else rows

    def _shown(self, rows: Matrix) -> Matrix:
        return np.radians(self._swapped(rows)) if self._has_places else rows

    def _swapped(self, places: Matrix) -> Matrix:
        is_backwards = place_order(getattr(self, "feature_names_in_", ())) == (1, 0)
        return places[:, ::-1].copy() if is_backwards else places


class OnlineKMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _Clusterer):  # type: ignore[misc]
    """k-means whose `partial_fit` is as good as a batch fit, whatever order the rows come in.

    The arguments are those of `stream_cluster.OnlineKMeans` and of its `fit`. Those from
    `batch_size` on tune MiniBatchKMeans's own algorithm, and are accepted without effect.
    `n_init="auto"` is ten runs; above 10,000 rows, one run from the centres of a streaming pass.

    >>> OnlineKMeans(2).partial_fit([[0], [10]]).partial_fit([[1], [12]]).cluster_centers_.tolist()
    [[0.5], [11.0]]
    """

    _fixed = ("n_clusters", "metric", "half_life")

    def __init__(
        self,
        n_clusters: int | Literal["auto"] = 8,
        *,
        metric: str = "euclidean",
        init: Any = "k-means++",
        half_life: SpanLike | None = None,
        alert_rate: float = 0.001,
        random_state: Any = 0,
        n_init: int | Literal["auto"] = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        batch_size: int = 1024,
        compute_labels: bool = True,
        init_size: int | None = None,
        max_no_improvement: int | None = 10,
        reassignment_ratio: float = 0.01,
        verbose: int = 0,
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.init = init
        self.half_life = half_life
        self.alert_rate = alert_rate
        self.random_state = random_state
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.batch_size = batch_size
        self.compute_labels = compute_labels
        self.init_size = init_size
        self.max_no_improvement = max_no_improvement
        self.reassignment_ratio = reassignment_ratio
        self.verbose = verbose

    def fit(self, X: Any, y: None = None, sample_weight: Any = None) -> Self:
        """Start afresh with batch k-means. The order of the rows makes no difference."""
        rows = self._rows(X, reset=True)
        weights = _weights(sample_weight, len(rows))
        model = self._new_model(rows)
        model._checked(rows)  # so that an error names the row as it was given
        distinct, totals = _distinct(rows, weights)
        default_start = self.n_init == "auto" and model.settings()["init"] == "k-means++"
        if default_start and len(distinct) > _MOST_ROWS_FOR_RESTARTS:
            streamed = model.clone({"half_life": None})
            streamed.update(distinct, sample_weight=totals)
            if self.n_clusters in ("auto", len(streamed.centers_)):
                model = model.clone({"init": streamed.centers_})
        n_init = 10 if self.n_init == "auto" else self.n_init
        self.model_ = model.fit(
            distinct, n_init=n_init, max_iter=self.max_iter, tol=self.tol, sample_weight=totals
        )
        self.n_iter_ = model.n_iter_
        return self._describe(rows, weights)

    def partial_fit(
        self, X: Any, y: None = None, sample_weight: Any = None, *, times: Any = None
    ) -> Self:
        """Learn more rows. `labels_` and `inertia_` are then those of these rows."""
        is_first = not hasattr(self, "model_")
        if not is_first:
            self._check_settings()
        rows = self._rows(X, reset=is_first)
        weights = _weights(sample_weight, len(rows))
        model = self._new_model(rows) if is_first else self.model_
        model.update(rows, times=times, sample_weight=weights)
        self.model_ = model
        return self._describe(rows, weights)

    def predict(self, X: Any) -> Ints:
        """The row of `cluster_centers_` that is nearest to each row of `X`."""
        return self._nearest(self._rows(X, reset=False))

    def transform(self, X: Any) -> Matrix:
        """The distance from each row to each centre."""
        points = self._embedded(self._rows(X, reset=False))
        centres = self._embedded(self.model_.centers_)
        squares: Matrix = np.column_stack([self._squared(points, centre) for centre in centres])
        return np.sqrt(squares)

    def score(self, X: Any, y: None = None, sample_weight: Any = None) -> float:
        """Minus the inertia of `X`, so that higher is better."""
        rows = self._rows(X, reset=False)
        return -self._inertia(rows, self._nearest(rows), _weights(sample_weight, len(rows)))

    def _new_model(self, rows: Matrix) -> kmeans.OnlineKMeans:
        random, init = check_random_state(self.random_state), self.init
        if callable(init):
            init = init(self._shown(rows), self.n_clusters, random_state=random)
        return kmeans.OnlineKMeans(
            self.n_clusters,
            metric=self.metric,
            init=init if isinstance(init, str) else self._native(np.asarray(init)),
            half_life=self.half_life,
            alert_rate=self.alert_rate,
            random_state=random.randint(2**31 - 1),
        )

    def _describe(self, rows: Matrix, weights: Floats) -> Self:
        self.cluster_centers_ = self._shown(self.model_.centers_)
        self._n_features_out = len(self.cluster_centers_)
        self.labels_ = self._nearest(rows)
        self.inertia_ = self._inertia(rows, self.labels_, weights)
        return self

    def _nearest(self, rows: Matrix) -> Ints:
        return _positions(self.model_.predict(rows), self.model_.cluster_ids_)

    def _inertia(self, rows: Matrix, labels: Ints, weights: Floats) -> float:
        centres = self._embedded(self.model_.centers_)
        return float(self._squared(self._embedded(rows), centres[labels]) @ weights)

    def _embedded(self, rows: Matrix) -> Matrix:
        metric = metrics.METRICS.index(self.model_.metric)
        width = metrics.embedded_dimensions(metric, rows.shape[1])
        return metrics.embedded(metric, read_only(rows), width)

    def _squared(self, points: Matrix, centres: Matrix) -> Any:
        if self.model_.metric == "kl":
            return np.maximum(kl_div(points, centres).sum(axis=1), 0)
        offsets = points - centres
        return np.einsum("ij,ij->i", offsets, offsets)


class _Clustering(NamedTuple):
    labels: Ints
    core_indices: Ints
    core_rows: Matrix
    cluster_ids: Ints  # the native model's id for each label


class _DensityClusterer(_Clusterer):
    metric: str
    model_: DensityModel

    def partial_fit(self, X: Any, y: None = None, *, times: Any = None) -> Self:
        """Insert more rows. The attributes then cover all the stored rows, oldest first."""
        is_first = not hasattr(self, "model_")
        if not is_first:
            self._check_settings()
        rows = self._rows(X, reset=is_first)
        model = self._new_model(rows) if is_first else self.model_
        model.insert(rows, times=times)
        self.model_ = model
        self.__dict__.pop("_clustering", None)
        return self

    def predict(self, X: Any) -> Ints:
        """The cluster of the nearest core point to each row, or -1 if that is too far."""
        rows = self._rows(X, reset=False)
        ids = self._clustering.cluster_ids
        return _positions(self.model_.predict(rows), ids)

    @property
    def labels_(self) -> Ints:
        return self._clustering.labels

    @cached_property
    def _clustering(self) -> _Clustering:
        """Worked out when asked for, so that `partial_fit` costs only what its own rows do."""
        check_is_fitted(self)
        return self._cluster_stored()

    def _cluster_stored(self) -> _Clustering:
        points = self.model_.points()
        return self._numbered(points.X, points.labels, points.is_core)

    def _fitted(self, model: DensityModel, rows: Matrix, source_of_id: Ints) -> Self:
        """Take on a model that was given these rows. `source_of_id` has the row of each point."""
        points = model.points()
        sources = source_of_id[points.ids]
        labels, is_core = np.full(len(rows), NOISE), np.zeros(len(rows), np.bool_)
        labels[sources], is_core[sources] = points.labels, points.is_core
        absent = np.bincount(sources, minlength=len(rows)) == 0
        labels[absent] = model.predict(rows[absent])
        self.model_ = model
        self._clustering = self._numbered(rows, labels, is_core)
        return self

    def _numbered(self, rows: Matrix, labels: Ints, is_core: Any) -> _Clustering:
        """scikit-learn numbers clusters from 0, in the order of their first core points."""
        ids, firsts = np.unique(labels[is_core], return_index=True)
        ids, cores = ids[firsts.argsort()], np.flatnonzero(is_core)
        return _Clustering(_positions(labels, ids), cores, self._shown(rows[cores]), ids)

    def _native_metric(self) -> str:
        parameters = {"p": 2 if self.p is None else self.p} | (self.metric_params or {})
        if len(parameters) > 1:
            raise ValueError(f"metric_params can only give p, not {self.metric_params}")
        if self.metric != "minkowski":
            return _ALIASES.get(self.metric, self.metric)
        if parameters["p"] not in _MINKOWSKI:
            raise ValueError(f"minkowski needs a p of 1, 2 or infinity, not {parameters['p']}")
        return _MINKOWSKI[parameters["p"]]


class IncrementalDBSCAN(_DensityClusterer):
    """DBSCAN that can also take more rows, and label new ones.

    The arguments are those of `stream_cluster.IncrementalDBSCAN`, with DBSCAN's other names for
    its metrics. Those from `algorithm` on never change a result, and are accepted without effect.

    >>> model = IncrementalDBSCAN(eps=1, min_samples=3).partial_fit([[0], [1], [9]])
    >>> model.partial_fit([[2]]).labels_
    array([ 0,  0, -1,  0])
    """

    _fixed = ("eps", "min_samples", "metric", "window", "p", "metric_params")

    def __init__(
        self,
        eps: float | Literal["auto"] = 0.5,
        min_samples: int = 5,
        *,
        metric: str = "euclidean",
        window: SpanLike | None = None,
        alert_rate: float = 0.001,
        p: float | None = None,
        metric_params: dict[str, Any] | None = None,
        algorithm: str = "auto",
        leaf_size: int = 30,
        n_jobs: int | None = None,
    ) -> None:
        self.eps = eps
        self.min_samples = min_samples
        self.metric = metric
        self.window = window
        self.alert_rate = alert_rate
        self.p = p
        self.metric_params = metric_params
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: None = None, sample_weight: Any = None, *, times: Any = None) -> Self:
        """Start afresh. A weight is a count of copies.

        A row that is not stored, having left the window or weighing nothing, is labelled as
        `predict` would label it.
        """
        rows = self._rows(X, reset=True)
        model, weights = self._new_model(rows), _weights(sample_weight, len(rows))
        if (weights % 1).any() or (self.window is not None and (weights != 1).any()):
            raise ValueError("sample_weight must be whole numbers, and cannot go with a window")
        # More than min_samples copies of a row change nothing.
        copies = np.minimum(weights, self.min_samples).astype(np.int64)
        source_of_id = np.repeat(np.arange(len(rows)), copies)
        model.insert(rows[source_of_id], times=times)
        return self._fitted(model, rows, source_of_id)

    @property
    def core_sample_indices_(self) -> Ints:
        return self._clustering.core_indices

    @property
    def components_(self) -> Matrix:
        return self._clustering.core_rows

    def _new_model(self, rows: Matrix) -> dbscan.IncrementalDBSCAN:
        metric, eps = self._native_metric(), self.eps
        if eps == "auto":
            eps = dbscan.suggest_eps(rows, self.min_samples, metric)
        elif metric == "haversine":
            eps *= metrics.EARTH_RADIUS_KM
        return dbscan.IncrementalDBSCAN(
            eps, self.min_samples, metric=metric, window=self.window, alert_rate=self.alert_rate
        )


class IncrementalHDBSCAN(_DensityClusterer):
    """HDBSCAN that can also take more rows, and label new ones.

    The arguments are those of `stream_cluster.IncrementalHDBSCAN`, with HDBSCAN's other names for
    its metrics. Those from `algorithm` on never change a result, and are accepted without effect.

    >>> model = IncrementalHDBSCAN(3, 2).partial_fit([[0], [1], [2], [50], [55]])
    >>> model.partial_fit([[60], [200]]).labels_
    array([ 0,  0,  0,  1,  1,  1, -1])
    """

    _fixed = ("min_cluster_size", "min_samples", "metric", "window", "borders", "metric_params")
    p = None  # HDBSCAN takes it only in `metric_params`.
    model_: hdbscan.IncrementalHDBSCAN

    def __init__(
        self,
        min_cluster_size: int | Literal["auto"] = "auto",
        min_samples: int = 5,
        *,
        metric: str = "euclidean",
        window: SpanLike | None = None,
        alert_rate: float = 0.001,
        borders: bool = True,
        metric_params: dict[str, Any] | None = None,
        algorithm: str = "auto",
        leaf_size: int = 40,
        n_jobs: int | None = None,
        copy: bool = False,
    ) -> None:
        self.min_cluster_size = min_cluster_size
        self.min_samples = min_samples
        self.metric = metric
        self.window = window
        self.alert_rate = alert_rate
        self.borders = borders
        self.metric_params = metric_params
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.n_jobs = n_jobs
        self.copy = copy

    def fit(self, X: Any, y: None = None, *, times: Any = None) -> Self:
        """Start afresh. A row that has left the window is labelled as `predict` would label it."""
        rows = self._rows(X, reset=True)
        model = self._new_model(rows)
        ids = model.insert(rows, times=times)
        model.renew()
        return self._fitted(model, rows, ids)

    def _cluster_stored(self) -> _Clustering:
        self.model_.renew()  # so that `predict` has the same clusters as `labels_`
        return super()._cluster_stored()

    def _new_model(self, rows: Matrix) -> hdbscan.IncrementalHDBSCAN:
        return hdbscan.IncrementalHDBSCAN(
            self.min_cluster_size,
            self.min_samples,
            metric=self._native_metric(),
            window=self.window,
            alert_rate=self.alert_rate,
            borders=self.borders,
        )


def _weights(sample_weight: Any, rows: int) -> Floats:
    given = 1.0 if sample_weight is None else np.asarray(sample_weight)
    weights = as_weights(np.full(rows, given) if np.ndim(given) == 0 else given, rows)
    if not weights.any():
        raise ValueError("sample_weight must hold at least one weight that is not zero")
    return weights


def _distinct(rows: Matrix, weights: Floats) -> tuple[Matrix, Floats]:
    """Each row once with its total weight, in an order that looks random but follows the values."""
    rows, weights = rows[weights > 0], weights[weights > 0]
    as_bytes = rows.view(f"V{rows.itemsize * rows.shape[1]}").ravel()
    _, firsts, groups = np.unique(as_bytes, return_index=True, return_inverse=True)
    order = np.random.default_rng(0).permutation(len(firsts))
    return rows[firsts[order]], np.bincount(groups, weights).astype(np.float64)[order]


def _positions(labels: Ints, ids: Ints) -> Ints:
    """Where each label stands in `ids`. Noise stays noise."""
    order = ids.argsort()
    ranks = np.searchsorted(ids[order], labels, side="right")  # 0 for noise, which is below all ids
    return np.append(NOISE, order)[ranks]
