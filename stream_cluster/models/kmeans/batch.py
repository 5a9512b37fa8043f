"""Changes to a whole state: starting it from batch k-means, and merging another into it."""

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
from stream_cluster.models.kmeans.fading import rescale
from stream_cluster.models.kmeans.state import KMeansState, make_room, micro_columns
from stream_cluster.models.metrics import HAVERSINE, embedded_dimensions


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


def absorb_state(state: KMeansState, other: KMeansState, feature_order: list[int]) -> None:
    """Append the micro-clusters of `other`, which is used up, and add up the counters."""
    _share_clock(state, other)
    start, added = state.clustering.size, other.clustering.size
    distinct = len(np.unique(np.vstack([_means(state), _means(other)]), axis=0))
    count = max(state.clustering.count, min(state.wanted_clusters, distinct))
    make_room(state, start + added, count)
    theirs = micro_columns(other)
    for name, column in micro_columns(state).items():
        rows = column[start : start + added]
        rows[:] = theirs[name][:added]
        if rows.ndim == 2 and state.clustering.metric != HAVERSINE:
            rows[:, : len(feature_order)] = rows[:, feature_order]
    clustering = state.clustering
    clustering.size = start + added
    clustering.owners[start : clustering.size] = 0
    for cluster in range(clustering.count, count):
        place_centre(clustering, cluster, clustering.points[start + cluster % added])
    clustering.count = count
    state.baseline.history["stale_at"] = 0
    state.baseline.recent_total += other.baseline.recent_total
    state.noise += other.noise

    mine, theirs_seen = state.arrival.threshold, other.arrival.threshold
    totals = {
        "alert_rate": mine.alert_rate,
        "events": mine.events + theirs_seen.events,
        "flagged": mine.flagged + theirs_seen.flagged,
    }
    if theirs_seen.events > mine.events:
        mine.assign(theirs_seen.export())
        state.arrival.errors.assign(other.arrival.errors.export())
    mine.assign(totals)
    state.arrival.id += other.arrival.id


def _converge(clustering: Clustering, max_iter: int, tolerance: float) -> Solution:
    means, rounds = clustering.means[: clustering.count], 0
    while True:
        before = means.copy()
        sse, rounds = lloyd(clustering, 1, tolerance, math.inf), rounds + 1
        if rounds == max_iter or np.square(means - before).sum() <= tolerance:
            return Solution(sse, means[clustering.masses[: clustering.count] > 0], rounds)


def _share_clock(state: KMeansState, other: KMeansState) -> None:
    """Rescale both states' weights so that an event at the later of their clocks weighs 1."""
    on_time = state.fading.timed and other.fading.timed
    clock = max(state.fading.clock, other.fading.clock) if on_time else state.fading.clock
    for each in (state, other):
        fading = each.fading
        behind = (
            (clock - fading.clock) / fading.half_life if on_time and fading.clock < clock else 0
        )
        rescale(each, 0.5**behind / fading.unit)
    if state.fading.half_life and not state.fading.timed:
        clock = state.arrival.id + other.arrival.id - 1.0
    state.fading.assign({"clock": clock, "epoch": clock, "unit": 1.0})


def _means(state: KMeansState) -> Matrix:
    return state.clustering.points[: state.clustering.size]


def _place(clustering: Clustering, means: Matrix) -> None:
    clustering.count = len(means)
    for cluster, mean in enumerate(means):
        place_centre(clustering, cluster, mean)
