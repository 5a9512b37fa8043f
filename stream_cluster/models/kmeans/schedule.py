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
_MOST_SPARE_SOLVES = 16  # A solve that could wait earns one, to be spent on a sudden outlier.
_PASS_WORK_PER_EVENT = 20_000  # multiplications
_STRAY_LIMIT = 50.0  # times the gap at which strays begin
_MICROS = 256
_AUTOMATIC_MICROS = 512
_MOST_AUTOMATIC_MICROS = 1440  # Choosing k takes time as their square.
_MICROS_PER_CLUSTER = 12
_MICROS_PER_LONG_CLUSTER = 4  # of over 32 dimensions, where more would resolve little
_EVENTS_PER_MICRO = 8


@entry
def plan_next_solve(state: KMeansState) -> None:
    schedule, now = state.schedule, state.arrival.id
    update_variance(state)
    mse = mean_error(state)
    if now < schedule.earliest:  # This one was urgent.
        schedule.spare_solves -= 1
    elif now - schedule.solved_at >= 2 * (schedule.earliest - schedule.solved_at):
        schedule.spare_solves = min(schedule.spare_solves + 1, _MOST_SPARE_SOLVES)
    # The next must wait until enough events have paid for it, and longer in an older stream.
    wait = max(pass_work(state) // _PASS_WORK_PER_EVENT, min(now // 128, 1024), 8)
    schedule.solved_at, schedule.earliest = now, now + wait
    schedule.latest = now + max(_interval(now), 4 * wait)
    schedule.stale_unit = state.fading.unit * math.sqrt(2)  # after half of a half-life
    schedule.usual_gap = USUAL_EXCESS * mse
    schedule.surprise = 0.0
    schedule.most_surprise = mse * max(_SURPRISE_SHARE * _mass(state), 10 * state.fading.unit)
    schedule.urgent_surprise = 3 * schedule.most_surprise if schedule.spare_solves > 0 else math.inf


@inline
def solve_at_once(state: KMeansState) -> None:
    state.schedule.earliest = state.schedule.latest = 0


@inline
def is_solve_due(state: KMeansState) -> bool:
    schedule, now = state.schedule, state.arrival.id
    if schedule.surprise > schedule.most_surprise or state.fading.unit > schedule.stale_unit:
        return now >= schedule.earliest or schedule.surprise > schedule.urgent_surprise
    return now >= schedule.latest


@entry
def fit_budget(state: KMeansState) -> int:
    """Compress the summary to its budget, and set the room for new micro-clusters.

    Returns the most room that it will ever need with this many clusters.
    """
    clustering, schedule, now = state.clustering, state.schedule, state.arrival.id
    per_cluster = _MICROS_PER_CLUSTER if state.width <= 32 else _MICROS_PER_LONG_CLUSTER
    full = max(_AUTOMATIC_MICROS if state.automatic else _MICROS, per_cluster * clustering.count)
    if state.automatic:
        full = min(full, _MOST_AUTOMATIC_MICROS)
    # A model that has outgrown the smallest arrays may as well use those that it has.
    least = min(per_cluster * clustering.count, 128) if now >= 200 else 0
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
    return full * 5 // 4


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
