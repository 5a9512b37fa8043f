"""Breadth-first searches over a cluster's awake core points, which unite when they meet."""

import math

from stream_cluster.common.arrays import Indices
from stream_cluster.compiled import NONE, inline, kernel
from stream_cluster.compiled.bits import highest_bit
from stream_cluster.compiled.primitives import row_start
from stream_cluster.compiled.simd import prefetch
from stream_cluster.models.dbscan.crowds import anchors_within, sleeper_count, sleeper_near, wake
from stream_cluster.models.dbscan.neighbours import awake_within, neighbours
from stream_cluster.models.dbscan.store import FEW_SEEDS, Store
from stream_cluster.models.density.lookup import within
from stream_cluster.models.density.pool import in_use
from stream_cluster.models.density.space import ROUNDING, between, columns_within, reduced
from stream_cluster.models.metrics import EUCLIDEAN

_LAST_SEARCH = 1 << 30  # before the numbers start again, well short of what a visit can hold


@inline
def forget_searches(store: Store) -> None:
    store.first_search += store.search_count
    store.search_count = store.visited_count = 0
    if store.first_search > _LAST_SEARCH:
        store.first_search = 1
        for point in store.points[: store.slots.touched]:
            point.visit = 0


@kernel
def new_search(store: Store) -> int:
    index = store.search_count
    store.search_count += 1
    search = store.searches[index]
    search.parent, search.head, search.finished = index, NONE, False
    return index


@inline
def search_of(store: Store, slot: int) -> int:
    """The search that has reached a point, or NONE."""
    index = store.points[slot].visit - store.first_search
    if index < 0:
        return NONE
    while store.searches[index].parent != index:
        index = store.searches[index].parent
    return int(index)


@inline
def visit(store: Store, index: int, slot: int) -> None:
    store.points[slot].visit, store.points[slot].queued_next = store.first_search + index, NONE
    store.visited[store.visited_count] = slot
    store.visited_count += 1
    _enqueue(store, index, slot, slot)
    prefetch(store.lists, slot, 0)


@kernel
def expand(store: Store, index: int) -> int:
    """Take one step, and return how many other searches it met and took over."""
    search, met = store.searches[index], 0
    slot = search.head
    search.head = store.points[slot].queued_next
    nearby, news = store.nearby, 0
    for place in range(neighbours(store, slot, nearby)):
        other = nearby[news] = nearby[place]
        is_own = store.points[other].visit == store.first_search + index
        news += (store.points[other].cluster == store.points[slot].cluster) & ~is_own
    for place in range(news):
        other = nearby[place]
        theirs = search_of(store, other)
        if theirs == NONE:
            visit(store, index, other)
        elif theirs != index:
            taken = store.searches[theirs]
            taken.parent = index
            if taken.head != NONE:
                _enqueue(store, index, taken.head, taken.tail)
            met += 1
    return met


@kernel
def exhaust(store: Store, index: int) -> None:
    while store.searches[index].head != NONE:
        expand(store, index)


@kernel
def flood(store: Store, any_core: int) -> None:
    """Visit all the awake core points of a cluster, as search 0."""
    forget_searches(store)
    visit(store, new_search(store), any_core)
    exhaust(store, 0)


@kernel
def count_cores(store: Store, index: int) -> None:
    """Count the core points that a search has found, with their crowds, and note the oldest."""
    search = store.searches[index]
    search.cores, search.oldest = 0, store.arrival.id
    for slot in store.visited[: store.visited_count]:
        if search_of(store, slot) == index:
            search.cores += 1
            search.oldest = min(search.oldest, store.ids[slot])
            for sleeper in store.nearby[: hosted_sleepers(store, slot, store.nearby)]:
                search.cores += 1
                search.oldest = min(search.oldest, store.ids[sleeper])


@kernel
def hosted_sleepers(store: Store, slot: int, found: Indices) -> int:
    """Write the sleepers of the crowd that `slot` is the host of, and return their number."""
    if not is_host(store, slot):
        return 0
    root = store.crowds[store.crowd_of[slot]].sleepers_root
    return within(store.forest, root, slot, math.inf, found, 0)


@inline
def is_host(store: Store, slot: int) -> bool:
    """A crowd's host is the one guard that answers for its sleepers."""
    crowd = store.crowd_of[slot]
    return crowd != NONE and store.crowds[crowd].host == slot and sleeper_count(store, crowd) > 0


@inline
def _enqueue(store: Store, index: int, head: int, tail: int) -> None:
    search = store.searches[index]
    if search.head == NONE:
        search.head = head
    else:
        store.points[search.tail].queued_next = head
    search.tail = tail


# Where a deletion's searches start: the core points next to those that a cluster has lost


@kernel
def find_seeds(store: Store, cluster: int, deleted: int, around: Indices, losses: int) -> int:
    """Fill `store.seeds` with the cluster's core points next to those that it lost."""
    forget_searches(store)
    stamp, count = store.first_search + new_search(store), 0
    for loss in range(losses):
        core = store.changed[loss]
        if store.involved[loss] != cluster:
            continue
        near = around if core == deleted else store.nearby[: neighbours(store, core, store.nearby)]
        for other in near:
            store.seeds[count] = other
            prefetch(store.space.rows, other, 0)
            is_seed = store.points[other].cluster == cluster
            if losses > 1:  # Only then can a seed come up twice.
                is_seed &= store.points[other].visit != stamp
                store.points[other].visit = stamp
            count += is_seed
    return count


