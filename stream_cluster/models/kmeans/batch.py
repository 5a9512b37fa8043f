"""Changing a stream wholesale: batch k-means as its start, or another stream merged in."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from stream_cluster.common.arrays import Floats, Matrix
from stream_cluster.models.kmeans.fading import rescale
from stream_cluster.models.kmeans.partition import (
    Partition,
    lloyd,
    new_partition,
    place_centre,
    regroup,
)
from stream_cluster.models.kmeans.state import Stream, make_room, micro_columns
from stream_cluster.models.metrics import HAVERSINE, embedded_dimensions


class Problem(NamedTuple):
    metric: int
    points: Matrix
    weights: Floats
    dimensions: int


class Effort(NamedTuple):
    n_init: int
    max_iter: int
    tol: float


class Solution(NamedTuple):
    sse: float
    means: Matrix
    rounds: int


def best_partition(
    problem: Problem,
    k: int,
    seeding: Callable[[Partition, int, Generator], Matrix] | Matrix,
    effort: Effort,
    random: Generator,
) -> Solution:
    """The run of Lloyd's algorithm with the lowest SSE."""
    dimensions = embedded_dimensions(problem.metric, problem.dimensions)
    partition = new_partition(problem.metric, dimensions, problem.points, k)
    partition.size, partition.weights = len(problem.points), problem.weights.copy()
    tolerance = effort.tol * problem.points.var(0).sum() / problem.dimensions
    solutions = []
    for _ in range(effort.n_init if callable(seeding) else 1):
        _place(partition, seeding(partition, k, random) if callable(seeding) else seeding[:k])
        solutions.append(_converge(partition, effort.max_iter, tolerance))
    return min(solutions, key=lambda solution: solution.sse)


def set_centres(stream: Stream, means: Matrix) -> None:
    """Give a stream that holds no events its centres."""
    make_room(stream, 1, len(means))
    _place(stream.partition, means)
    regroup(stream.partition)
    stream.next_cluster_id = max(stream.next_cluster_id, len(means))


def absorb_stream(stream: Stream, other: Stream, feature_order: list[int]) -> None:
    """Append the micro-clusters of `other`, which is used up, and add up the counters."""
    _share_clock(stream, other)
    start, added = stream.partition.size, other.partition.size
    distinct = len(np.unique(np.vstack([_means(stream), _means(other)]), axis=0))
    count = max(stream.partition.count, min(stream.wanted_clusters, distinct))
    make_room(stream, start + added, count)
    theirs = micro_columns(other)
    for name, column in micro_columns(stream).items():
        rows = column[start : start + added]
        rows[:] = theirs[name][:added]
        if rows.ndim == 2 and stream.partition.metric != HAVERSINE:
            rows[:, : len(feature_order)] = rows[:, feature_order]
    partition = stream.partition
    partition.size = start + added
    partition.owners[start : partition.size] = 0
    for cluster in range(partition.count, count):
        place_centre(partition, cluster, partition.points[start + cluster % added])
    partition.count = count
    stream.normal.history["stale_at"] = 0
    stream.normal.recent_total += other.normal.recent_total
    stream.noise += other.noise

    mine, theirs_seen = stream.arrival.threshold, other.arrival.threshold
    totals = {
        "alert_rate": mine.alert_rate,
        "events": mine.events + theirs_seen.events,
        "flagged": mine.flagged + theirs_seen.flagged,
    }
    if theirs_seen.events > mine.events:
        mine.assign(theirs_seen.export())
        stream.arrival.errors.assign(other.arrival.errors.export())
    mine.assign(totals)
    stream.arrival.id += other.arrival.id


def _converge(partition: Partition, max_iter: int, tolerance: float) -> Solution:
    means, rounds = partition.means[: partition.count], 0
    while True:
        before = means.copy()
        sse, rounds = lloyd(partition, 1, tolerance), rounds + 1
        if rounds == max_iter or np.square(means - before).sum() <= tolerance:
            return Solution(sse, means[partition.masses[: partition.count] > 0], rounds)


def _share_clock(stream: Stream, other: Stream) -> None:
    """Rescale both streams' weights so that an event at the later of their clocks weighs 1."""
    on_time = stream.fading.timed and other.fading.timed
    clock = max(stream.fading.clock, other.fading.clock) if on_time else stream.fading.clock
    for each in (stream, other):
        fading = each.fading
        behind = (
            (clock - fading.clock) / fading.half_life if on_time and fading.clock < clock else 0
        )
        rescale(each, 0.5**behind / fading.unit)
    if stream.fading.half_life and not stream.fading.timed:
        clock = stream.arrival.id + other.arrival.id - 1.0
    stream.fading.assign({"clock": clock, "epoch": clock, "unit": 1.0})


def _means(stream: Stream) -> Matrix:
    return stream.partition.points[: stream.partition.size]


def _place(partition: Partition, means: Matrix) -> None:
    partition.count = len(means)
    for cluster, mean in enumerate(means):
        place_centre(partition, cluster, mean)
