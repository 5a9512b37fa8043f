"""When the stream next stops for upkeep, and how large its summary may grow until then."""

import math

from stream_cluster.compiled import entry, inline, kernel
from stream_cluster.models.kmeans.clustering import gaps_to_owners
from stream_cluster.models.kmeans.geometry import sort_roughly
from stream_cluster.models.kmeans.state import KMeansState
from stream_cluster.models.kmeans.summary import compress, update_variance

LONGEST_INTERVAL = 65_536
USUAL_EXCESS = 1.5  # arrival errors up to this many times the mean are no surprise

_SHORTEST_INTERVAL = 128
_SURPRISE_SHARE = 0.01  # of the SSE, in surprises, brings the next solve forward
_URGENT = 10.0  # times that share brings it at once
_PASS_WORK_PER_EVENT = 20_000  # multiplications
_STRAY_LIMIT = 50.0  # times the gap at which strays begin
_AUTOMATIC_MICROS = 512
_MOST_AUTOMATIC_MICROS = 1440  # Choosing k takes time as their square.
_EVENTS_PER_MICRO = 8


@entry
def plan_next_solve(state: KMeansState) -> None:
    schedule, now = state.schedule, state.arrival.id
    update_variance(state)
    mse = mean_error(state)
    # The next waits until enough events have paid for it, and longer in an older stream.
    wait = max(_least_wait(state), 4 * state.clustering.count, min(now // 32, 4096))
    schedule.solved_at, schedule.earliest = now, now + wait
    schedule.latest = now + max(_interval(now), 4 * _least_wait(state), wait)
    schedule.stale_unit = state.fading.unit * math.sqrt(2)  # after half of a half-life
    schedule.usual_gap = USUAL_EXCESS * mse
    schedule.surprise = 0.0
    schedule.most_surprise = mse * max(_SURPRISE_SHARE * _mass(state), 10 * state.fading.unit)


@inline
def solve_at_once(state: KMeansState) -> None:
    state.schedule.earliest = state.schedule.latest = 0


@inline
def is_solve_due(state: KMeansState) -> bool:
    schedule, now = state.schedule, state.arrival.id
    if schedule.surprise > schedule.most_surprise or state.fading.unit > schedule.stale_unit:
        is_urgent = schedule.surprise > _URGENT * schedule.most_surprise
        if is_urgent and now >= schedule.solved_at + _least_wait(state):
            return True
        return now >= schedule.earliest
    return now >= schedule.latest


@entry
def is_solve_wanted(state: KMeansState) -> bool:
    """At a stop, which may be for room alone. An automatic k uses any that it can pay for."""
    return is_solve_due(state) or (state.automatic and state.arrival.id >= state.schedule.earliest)


@entry
def fit_budget(state: KMeansState) -> int:
    """Compress the summary to its budget, and set the room for new micro-clusters.

    Returns the most room that it will ever need with this many clusters.
    """
    clustering, schedule, now = state.clustering, state.schedule, state.arrival.id
    full = _full_size(state)
    # A model that has outgrown the smallest arrays may as well use those that it has.
    least = min(full // 2, 12 * clustering.count, 128) if now >= 200 else 0
    budget = min(full, max(now // _EVENTS_PER_MICRO, least, 3 * clustering.count, 24))
    was_full = clustering.size >= schedule.room
    if clustering.size > budget:
        compress(state, budget)
    # Open micro-clusters at the pace that fills the spare room about once between solves.
    if was_full and now - schedule.opened_since < _interval(now) / 2 and clustering.size:
        state.opening_gap = max(state.opening_gap * 1.5, _typical_variance(state))
    elif not was_full and now - schedule.opened_since >= _interval(now) / 2:
        state.opening_gap *= 0.6
    schedule.opened_since = now
    schedule.room = budget + max(budget // 4, min(budget, 64))
    return full + max(full // 4, 64)


@inline
def _full_size(state: KMeansState) -> int:
    """Of the summary. Long rows get fewer micro-clusters: each costs more, and resolves less."""
    count, is_short = state.clustering.count, state.width <= 32
    if state.automatic:
        return min(max(_AUTOMATIC_MICROS, (12 if is_short else 4) * count), _MOST_AUTOMATIC_MICROS)
    return 224 + 4 * count if is_short else 104 + 3 * count


@entry
def mean_error(state: KMeansState) -> float:
    """A stray's error counts only up to a limit, or one wild row would hide every later change."""
    clustering, limit, sse = state.clustering, _STRAY_LIMIT * state.schedule.stray_gap, 0.0
    gaps_to_owners(clustering, clustering.gaps)
    for micro in range(clustering.size):
        sse += clustering.weights[micro] * min(clustering.gaps[micro], limit)
        sse += min(clustering.scatters[micro], clustering.weights[micro] * limit)
    return sse / (_mass(state) or 1.0)


@inline
def pass_work(state: KMeansState) -> int:
    """The multiplications in one pass of Lloyd's algorithm over the summary."""
    return state.clustering.size * state.clustering.count * state.width


@inline
def _least_wait(state: KMeansState) -> int:
    """Under a short half-life the SSE is so small that every event could be urgent."""
    return max(pass_work(state) // _PASS_WORK_PER_EVENT, 16 if state.fading.half_life else 1)


@inline
def _interval(now: int) -> int:
    return min(max(now // 3, _SHORTEST_INTERVAL), LONGEST_INTERVAL)


@kernel
def _mass(state: KMeansState) -> float:
    mass = 0.0
    for cluster in range(state.clustering.count):
        mass += state.clustering.masses[cluster]
    return mass


@kernel
def _typical_variance(state: KMeansState) -> float:
    """About the median of the micro-clusters'."""
    clustering = state.clustering
    variances = clustering.gaps[: clustering.size]
    for micro in range(clustering.size):
        variances[micro] = clustering.scatters[micro] / clustering.weights[micro]
    sort_roughly(state.baseline.ranking, variances)
    return float(variances[state.baseline.ranking.order[clustering.size // 2]])
