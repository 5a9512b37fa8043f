"""Finding the points of a tree that are near a given one."""

import math
from typing import Any

from stream_cluster.common.arrays import Floats, Indices
from stream_cluster.compiled import NONE, inline, kernel
from stream_cluster.compiled.bits import lowest_bit
from stream_cluster.compiled.indices import append_chosen
from stream_cluster.compiled.simd import (
    LANES,
    Lanes,
    at_most,
    load,
    prefetch,
    splat,
    store,
)
from stream_cluster.models.dbscan.forest import FEW_AXES, LEAF, PAGE, Forest, set_query
from stream_cluster.models.dbscan.heap import Heap, push, replace_least
from stream_cluster.models.dbscan.space import (
    EARLY_EXIT_STRIDE,
    ROUNDING,
    Space,
    accumulate,
    length_of,
    long_distance,
    point_at,
    reduced,
)
from stream_cluster.models.metrics import EUCLIDEAN

Shape = tuple[int, int]  # the norm, and the number of axes

_JUST_UNDER = 1 - 2.0**-52


@kernel
def within(forest: Forest, root: int, slot: int, reach: float, found: Indices, count: int) -> int:
    """Append the other points within `reach` of `slot` to `found[:count]`; return the new count.

    `reach` is a reduced distance. The search ends early once `found` has no room for a page more.
    """
    # The commonest shapes get copies of their own, in which these are constants.
    norm, axes = forest.space.norm, len(forest.sketch)
    if norm == EUCLIDEAN and axes == 2:
        return _within(forest, (EUCLIDEAN, 2), root, slot, reach, found, count)
    if norm == EUCLIDEAN:
        return _within(forest, (EUCLIDEAN, axes), root, slot, reach, found, count)
    return _within(forest, (norm, axes), root, slot, reach, found, count)


@inline
def _within(
    forest: Forest, shape: Shape, root: int, slot: int, reach: float, found: Indices, count: int
) -> int:
    start_walk(forest, root, slot)
    bound, use_boxes = _sketch_bound(forest, reach), shape[1] > FEW_AXES
    while forest.depth:
        leaves = _fetch_leaves(forest, shape, bound, use_boxes)
        use_boxes = True  # If the walk goes on, the splits alone are not pruning well.
        for turn in range(leaves):
            if count + PAGE > len(found):
                return count
            leaf, first = forest.nodes[forest.leaves[turn]], count
            for place in range(0, leaf.count, LANES):
                near = near_lanes(forest, shape, forest.sketch, leaf, place, bound)[0]
                count = append_chosen(near, slot, forest.items[leaf.below], place, found, count)
            if forest.space.sketched:
                count = first + _confirm(forest.space, slot, reach, found[first:count])
    return count


@inline
def _fetch_leaves(forest: Forest, shape: Shape, bound: float, use_boxes: bool) -> int:
    """Walk on to the next few leaves. Fetching their pages together hides the wait for memory."""
    for turn in range(len(forest.leaves)):
        leaf = forest.leaves[turn] = _next_leaf(forest, shape, bound, use_boxes)
        if leaf == NONE:
            return turn
        prefetch_page(forest, shape[1], leaf)
    return len(forest.leaves)


@inline
def prefetch_page(forest: Forest, axes: int, leaf: int) -> None:
    page = forest.nodes[leaf].below
    for place in range(0, PAGE, 2 * LANES):
        prefetch(forest.items, page, place)
        for axis in range(min(axes, 2)):
            prefetch(forest.pages, page, axis, place)
            prefetch(forest.pages, page, axis, place + LANES)


@kernel
def _confirm(space: Space, slot: int, reach: float, candidates: Indices) -> int:
    """Move the candidates whose whole rows are within reach to the front, and count them."""
    for other in candidates:
        _prefetch_row(space, other)
    here, count = point_at(space, slot), 0
    for other in candidates:
        candidates[count] = other
        count += long_distance(space, here, other, reach) <= reach
    return count


@inline
def _prefetch_row(space: Space, slot: int) -> None:
    if space.scaled_on_use:
        prefetch(space.scalings, slot, 0)
    for j in range(0, min(space.rows.shape[1], EARLY_EXIT_STRIDE), LANES):
        prefetch(space.rows, slot, j)


