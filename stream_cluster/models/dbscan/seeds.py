"""Where a deletion's searches start: the core points next to those that a cluster has lost."""

from stream_cluster.common.arrays import Indices
from stream_cluster.compiled import inline, kernel
from stream_cluster.compiled.bits import highest_bit
from stream_cluster.compiled.primitives import row_start
from stream_cluster.compiled.simd import prefetch
from stream_cluster.models.dbscan.neighbours import neighbours
from stream_cluster.models.dbscan.search import forget_searches, new_search, visit
from stream_cluster.models.dbscan.space import between, columns_within
from stream_cluster.models.dbscan.store import FEW_SEEDS, Store
from stream_cluster.models.metrics import EUCLIDEAN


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
