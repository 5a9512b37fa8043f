"""Between events: solve on the summary, change k, compress, and plan the next stop."""

import numpy as np

from stream_cluster.common.arrays import Flags
from stream_cluster.common.interrupts import uninterrupted
from stream_cluster.compiled import NONE, entry
from stream_cluster.compiled.simd import LANES
from stream_cluster.models.kmeans.auto import MOST_AUTOMATIC_CLUSTERS, natural_count
from stream_cluster.models.kmeans.births import give_birth
from stream_cluster.models.kmeans.clustering import SMALL_SUMMARY, Clustering, place_centre
from stream_cluster.models.kmeans.geometry import absorb
from stream_cluster.models.kmeans.line import best_centres
from stream_cluster.models.kmeans.recalibrate import accept_change
from stream_cluster.models.kmeans.schedule import (
    LONGEST_INTERVAL,
    carry_on,
    fit_budget,
    is_solve_wanted,
    mean_error,
    pass_work,
    plan_next_solve,
)
from stream_cluster.models.kmeans.state import (
    KMeansState,
    cluster_columns,
    make_room,
    update_centres,
)
from stream_cluster.models.kmeans.strays import beyond_reach, have_multiplied, ignoring, note_reach
from stream_cluster.models.kmeans.swaps import solve, try_centres
from stream_cluster.models.results import Change

_MOST_EXACT = 100  # clusters
_MANY_CLUSTERS = 32  # Among these, a doubtful swap gains little, so it waits for a regular solve.
_JUMPS = 15  # over k, in each solve: they matter only among a few clusters
_YOUNG_EVENTS = 10_000
_YOUNG_CAPACITIES = (48, SMALL_SUMMARY)  # Thousands of small models must stay small.
_SMALL_WORK = 3e6  # multiplications that any solve may spend


@uninterrupted
def do_upkeep(state: KMeansState, *, held: bool) -> list[Change]:
    """Do what is due. While the centres are `held`, only the summary is looked after."""
    changes = []
    update_centres(state)
    if state.schedule.has_changed and state.clustering.size:
        accept_change(state)
    if (
        state.schedule.newborn != NONE
        and not held
        and state.clustering.count < MOST_AUTOMATIC_CLUSTERS
    ):
        changes.append(_add_newborn(state))
    state.schedule.has_changed, state.schedule.newborn = False, NONE
    if is_solve_wanted(state):
        if state.clustering.size and not held:
            changes += solve_summary(state, thorough=False)
        plan_next_solve(state)
    bound_summary(state)
    return changes


def solve_summary(state: KMeansState, *, thorough: bool = True) -> list[Change]:
    """Solve on the summary. Unless `thorough`, an automatic k is chosen only when that is due."""
    if not state.automatic:
        return _search(state)
    strays = beyond_reach(state)
    if thorough or _recount_due(state) or have_multiplied(state, strays):
        return _recount(state, may_shrink=thorough)
    with ignoring(state, strays):
        return _search(state)


