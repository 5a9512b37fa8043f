"""Relocating, splitting and merging a running stream's clusters, and saying so."""

import numpy as np

from stream_cluster.common.arrays import Flags
from stream_cluster.compiled import entry
from stream_cluster.models.kmeans.births import give_birth
from stream_cluster.models.kmeans.clustering import Clustering, place_centre
from stream_cluster.models.kmeans.geometry import absorb
from stream_cluster.models.kmeans.schedule import pass_work
from stream_cluster.models.kmeans.state import KMeansState, cluster_columns, make_room
from stream_cluster.models.kmeans.swaps import solve
from stream_cluster.models.results import Change

_SMALL_WORK = 3e7


def improve(state: KMeansState, trials: int, jumps: int = 0) -> list[Change]:
    """Solve on the summary, and report the centres that were relocated."""
    _solve_within_budget(state, trials, jumps)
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


def change_count(state: KMeansState, wanted: int) -> list[Change]:
    """Split or merge clusters of a stream that has just been solved, one at a time."""
    changes = []
    while state.clustering.count != wanted:
        change = _split(state) if state.clustering.count < wanted else _merge(state)
        if change is None:
            break
        changes += [change, *improve(state, trials=0)]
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


def add_newborn(state: KMeansState) -> Change:
    new = _next_cluster(state)
    give_birth(state)
    return Change("born", new, (), state.arrival.id)


def protected(state: KMeansState) -> Flags:
    """The clusters that were born lately and are still small, which must not be merged."""
    masses = state.clustering.masses[: state.clustering.count]
    is_young: Flags = state.swaps.protected_until[: len(masses)] > state.arrival.id
    return is_young & (masses < float(masses.mean()) / 2)


def _next_cluster(state: KMeansState) -> int:
    """Make room for one more cluster, and return its id."""
    count = state.clustering.count
    make_room(state, 0, 1 << count.bit_length())
    state.ids[count], state.swaps.protected_until[count] = state.next_cluster_id, 0
    state.next_cluster_id += 1
    return int(state.ids[count])


def _merge(state: KMeansState) -> Change | None:
    clustering, options = state.clustering, state.swaps.options[: state.clustering.count]
    is_protected = protected(state)
    costs = np.where(is_protected | is_protected[options["partner"]], np.inf, options["cost"])
    if costs.min() == np.inf:
        return None
    pair = int(costs.argmin()), int(options["partner"][costs.argmin()])
    gone, kept = sorted(pair, key=lambda cluster: (clustering.masses[cluster], -cluster))
    change = Change("merged", int(state.ids[kept]), (int(state.ids[gone]),), state.arrival.id)
    _share_centre(clustering, kept, gone)
    columns = cluster_columns(state).values()
    remaining = [np.delete(column[: clustering.count], gone, axis=0) for column in columns]
    clustering.count -= 1
    for column, rows in zip(columns, remaining, strict=True):
        column[: clustering.count] = rows
    return change


@entry
def _share_centre(clustering: Clustering, kept: int, gone: int) -> None:
    means, masses = clustering.means, clustering.masses
    absorb(clustering.metric, means[kept], masses[kept], means[gone], masses[gone])
    place_centre(clustering, kept, means[kept])
