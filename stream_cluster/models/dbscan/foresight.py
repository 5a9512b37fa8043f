"""Preparing for the events to come, so that they do not wait for memory."""

from stream_cluster.common.arrays import Matrix
from stream_cluster.compiled import NONE, inline, kernel
from stream_cluster.compiled.simd import prefetch
from stream_cluster.models.dbscan.lookup import fetch_page
from stream_cluster.models.dbscan.neighbours import is_listed
from stream_cluster.models.dbscan.scout import TARGETS, is_resting, search_ahead
from stream_cluster.models.dbscan.store import Store
from stream_cluster.models.metrics import embed

SCOUTED_ROWS = TARGETS // 2


@kernel
def send_scout(store: Store, coming: Matrix) -> None:
    """Its targets are the coming rows, and the oldest points, which they are likely to push out."""
    scout, window, count = store.scout, store.window, 0
    if is_resting(scout):
        return
    is_sliding = window.timed or window.length <= store.arrival.id
    oldest = window.slots[window.first : window.end if is_sliding else 0]
    scout.leaving = 0
    for row in range(len(coming)):
        if row < len(oldest) and oldest[row] != NONE and _needs_search(store, oldest[row]):
            for axis in range(scout.targets.shape[1]):
                scout.targets[count, axis] = store.space.rows[oldest[row], axis]
            scout.leaving |= 1 << count
            count += 1
        embed(store.space.metric, coming[row], scout.targets[count])
        count += 1
    search_ahead(scout, store.forest, store.awake_root, count)


@inline
def fetch_next_to_go(store: Store) -> None:
    """Start fetching for the two oldest points. The older one's leaf has arrived by now."""
    forest, oldest = store.forest, store.window.slots[store.window.first : store.window.end]
    if len(oldest) < 2 or oldest[1] == NONE:
        return
    prefetch(forest.nodes, forest.leaf_of[oldest[1]])
    slot, leaf = oldest[0], forest.leaf_of[oldest[0]]
    if _needs_search(store, slot):
        return
    prefetch(forest.nodes, max(forest.nodes[leaf].parent, 0))
    fetch_page(forest, len(forest.sketch), leaf)
    for other in store.lists[slot, : 0 if store.asleep[slot] else store.points[slot].count - 1]:
        prefetch(store.points, other)
        prefetch(store.lists, other, 0)
        prefetch(store.space.rows, other, 0)


@inline
def _needs_search(store: Store, slot: int) -> bool:
    return not store.asleep[slot] and not is_listed(store, slot)
