"""The awake points' neighbours and counts.

Points with few neighbours, the only ones that can change role, remember them in a list. Most
promotions, demotions and steps of a search therefore never touch the index.
"""

from stream_cluster.common.arrays import Indices
from stream_cluster.compiled import NONE, inline, kernel
from stream_cluster.compiled.bits import lowest_bit
from stream_cluster.compiled.indices import LIST_LENGTH, copy_list, replace_in_list
from stream_cluster.compiled.simd import prefetch
from stream_cluster.models.dbscan.lookahead import answered_target, copy_answer, invalidate_near
from stream_cluster.models.dbscan.shortlists import listed_within_eps
from stream_cluster.models.dbscan.store import Store
from stream_cluster.models.density.forest import FEW_AXES, insert, mark, remove
from stream_cluster.models.density.lookup import within

# In the first place of a list that has overflowed since it was last filled. Edits leave it there.
_UNLISTED = -1


@kernel
def awake_within(store: Store, slot: int, reach: float, found: Indices) -> int:
    count = within(store.forest, store.awake_root, slot, reach, found, 0)
    if store.forest.nodes[store.isolated_root].count:
        count = within(store.forest, store.isolated_root, slot, reach, found, count)
    return count


@kernel
def search_neighbours(store: Store, slot: int, found: Indices) -> int:
    """Write the other awake points within eps of any point, and return their number."""
    lookahead = store.lookahead
    target = answered_target(lookahead, store.forest, slot)
    if target == NONE:
        return awake_within(store, slot, store.space.limit, found)
    later = lookahead.answered >> (target + 1)
    if later:
        _prefetch_answer(store, target + 1 + lowest_bit(later))
    return copy_answer(lookahead, target, slot, found)


@inline
def neighbours_of_arrival(store: Store, slot: int, found: Indices) -> int:
    """As `search_neighbours`, for the point that is being judged."""
    listed = listed_within_eps(store.shortlists, store.space, store.window, slot, found)
    if listed == NONE:
        return search_neighbours(store, slot, found)
    awake = 0
    for other in found[:listed]:
        found[awake] = other
        awake += not store.asleep[other]
    return awake


@inline
def _prefetch_answer(store: Store, target: int) -> None:
    answer = store.lookahead.found[target, : store.lookahead.counts[target]]
    for other in answer:
        prefetch(store.points, other)
    if store.lookahead.leaving >> target & 1:  # A deletion measures between the neighbours.
        for other in answer:
            prefetch(store.space.rows, other, 0)


@inline
def is_listed(store: Store, slot: int) -> bool:
    return bool(
        store.points[slot].count - 1 <= store.lists.shape[1] and store.lists[slot, 0] != _UNLISTED
    )


@inline
def neighbours(store: Store, slot: int, found: Indices) -> int:
    """Write the awake neighbours of an awake point, and return their number."""
    degree = store.points[slot].count - 1
    if is_listed(store, slot):
        copy_list(store.lists[slot], found, 0)
        for first in range(LIST_LENGTH, degree, LIST_LENGTH):
            copy_list(store.lists[slot], found, first)
    else:
        search_neighbours(store, slot, found)
        _remember(store, slot, found[:degree])
    return int(degree)


@kernel
def link(store: Store, slot: int, around: Indices) -> None:
    """Add a point, whose awake neighbours are `around`, to the awake points."""
    store.points[slot].count = len(around) + 1
    _remember(store, slot, around)
    for other in around:
        degree = store.points[other].count - 1
        store.points[other].count += 1
        if degree == store.lists.shape[1]:
            store.lists[other, 0] = _UNLISTED
        elif degree < store.lists.shape[1]:
            store.lists[other, degree] = slot
    invalidate_near(store.lookahead, store.forest, slot)
    is_isolated = len(around) == 0 and len(store.forest.query) > FEW_AXES
    insert(store.forest, store.isolated_root if is_isolated else store.awake_root, slot)
    if len(around) + 1 >= store.min_samples:
        mark(store.forest, slot)


@kernel
def unlink(store: Store, slot: int, around: Indices) -> None:
    invalidate_near(store.lookahead, store.forest, slot)
    remove(store.forest, slot)
    for other in around:
        store.points[other].count -= 1
        last = store.points[other].count - 1
        if last < store.lists.shape[1]:
            for first in range(0, last + 1, LIST_LENGTH):
                replace_in_list(store.lists[other], first, slot, store.lists[other, last])


@inline
def _remember(store: Store, slot: int, around: Indices) -> None:
    fits = len(around) <= store.lists.shape[1]
    store.lists[slot, 0] = 0 if fits else _UNLISTED
    if fits:
        for place, other in enumerate(around):
            store.lists[slot, place] = other
