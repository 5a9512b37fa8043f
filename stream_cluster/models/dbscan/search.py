"""Breadth-first searches over a cluster's awake core points, which unite when they meet."""

import math

from stream_cluster.common.arrays import Indices
from stream_cluster.compiled import NONE, inline, kernel
from stream_cluster.compiled.simd import prefetch
from stream_cluster.models.dbscan.crowds import sleeper_count
from stream_cluster.models.dbscan.lookup import within
from stream_cluster.models.dbscan.neighbours import neighbours
from stream_cluster.models.dbscan.store import Store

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
