"""The ways in which `fit` chooses its first centres. Each takes the points and returns k rows."""

import math
from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from stream_cluster.common.arrays import Floats, Matrix
from stream_cluster.models.kmeans.clustering import Clustering, gaps_to

_DENSITY_SAMPLE = 2000


def _kmeans_plus_plus(clustering: Clustering, k: int, random: Generator) -> Matrix:
    """Arthur and Vassilvitskii's greedy variant: the best of a few draws at each step."""
    points, weights = clustering.points, clustering.weights
    chosen = [random.choice(len(points), p=weights / weights.sum())]
    gaps = _gaps(clustering, points[chosen[0]], points)
    while len(chosen) < k and (costs := np.cumsum(gaps * weights))[-1] > 0:
        draws = np.searchsorted(costs, random.random(2 + int(math.log(k))) * costs[-1], "right")
        outcomes = [np.minimum(gaps, _gaps(clustering, points[draw], points)) for draw in draws]
        best = int(np.argmin([(outcome * weights).sum() for outcome in outcomes]))
        chosen.append(draws[best])
        gaps = outcomes[best]
    return points[chosen]


def _random_points(clustering: Clustering, k: int, random: Generator) -> Matrix:
    return clustering.points[random.choice(clustering.size, min(k, clustering.size), replace=False)]


def _random_space(clustering: Clustering, k: int, random: Generator) -> Matrix:
    return _in_box(clustering.points, random.random((k, clustering.points.shape[1])))


def _uniform(clustering: Clustering, k: int, random: Generator) -> Matrix:
    """Equal steps along every axis, paired so that they fill the box and not its diagonal."""
    turns = np.sqrt(np.arange(clustering.points.shape[1]) * (2 + 1e-3) + 3) % 1
    turns[:2] = 0.0, (math.sqrt(5) - 1) / 2
    ranks = np.argsort(np.argsort(np.outer(np.arange(k), turns) % 1, 0, kind="stable"), 0)
    return _in_box(clustering.points, (ranks + 0.5) / k)


def _dense(clustering: Clustering, k: int, random: Generator) -> Matrix:
    """Each next centre is the point farthest from the others for how crowded it is."""
    sample = _random_points(clustering, max(_DENSITY_SAMPLE, 2 * k), random)
    rank = min(max(len(sample) // (8 * k), 2), len(sample) - 1)
    sparseness = np.array([np.partition(_gaps(clustering, x, sample), rank)[rank] for x in sample])
    sparseness += sparseness.mean() * 1e-9 + 1e-100
    chosen = [sparseness.argmin()]
    gaps = _gaps(clustering, sample[chosen[0]], sample)
    while len(chosen) < k and gaps.any():
        chosen.append((gaps / sparseness).argmax())
        gaps = np.minimum(gaps, _gaps(clustering, sample[chosen[-1]], sample))
    return sample[chosen]


def _in_box(points: Matrix, shares: Matrix) -> Matrix:
    low, high = points.min(0), points.max(0)
    return low + shares * (high - low)  # type: ignore[no-any-return]


def _gaps(clustering: Clustering, centre: Floats, rows: Matrix) -> Floats:
    gaps = np.empty(len(rows))
    gaps_to(clustering, centre, rows, gaps)
    return gaps


SEEDINGS: dict[str, Callable[[Clustering, int, Generator], Matrix]] = {
    "k-means++": _kmeans_plus_plus,
    "random": _random_points,
    "random-space": _random_space,
    "dense": _dense,
    "uniform": _uniform,
}
