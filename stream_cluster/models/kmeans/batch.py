"""Batch k-means, and starting a state from its centres."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from stream_cluster.common.arrays import Floats, Matrix
from stream_cluster.models.kmeans.clustering import (
    Clustering,
    lloyd,
    new_clustering,
    place_centre,
    regroup,
)
from stream_cluster.models.kmeans.state import KMeansState, make_room
from stream_cluster.models.metrics import embedded_dimensions


class Problem(NamedTuple):
    metric: int
    points: Matrix
    weights: Floats
    dimensions: int


class Limits(NamedTuple):
    n_init: int
    max_iter: int
    tol: float


class Solution(NamedTuple):
    sse: float
    means: Matrix
    rounds: int


def best_clustering(
    problem: Problem,
    k: int,
    seeding: Callable[[Clustering, int, Generator], Matrix] | Matrix,
    limits: Limits,
    random: Generator,
) -> Solution:
    """The run of Lloyd's algorithm with the lowest SSE."""
    dimensions = embedded_dimensions(problem.metric, problem.dimensions)
    clustering = new_clustering(problem.metric, dimensions, problem.points, k)
    clustering.size, clustering.weights = len(problem.points), problem.weights.copy()
    tolerance = limits.tol * problem.points.var(0).sum() / problem.dimensions
    solutions = []
    for _ in range(limits.n_init if callable(seeding) else 1):
        _place(clustering, seeding(clustering, k, random) if callable(seeding) else seeding[:k])
        solutions.append(_converge(clustering, limits.max_iter, tolerance))
    return min(solutions, key=lambda solution: solution.sse)


def set_centres(state: KMeansState, means: Matrix) -> None:
    """Give a state that holds no events its centres."""
    make_room(state, 1, len(means))
    _place(state.clustering, means)
    regroup(state.clustering)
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
