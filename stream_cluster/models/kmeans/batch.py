"""Batch k-means for `fit`: its ways of seeding, its runs, and starting a state from its centres."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from stream_cluster.common.arrays import Floats, Matrix
from stream_cluster.compiled import entry
from stream_cluster.models.kmeans.clustering import (
    Clustering,
    lloyd,
    place_centre,
    regroup,
)
from stream_cluster.models.kmeans.geometry import gap
from stream_cluster.models.kmeans.schedule import carry_on
from stream_cluster.models.kmeans.state import KMeansState, make_room

Seeding = Callable[[Clustering, int, Generator], Matrix]  # chooses k first centres

_DENSITY_SAMPLE = 2000


class Limits(NamedTuple):
    runs: int
    rounds: int  # of a run
    tolerance: float  # the squared movement of the centres at which a run stops


class Solution(NamedTuple):
    sse: float
    means: Matrix
    rounds: int


def best_clustering(
    clustering: Clustering, k: int, start: Seeding | Matrix, random: Generator, limits: Limits
) -> Solution:
    """The run of Lloyd's algorithm with the lowest SSE, from a way of seeding or from centres."""
    solutions = []
    for _ in range(limits.runs if callable(start) else 1):
        _place(clustering, start(clustering, k, random) if callable(start) else start[:k])
        solutions.append(_converge(clustering, limits.rounds, limits.tolerance))
    return min(solutions, key=lambda solution: solution.sse)


def set_centres(state: KMeansState, means: Matrix) -> None:
    """Give a state that holds no events its centres."""
    make_room(state, 1, len(means))
    _place(state.clustering, means)
    regroup(state.clustering)
    carry_on(state)
    state.next_cluster_id = max(state.next_cluster_id, len(means))


def _converge(clustering: Clustering, max_iter: int, tolerance: float) -> Solution:
    means, rounds = clustering.means[: clustering.count], 0
    while True:
        before = means.copy()
        sse, rounds = lloyd(clustering, 1, tolerance, math.inf), rounds + 1
        if rounds == max_iter or np.square(means - before).sum() <= tolerance:
            return Solution(sse, means[clustering.masses[: clustering.count] > 0], rounds)


def _place(clustering: Clustering, means: Matrix) -> None:
    clustering.count = len(means)
    for cluster, mean in enumerate(means):
        place_centre(clustering, cluster, mean)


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
    # Each axis is shuffled by the multiples of an irrational number of its own.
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
    _write_gaps(clustering.metric, centre, rows, gaps)
    return gaps


@entry
def _write_gaps(metric: int, centre: Floats, rows: Matrix, gaps: Floats) -> None:
    for row in range(len(rows)):
        gaps[row] = gap(metric, rows[row], centre)


SEEDINGS: dict[str, Seeding] = {
    "k-means++": _kmeans_plus_plus,
    "random": _random_points,
    "random-space": _random_space,
    "dense": _dense,
    "uniform": _uniform,
}
