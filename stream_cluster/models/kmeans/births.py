"""Noticing a group that begins in mid-stream, such as a new topic, under an automatic k.

Choosing k again would find it only once it had a fair share of all the events. But its first
events lie far from every centre, so they open micro-clusters. When a few young micro-clusters lie
together, well away from the centres and where few events came before, they become a cluster.
"""

import math

from stream_cluster.common.arrays import Floats, Indices
from stream_cluster.compiled import entry, inline, kernel
from stream_cluster.models.kmeans.clustering import (
    nearest_centre,
    place_centre,
    regroup,
)
from stream_cluster.models.kmeans.geometry import (
    average,
    copy_onto_sphere,
    copy_row,
    gap,
    rounding_error,
    scatter_about,
)
from stream_cluster.models.kmeans.schedule import (
    LONGEST_INTERVAL,
    USUAL_EXCESS,
    solve_at_once,
    total_mass,
)
from stream_cluster.models.kmeans.state import KMeansState
from stream_cluster.models.metrics import COSINE

_FEWEST_EVENTS = 6
_YOUNG_SHARE = 1 / 3  # of the stream so far
_EARLIEST = 100  # events, before which every group is new
# Gaps, in mean squared errors:
_FAR = 1.0  # from a centre to an event that may belong to a new group
_APART = 0.4  # from a centre to the group's mean
_CHANCE = 40.0  # Over the dimensions, this is added to both: in few, ordinary events stray further.
_WIDEST = 2.0  # the group's variance


@inline
def watch_for_birth(state: KMeansState, micro: int, to_centre: float) -> None:
    """After an event has gone into `micro`, stop the stream if that completes a new group."""
    is_far = to_centre > _gap_limit(state, _FAR)
    may_be_new = is_far and not state.schedule.is_segmented and _is_young(state, micro)
    if may_be_new and _is_new_group(state, micro):
        state.schedule.newborn = micro
        solve_at_once(state)


@entry
def give_birth(state: KMeansState) -> None:
    """Make the new group the last cluster. There must be room for it."""
    clustering, mean, now = state.clustering, state.clustering.spare_row, state.arrival.id
    for micro in state.baseline.ranking.order[: _gather(state, state.schedule.newborn, mean)]:
        clustering.owners[micro] = clustering.count
    place_centre(clustering, clustering.count, mean)
    # Until it has grown, giving up its centre would be the cheapest swap of all.
    grown_after = min(now // 2, LONGEST_INTERVAL)
    if state.fading.half_life:
        grown_after = min(grown_after, int(2 * total_mass(state) / state.fading.unit))
    state.swaps.protected_until[clustering.count] = now + grown_after
    clustering.count += 1
    regroup(clustering)


@kernel
def _is_new_group(state: KMeansState, seed: int) -> bool:
    clustering, mean = state.clustering, state.clustering.spare_row
    if state.arrival.id < _EARLIEST or state.pinned:
        return False
    group: Indices = state.baseline.ranking.order[: _gather(state, seed, mean)]
    events = mass = scatter = 0.0
    for micro in group:
        history = state.baseline.history[micro]
        events += history.new_hits + history.pending_hits + history.recent_hits
        mass, scatter = mass + clustering.weights[micro], scatter + clustering.scatters[micro]
    if events < _FEWEST_EVENTS - 0.5:
        return False
    scatter += scatter_about(clustering.metric, clustering.points, group, clustering.weights, mean)
    nearest, apart = nearest_centre(clustering, state.held, mean)
    is_rounding = math.sqrt(apart) <= rounding_error(mean, state.held[nearest], True)
    # The mean of a few events has strayed from their group's by chance.
    is_apart = apart - scatter / mass / events > _gap_limit(state, _APART) and not is_rounding
    is_compact = scatter / mass <= max(_WIDEST * _error(state), apart / _CHANCE)
    return is_apart and is_compact and _older_weight(state, mean) < mass


@kernel
def _older_weight(state: KMeansState, mean: Floats) -> float:
    """Of the events that came to a group's place before it. With many, it is nothing new."""
    weight = 0.0
    for micro in range(state.clustering.size):
        if not _is_young(state, micro) and _would_join(state, micro, mean):
            weight += state.clustering.weights[micro]
    return weight


@inline
def _would_join(state: KMeansState, micro: int, mean: Floats) -> bool:
    clustering = state.clustering
    point, centre = clustering.points[micro], state.held[clustering.owners[micro]]
    return gap(clustering.metric, point, mean) < gap(clustering.metric, point, centre)


@kernel
def _gather(state: KMeansState, seed: int, mean: Floats) -> int:
    """Find the young micro-clusters that are nearer to each other than to their centres.

    Writes their mean, leaves them in the baseline's ranking, and returns their number.
    """
    clustering, group, count = state.clustering, state.baseline.ranking.order, 0
    metric, points = clustering.metric, clustering.points
    copy_row(points[seed], mean)
    for _ in range(2):
        count = 0
        for micro in range(clustering.size):
            if _is_young(state, micro) and _would_join(state, micro, mean):
                group[count] = micro
                count += 1
        average(points, group[:count], clustering.weights, mean)
        if metric >= COSINE:
            copy_onto_sphere(mean, mean)
        if count <= 1:
            break
    return count


@inline
def _is_young(state: KMeansState, micro: int) -> bool:
    age = state.arrival.id - state.baseline.history[micro].opened_at
    return bool(age <= min(_YOUNG_SHARE * state.arrival.id, LONGEST_INTERVAL / 2))


@inline
def _gap_limit(state: KMeansState, multiple: float) -> float:
    return (multiple + _CHANCE / state.clustering.dimensions) * _error(state)


@inline
def _error(state: KMeansState) -> float:
    """The mean squared error at the last solve."""
    return state.schedule.usual_gap / USUAL_EXCESS
