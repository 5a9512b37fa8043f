"""The summary of the stream: open a micro-cluster for a far event, and merge the cheapest pairs.

Under a half-life, old weights stay as they are, and new events weigh more and more.
"""

import math

from stream_cluster.common.arrays import Floats
from stream_cluster.compiled import NONE, entry, inline, kernel
from stream_cluster.compiled.bits import bits_of
from stream_cluster.compiled.simd import HUGE, LANES, load, load_picked, splat, store, where_less
from stream_cluster.models.kmeans.baseline import (
    Baseline,
    inherit,
    merge_history,
    move_history,
    refresh_if_stale,
)
from stream_cluster.models.kmeans.clustering import Clustering, regroup
from stream_cluster.models.kmeans.geometry import (
    Picks,
    absorb,
    average,
    copy_row,
    gap,
    measure,
    move_toward,
    scatter_about,
    smallest,
)
from stream_cluster.models.kmeans.sites import insert_site, renew_site
from stream_cluster.models.kmeans.state import KMeansState
from stream_cluster.models.metrics import EUCLIDEAN, KL

# Weight that a micro-cluster's recent share of events has beside its share of all time. Without
# it, nothing new could survive in the summary of a very long stream.
_RECENT_IMPORTANCE = 0.25
_REMEMBERED = 0.5  # of a merge's last known cost is taken as a bound, so that few are sought anew
_HALF_LIVES_PER_EPOCH = 64
_LIGHTEST = 1e-150
_FRACTION_BITS = 52  # of a float. The rest tell when a weight passes a power of two.


@inline
def add_to_micro(
    state: KMeansState, point: Floats, place: int, to_micro: float, weight: float
) -> None:
    """`place` is among the members."""
    clustering = state.clustering
    micro = clustering.members[place]
    mean, held = clustering.points[micro], clustering.weights[micro]
    if clustering.metric == KL:
        clustering.scatters[micro] += absorb(KL, mean, held, point, weight)
    else:  # `absorb`, with the gap that is already known
        share = weight / (held + weight)
        clustering.scatters[micro] += held * share * to_micro
        move_toward(mean, point, share)
    clustering.weights[micro] = held + weight
    if bits_of(held + weight) >> _FRACTION_BITS > bits_of(held) >> _FRACTION_BITS:
        renew_site(state.sites, clustering, place)
    state.reaches[micro] = max(state.reaches[micro], gap(EUCLIDEAN, point, state.anchors[micro]))
    state.baseline.history[micro].new_hits += 1
    refresh_if_stale(state.baseline, clustering, micro, state.arrival.id)


@kernel
def open_micro(
    state: KMeansState, point: Floats, cluster: int, neighbour: int, weight: float
) -> None:
    clustering, micro = state.clustering, state.clustering.size
    if micro:
        refresh_if_stale(state.baseline, clustering, neighbour, state.arrival.id)
    clustering.size += 1
    copy_row(point, clustering.points[micro])
    copy_row(point, state.anchors[micro])
    clustering.weights[micro], clustering.owners[micro] = weight, cluster
    clustering.scatters[micro] = state.reaches[micro] = state.isolations[micro] = 0.0
    inherit(state.baseline, micro, neighbour, state.arrival.id)
    # Members stay in rising order, as `regroup` leaves them, so sums are the same after a restore.
    members, starts = clustering.members, clustering.starts
    for place in range(micro, starts[cluster + 1], -1):
        members[place] = members[place - 1]
    members[starts[cluster + 1]] = micro
    for later in range(cluster + 1, clustering.count + 1):
        starts[later] += 1
    insert_site(state.sites, clustering, starts[cluster + 1] - 1)


@kernel
def compress(state: KMeansState, size: int) -> None:
    """Merge micro-clusters within their clusters, by Ward's cost, until `size` are left."""
    clustering, importance, costs = state.clustering, state.importance, state.merge_costs
    _weigh_importance(clustering, state.baseline, importance)
    for micro in range(clustering.size):
        costs[micro] = _REMEMBERED * state.isolations[micro] * importance[micro]
    left = clustering.size
    while left > size:
        micro = smallest(costs, clustering.size)
        if costs[micro] == HUGE:
            break
        owner = clustering.owners[micro]
        same_cluster = (
            clustering.members,
            int(clustering.starts[owner]),
            int(clustering.starts[owner + 1]),
        )
        partner = confirmed_partner(clustering, importance, costs, micro, same_cluster)
        if partner == NONE:
            continue
        if importance[partner] > importance[micro]:
            micro, partner = partner, micro
        merge_points(clustering, micro, partner)
        merge_history(state.baseline, micro, partner)
        apart = math.sqrt(gap(EUCLIDEAN, state.anchors[micro], state.anchors[partner]))
        reach = (apart + math.sqrt(state.reaches[partner])) ** 2
        state.reaches[micro] = max(state.reaches[micro], reach)
        importance[micro] += importance[partner]
        importance[partner], costs[partner] = 0.0, HUGE
        left -= 1
    _drop_merged(state)


