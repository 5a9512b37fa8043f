"""Leaving Lloyd's local optima: merge two clusters, and split a third with the freed centre."""

import math
from typing import Annotated, Any

import numpy as np

from stream_cluster.common.arrays import Flags, Floats, Indices, Matrix
from stream_cluster.compiled import NONE, Struct, kernel, zeros
from stream_cluster.models.kmeans.clustering import (
    Clustering,
    cluster_sse,
    costliest_member,
    lloyd,
    measure_all,
    members_of,
    nearest_centre,
    place_centre,
)
from stream_cluster.models.kmeans.geometry import (
    absorb,
    average,
    copy_row,
    gap,
    measure,
    merge_cost,
)

_ITERATIONS = 12  # of Lloyd's algorithm; the stream's next solve carries on from there
_FEWEST_ROUNDS = 3
_SPLIT_ROUNDS = 3
_HEAD = 24  # leading dimensions
_PROMISING = 0.15  # a split that wins back this share of a merge's cost is worth a trial
_WORTHWHILE = 0.999  # a trial must cut the SSE to this share, or ids would move for nothing
_DISTINCT = 100.0  # gap between two clusters, in variances of the one freed and the one split
_REAL_EVENTS = 4.0

OPTION = np.dtype(
    [
        ("gain", np.float64),  # from splitting this cluster
        ("variance", np.float64),
        ("cost", np.float64),  # of merging it with `partner`
        ("partner", np.int64),
        ("taken", np.int64),  # already part of a swap in this round
    ]
)


class Swaps(Struct):
    options: Annotated[Any, OPTION]
    event_weight: float
    point_costs: Floats
    halves: Matrix  # rows 2c and 2c + 1: the heavier and the lighter half of cluster c
    sides: Indices
    saved_means: Matrix
    saved_moved: Flags


def new_swaps(points: int, clusters: int, width: int, *, shared: bool) -> Swaps:
    swaps = Swaps(
        options=np.zeros(clusters, OPTION),
        halves=zeros((2 * clusters, width)),
        saved_means=zeros((0, width)),
    )
    swaps.lend("point_costs", "sides", rows=points, shared=shared)
    swaps.lend("saved_means", "saved_moved", rows=clusters, shared=shared)
    return swaps


