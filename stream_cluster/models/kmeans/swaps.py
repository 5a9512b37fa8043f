"""Leaving Lloyd's local optima by moving one centre far.

A swap merges two clusters, and splits one with the freed centre. A jump puts a centre on a costly
point whether or not that looks promising, as in Fränti's random swap.
"""

import math
from typing import Annotated, Any

import numpy as np

from stream_cluster.common.arrays import Flags, Floats, Indices, Ints, Matrix
from stream_cluster.compiled import NONE, Struct, entry, inline, kernel, zeros
from stream_cluster.compiled.simd import padded
from stream_cluster.models.kmeans.bounds import GROUP_SIZE, compute_bounds, is_void, least_gap, void
from stream_cluster.models.kmeans.clustering import (
    Clustering,
    cluster_sse,
    costliest_member,
    gaps_to_owners,
    lloyd,
    measure_all,
    members_of,
    place_centre,
    regroup,
    total_sse,
)
from stream_cluster.models.kmeans.geometry import (
    absorb,
    average,
    copy_row,
    gap,
    merge_cost,
    smallest,
)
from stream_cluster.models.metrics import KL

_ITERATIONS = 8  # of Lloyd's algorithm; the stream's next solve carries on from there
_FEWEST_ROUNDS = 3
_SPLIT_ROUNDS = 3
_PROMISING = 0.15  # a split that wins back this share of a merge's cost is worth a trial
_WORTHWHILE = 0.999  # a trial must cut the SSE to this share, or ids would move for nothing
_DISTINCT = 100.0  # gap between two clusters, in variances of the one freed and the one split
_REAL_EVENTS = 4.0
_STEPS = (0.7548776662466927, 0.5698402909980532)  # Their multiples fill a square evenly.

OPTION = np.dtype(
    [
        ("gain", np.float64),  # from splitting this cluster
        ("variance", np.float64),
        ("cost", np.float64),  # of merging it with `partner`
        ("partner", np.int64),
        ("isolation", np.float64),  # the gap to `partner`; 0 for a cluster of a few events
        ("taken", np.int64),  # already part of a swap in this round
    ]
)


class Swaps(Struct):
    options: Annotated[Any, OPTION]
    protected_until: Ints  # the event before which a newborn cluster keeps its centre
    now: int
    event_weight: float
    point_costs: Floats
    halves: Matrix  # rows 2c and 2c + 1: the heavier and the lighter half of cluster c
    sides: Indices
    saved_means: Matrix
    saved_moved: Flags
    saved_masses: Floats
    saved_owners: Indices


def new_swaps(points: int, clusters: int, width: int, *, shared: bool) -> Swaps:
    swaps = Swaps(
        options=np.zeros(clusters, OPTION),
        protected_until=np.zeros(clusters, np.int64),
        halves=zeros((2 * clusters, width)),
        saved_means=zeros((0, width)),
    )
    swaps.lend("point_costs", "sides", "saved_owners", rows=points, shared=shared)
    swaps.lend("saved_means", rows=padded(clusters), shared=shared)  # Searches read whole lanes.
    swaps.lend("saved_moved", "saved_masses", rows=clusters, shared=shared)
    return swaps


