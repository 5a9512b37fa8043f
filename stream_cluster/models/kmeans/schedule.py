"""When the stream next stops for upkeep, and how large its summary may grow until then."""

import math

from stream_cluster.compiled import entry, inline, kernel
from stream_cluster.models.kmeans.clustering import gaps_to_owners
from stream_cluster.models.kmeans.geometry import copy_row, sort_roughly
from stream_cluster.models.kmeans.sites import renew_sites
from stream_cluster.models.kmeans.state import KMeansState, update_centres
from stream_cluster.models.kmeans.summary import compress, update_variance

LONGEST_INTERVAL = 65_536
USUAL_EXCESS = 1.2  # arrival errors up to this many times the mean are no surprise

_SHORTEST_INTERVAL = 128
_SURPRISE_SHARE = 0.02  # of the SSE, in surprises, brings the next solve forward
_BLOCK_SHARE = 1 / 16  # of the stream's weight
_LONGEST_BLOCK = 2048  # events
# A solve is paid for once the events since the last have cost this many passes over the summary.
_PASSES_TO_PAY = 4
_EVENT_WORK = 2500  # multiplications, besides the search for its centre
_STOP_EVENTS = 128  # cost about as much as stopping at all
_STRAY_LIMIT = 50.0  # times the gap at which strays begin
_AUTOMATIC_MICROS = 512
_MOST_AUTOMATIC_MICROS = 1440  # Choosing k takes time as their square.
_EVENTS_PER_MICRO = 8


@entry
def plan_next_solve(state: KMeansState) -> None:
    schedule, now, count = state.schedule, state.arrival.id, state.clustering.count
    update_variance(state)
    mse = mean_error(state)
    paid_after = _PASSES_TO_PAY * pass_work(state) // (_EVENT_WORK + count * state.width)
    for_its_age = min(now // (32 if state.fading.half_life else 8), 4096)
    wait = max(min(paid_after, now), 4 * count, for_its_age)
    schedule.solved_at, schedule.earliest = now, now + wait
    schedule.latest = now + max(_interval(now), wait)
    schedule.stale_unit = state.fading.unit * math.sqrt(2)  # after half of a half-life
    schedule.usual_gap = USUAL_EXCESS * mse
    schedule.surprise = 0.0
    # Among many clusters of a few events each, every next event is a surprise.
    fewest_events = (10 + count * min(count, 64) / 32) * state.fading.unit
    schedule.most_surprise = mse * max(_SURPRISE_SHARE * total_mass(state), fewest_events)


@inline
def solve_at_once(state: KMeansState) -> None:
    state.schedule.earliest = state.schedule.latest = 0


@inline
def is_solve_due(state: KMeansState) -> bool:
    """Twice the surprise waits a quarter as long, so a new group or a far outlier hardly waits."""
    schedule, now = state.schedule, state.arrival.id
    if schedule.surprise > schedule.most_surprise:
        wait = schedule.earliest - schedule.solved_at + _STOP_EVENTS
        share = (schedule.most_surprise / schedule.surprise) ** 2
        # Under a short half-life the SSE is so small that every event could be a great surprise.
        if now - schedule.solved_at >= max(share * wait, 16 if state.fading.half_life else 1):
            return True
    is_stale = state.fading.unit > schedule.stale_unit
    return now >= (schedule.earliest if is_stale else schedule.latest)


@entry
def is_solve_wanted(state: KMeansState) -> bool:
    """At a stop, which may be for room alone. An automatic k uses any that it can pay for."""
    return is_solve_due(state) or (state.automatic and state.arrival.id >= state.schedule.earliest)


@entry
def fit_budget(state: KMeansState) -> int:
    """Compress a full summary to its budget, and set the room for new micro-clusters.

    Returns the most room that it will ever need with this many clusters.
    """
    clustering, schedule, now = state.clustering, state.schedule, state.arrival.id
    full = _full_size(state)
    # A model that has outgrown the smallest arrays may as well use those that it has.
    least = min(full // 2, 12 * clustering.count, 128) if now >= 200 else 0
    budget = min(full, max(now // _EVENTS_PER_MICRO, least, 3 * clustering.count, 24))
    # Open micro-clusters at the pace that fills the spare room about twice between solves.
    pace = _interval(now) / 2 / max(now - schedule.opened_since, 1)
    if clustering.size >= min(schedule.room, _room_for(budget)):
        if clustering.size > budget:
            compress(state, budget)
        if pace > 1 and clustering.size:
            # The more dimensions, the less gaps differ, and the less it takes to slow the pace.
            wider = state.opening_gap * 1.25 * pace ** (1 / math.sqrt(clustering.dimensions))
            state.opening_gap = max(wider, _typical_variance(state))
        schedule.opened_since = now
    elif pace < 1:
        state.opening_gap *= 0.6
        schedule.opened_since = now
    schedule.room = _room_for(budget)
    return _room_for(full)


@entry
def carry_on(state: KMeansState) -> None:
    """After a stop, the stream goes by the centres and the micro-clusters as they are now."""
    renew_sites(state.sites, state.clustering)
    start_block(state)


@kernel
def start_block(state: KMeansState) -> None:
    """Hold the centres where they are, until the stream's weight has grown by a small share."""
    update_centres(state)
    for cluster in range(state.clustering.count):
        copy_row(state.clustering.centres[cluster], state.held[cluster])
    longest = _LONGEST_BLOCK * state.fading.unit
    state.schedule.block_weight = min(_BLOCK_SHARE * total_mass(state), longest)


@inline
def _room_for(budget: int) -> int:
    return budget + max(budget // 4, min(budget, 64))


@inline
def _full_size(state: KMeansState) -> int:
    """Of the summary. Long rows get fewer micro-clusters: each costs more, and resolves less."""
    count, is_short = state.clustering.count, state.width <= 32
    if state.automatic:
        return min(max(_AUTOMATIC_MICROS, (12 if is_short else 4) * count), _MOST_AUTOMATIC_MICROS)
    return 176 + 4 * count if is_short else 72 + 3 * count


@entry
def mean_error(state: KMeansState) -> float:
    """A stray's error counts only up to a limit, or one wild row would hide every later change."""
    clustering, limit, sse = state.clustering, _STRAY_LIMIT * state.schedule.stray_gap, 0.0
    gaps_to_owners(clustering, clustering.gaps)
    for micro in range(clustering.size):
        sse += clustering.weights[micro] * min(clustering.gaps[micro], limit)
        sse += min(clustering.scatters[micro], clustering.weights[micro] * limit)
    return sse / (total_mass(state) or 1.0)


@inline
def pass_work(state: KMeansState) -> int:
    """The multiplications in one pass of Lloyd's algorithm over the summary."""
    return state.clustering.size * state.clustering.count * state.width


@inline
def _interval(now: int) -> int:
    return min(max(now // 3, _SHORTEST_INTERVAL), LONGEST_INTERVAL)


@kernel
def total_mass(state: KMeansState) -> float:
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