@kernel
def solve(
    clustering: Clustering, swaps: Swaps, event_weight: float, trials: int, passes: int
) -> None:
    """Improve the centres where they stand, in about `passes` passes over the points.

    Swaps that are sure to pay come first. Promising ones are tried until `trials` have failed.
    """
    swaps.event_weight = event_weight
    iterations = min(1 + passes // _FEWEST_ROUNDS, _ITERATIONS)
    sse = lloyd(clustering, iterations, 0.0)
    _weigh_options(clustering, swaps)
    for _ in range(max(passes // iterations, _FEWEST_ROUNDS)):
        _save(clustering, swaps)
        sure = 0
        while _swap(clustering, swaps, 1 / _WORTHWHILE):
            sure += 1
        if sure:
            _move_to_costliest_points(clustering, swaps)
        may_try = trials > 0 and iterations > 2
        if not sure and not (may_try and _swap(clustering, swaps, _PROMISING)):
            return
        new_sse = lloyd(clustering, iterations, 0.0)
        if new_sse < sse * (1.0 if sure else _WORTHWHILE):
            sse = new_sse
            _weigh_options(clustering, swaps)
        else:
            _restore(clustering, swaps)
            sse = lloyd(clustering, 1, 0.0)
            trials -= 1


@kernel
def _weigh_options(clustering: Clustering, swaps: Swaps) -> None:
    means, masses, count = clustering.means, clustering.masses, clustering.count
    every, head = (clustering.every, 0, count), min(means.shape[1], _HEAD)
    for cluster in range(count):
        option = swaps.options[cluster]
        option.taken = False
        option.gain = _split(clustering, swaps, cluster)
        option.variance = cluster_sse(clustering, cluster) / masses[cluster]
        option.cost, option.partner = math.inf, NONE
        measure(clustering.metric, means[cluster], means, every, head, clustering.gaps)
        for other in range(count):
            # The gap over the head rules out most partners.
            ward = masses[cluster] * (masses[other] / (masses[other] + masses[cluster]))
            if other != cluster and ward * clustering.gaps[other] < option.cost:
                cost = ward * gap(clustering.metric, means[cluster], means[other])
                if cost < option.cost:
                    option.cost, option.partner = cost, other


@kernel
def _split(clustering: Clustering, swaps: Swaps, cluster: int) -> float:
    """Run 2-means from the cluster's mean and its costliest member; return the SSE saved."""
    members, metric = members_of(clustering, cluster), clustering.metric
    if len(members) < 2:
        return 0.0
    first, second = swaps.halves[2 * cluster], swaps.halves[2 * cluster + 1]
    copy_row(clustering.means[cluster], first)
    copy_row(clustering.points[costliest_member(clustering, cluster)[0]], second)
    points, weights, sides = clustering.points, clustering.weights, swaps.sides[: len(members)]
    for _ in range(_SPLIT_ROUNDS):
        near, far = 0, len(members)  # `sides` fills from both ends
        for member in members:
            is_near = gap(metric, points[member], first) <= gap(metric, points[member], second)
            sides[near] = sides[far - 1] = member
            near, far = near + is_near, far - (not is_near)
        near_mass = average(points, sides[:near], weights, first)
        far_mass = average(points, sides[far:], weights, second)
        if near_mass == 0 or far_mass == 0:
            return 0.0
    gain = merge_cost(metric, first, near_mass, second, far_mass)
    if far_mass > near_mass:
        copy_row(second, first)
        average(points, sides[:near], weights, second)
    return gain


@kernel
def _swap(clustering: Clustering, swaps: Swaps, payback: float) -> bool:
    """Make the best swap left, if its gain is more than `payback` times its cost."""
    options, divided, gain = swaps.options, NONE, 0.0
    for cluster in range(clustering.count):
        if not options[cluster].taken and options[cluster].gain > gain:
            divided, gain = cluster, options[cluster].gain
    if divided == NONE:
        return False
    freed = _free_centre(clustering, swaps, divided, gain / payback)
    if freed == NONE:
        return False
    place_centre(clustering, divided, swaps.halves[2 * divided])
    place_centre(clustering, freed, swaps.halves[2 * divided + 1])
    options[divided].taken = True
    options[divided].gain = 0.0  # If this swap fails, the next trial splits another cluster.
    return True


@kernel
def _move_to_costliest_points(clustering: Clustering, swaps: Swaps) -> None:
    """Move centres straight to the costliest points, for as long as that is sure to pay.

    A cluster that holds many groups would otherwise shed only one in each round.
    """
    points, costs = clustering.points, swaps.point_costs
    for point in range(clustering.size):
        costs[point] = clustering.weights[point] * nearest_centre(clustering, points[point])[1]
    while True:
        costliest = 0
        for point in range(clustering.size):
            costliest = point if costs[point] > costs[costliest] else costliest
        freed = _free_centre(clustering, swaps, clustering.owners[costliest], costs[costliest])
        if freed == NONE:
            return
        place_centre(clustering, freed, points[costliest])
        measure_all(clustering, points[costliest], points, clustering.size)
        for point in range(clustering.size):
            costs[point] = min(costs[point], clustering.weights[point] * clustering.gaps[point])


@kernel
def _free_centre(clustering: Clustering, swaps: Swaps, divided: int, budget: float) -> int:
    """Merge the cheapest pair that costs under `budget`; return the centre it frees, or NONE."""
    options, means, masses = swaps.options, clustering.means, clustering.masses
    freed = NONE
    for cluster in range(clustering.count):
        if options[cluster].cost < budget and _can_free(clustering, swaps, cluster, divided):
            # A real cluster far from the rest keeps its centre, however rare it has become.
            apart = gap(clustering.metric, means[cluster], means[options[cluster].partner])
            is_real = masses[cluster] >= _REAL_EVENTS * swaps.event_weight
            variance = max(options[cluster].variance, options[divided].variance)
            if not (is_real and apart > _DISTINCT * variance):
                freed, budget = cluster, options[cluster].cost
    if freed != NONE:
        kept = options[freed].partner
        absorb(clustering.metric, means[kept], masses[kept], means[freed], masses[freed])
        place_centre(clustering, kept, means[kept])
        clustering.moved[freed] = options[freed].taken = options[kept].taken = True
    return freed


@kernel
def _can_free(clustering: Clustering, swaps: Swaps, cluster: int, divided: int) -> bool:
    """The lighter of a pair gives up its centre, so that most events keep their label."""
    partner = swaps.options[cluster].partner
    if divided == cluster or divided == partner:  # noqa: SIM109
        return False
    if swaps.options[cluster].taken or swaps.options[partner].taken:
        return False
    return bool(clustering.masses[cluster] <= clustering.masses[partner])


@kernel
def _save(clustering: Clustering, swaps: Swaps) -> None:
    for cluster in range(clustering.count):
        copy_row(clustering.means[cluster], swaps.saved_means[cluster])
        swaps.saved_moved[cluster] = clustering.moved[cluster]


@kernel
def _restore(clustering: Clustering, swaps: Swaps) -> None:
    for cluster in range(clustering.count):
        place_centre(clustering, cluster, swaps.saved_means[cluster])
        clustering.moved[cluster] = swaps.saved_moved[cluster]
        swaps.options[cluster].taken = False
