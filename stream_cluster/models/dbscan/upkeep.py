"""What the kernels leave to Python: enlarging arrays, and fitting the index's axes."""

from stream_cluster.common.arrays import Floats
from stream_cluster.common.interrupts import uninterrupted
from stream_cluster.compiled import NONE, entry
from stream_cluster.models.dbscan.describe import given_rows, stored_slots
from stream_cluster.models.dbscan.forest import allocate_scratch, new_tree, sketch_again
from stream_cluster.models.dbscan.heap import Heap
from stream_cluster.models.dbscan.lookup import within
from stream_cluster.models.dbscan.pool import take
from stream_cluster.models.dbscan.sketches import AXES_SAMPLE, choose_axes
from stream_cluster.models.dbscan.space import PROBE, Space, can_store, widen
from stream_cluster.models.dbscan.store import Store, enlarge_store

_FIRST_SLOTS = 32


def open_store(store: Store) -> None:
    enlarge_store(store, _FIRST_SLOTS)
    _start_trees(store)


def make_room(store: Store, expected: int = 0) -> None:
    """Enlarge whatever is full, or too small for `expected` points."""
    used, slots = store.slots.touched - store.slots.returned, len(store.ids)
    if max(used + 2, expected) > slots:
        enlarge_store(store, max(2 * slots, expected + expected // 8))
    heap = store.window.by_time
    if store.window.timed and heap.size == len(heap.keys):
        _enlarge_heap(heap)


def make_storable(store: Store, row: Floats) -> None:
    """Move the stored rows to float64, if `row` needs that."""
    if len(store.space.singles) and not _can_store(store.space, row):
        widen(store.space, store.slots.touched)


@entry
def _can_store(space: Space, row: Floats) -> bool:
    return can_store(space, row)


@uninterrupted
def _enlarge_heap(heap: Heap) -> None:
    heap.enlarge("keys", "values", rows=max(2 * heap.size, _FIRST_SLOTS), keep=heap.size)


@uninterrupted
def refit_axes(store: Store, dimensions: int) -> int:
    """Fit the sketches' axes to the stored points. Returns the events until the next fit."""
    slots = stored_slots(store)
    if len(slots) > 1:
        sample = slots[:: 1 + len(slots) // AXES_SAMPLE]
        choose_axes(store.forest.sketcher, store.space, given_rows(store, sample, dimensions))
        _sketch_trees_again(store)
        allocate_scratch(store.forest, len(store.ids))  # Fresh arrays take no memory.
    return max(4 * len(slots), AXES_SAMPLE)


@entry
def _start_trees(store: Store) -> None:
    take(store.slots)  # the probe's
    store.awake_root = new_tree(store.forest)
    store.isolated_root = new_tree(store.forest)
    store.anchors_root = new_tree(store.forest)


@entry
def _sketch_trees_again(store: Store) -> None:
    for root in (store.awake_root, store.isolated_root, store.anchors_root):
        sketch_again(store.forest, root)
    anchors = within(store.forest, store.anchors_root, PROBE, float("inf"), store.anchors, 0)
    for anchor in store.anchors[:anchors]:
        root = store.crowds[store.crowd_of[anchor]].sleepers_root
        if root != NONE:
            sketch_again(store.forest, root)