@kernel
def _weigh_importance(clustering: Clustering, baseline: Baseline, importance: Floats) -> None:
    all_weight = all_hits = 0.0
    for micro in range(clustering.size):
        history = baseline.history[micro]
        importance[micro] = history.recent_hits + history.pending_hits + history.new_hits
        all_hits += importance[micro]
        all_weight += clustering.weights[micro]
    for micro in range(clustering.size):
        recent_share = importance[micro] / all_hits if all_hits else 0.0
        share = clustering.weights[micro] / all_weight + _RECENT_IMPORTANCE * recent_share
        importance[micro] = max(share, 1e-100)


@kernel
def confirmed_partner(
    clustering: Clustering, weights: Floats, costs: Floats, point: int, candidates: Picks
) -> int:
    """The partner for `point`, whose bound is the least, if its merge is the cheapest of all.

    Otherwise raises the bound and returns NONE. Merges never lower another pair's cost, so bounds
    stay true. Candidates without weight are gone.
    """
    points, gaps = clustering.points, clustering.gaps
    measure(clustering.metric, points[point], points, candidates, gaps)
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
def merge_points(clustering: Clustering, kept: int, absorbed: int) -> None:
    points, weights = clustering.points, clustering.weights
    added = absorb(
        clustering.metric, points[kept], weights[kept], points[absorbed], weights[absorbed]
    )
    clustering.scatters[kept] += clustering.scatters[absorbed] + added
    weights[kept] += weights[absorbed]
    weights[absorbed] = 0.0


@kernel
def _drop_merged(state: KMeansState) -> None:
    clustering, size = state.clustering, 0
    for micro in range(clustering.size):
        if clustering.weights[micro] > 0:
            copy_row(clustering.points[micro], clustering.points[size])
            clustering.weights[size] = clustering.weights[micro]
            clustering.scatters[size] = clustering.scatters[micro]
            clustering.owners[size] = clustering.owners[micro]
            copy_row(state.anchors[micro], state.anchors[size])
            state.reaches[size] = state.reaches[micro]
            cost = state.merge_costs[micro]
            state.isolations[size] = cost / state.importance[micro] if cost < HUGE else 0.0
            move_history(state.baseline, micro, size)
            size += 1
    clustering.size = size
    regroup(clustering)


@kernel
def update_variance(state: KMeansState) -> None:
    clustering = state.clustering
    mean, every = clustering.spare_row, clustering.every[: clustering.size]
    mass = average(clustering.points, every, clustering.weights, mean)
    scatter = scatter_about(clustering.metric, clustering.points, every, clustering.weights, mean)
    for micro in every:
        scatter += clustering.scatters[micro]
    # Fading can leave next to nothing, and everything would then look wild.
    floor = state.variance if state.fading.half_life else 0.0
    state.variance = max(floor, scatter / mass if mass else 0.0)


@kernel
def fade(state: KMeansState, time: float) -> float:
    """Advance the clock, and return the weight of an event at `time`."""
    fading = state.fading
    if fading.clock == -math.inf:
        fading.epoch = time
    fading.clock = max(fading.clock, time)
    elapsed = (fading.clock - fading.epoch) / fading.half_life
    if elapsed > _HALF_LIVES_PER_EPOCH:
        rescale(state, 2.0**-elapsed)
        fading.epoch = fading.clock
    weight = 2.0 ** ((time - fading.epoch) / fading.half_life)
    if time == fading.clock:
        fading.unit = weight
    return weight  # type: ignore[no-any-return]


@entry
def rescale(state: KMeansState, factor: float) -> None:
    """Multiply all weights by `factor`, without letting any vanish."""
    clustering, schedule = state.clustering, state.schedule
    for cluster in range(clustering.count):
        clustering.masses[cluster] = 0.0
    for micro in range(clustering.size):
        scale = max(factor, _LIGHTEST / clustering.weights[micro])
        clustering.weights[micro] *= scale
        clustering.scatters[micro] *= scale
        clustering.masses[clustering.owners[micro]] += clustering.weights[micro]
    schedule.block_weight *= factor
    schedule.surprise *= factor
    schedule.most_surprise *= factor
    schedule.stale_unit *= factor
