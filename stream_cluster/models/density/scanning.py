"""Comparing a point with the pages of some leaves."""

from typing import Any

import numpy as np

from stream_cluster.common.arrays import Floats
from stream_cluster.compiled import inline, kernel
from stream_cluster.compiled.coarse import WIDE_LANES, load_singles, store_wide
from stream_cluster.compiled.simd import LANES, Lanes, add_square, at_most, load, prefetch, splat
from stream_cluster.models.density.forest import PAGE, Forest
from stream_cluster.models.density.space import accumulate
from stream_cluster.models.metrics import EUCLIDEAN

Shape = tuple[int, int]  # the norm, and the number of the tree's axes

_PARTS_AHEAD = 4
_STARTS = np.array([0, np.inf], np.float32).repeat(WIDE_LANES)  # An empty place is never near.


@inline
def prefetch_page(forest: Forest, axes: int, leaf: int) -> None:
    page = forest.nodes[leaf].below
    for place in range(0, PAGE, 2 * LANES):
        prefetch(forest.items, page, place)
        for axis in range(min(axes, 2)):
            prefetch(forest.pages, page, axis, place)
            prefetch(forest.pages, page, axis, place + LANES)


@inline
def near_lanes(
    forest: Forest, shape: Shape, point: Floats, leaf: Any, place: int, reach: float
) -> tuple[int, Lanes]:
    """A bit for each of eight places whose short row is within `reach`, and the distances."""
    norm, axes = shape
    sums = splat(-0.0)
    for axis in range(axes):
        sums = accumulate(norm, sums, load(forest.pages, leaf.below, axis, place) - point[axis])
    return at_most(sums, reach) & ((1 << (leaf.count - place)) - 1), sums


@kernel
def scan_sketches(forest: Forest, leaves: int, bound: float) -> None:
    """Fill `forest.near` for the first `leaves` of `forest.leaves`."""
    if forest.space.norm == EUCLIDEAN:
        _scan_sketches(forest, EUCLIDEAN, leaves, bound)
    else:
        _scan_sketches(forest, forest.space.norm, leaves, bound)


@inline
def _scan_sketches(forest: Forest, norm: int, leaves: int, bound: float) -> None:
    """All the parts take eight axes in turn, and drop out once their points are all too far.

    A part's turn does not wait for the one before, so their waits for memory overlap.
    """
    parts, sums, sketch = forest.open_parts, forest.open_sums, forest.sketcher.sketch
    count = _open_parts(forest, leaves)
    for first in range(0, len(sketch), LANES):
        kept = 0
        forest.values_read += count * LANES * WIDE_LANES
        for at in range(count):
            turn, page, part = parts[at, 0], parts[at, 1], parts[at, 2]
            coming = parts[min(at + _PARTS_AHEAD, count - 1)]
            so_far = load_singles(sums, at, 0)
            for axis in range(first, first + LANES):
                prefetch(forest.sketch_pages, coming[1], coming[2], axis, 0)
                differences = load_singles(forest.sketch_pages, page, part, axis, 0) - sketch[axis]
                if norm == EUCLIDEAN:
                    so_far = add_square(so_far, differences)
                else:
                    so_far = accumulate(norm, so_far, differences)
            store_wide(so_far, sums, kept, 0)
            parts[kept, 0], parts[kept, 1], parts[kept, 2] = turn, page, part
            kept += at_most(so_far, bound) != 0
        count = kept
        if not count:
            return
    for at in range(count):
        turn, near = parts[at, 0], at_most(load_singles(sums, at, 0), bound)
        in_use = (1 << forest.nodes[forest.leaves[turn]].count) - 1
        forest.near[turn] |= near << parts[at, 2] * WIDE_LANES & in_use


@inline
def _open_parts(forest: Forest, leaves: int) -> int:
    count = 0
    for turn in range(leaves):
        leaf, forest.near[turn] = forest.nodes[forest.leaves[turn]], 0
        for part in range(PAGE // WIDE_LANES):
            opened = forest.open_parts[count]
            opened[0], opened[1], opened[2] = turn, leaf.below, part
            points = min(max(leaf.count - part * WIDE_LANES, 0), WIDE_LANES)
            store_wide(load_singles(_STARTS, WIDE_LANES - points), forest.open_sums, count, 0)
            count += points > 0
    return count
