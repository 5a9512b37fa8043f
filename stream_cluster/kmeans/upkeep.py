"""What happens between events: solve on the summary, compress it, and plan the next stop."""

import math

import numpy as np

from stream_cluster.kmeans.auto import natural_count
from stream_cluster.kmeans.partition import measure_clusters
from stream_cluster.kmeans.rearrange import change_count, improve, pass_work
from stream_cluster.kmeans.state import Stream, make_room
from stream_cluster.kmeans.summary import compress, unknown_costs
from stream_cluster.kmeans.wild import update_variance
from stream_cluster.results import Change

_SHORTEST_INTERVAL = 128
_LONGEST_INTERVAL = 65_536
_USUAL_EXCESS = 1.5  # arrival errors up to this many times the mean are no surprise
_SURPRISE_SHARE = 0.01  # of the SSE, in surprises, brings the next solve forward
_TRIALS = 4
_MICROS = 256
_AUTOMATIC_MICROS = 512
_MICROS_PER_CLUSTER = 12
_MICROS_PER_LONG_CLUSTER = 4  # of over 32 dimensions, where more would resolve little
_EVENTS_PER_MICRO = 8
_YOUNG_CAPACITIES = (48, 192)  # Thousands of small models must stay small.


def keep_up(stream: Stream, *, automatic: bool, held: bool) -> list[Change]:
    """Do what is due. While the centres are `held`, only the summary is looked after."""
    partition, schedule, now = stream.partition, stream.schedule, stream.arrival.id
    changes = []
    if now >= schedule.earliest:
        if partition.size and not held:
            changes = resolve(stream, automatic=automatic, thorough=False)
        _plan_next_solve(stream)
    bound_summary(stream, automatic=automatic)
    return changes


def resolve(stream: Stream, *, automatic: bool, thorough: bool = True) -> list[Change]:
    """Solve on the summary. Unless `thorough`, an automatic k is chosen only when that is due."""
    changes = improve(stream, _TRIALS)
    if automatic and (thorough or _recount_due(stream)):
        changes += _recount(stream, may_shrink=thorough)
    return changes


def _recount_due(stream: Stream) -> bool:
    schedule = stream.schedule
    return stream.arrival.id >= schedule.next_count or _mse(stream) > schedule.recount_gap


def _recount(stream: Stream, *, may_shrink: bool) -> list[Change]:
    schedule, now = stream.schedule, stream.arrival.id
    wanted, present = natural_count(stream), stream.partition.count
    if wanted > present:
        schedule.keep_count_until = now + min(now // 2, _LONGEST_INTERVAL // 8)
    elif now < schedule.keep_count_until and not may_shrink:
        wanted = present
    changes = change_count(stream, wanted)
    # Choosing k costs as much as some 40,000 events, so a settled stream does it rarely.
    longest = _LONGEST_INTERVAL // 4 if stream.fading.half_life else 4 * _LONGEST_INTERVAL
    schedule.next_count = now + min(now // (16 if now < 10_000 else 3), longest)
    schedule.recount_gap = 1.05 * _mse(stream)
    return changes


def bound_summary(stream: Stream, *, automatic: bool) -> None:
    """Compress the summary to its budget, and leave room for new micro-clusters."""
    partition, schedule, now = stream.partition, stream.schedule, stream.arrival.id
    while_young = max(now // _EVENTS_PER_MICRO, 3 * partition.count, 24)
    budget = min(_full_budget(stream, automatic), while_young)
    was_full = partition.size >= schedule.room
    if partition.size > budget:
        compress(stream, budget, np.zeros(len(partition.weights)), unknown_costs(partition.size))
    # Open micro-clusters at the pace that fills the spare room about once between solves.
    if was_full and now - schedule.opened_since < _interval(now) / 2 and partition.size:
        size = partition.size
        typical = np.partition(partition.scatters[:size] / partition.weights[:size], size // 2)
        stream.opening_gap = max(stream.opening_gap * 1.5, typical[size // 2])
    elif not was_full and now - schedule.opened_since >= _interval(now) / 2:
        stream.opening_gap *= 0.6
    schedule.opened_since = now
    schedule.room = budget + max(budget // 4, min(budget, 64))
    if schedule.room > len(partition.points):
        ample = _full_budget(stream, automatic) * 5 // 4
        micros = next(size for size in (*_YOUNG_CAPACITIES, ample) if size >= schedule.room)
        make_room(stream, micros, partition.count)


def _full_budget(stream: Stream, automatic: bool) -> int:
    per_cluster = _MICROS_PER_CLUSTER if stream.width <= 32 else _MICROS_PER_LONG_CLUSTER
    return max(_AUTOMATIC_MICROS if automatic else _MICROS, per_cluster * stream.partition.count)


def _interval(now: int) -> int:
    return min(max(now // 3, _SHORTEST_INTERVAL), _LONGEST_INTERVAL)


def _plan_next_solve(stream: Stream) -> None:
    partition, schedule, now = stream.partition, stream.schedule, stream.arrival.id
    update_variance(stream)
    mse, mass = _mse(stream), math.fsum(partition.masses[: partition.count])
    schedule.solved_at = now
    schedule.earliest = now + max(pass_work(stream) // 20_000, min(now // 128, 1024), 8)
    schedule.latest = now + max(_interval(now), 4 * (schedule.earliest - now))
    schedule.stale_unit = stream.fading.unit * math.sqrt(2)
    schedule.usual_gap = _USUAL_EXCESS * mse
    schedule.surprise = 0.0
    schedule.most_surprise = mse * max(_SURPRISE_SHARE * mass, 30 * stream.fading.unit)


def _mse(stream: Stream) -> float:
    sses = np.empty(stream.partition.count)
    measure_clusters(stream.partition, sses)
    return math.fsum(sses) / (math.fsum(stream.partition.masses[: len(sses)]) or 1.0)