def _search(state: KMeansState) -> list[Change]:
    clustering = state.clustering
    if clustering.dimensions == 1 and 1 < clustering.count <= min(clustering.size, _MOST_EXACT):
        return _solve_on_a_line(state)
    is_early = state.arrival.id < state.schedule.latest
    trials = 0 if is_early and clustering.count >= _MANY_CLUSTERS else 2
    return _improve(state, trials, jumps=_JUMPS // clustering.count)


def _solve_on_a_line(state: KMeansState) -> list[Change]:
    changes, clustering = _improve(state, trials=0), state.clustering
    values, weights = clustering.points[: clustering.size, 0], clustering.weights[: clustering.size]
    centres = clustering.means[: clustering.count].copy()
    centres[centres[:, 0].argsort(kind="stable"), 0] = best_centres(values, weights, len(centres))
    try_centres(clustering, state.swaps, centres)
    return changes + _report_moves(state)


def _recount_due(state: KMeansState) -> bool:
    schedule = state.schedule
    return state.arrival.id >= schedule.next_count or mean_error(state) > schedule.recount_gap


def _recount(state: KMeansState, *, may_shrink: bool) -> list[Change]:
    schedule, now = state.schedule, state.arrival.id
    wanted, schedule.is_segmented, strays = natural_count(state)
    if schedule.is_segmented:
        state.swaps.protected_until[:] = 0
    present = state.clustering.count
    has_lasting_groups = present > 1 and not (schedule.is_segmented or state.fading.half_life)
    is_settled = wanted == present and (has_lasting_groups or now >= _YOUNG_EVENTS)
    if wanted > present:
        schedule.keep_count_until = now + min(now // 2, LONGEST_INTERVAL // 8)
    elif now < schedule.keep_count_until and not may_shrink:
        wanted = present
    else:  # The choice of k overlooks clusters that are still small.
        wanted = min(wanted + int(_protected(state).sum()), present)
    _make_room_for_clusters(state, wanted)
    with ignoring(state, strays):
        changes = _search(state) + _change_count(state, wanted)
    note_reach(state, strays)
    # Choosing k costs as much as some 40,000 events, so a settled stream does it rarely.
    longest = LONGEST_INTERVAL // 4 if state.fading.half_life else 4 * LONGEST_INTERVAL
    schedule.next_count = now + min(
        max(now // (2 if is_settled else 6), min(now // 2, 96), 32), longest
    )
    # A rise of 5% brings it forward. The error of a young stream wavers by more than that.
    schedule.recount_gap = (1.05 + 20 / now) * mean_error(state)
    return changes


def bound_summary(state: KMeansState) -> None:
    """Compress the summary to its budget, and make room for new micro-clusters."""
    ample, room = fit_budget(state), state.schedule.room
    if room > len(state.clustering.points):
        soon = max(room, min(6 * state.wanted_clusters, SMALL_SUMMARY))  # once all have begun
        micros = next(size for size in (*_YOUNG_CAPACITIES, ample) if size >= soon)
        make_room(state, micros, state.clustering.count)
    carry_on(state)


def _improve(state: KMeansState, trials: int, jumps: int = 0) -> list[Change]:
    """Solve on the summary, and report the centres that were relocated."""
    _solve_within_budget(state, trials, jumps)
    return _report_moves(state)


def _report_moves(state: KMeansState) -> list[Change]:
    moved = state.clustering.moved.nonzero()[0]
    if not len(moved):
        return []
    state.clustering.moved[moved] = False
    return [Change("moved", id_, (), state.arrival.id) for id_ in state.ids[moved].tolist()]


@entry
def _solve_within_budget(state: KMeansState, trials: int, jumps: int) -> None:
    """A small model is solved thoroughly. A large one gets a share of what its events cost."""
    events = state.arrival.id - state.schedule.solved_at
    passes = int(_SMALL_WORK / pass_work(state) + 0.1 * events / state.clustering.size)
    numbers = state.arrival.id, state.arrival.id + jumps
    solve(state.clustering, state.swaps, state.fading.unit, trials, numbers, passes)


def _change_count(state: KMeansState, wanted: int) -> list[Change]:
    """Split or merge clusters of a stream that has just been solved, one at a time."""
    changes = []
    while state.clustering.count != wanted:
        change = _split(state) if state.clustering.count < wanted else _merge(state)
        if change is None:
            break
        changes += [change, *_improve(state, trials=0)]
    return changes


def _split(state: KMeansState) -> Change | None:
    count = state.clustering.count
    divided = int(state.swaps.options["gain"][:count].argmax())
    if state.swaps.options["gain"][divided] <= 0:
        return None
    heavier, lighter = state.swaps.halves[2 * divided : 2 * divided + 2]
    new = _next_cluster(state)
    state.clustering.count += 1
    place_centre(state.clustering, divided, heavier)
    place_centre(state.clustering, count, lighter)
    return Change("split", int(state.ids[divided]), (new,), state.arrival.id)


def _add_newborn(state: KMeansState) -> Change:
    new = _next_cluster(state)
    give_birth(state)
    return Change("born", new, (), state.arrival.id)


def _protected(state: KMeansState) -> Flags:
    """The clusters that were born lately and are still small, which must not be merged."""
    masses = state.clustering.masses[: state.clustering.count]
    is_young: Flags = state.swaps.protected_until[: len(masses)] > state.arrival.id
    return is_young & (masses < float(masses.mean()) / 2)


def _next_cluster(state: KMeansState) -> int:
    """Make room for one more cluster, and return its id."""
    count = state.clustering.count
    _make_room_for_clusters(state, count + 1)
    state.ids[count], state.swaps.protected_until[count] = state.next_cluster_id, 0
    state.next_cluster_id += 1
    return int(state.ids[count])


def _make_room_for_clusters(state: KMeansState, count: int) -> None:
    make_room(state, 0, max(1 << (count - 1).bit_length(), LANES))  # the next power of two


def _merge(state: KMeansState) -> Change | None:
    clustering, options = state.clustering, state.swaps.options[: state.clustering.count]
    is_protected = _protected(state)
    costs = np.where(is_protected | is_protected[options["partner"]], np.inf, options["cost"])
    if costs.min() == np.inf:
        return None
    pair = int(costs.argmin()), int(options["partner"][costs.argmin()])
    kept, gone = sorted(pair)  # The older id stays, so a split that is undone leaves no trace.
    if clustering.masses[gone] > 2 * clustering.masses[kept]:
        kept, gone = gone, kept
    change = Change("merged", int(state.ids[kept]), (int(state.ids[gone]),), state.arrival.id)
    _share_centre(clustering, kept, gone)
    columns = cluster_columns(state).values()
    remaining = [np.delete(column[: clustering.count], gone, axis=0) for column in columns]
    clustering.count -= 1
    for column, rows in zip(columns, remaining, strict=True):
        column[: clustering.count] = rows
    update_centres(state)
    return change


@entry
def _share_centre(clustering: Clustering, kept: int, gone: int) -> None:
    means, masses = clustering.means, clustering.masses
    absorb(clustering.metric, means[kept], masses[kept], means[gone], masses[gone])
    place_centre(clustering, kept, means[kept])