@kernel
def solve(
    clustering: Clustering,
    swaps: Swaps,
    event_weight: float,
    trials: int,
    jumps: tuple[int, int],
    passes: int,
) -> None:
    """Improve the centres where they stand, in about `passes` passes over the points.

    Swaps that are sure to pay come first. Promising ones are tried until `trials` have failed.
    Then come the jumps. `jumps` is a range of numbers that starts at the present event's id, and
    each number stands in for a random draw of a centre and a point.
    """
    swaps.now, swaps.event_weight = jumps[0], event_weight
    iterations = min(1 + passes // _FEWEST_ROUNDS, _ITERATIONS)
    sse = lloyd(clustering, iterations, 0.0, math.inf)
    _weigh_options(clustering, swaps)
    for _ in range(max(passes // iterations, _FEWEST_ROUNDS)):
        _save(clustering, swaps)
        sure = 0
        while _swap(clustering, swaps, 1 / _WORTHWHILE):
            sure += 1
        may_try = trials > 0 and iterations > 2
        if not sure and not (may_try and _swap(clustering, swaps, _PROMISING)):
            break
        new_sse = lloyd(clustering, iterations, 0.0, sse)
        if new_sse < sse * (1.0 if sure else _WORTHWHILE):
            sse = new_sse
            _weigh_options(clustering, swaps)
        else:
            _restore(clustering, swaps)
            trials -= 1
    if iterations > 2 and clustering.count > 1:
        for number in range(jumps[0], jumps[1]):
            sse = _try_jump(clustering, swaps, number, iterations, sse)


@kernel
def _try_jump(
    clustering: Clustering, swaps: Swaps, number: int, iterations: int, sse: float
) -> float:
    """Move a centre onto a point, and keep the outcome if it is better. Returns the SSE."""
    target = _point_by_cost(clustering, swaps, number * _STEPS[0] % 1)
    jumper, divided = int(number * _STEPS[1] % 1 * clustering.count), clustering.owners[target]
    if _must_stay(swaps, jumper, divided):
        return sse
    _save(clustering, swaps)
    place_centre(clustering, jumper, clustering.points[target])
    return _keep_if_better(clustering, swaps, divided, iterations, sse)


@entry
def try_centres(clustering: Clustering, swaps: Swaps, centres: Matrix) -> None:
    """Just after a solve, put all the centres elsewhere, and keep the outcome if it is better."""
    sse, widest = total_sse(clustering), 0
    _save(clustering, swaps)
    for cluster in range(clustering.count):
        place_centre(clustering, cluster, centres[cluster])
        if swaps.options[cluster].gain > swaps.options[widest].gain:
            widest = cluster
    _keep_if_better(clustering, swaps, widest, _ITERATIONS, sse)


@kernel
def _keep_if_better(
    clustering: Clustering, swaps: Swaps, divided: int, iterations: int, sse: float
) -> float:
    """Go back to the saved centres, unless these lead to a lower SSE. Returns the SSE."""
    new_sse = lloyd(clustering, iterations, 0.0, sse)
    if not (new_sse < sse * _WORTHWHILE and _keeps_distinct(clustering, swaps, divided)):
        _restore(clustering, swaps)
        return sse
    _match_ids(clustering, swaps)
    sse = lloyd(clustering, iterations, 0.0, math.inf)
    _weigh_options(clustering, swaps)
    return sse


@kernel
def _point_by_cost(clustering: Clustering, swaps: Swaps, share: float) -> int:
    """The point at which the running sum of costs passes `share` of the total."""
    gaps_to_owners(clustering, swaps.point_costs)
    total = 0.0
    for point in range(clustering.size):
        total += clustering.weights[point] * swaps.point_costs[point]
        swaps.point_costs[point] = total
    point = 0
    while swaps.point_costs[point] < share * total:
        point += 1
    return point


@kernel
def _keeps_distinct(clustering: Clustering, swaps: Swaps, divided: int) -> bool:
    """Whether each distinct cluster from before a jump still has a centre near it."""
    for cluster in range(clustering.count):
        if _is_distinct(swaps, cluster, divided):
            measure_all(clustering, swaps.saved_means[cluster], clustering.means, clustering.count)
            nearest = clustering.gaps[smallest(clustering.gaps, clustering.count)]
            if nearest > swaps.options[cluster].isolation / _DISTINCT:
                return False
    return True


@kernel
def _match_ids(clustering: Clustering, swaps: Swaps) -> None:
    """Exchange centres after a jump, so that most events keep their label."""
    metric, means, old = clustering.metric, clustering.means, swaps.saved_means
    for a in range(clustering.count):
        for b in range(clustering.count):
            mass_a, mass_b = swaps.saved_masses[a], swaps.saved_masses[b]
            kept = mass_a * gap(metric, old[a], means[a]) + mass_b * gap(metric, old[b], means[b])
            exchanged = mass_a * gap(metric, old[a], means[b])
            exchanged += mass_b * gap(metric, old[b], means[a])
            if exchanged < kept:
                copy_row(means[a], clustering.spare_row)
                place_centre(clustering, a, means[b])
                place_centre(clustering, b, clustering.spare_row)
    for cluster in range(clustering.count):
        measure_all(clustering, means[cluster], old, clustering.count)
        has_moved = smallest(clustering.gaps, clustering.count) != cluster
        clustering.moved[cluster] = swaps.saved_moved[cluster] or has_moved


@kernel
def _weigh_options(clustering: Clustering, swaps: Swaps) -> None:
    means, masses = clustering.means, clustering.masses[: clustering.count]
    void(clustering.bounds)  # They are borrowed for the means, which are not always the centres.
    for cluster in range(len(masses)):
        if cluster % GROUP_SIZE == 0 and clustering.metric != KL:
            group = means[cluster : min(cluster + GROUP_SIZE, len(masses))]
            compute_bounds(clustering.bounds, group, means, masses)
        option = swaps.options[cluster]
        option.taken = False
        option.gain = _split(clustering, swaps, cluster)
        option.variance = cluster_sse(clustering, cluster) / masses[cluster]
        option.partner, option.cost = _cheapest_merge(clustering, cluster)
        option.isolation = 0.0
        if option.partner != NONE and masses[cluster] >= _REAL_EVENTS * swaps.event_weight:
            option.isolation = gap(clustering.metric, means[cluster], means[option.partner])
    void(clustering.bounds)


@inline
def _cheapest_merge(clustering: Clustering, cluster: int) -> tuple[int, float]:
    """The partner and Ward's cost. The bounds, if there are any, rule out most partners."""
    means, masses, bounds = clustering.means, clustering.masses, clustering.bounds
    partner, cheapest = NONE, math.inf
    for other in range(clustering.count):
        ward = masses[cluster] * (masses[other] / (masses[other] + masses[cluster]))
        least = 0.0 if is_void(bounds) else least_gap(bounds, other, cluster % GROUP_SIZE)
        if other != cluster and ward * least < cheapest:
            cost = ward * gap(clustering.metric, means[cluster], means[other])
            if cost < cheapest:
                partner, cheapest = other, cost
    return partner, cheapest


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
            sides[near] = sides[far - 1] = member  # to both ends, which spares a branch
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
def _free_centre(clustering: Clustering, swaps: Swaps, divided: int, budget: float) -> int:
    """Merge the cheapest pair that costs under `budget`; return the centre it frees, or NONE."""
    options, means, masses = swaps.options, clustering.means, clustering.masses
    freed = NONE
    for cluster in range(clustering.count):
        if options[cluster].cost < budget and _can_free(clustering, swaps, cluster, divided):
            cost = options[cluster].cost
            if options[cluster].partner == divided:  # Its events go to a half, not to the whole.
                halves, metric = swaps.halves[2 * divided :], clustering.metric
                to_half = min(
                    gap(metric, means[cluster], halves[0]), gap(metric, means[cluster], halves[1])
                )
                cost = max(cost, masses[cluster] * to_half)
            if cost < budget:
                freed, budget = cluster, cost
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
    if divided == cluster or _must_stay(swaps, cluster, divided):
        return False
    if swaps.options[cluster].taken or swaps.options[partner].taken:
        return False
    return bool(clustering.masses[cluster] <= clustering.masses[partner])


@inline
def _must_stay(swaps: Swaps, cluster: int, divided: int) -> bool:
    is_newborn = swaps.now < swaps.protected_until[cluster] and swaps.options[cluster].isolation > 0
    return is_newborn or _is_distinct(swaps, cluster, divided)


@kernel
def _is_distinct(swaps: Swaps, cluster: int, divided: int) -> bool:
    """A real cluster far from the rest keeps its centre, however rare it has become."""
    variance = max(swaps.options[cluster].variance, swaps.options[divided].variance)
    return bool(swaps.options[cluster].isolation > _DISTINCT * variance)


@kernel
def _save(clustering: Clustering, swaps: Swaps) -> None:
    for cluster in range(clustering.count):
        copy_row(clustering.means[cluster], swaps.saved_means[cluster])
        swaps.saved_moved[cluster] = clustering.moved[cluster]
        swaps.saved_masses[cluster] = clustering.masses[cluster]
    for point in range(clustering.size):
        swaps.saved_owners[point] = clustering.owners[point]


@kernel
def _restore(clustering: Clustering, swaps: Swaps) -> None:
    for cluster in range(clustering.count):
        place_centre(clustering, cluster, swaps.saved_means[cluster])
        clustering.moved[cluster] = swaps.saved_moved[cluster]
        clustering.masses[cluster] = swaps.saved_masses[cluster]
        swaps.options[cluster].taken = False
    for point in range(clustering.size):
        clustering.owners[point] = swaps.saved_owners[point]
    regroup(clustering)