@kernel
def keep_closest(forest: Forest, root: int, slot: int, closest: Heap, wanted: int) -> None:
    """Keep in `closest` the `wanted` smallest distances from `slot`, negated."""
    start_walk(forest, root, slot)
    here = point_at(forest.space, slot)
    # Ties with the farthest so far cannot matter, and there may be a million of them.
    reach = -closest.keys[0] * _JUST_UNDER if closest.size == wanted else math.inf
    while reach > 0:
        leaf = next_leaf(forest, reach)
        if leaf == NONE:
            return
        places = scan(forest, leaf, reach)
        while places:
            other, apart = distance_at(forest, leaf, lowest_bit(places), here, reach)
            places &= places - 1
            if apart > reach or other == slot:
                continue
            if closest.size == wanted:
                replace_least(closest, -apart, 0)
            else:
                push(closest, -apart, 0)
            reach = -closest.keys[0] * _JUST_UNDER if closest.size == wanted else math.inf


@inline
def start_walk(forest: Forest, root: int, slot: int) -> None:
    set_query(forest, slot)
    forest.stack[0], forest.least_gaps[0], forest.depth = root, 0.0, 1


@kernel
def next_leaf(forest: Forest, reach: float) -> int:
    """Walk on to a leaf that may hold a point within `reach`, which may shrink; or to NONE."""
    shape = forest.space.norm, len(forest.sketch)
    return _next_leaf(forest, shape, _sketch_bound(forest, reach), True)


@kernel
def scan(forest: Forest, index: int, reach: float) -> int:
    """A bit for each place of a leaf whose point may be within `reach`."""
    shape, leaf = (forest.space.norm, len(forest.sketch)), forest.nodes[index]
    bound, places = _sketch_bound(forest, reach), 0
    prefetch_page(forest, shape[1], index)
    for place in range(0, leaf.count, LANES):
        near, distances = near_lanes(forest, shape, forest.sketch, leaf, place, bound)
        store(distances, forest.scanned, place)
        places |= near << place
    coming = places if forest.space.sketched else 0
    while coming:
        _prefetch_row(forest.space, forest.items[leaf.below, lowest_bit(coming)])
        coming &= coming - 1
    return places


@inline
def distance_at(
    forest: Forest, leaf: int, place: int, here: Floats, reach: float
) -> tuple[int, float]:
    """The point at a place of the leaf just scanned, and its distance if that is within `reach`."""
    space, other = forest.space, int(forest.items[forest.nodes[leaf].below, place])
    if space.sketched:
        return other, long_distance(space, here, other, reach)
    return other, forest.scanned[place]


@inline
def _sketch_bound(forest: Forest, reach: float) -> float:
    if not forest.space.sketched:
        return reach
    return reduced(forest.space, length_of(forest.space, reach) * (1 + ROUNDING) + forest.slack)


@inline
def _next_leaf(forest: Forest, shape: Shape, bound: float, use_boxes: bool) -> int:
    """Go on to the next leaf that may hold a sketch within `bound`, nearer sides first."""
    stack, depth = forest.stack, forest.depth
    while depth:
        depth -= 1
        index = stack[depth]
        if forest.least_gaps[depth] > bound or (
            use_boxes and _to_box(forest, shape, index) > bound
        ):
            continue
        while forest.nodes[index].axis != LEAF:
            node = forest.nodes[index]
            prefetch(forest.nodes, node.below)
            offset = forest.sketch[node.axis] - node.split
            index, stack[depth] = node.below + (offset > 0), node.below + (offset <= 0)
            to_split = forest.least_gaps[depth] = accumulate(shape[0], 0.0, offset)
            depth += to_split <= bound
        forest.depth = depth
        return int(index)
    forest.depth = 0
    return NONE


@inline
def _to_box(forest: Forest, shape: Shape, index: int) -> float:
    norm, axes = shape
    so_far = 0.0
    for axis in range(axes):
        here = forest.sketch[axis]
        outside = max(forest.boxes[index, 0, axis] - here, here - forest.boxes[index, 1, axis], 0.0)
        so_far = accumulate(norm, so_far, outside)
    return so_far


@inline
def near_lanes(
    forest: Forest, shape: Shape, sketch: Floats, leaf: Any, place: int, bound: float
) -> tuple[int, Lanes]:
    """A bit for each of eight places whose sketch is within `bound`, and the distances."""
    norm, axes = shape
    sums = splat(0.0)
    for axis in range(axes):
        differences = load(forest.pages, leaf.below, axis, place) - sketch[axis]
        sums = accumulate(norm, sums, differences)
    return at_most(sums, bound) & ((1 << (leaf.count - place)) - 1), sums
