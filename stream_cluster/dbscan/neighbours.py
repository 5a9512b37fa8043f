"""The awake points' neighbours and counts.

Points with few neighbours, the only ones that can change role, remember them in a list. Most
promotions, demotions and steps of a search therefore never touch the index.
"""

from stream_cluster.arrays import Indices
from stream_cluster.compiled import inline, kernel
from stream_cluster.dbscan.forest import FEW_AXES, insert, remove
from stream_cluster.dbscan.lookup import within
from stream_cluster.dbscan.store import LISTED, Store

_UNLISTED = -1  # in the first place of a list that has overflowed since it was last filled


@kernel
def awake_within(store: Store, slot: int, reach: float, found: Indices) -> int:
    count = within(store.forest, store.awake_root, slot, reach, found, 0)
    if store.forest.nodes[store.lonely_root].count:
        count = within(store.forest, store.lonely_root, slot, reach, found, count)
    return count


@inline
def neighbours(store: Store, slot: int, found: Indices) -> int:
    """Write the awake neighbours of an awake point, and return their number."""
    degree = store.points[slot].count - 1
    if degree <= LISTED and store.lists[slot, 0] != _UNLISTED:
        for place in range(LISTED):  # A fixed length is quicker than the right one.
            found[place] = store.lists[slot, place]
    else:
        awake_within(store, slot, store.space.limit, found)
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
        if degree == LISTED:
            store.lists[other, 0] = _UNLISTED
        elif degree < LISTED and store.lists[other, 0] != _UNLISTED:
            store.lists[other, degree] = slot
    is_lonely = len(around) == 0 and len(store.forest.sketch) > FEW_AXES
    insert(store.forest, store.lonely_root if is_lonely else store.awake_root, slot)


@kernel
def unlink(store: Store, slot: int, around: Indices) -> None:
    remove(store.forest, slot)
    for other in around:
        store.points[other].count -= 1
        last = store.points[other].count - 1
        if last < LISTED and store.lists[other, 0] != _UNLISTED:
            listed, filler = store.lists[other], store.lists[other, last]
            for place in range(LISTED):
                listed[place] = filler if listed[place] == slot else listed[place]


@inline
def _remember(store: Store, slot: int, around: Indices) -> None:
    store.lists[slot, 0] = 0 if len(around) <= LISTED else _UNLISTED
    if len(around) <= LISTED:
        for place, other in enumerate(around):
            store.lists[slot, place] = other
