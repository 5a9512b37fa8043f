"""When the stream next stops for upkeep, and how large its summary may grow until then."""

import math

from stream_cluster.compiled import entry, inline, kernel
from stream_cluster.models.kmeans.partition import total_sse
from stream_cluster.models.kmeans.ranking import sort_roughly
from stream_cluster.models.kmeans.state import Stream
from stream_cluster.models.kmeans.summary import compress
from stream_cluster.models.kmeans.wild import update_variance

LONGEST_INTERVAL = 65_536

_SHORTEST_INTERVAL = 128
_USUAL_EXCESS = 1.5  # arrival errors up to this many times the mean are no surprise
_SURPRISE_SHARE = 0.01  # of the SSE, in surprises, brings the next solve forward
_MICROS = 256
_AUTOMATIC_MICROS = 512
_MICROS_PER_CLUSTER = 12
_MICROS_PER_LONG_CLUSTER = 4  # of over 32 dimensions, where more would resolve little
_EVENTS_PER_MICRO = 8


@entry
def plan_next_solve(stream: Stream) -> None:
    schedule, now = stream.schedule, stream.arrival.id
    update_variance(stream)
    mse = mean_error(stream)
    schedule.solved_at = now
    schedule.earliest = now + max(pass_work(stream) // 20_000, min(now // 128, 1024), 8)
    schedule.latest = now + max(_interval(now), 4 * (schedule.earliest - now))
    schedule.stale_unit = stream.fading.unit * math.sqrt(2)
    schedule.usual_gap = _USUAL_EXCESS * mse
    schedule.surprise = 0.0
    schedule.most_surprise = mse * max(_SURPRISE_SHARE * _mass(stream), 30 * stream.fading.unit)


@entry
def fit_budget(stream: Stream, automatic: bool) -> int:
    """Compress the summary to its budget, and set the room for new micro-clusters.

    Returns the most room that it will ever need with this many clusters.
    """
    partition, schedule, now = stream.partition, stream.schedule, stream.arrival.id
    per_cluster = _MICROS_PER_CLUSTER if stream.width <= 32 else _MICROS_PER_LONG_CLUSTER
    full = max(_AUTOMATIC_MICROS if automatic else _MICROS, per_cluster * partition.count)
    budget = min(full, max(now // _EVENTS_PER_MICRO, 3 * partition.count, 24))
    was_full = partition.size >= schedule.room
    if partition.size > budget:
        compress(stream, budget)
    # Open micro-clusters at the pace that fills the spare room about once between solves.
    if was_full and now - schedule.opened_since < _interval(now) / 2 and partition.size:
        stream.opening_gap = max(stream.opening_gap * 1.5, _typical_variance(stream))
    elif not was_full and now - schedule.opened_since >= _interval(now) / 2:
        stream.opening_gap *= 0.6
    schedule.opened_since = now
    schedule.room = budget + max(budget // 4, min(budget, 64))
    return full * 5 // 4


@entry
def mean_error(stream: Stream) -> float:
    return total_sse(stream.partition) / (_mass(stream) or 1.0)


@inline
def pass_work(stream: Stream) -> int:
    """The multiplications in one pass of Lloyd's algorithm over the summary."""
    return stream.partition.size * stream.partition.count * stream.width


@inline
def _interval(now: int) -> int:
    return min(max(now // 3, _SHORTEST_INTERVAL), LONGEST_INTERVAL)


@kernel
def _mass(stream: Stream) -> float:
    mass = 0.0
    for cluster in range(stream.partition.count):
        mass += stream.partition.masses[cluster]
    return mass


@kernel
def _typical_variance(stream: Stream) -> float:
    """About the median of the micro-clusters'."""
    partition = stream.partition
    variances = partition.gaps[: partition.size]
    for micro in range(partition.size):
        variances[micro] = partition.scatters[micro] / partition.weights[micro]
    sort_roughly(stream.normal.ranking, variances)
    return float(variances[stream.normal.ranking.order[partition.size // 2]])