@kernel
def start_searches(store: Store, seeds: Indices) -> bool:
    """Start a search from each linked group of seeds, unless they are all one group."""
    forget_searches(store)
    if _are_few_and_linked(store, seeds):
        return False
    unlinked, group = len(seeds), store.nearby
    while unlinked:
        size = _take_linked_group(store, seeds[:unlinked], group)
        if size == len(seeds):
            break
        search = new_search(store)
        for seed in group[:size]:
            visit(store, search, seed)
        unlinked -= size
    return store.search_count > 0


@inline
def _take_linked_group(store: Store, seeds: Indices, group: Indices) -> int:
    """Move one seed and all that are linked to it into `group`, and return their number."""
    group[0], size, done = seeds[len(seeds) - 1], 1, 0
    while done < size < len(seeds):
        linked = group[size - 1]  # The latest to be linked reaches farthest.
        group[done], group[size - 1] = linked, group[done]
        done, left = done + 1, 0
        for place in range(len(seeds) - size):
            seed = seeds[place]
            seeds[left] = group[size] = seed  # A branch would be slower than writing to both.
            is_near = between(store.space, linked, seed) <= store.space.limit
            size, left = size + is_near, left + (not is_near)
    return size


@inline
def _are_few_and_linked(store: Store, seeds: Indices) -> bool:
    """A quick look, with a bit for each seed, that settles most deletions."""
    space = store.space
    if space.is_long or not 0 < len(seeds) < FEW_SEEDS:
        return False
    if space.norm == EUCLIDEAN and space.rows.shape[1] == 2:
        return _are_linked(store, (EUCLIDEAN, 2), seeds)
    return _are_linked(store, (space.norm, space.rows.shape[1]), seeds)


@inline
def _are_linked(store: Store, shape: tuple[int, int], seeds: Indices) -> bool:
    (norm, axes), columns, rows = shape, store.seed_columns, store.space.rows
    for axis in range(axes):
        for place in range(len(seeds)):
            columns[axis, place] = rows[seeds[place], axis]
    frontier, unlinked = 1, (1 << len(seeds)) - 2  # the first seed, and all the others
    while frontier and unlinked:
        place = highest_bit(frontier)
        point = row_start(rows, seeds[place], axes)
        near = columns_within(norm, columns, len(seeds), point, store.space.limit)
        frontier = (frontier & ~(1 << place)) | (near & unlinked)
        unlinked &= ~near
    return unlinked == 0


# Before a search that has run out is called a cluster of its own, sleepers may link it up


@kernel
def wake_bridge(store: Store, index: int) -> bool:
    """Wake a sleeper that leads out of the search's points, and add it to the search."""
    if not in_use(store.crowd_pool):
        return False
    for slot in store.visited[: store.visited_count]:
        if search_of(store, slot) != index:
            continue
        bridge = _sleeper_outside(store, index, slot)
        if bridge == NONE and is_host(store, slot):
            bridge = _sleeper_inside(store, index, slot)
        if bridge != NONE:
            wake(store, bridge)
            visit(store, index, bridge)
            return True
    return False


@kernel
def _sleeper_outside(store: Store, index: int, slot: int) -> int:
    """A neighbour of `slot` that sleeps in a crowd which the search has not reached."""
    for anchor in store.anchors[: anchors_within(store, slot, store.space.eps, store.anchors)]:
        crowd = store.crowd_of[anchor]
        if _sleeps_outside(store, index, crowd, slot):
            sleeper = sleeper_near(store, crowd, slot)
            if sleeper != NONE:
                return sleeper
    return NONE


@kernel
def _sleeper_inside(store: Store, index: int, host: int) -> int:
    """A sleeper of the host's crowd with a neighbour, awake or not, outside the search."""
    own, eps = store.crowd_of[host], store.space.eps
    anchor = store.crowds[own].anchor
    reach_of_crowd = reduced(store.space, 1.5 * eps * (1 + ROUNDING))
    for other in store.nearby[: awake_within(store, anchor, reach_of_crowd, store.nearby)]:
        if _is_outside(store, index, other, host):
            sleeper = sleeper_near(store, own, other)
            if sleeper != NONE:
                return sleeper
    for other in store.anchors[: anchors_within(store, anchor, 1.5 * eps, store.anchors)]:
        crowd = store.crowd_of[other]
        if _sleeps_outside(store, index, crowd, host):
            for sleeper in store.nearby[: hosted_sleepers(store, host, store.nearby)]:
                if sleeper_near(store, crowd, sleeper) != NONE:
                    return int(sleeper)
    return NONE


@inline
def _sleeps_outside(store: Store, index: int, crowd: int, insider: int) -> bool:
    host = store.crowds[crowd].host
    return sleeper_count(store, crowd) > 0 and _is_outside(store, index, host, insider)


@inline
def _is_outside(store: Store, index: int, slot: int, insider: int) -> bool:
    """Whether `slot` is a core point of the cluster being split that the search has not found."""
    return (
        store.points[slot].cluster == store.points[insider].cluster
        and search_of(store, slot) != index
    )
