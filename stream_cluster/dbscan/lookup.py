"""Finding the points of a tree that are near a given one."""

import math
from typing import Any

from stream_cluster.arrays import Indices
from stream_cluster.compiled import NONE, inline, kernel
from stream_cluster.compiled.bits import lowest_bit
from stream_cluster.compiled.lanes import (
    LANES,
    Lanes,
    append_chosen,
    at_most,
    load,
    prefetch,
    splat,
    store,
)
from stream_cluster.dbscan.forest import FEW_AXES, LEAF, PAGE, Forest, aim
from stream_cluster.dbscan.heap import Heap, pop, push
from stream_cluster.dbscan.space import (
    ROUNDING,
    STRETCH,
    Space,
    accumulate,
    length_of,
    long_distance,
    reduced,
)
from stream_cluster.metrics import EUCLIDEAN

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
                near = _near_lanes(forest, shape, leaf, place, bound)[0]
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
        page = forest.nodes[leaf].below
        for place in range(0, PAGE, 2 * LANES):
            prefetch(forest.items, page, place)
            for axis in range(min(shape[1], 2)):
                prefetch(forest.pages, page, axis, place)
                prefetch(forest.pages, page, axis, place + LANES)
    return len(forest.leaves)


@kernel
def _confirm(space: Space, slot: int, reach: float, candidates: Indices) -> int:
    """Move the candidates whose whole rows are within reach to the front, and count them."""
    for other in candidates:
        _fetch_row(space, other)
    count = 0
    for other in candidates:
        candidates[count] = other
        count += long_distance(space, space.rows[slot], space.rows[other], reach) <= reach
    return count


@inline
def _fetch_row(space: Space, slot: int) -> None:
    for j in range(0, min(space.rows.shape[1], STRETCH), LANES):
        prefetch(space.rows, slot, j)


@kernel
def keep_closest(forest: Forest, root: int, slot: int, closest: Heap, wanted: int) -> None:
    """Keep in `closest` the `wanted` smallest distances from `slot`, negated."""
    start_walk(forest, root, slot)
    while True:
        # Ties with the farthest so far cannot matter, and there may be a million of them.
        reach = -closest.keys[0] * _JUST_UNDER if closest.size == wanted else math.inf
        other, apart = next_near(forest, slot, reach)
        if reach == 0 or other == NONE:
            return
        if closest.size == wanted:
            pop(closest)
        push(closest, -apart, 0)


@inline
def start_walk(forest: Forest, root: int, slot: int) -> None:
    aim(forest, slot)
    forest.stack[0], forest.depth, forest.matches = root, 1, 0


@kernel
def next_near(forest: Forest, slot: int, reach: float) -> tuple[int, float]:
    """Walk on to another point within `reach`, which may shrink: its slot or NONE, and distance."""
    space, bound = forest.space, _sketch_bound(forest, reach)
    while True:
        while forest.matches:
            place = lowest_bit(forest.matches)
            forest.matches &= forest.matches - 1
            other, apart = int(forest.items[forest.page, place]), forest.scanned[place]
            if space.sketched:
                apart = long_distance(space, space.rows[slot], space.rows[other], reach)
            if apart <= reach and other != slot:
                return other, apart
        shape = space.norm, len(forest.sketch)
        leaf = _next_leaf(forest, shape, bound, True)
        if leaf == NONE:
            return NONE, math.inf
        forest.page = forest.nodes[leaf].below
        for place in range(0, forest.nodes[leaf].count, LANES):
            near, distances = _near_lanes(forest, shape, forest.nodes[leaf], place, bound)
            store(distances, forest.scanned, place)
            forest.matches |= near << place
        coming = forest.matches if space.sketched else 0
        while coming:
            _fetch_row(space, forest.items[forest.page, lowest_bit(coming)])
            coming &= coming - 1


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
        if use_boxes and _to_box(forest, shape, index) > bound:
            continue
        while forest.nodes[index].axis != LEAF:
            node = forest.nodes[index]
            prefetch(forest.nodes, node.below)
            offset = forest.sketch[node.axis] - node.split
            index, stack[depth] = node.below + (offset > 0), node.below + (offset <= 0)
            depth += accumulate(shape[0], 0.0, offset) <= bound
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
def _near_lanes(
    forest: Forest, shape: Shape, leaf: Any, place: int, bound: float
) -> tuple[int, Lanes]:
    """A bit for each of eight places whose sketch is within `bound`, and the distances."""
    norm, axes = shape
    sums = splat(0.0)
    for axis in range(axes):
        differences = load(forest.pages, leaf.below, axis, place) - forest.sketch[axis]
        sums = accumulate(norm, sums, differences)
    return at_most(sums, bound) & ((1 << (leaf.count - place)) - 1), sums
