"""Deleting a point: its clusters shrink, die or split.

A cluster can only come apart where it lost a core point. The core points around the loss are
usually linked among themselves. If not, one search starts from each group of them and they take
turns, so the work follows the smaller sides and not the whole cluster.
"""

from stream_cluster.common.arrays import Indices
from stream_cluster.compiled import NONE, kernel
from stream_cluster.models.dbscan.changes import DIED, SPLIT
from stream_cluster.models.dbscan.clusters import label_by_age, new_cluster, note_change
from stream_cluster.models.dbscan.crowds import (
    cluster_of_crowd,
    remove_sleeper,
    replace_guard,
    wake_one_near,
)
from stream_cluster.models.dbscan.neighbours import neighbours, unlink
from stream_cluster.models.dbscan.prefetching import prefetch_oldest
from stream_cluster.models.dbscan.search import (
    count_cores,
    exhaust,
    expand,
    find_seeds,
    search_of,
    start_searches,
    wake_bridge,
)
from stream_cluster.models.dbscan.store import Store
from stream_cluster.models.density.pool import give_back, in_use
from stream_cluster.models.density.window import remove_at


@kernel
def delete_point(store: Store, place: int) -> None:
    """Delete the point at that place of the window."""
    slot = store.window.slots[place]
    remove_at(store.window, place)
    store.log.step += 1
    prefetch_oldest(store)
    if store.asleep[slot]:
        store.clusters[cluster_of_crowd(store, store.crowd_of[slot])].cores -= 1
        remove_sleeper(store, slot)
    else:
        if store.crowd_of[slot] != NONE:
            replace_guard(store, slot)
        around = store.around[: _wake_needed_sleepers(store, slot)]
        unlink(store, slot, around)
        _demote(store, slot, around)
    give_back(store.slots, slot)


@kernel
def _wake_needed_sleepers(store: Store, slot: int) -> int:
    """Fill `store.around`, after waking a sleeper for each neighbour whose count needs one."""
    count, woke = neighbours(store, slot, store.around), False
    if in_use(store.crowd_pool):
        for other in store.around[:count]:
            if store.points[other].count == store.min_samples:
                woke |= wake_one_near(store, other)
    return neighbours(store, slot, store.around) if woke else count


@kernel
def _demote(store: Store, slot: int, around: Indices) -> None:
    lost, former = store.changed, store.involved  # core points, and the clusters they were in
    lost[0] = slot
    count = int(store.points[slot].cluster != NONE)
    for other in around:  # Here and elsewhere, to write and then count is quicker than to branch.
        lost[count] = other
        count += store.points[other].count == store.min_samples - 1
    for loss in range(count):
        former[loss], store.points[lost[loss]].cluster = store.points[lost[loss]].cluster, NONE
        store.clusters[former[loss]].cores -= 1

    born = 0
    for index in former[:count]:
        cluster = store.clusters[index]
        if cluster.step == store.log.step:
            continue
        cluster.step = store.log.step
        if cluster.cores == 0:
            _note_death(store, index, slot, around, count)
            give_back(store.cluster_pool, index)
        elif start_searches(store, store.seeds[: find_seeds(store, index, slot, around, count)]):
            born = _split_off(store, index, _run_searches(store), born)
    label_by_age(store, store.newborn[:born])
    for index in store.newborn[:born]:
        cluster = store.clusters[index]
        origin = store.clusters[cluster.parent].label
        note_change(store, SPLIT, origin, cluster.label, cluster.any_core)


@kernel
def _note_death(store: Store, cluster: int, deleted: int, around: Indices, losses: int) -> None:
    """A move may bring the cluster back, so then its last points are noted."""
    label = store.clusters[cluster].label
    if not store.is_moving or not len(around):
        note_change(store, DIED, label, NONE, NONE)
        return
    for loss in range(losses):
        if store.involved[loss] != cluster:
            continue
        if store.changed[loss] == deleted:
            for slot in around:
                note_change(store, DIED, label, NONE, slot)
        else:
            note_change(store, DIED, label, NONE, store.changed[loss])


@kernel
def _run_searches(store: Store) -> int:
    """Let the searches take turns until all but one have met or run out, and return that one."""
    running, index = store.search_count, 0
    while True:
        search = store.searches[index]
        if search.parent == index and not search.finished:
            if running == 1:
                return index
            if search.head != NONE:
                running -= expand(store, index)
            elif not wake_bridge(store, index):
                search.finished = True
                running -= 1
        index = index + 1 if index + 1 < store.search_count else 0


@kernel
def _split_off(store: Store, cluster: int, unfinished: int, born: int) -> int:
    """Give each part but the one that keeps the id a record, appended to `store.newborn`."""
    searches, rest, largest = store.searches, store.clusters[cluster].cores, 0
    for index in range(store.search_count):
        if searches[index].finished:
            count_cores(store, index)
            rest -= searches[index].cores
            largest = max(largest, searches[index].cores)
    keeper = unfinished
    if rest <= largest:
        exhaust(store, unfinished)
        count_cores(store, unfinished)
        searches[unfinished].finished = True
        for index in range(store.search_count):
            part, best = searches[index], searches[keeper]
            if part.finished and (part.cores, -part.oldest) > (best.cores, -best.oldest):
                keeper = index
    for index in range(store.search_count):
        if searches[index].finished and index != keeper:
            store.newborn[born] = _separate(store, cluster, index)
            born += 1
    return born


@kernel
def _separate(store: Store, cluster: int, search: int) -> int:
    part = new_cluster(store, store.searches[search].cores, store.searches[search].oldest)
    store.clusters[part].parent, store.clusters[part].step = cluster, store.log.step
    store.clusters[cluster].cores -= store.searches[search].cores
    for slot in store.visited[: store.visited_count]:
        if search_of(store, slot) == search:
            store.points[slot].cluster, store.clusters[part].any_core = part, slot
    return part
