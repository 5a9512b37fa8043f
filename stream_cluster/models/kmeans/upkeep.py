"""What happens between events: solve on the summary, compress it, and plan the next stop."""

from stream_cluster.models.kmeans.auto import natural_count
from stream_cluster.models.kmeans.partition import SMALL_SUMMARY
from stream_cluster.models.kmeans.rearrange import change_count, improve
from stream_cluster.models.kmeans.schedule import (
    LONGEST_INTERVAL,
    fit_budget,
    mean_error,
    plan_next_solve,
)
from stream_cluster.models.kmeans.state import Stream, make_room
from stream_cluster.models.results import Change

_TRIALS = 4
_YOUNG_CAPACITIES = (48, SMALL_SUMMARY)  # Thousands of small models must stay small.


def keep_up(stream: Stream, *, automatic: bool, held: bool) -> list[Change]:
    """Do what is due. While the centres are `held`, only the summary is looked after."""
    changes = []
    if stream.arrival.id >= stream.schedule.earliest:
        if stream.partition.size and not held:
            changes = resolve(stream, automatic=automatic, thorough=False)
        plan_next_solve(stream)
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
    return stream.arrival.id >= schedule.next_count or mean_error(stream) > schedule.recount_gap


def _recount(stream: Stream, *, may_shrink: bool) -> list[Change]:
    schedule, now = stream.schedule, stream.arrival.id
    wanted, present = natural_count(stream), stream.partition.count
    if wanted > present:
        schedule.keep_count_until = now + min(now // 2, LONGEST_INTERVAL // 8)
    elif now < schedule.keep_count_until and not may_shrink:
        wanted = present
    changes = change_count(stream, wanted)
    # Choosing k costs as much as some 40,000 events, so a settled stream does it rarely.
    longest = LONGEST_INTERVAL // 4 if stream.fading.half_life else 4 * LONGEST_INTERVAL
    schedule.next_count = now + min(now // (16 if now < 10_000 else 3), longest)
    schedule.recount_gap = 1.05 * mean_error(stream)
    return changes


def bound_summary(stream: Stream, *, automatic: bool) -> None:
    """Compress the summary to its budget, and make room for new micro-clusters."""
    ample, room = fit_budget(stream, automatic), stream.schedule.room
    if room > len(stream.partition.points):
        micros = next(size for size in (*_YOUNG_CAPACITIES, ample) if size >= room)
        make_room(stream, micros, stream.partition.count)
