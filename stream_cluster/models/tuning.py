"""Help in choosing k, the half-life and eps: the curves that `tune` shows."""

from typing import NamedTuple

import numpy as np

from stream_cluster.common.arrays import Floats
from stream_cluster.models.dbscan import IncrementalDBSCAN, k_distances, suggest_eps
from stream_cluster.models.kmeans import OnlineKMeans

_EVERY_K_UP_TO = 10
_LARGER_KS = 12
_RESTARTS = 5
_CURVE_POINTS = 201
_HALF_LIFE_SHARES = (3, 10, 30, 100, 300)  # of the stream
_SHORTEST_HALF_LIFE = 30  # events of the sample
_EVENTS_IN_RECENT_ERROR = 500
_FEWEST_EVENTS = 3 * _EVENTS_IN_RECENT_ERROR
_WORTH_FORGETTING = 0.8  # of the error without it
_NEARLY_BEST = 1.15
_EPS_FACTORS = (0.5, 0.7, 1, 1.4, 2)


class Elbow(NamedTuple):
    ks: list[int]
    sses: list[float]
    chosen: int


class Forgetting(NamedTuple):
    half_lives: list[int | None]  # in events, from none to the shortest
    errors: list[float]  # the mean squared distance to the nearest centre, on arrival
    chosen: int | None


class Trial(NamedTuple):
    eps: float
    clusters: int
    noise: float  # as a share of the points, like `largest`
    largest: float


class Density(NamedTuple):
    points: int
    curve: list[float]  # evenly spaced quantiles of the k-distances, from least to greatest
    eps: float
    trials: list[Trial]


def elbow_of(model: OnlineKMeans) -> Elbow:
    """The SSE that the model's events would have under other values of k, from its summary."""
    model = OnlineKMeans.from_state(model.to_state())  # A bare copy speaks in its own units.
    centres, weights = model.micro_clusters()
    chosen = len(model.centers_)

    def sse_of_summary(k: int, init: Floats | str = "k-means++") -> float:
        trial = OnlineKMeans(k, metric=model.metric, init=init)
        return trial.fit(centres, sample_weight=weights, n_init=_RESTARTS).report().sse or 0.0

    # The scatter inside the micro-clusters is the same whatever k is.
    own = model.report().sse or 0.0
    inside = max(own - sse_of_summary(chosen, model.centers_), 0.0)
    larger = np.linspace(_EVERY_K_UP_TO, max(2 * chosen, _EVERY_K_UP_TO), _LARGER_KS)
    tried = {*range(1, _EVERY_K_UP_TO), *larger.round().astype(int).tolist()}
    ks = sorted({k for k in tried if k <= len(centres)} | {chosen})
    return Elbow(ks, [own if k == chosen else inside + sse_of_summary(k) for k in ks], chosen)


def forgetting_of(X: Floats, stride: float, k: int, metric: str) -> Forgetting | None:
    """How well k-means follows a stream at several half-lives. `X` is one of every `stride`."""
    lengths = [int(float(f"{len(X) * stride / share:.1g}")) for share in _HALF_LIFE_SHARES]
    half_lives = [None, *(one for one in lengths if one >= _SHORTEST_HALF_LIFE * stride)]
    if len(X) < _FEWEST_EVENTS:
        return None
    errors = []
    for half_life in half_lives:
        model = OnlineKMeans(k, metric=metric, half_life=half_life and round(half_life / stride))
        recent = []
        for part in np.array_split(X, min(len(X) // _EVENTS_IN_RECENT_ERROR, 100)):
            model.update(part)
            recent.append(model.report(descriptions=False).recent_mse or 0.0)
        errors.append(float(np.median(recent[1:])))
    # The longest that is nearly the best, since a shorter one makes the centres restless.
    best = next(at for at, error in enumerate(errors) if error <= _NEARLY_BEST * min(errors))
    chosen = half_lives[best] if errors[best] < _WORTH_FORGETTING * errors[0] else None
    return Forgetting(half_lives, errors, chosen)


def density_of(X: Floats, min_samples: int, metric: str) -> Density:
    """The k-distance curve of one window's points, and DBSCAN around the suggested eps."""
    curve = np.quantile(k_distances(X, min_samples, metric), np.linspace(0, 1, _CURVE_POINTS))
    eps = suggest_eps(X, min_samples, metric)
    trials = []
    for tried in (_rounded(eps * factor) for factor in _EPS_FACTORS):
        model = IncrementalDBSCAN(tried, min_samples, metric=metric)
        model.insert(X)
        report = model.report()
        largest = max((cluster.size for cluster in report.clusters), default=0)
        shares = report.noise / len(X), largest / len(X)
        trials.append(Trial(tried, len(report.clusters), *shares))
    return Density(len(X), curve.tolist(), eps, trials)


def _rounded(eps: float) -> float:
    """As it will be typed."""
    return float(f"{eps:.4g}")
