"""What happens between events: solve on the summary, compress it, and plan the next stop."""

import math

from stream_cluster.common.interrupts import uninterrupted
from stream_cluster.compiled import NONE
from stream_cluster.models.kmeans.auto import natural_count
from stream_cluster.models.kmeans.clustering import SMALL_SUMMARY
from stream_cluster.models.kmeans.curve import MOST_CLUSTERS
from stream_cluster.models.kmeans.rearrange import add_newborn, change_count, improve, protected
from stream_cluster.models.kmeans.recalibrate import accept_change
from stream_cluster.models.kmeans.schedule import (
    LONGEST_INTERVAL,
    fit_budget,
    mean_error,
    plan_next_solve,
)
from stream_cluster.models.kmeans.state import KMeansState, make_room
from stream_cluster.models.kmeans.strays import beyond_reach, have_multiplied, ignoring, note_reach
from stream_cluster.models.results import Change

_MOST_JUMPS = 16
_PASSES_PER_JUMP = 5
_JUMP_SHARE = 0.1
_MOST_EVENTS_PAYING = 16_384
_FIRST_EVENTS = 200  # Solves among these are frequent, and soon outdated.
_YOUNG_EVENTS = 10_000
# Work, in multiplications:
_YOUNG_WORK = 5e5  # that each solve of a young stream may spend on jumps
_EVENT_WORK = 800  # of an event, apart from the search for its centre
_POINT_WORK = 100  # the same for a point in a pass of Lloyd's algorithm
_YOUNG_CAPACITIES = (48, SMALL_SUMMARY)  # Thousands of small models must stay small.


@uninterrupted
def do_upkeep(state: KMeansState, *, held: bool) -> list[Change]:
    """Do what is due. While the centres are `held`, only the summary is looked after."""
    changes = []
    if state.schedule.has_changed and state.clustering.size:
        accept_change(state)
    if state.schedule.newborn != NONE and not held and state.clustering.count < MOST_CLUSTERS:
        changes.append(add_newborn(state))
    state.schedule.has_changed, state.schedule.newborn = False, NONE
    if (
        state.arrival.id >= state.schedule.earliest
        or state.schedule.surprise > state.schedule.urgent_surprise
    ):
        if state.clustering.size and not held:
            changes += resolve(state, thorough=False)
        plan_next_solve(state)
    bound_summary(state)
    return changes


def resolve(state: KMeansState, *, thorough: bool = True) -> list[Change]:
    """Solve on the summary. Unless `thorough`, an automatic k is chosen only when that is due."""
    if not state.automatic:
        return _search(state)
    strays = beyond_reach(state)
    if thorough or _recount_due(state) or have_multiplied(state, strays):
        return _recount(state, may_shrink=thorough)
    with ignoring(state, strays):
        return _search(state)


def _search(state: KMeansState) -> list[Change]:
    """Among few clusters, jumps find most of what further trials of swaps would."""
    trials = 2 if state.clustering.count < 12 else 4
    return improve(state, trials, _affordable_jumps(state))


def _affordable_jumps(state: KMeansState) -> int:
    """As many as cost a few percent of what the events did, and a fixed sum in a young stream."""
    now, search = state.arrival.id, state.clustering.count * state.width
    # A long wait between solves means a settled stream, where jumps seldom find anything.
    events = min(now - state.schedule.solved_at, _MOST_EVENTS_PAYING)
    budget = _JUMP_SHARE * events * (search + _EVENT_WORK)
    budget += _YOUNG_WORK * min(_YOUNG_EVENTS / now, (now / _FIRST_EVENTS) ** 2, 1)
    passes = budget / (max(state.clustering.size, 1) * (search + _POINT_WORK))
    chance = now * math.sqrt(2) % 1  # that a part of a jump is rounded up
    return min(int(passes / _PASSES_PER_JUMP + chance), _MOST_JUMPS)


def _recount_due(state: KMeansState) -> bool:
    schedule = state.schedule
    return state.arrival.id >= schedule.next_count or mean_error(state) > schedule.recount_gap


def _recount(state: KMeansState, *, may_shrink: bool) -> list[Change]:
    schedule, now = state.schedule, state.arrival.id
    wanted, strays = natural_count(state)
    present = state.clustering.count
    if wanted > present:
        schedule.keep_count_until = now + min(now // 2, LONGEST_INTERVAL // 8)
    elif now < schedule.keep_count_until and not may_shrink:
        wanted = present
    else:  # The choice of k overlooks clusters that are still small.
        wanted = min(wanted + int(protected(state).sum()), present)
    with ignoring(state, strays):
        changes = _search(state) + change_count(state, wanted)
    note_reach(state, strays)
    # Choosing k costs as much as some 40,000 events, so a settled stream does it rarely.
    longest = LONGEST_INTERVAL // 4 if state.fading.half_life else 4 * LONGEST_INTERVAL
    is_settled = wanted == present and now >= _YOUNG_EVENTS
    schedule.next_count = now + min(max(now // (2 if is_settled else 6), 64), longest)
    schedule.recount_gap = (1.05 + 20 / now) * mean_error(state)
    return changes


def bound_summary(state: KMeansState) -> None:
    """Compress the summary to its budget, and make room for new micro-clusters."""
    ample, room = fit_budget(state), state.schedule.room
    if room > len(state.clustering.points):
        soon = max(room, min(6 * state.wanted_clusters, SMALL_SUMMARY))  # once all have begun
        micros = next(size for size in (*_YOUNG_CAPACITIES, ample) if size >= soon)
        make_room(state, micros, state.clustering.count)
