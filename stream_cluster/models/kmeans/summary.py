"""Keeping the summary bounded: open a micro-cluster for a far event, merge the cheapest pairs."""

import math

from stream_cluster.common.arrays import Floats
from stream_cluster.compiled import NONE, inline, kernel
from stream_cluster.compiled.simd import HUGE, LANES, load, load_picked, splat, store, where_less
from stream_cluster.models.kmeans.geometry import (
    Run,
    absorb,
    copy_row,
    gap,
    measure,
    move_toward,
    smallest,
)
from stream_cluster.models.kmeans.normal import (
    Normal,
    inherit,
    merge_history,
    move_history,
    refresh_if_stale,
)
from stream_cluster.models.kmeans.partition import Partition, regroup
from stream_cluster.models.kmeans.state import Stream
from stream_cluster.models.metrics import EUCLIDEAN, KL

# Weight that a micro-cluster's recent share of events has beside its share of all time. Without
# it, nothing new could survive in the summary of a very long stream.
_RECENT_IMPORTANCE = 0.25


@inline
def add_to_micro(stream: Stream, point: Floats, micro: int, to_micro: float, weight: float) -> None:
    partition = stream.partition
    mean, held = partition.points[micro], partition.weights[micro]
    if partition.metric == KL:
        partition.scatters[micro] += absorb(KL, mean, held, point, weight)
    else:  # `absorb`, with the gap that is already known
        share = weight / (held + weight)
        partition.scatters[micro] += held * share * to_micro
        move_toward(mean, point, share)
    partition.weights[micro] = held + weight
    stream.reaches[micro] = max(stream.reaches[micro], gap(EUCLIDEAN, point, stream.anchors[micro]))
    stream.normal.history[micro].new_hits += 1
    refresh_if_stale(stream.normal, partition, micro, stream.arrival.id)


@kernel
def open_micro(stream: Stream, point: Floats, cluster: int, neighbour: int, weight: float) -> None:
    partition, micro = stream.partition, stream.partition.size
    if micro:
        refresh_if_stale(stream.normal, partition, neighbour, stream.arrival.id)
    partition.size += 1
    copy_row(point, partition.points[micro])
    copy_row(point, stream.anchors[micro])
    partition.weights[micro], partition.owners[micro] = weight, cluster
    partition.scatters[micro] = stream.reaches[micro] = 0.0
    inherit(stream.normal, micro, neighbour, stream.arrival.id)
    # Members stay in rising order, as `regroup` leaves them, so sums are the same after a restore.
    members, starts = partition.members, partition.starts
    for place in range(micro, starts[cluster + 1], -1):
        members[place] = members[place - 1]
    members[starts[cluster + 1]] = micro
    for later in range(cluster + 1, partition.count + 1):
        starts[later] += 1


@kernel
def compress(stream: Stream, size: int) -> None:
    """Merge micro-clusters within their clusters, by Ward's cost, until `size` are left."""
    partition, importance, costs = stream.partition, stream.importance, stream.merge_costs
    forget_costs(costs)
    _weigh_importance(partition, stream.normal, importance)
    left = partition.size
    while left > size:
        micro = smallest(costs, partition.size)
        if costs[micro] == HUGE:
            break
        owner = partition.owners[micro]
        fellows = partition.members, int(partition.starts[owner]), int(partition.starts[owner + 1])
        partner = confirmed_partner(partition, importance, costs, micro, fellows)
        if partner == NONE:
            continue
        if importance[partner] > importance[micro]:
            micro, partner = partner, micro
        merge_points(partition, micro, partner)
        merge_history(stream.normal, micro, partner)
        apart = math.sqrt(gap(EUCLIDEAN, stream.anchors[micro], stream.anchors[partner]))
        reach = (apart + math.sqrt(stream.reaches[partner])) ** 2
        stream.reaches[micro] = max(stream.reaches[micro], reach)
        importance[micro] += importance[partner]
        importance[partner], costs[partner] = 0.0, HUGE
        left -= 1
    _close_ranks(stream)


@kernel
def _weigh_importance(partition: Partition, normal: Normal, importance: Floats) -> None:
    all_weight = all_hits = 0.0
    for micro in range(partition.size):
        history = normal.history[micro]
        importance[micro] = history.recent_hits + history.ripening_hits + history.new_hits
        all_hits += importance[micro]
        all_weight += partition.weights[micro]
    for micro in range(partition.size):
        recent_share = importance[micro] / all_hits if all_hits else 0.0
        share = partition.weights[micro] / all_weight + _RECENT_IMPORTANCE * recent_share
        importance[micro] = max(share, 1e-100)


@inline
def forget_costs(costs: Floats) -> None:
    """Zero is a true lower bound on the cost of any point's cheapest merge."""
    for point in range(len(costs)):
        costs[point] = 0.0


@kernel
def confirmed_partner(
    partition: Partition, weights: Floats, costs: Floats, point: int, candidates: Run
) -> int:
    """The partner for `point`, whose bound is the least, if its merge is the cheapest of all.

    Otherwise raises the bound and returns NONE. Merges never lower another pair's cost, so bounds
    stay true. Candidates without weight are gone.
    """
    points, gaps = partition.points, partition.gaps
    measure(partition.metric, points[point], points, candidates, points.shape[1], gaps)
    order, start, stop = candidates
    weight, weights[point] = weights[point], 0.0  # It is not its own candidate.
    for at in range(start, stop, LANES):
        theirs = load_picked(weights, order, at)
        wards = load(gaps, at - start) * (theirs / (theirs + weight)) * weight
        store(where_less(splat(0.0), theirs, wards, splat(HUGE)), gaps, at - start)
    cheapest = smallest(gaps, stop - start)
    bound, costs[point], weights[point] = costs[point], gaps[cheapest], weight
    return int(order[start + cheapest]) if costs[point] <= bound < HUGE else NONE


@kernel
def merge_points(partition: Partition, kept: int, absorbed: int) -> None:
    points, weights = partition.points, partition.weights
    added = absorb(
        partition.metric, points[kept], weights[kept], points[absorbed], weights[absorbed]
    )
    partition.scatters[kept] += partition.scatters[absorbed] + added
    weights[kept] += weights[absorbed]
    weights[absorbed] = 0.0


@kernel
def _close_ranks(stream: Stream) -> None:
    partition, size = stream.partition, 0
    for micro in range(partition.size):
        if partition.weights[micro] > 0:
            copy_row(partition.points[micro], partition.points[size])
            partition.weights[size] = partition.weights[micro]
            partition.scatters[size] = partition.scatters[micro]
            partition.owners[size] = partition.owners[micro]
            copy_row(stream.anchors[micro], stream.anchors[size])
            stream.reaches[size] = stream.reaches[micro]
            move_history(stream.normal, micro, size)
            size += 1
    partition.size = size
    regroup(partition)
