"""Loading what the next events will need into the processor's caches."""

from stream_cluster.common.arrays import Matrix
from stream_cluster.compiled import NONE, inline, kernel
from stream_cluster.compiled.simd import prefetch
from stream_cluster.models.dbscan.lookahead import TARGETS, is_paused, search_ahead
from stream_cluster.models.dbscan.neighbours import is_listed
from stream_cluster.models.dbscan.store import Store
from stream_cluster.models.density.scanning import prefetch_page
from stream_cluster.models.metrics import embed

LOOKAHEAD_ROWS = TARGETS // 2


@kernel
def search_for_coming_rows(store: Store, coming: Matrix) -> None:
    """Search around the coming rows, and around the oldest points, which will expire next."""
    lookahead, window, count = store.lookahead, store.window, 0
    if is_paused(lookahead):
        return
    is_sliding = window.timed or window.length <= store.arrival.id
    oldest = window.slots[window.first : window.end]
    lookahead.leaving = 0
    for row in range(len(coming)):
        will_expire = is_sliding and row < len(oldest) and oldest[row] != NONE
        if will_expire and _needs_search(store, oldest[row]):
            for axis in range(lookahead.targets.shape[1]):
                lookahead.targets[count, axis] = store.space.rows[oldest[row], axis]
            lookahead.leaving |= 1 << count
            count += 1
        embed(store.space.metric, coming[row], lookahead.targets[count])
        count += 1
    search_ahead(lookahead, store.forest, store.awake_root, count)


@inline
def prefetch_oldest(store: Store) -> None:
    """Prefetch the leaf of the second oldest point, and the page and neighbours of the oldest."""
    forest, oldest = store.forest, store.window.slots[store.window.first : store.window.end]
    if len(oldest) < 2 or oldest[1] == NONE:
        return
    prefetch(forest.nodes, forest.leaf_of[oldest[1]])
    slot, leaf = oldest[0], forest.leaf_of[oldest[0]]
    if _needs_search(store, slot):
        return
    prefetch(forest.nodes, max(forest.nodes[leaf].parent, 0))
    prefetch_page(forest, forest.pages.shape[1], leaf)
    if store.asleep[slot]:
        return
    for other in store.lists[slot, : store.points[slot].count - 1]:
        prefetch(store.points, other)
        prefetch(store.lists, other, 0)
        prefetch(store.space.rows, other, 0)


@inline
def _needs_search(store: Store, slot: int) -> bool:
    return not store.asleep[slot] and not is_listed(store, slot)
