"""Finding the points of a tree that are near a given one.

Where the tree prunes little, as among embeddings, the walk reaches every leaf and is a plain scan.
"""

import math

from stream_cluster.common.arrays import Floats, Indices
from stream_cluster.compiled import NONE, inline, kernel
from stream_cluster.compiled.bits import lowest_bit
from stream_cluster.compiled.indices import append_chosen, other_than
from stream_cluster.compiled.simd import LANES, least, load, prefetch, splat, store, total
from stream_cluster.models.density.forest import FEW_AXES, LEAF, PAGE, Forest, set_query
from stream_cluster.models.density.heap import Heap, push, replace_least
from stream_cluster.models.density.scanning import Shape, near_lanes, prefetch_page, scan_sketches
from stream_cluster.models.density.sketches import sketch_bound
from stream_cluster.models.density.space import (
    ROUNDING,
    accumulate,
    long_distance,
    point_at,
    prefetch_row,
)
from stream_cluster.models.metrics import CHEBYSHEV, EUCLIDEAN

JUST_UNDER = 1 - 2.0**-52

_ROW_START = 64  # values. The processor fetches the rest of a row of its own accord.


@kernel
def within(forest: Forest, root: int, slot: int, reach: float, found: Indices, count: int) -> int:
    """Append the other points within `reach` of `slot` to `found[:count]`; return the new count.

    `reach` is a reduced distance. The search ends early once `found` has no room for a page more.
    """
    start_walk(forest, root, slot)
    if forest.space.is_long:
        return _long_rows_within(forest, slot, reach, found, count)
    # The commonest shapes get copies of their own, in which these are constants.
    norm, axes = forest.space.norm, len(forest.query)
    if norm == EUCLIDEAN and axes == 2:
        return _short_rows_within(forest, (EUCLIDEAN, 2), slot, reach, found, count)
    if norm == EUCLIDEAN:
        return _short_rows_within(forest, (EUCLIDEAN, axes), slot, reach, found, count)
    return _short_rows_within(forest, (norm, axes), slot, reach, found, count)


@inline
def _short_rows_within(
    forest: Forest, shape: Shape, slot: int, reach: float, found: Indices, count: int
) -> int:
    use_boxes = shape[1] > FEW_AXES
    while forest.depth:
        leaves = _fetch_leaves(forest, shape, reach, use_boxes, len(forest.leaves))
        use_boxes = True  # If the walk goes on, the splits alone are not pruning well.
        for turn in range(leaves):
            if count + PAGE > len(found):
                return count
            leaf = forest.nodes[forest.leaves[turn]]
            items = forest.items[leaf.below]
            for place in range(0, leaf.count, LANES):
                near = near_lanes(forest, shape, forest.query, leaf, place, reach)[0]
                near &= other_than(slot, items, place)
                count = append_chosen(near, items, place, found, count)
    return count


@kernel
def _long_rows_within(forest: Forest, slot: int, reach: float, found: Indices, count: int) -> int:
    here = point_at(forest.space, slot)
    while forest.depth:
        leaves = next_leaves(forest, reach, len(forest.leaves))
        scan(forest, leaves, reach)
        for turn in range(leaves):
            if count + PAGE > len(found):
                return count
            while forest.near[turn]:
                found[count], apart = take_near(forest, turn, here, reach)
                count += (apart <= reach) & (found[count] != slot)
    return count


@kernel
def keep_closest(forest: Forest, root: int, slot: int, closest: Heap, wanted: int) -> None:
    """Keep in `closest` the `wanted` smallest distances from `slot`, negated."""
    start_walk(forest, root, slot)
    here, at_once = point_at(forest.space, slot), 1
    while forest.depth and reach_of(closest, wanted) > 0:
        reach = reach_of(closest, wanted)
        leaves = next_leaves(forest, reach, at_once)
        scan(forest, leaves, reach)
        for turn in range(leaves):
            while forest.near[turn]:
                other, apart = take_near(forest, turn, here, reach_of(closest, wanted))
                if other != slot:
                    keep_if_closer(closest, wanted, apart)
        if forest.space.is_long:  # As the reach settles, more leaves can be scanned together.
            at_once = min(at_once + 1, len(forest.leaves))


@inline
def reach_of(closest: Heap, wanted: int) -> float:
    """Ties with the farthest so far cannot matter, and there may be a million of them."""
    return -closest.keys[0] * JUST_UNDER if closest.size == wanted else math.inf


@inline
def keep_if_closer(closest: Heap, wanted: int, apart: float) -> None:
    if closest.size < wanted:
        push(closest, -apart, 0)
    elif apart <= reach_of(closest, wanted):
        replace_least(closest, -apart, 0)


@inline
def start_walk(forest: Forest, root: int, slot: int) -> None:
    set_query(forest, slot)
    forest.stack[0], forest.least_gaps[0], forest.depth = root, 0.0, 1


@kernel
def next_leaves(forest: Forest, reach: float, most: int) -> int:
    """Walk on to some leaves that may hold a point within `reach`, and return their number."""
    norm, axes, bound = forest.space.norm, len(forest.query), _bound(forest, reach)
    if norm == EUCLIDEAN and axes == LANES:
        return _fetch_leaves(forest, (EUCLIDEAN, LANES), bound, True, most)
    return _fetch_leaves(forest, (norm, axes), bound, True, most)


@kernel
def scan(forest: Forest, leaves: int, reach: float) -> None:
    """Fill `forest.near` for the leaves just reached. Of short rows there is at most one."""
    if forest.space.is_long:
        scan_sketches(forest, leaves, _bound(forest, reach))
        for turn in range(leaves):
            coming, page = forest.near[turn], forest.nodes[forest.leaves[turn]].below
            while coming:
                prefetch_row(forest.space, forest.items[page, lowest_bit(coming)], _ROW_START)
                coming &= coming - 1
    elif leaves:
        shape, leaf = (forest.space.norm, len(forest.query)), forest.nodes[forest.leaves[0]]
        forest.near[0] = 0
        for place in range(0, leaf.count, LANES):
            near, distances = near_lanes(forest, shape, forest.query, leaf, place, reach)
            store(distances, forest.scanned, place)
            forest.near[0] |= near << place


@inline
def enter(forest: Forest, index: int, reach: float) -> bool:
    """One step of a walk whose reach differs from node to node. True if it scanned a leaf.

    Of a branch within reach, the children go on the stack, with the nearer on top.
    """
    node = forest.nodes[index]
    if _to_box(forest, (forest.space.norm, len(forest.query)), index) > _bound(forest, reach):
        return False
    if node.axis == LEAF:
        forest.leaves[0] = index
        scan(forest, 1, reach)
        return True
    is_above = forest.query[node.axis] > node.split
    forest.stack[forest.depth] = node.below + (not is_above)
    forest.stack[forest.depth + 1] = node.below + is_above
    forest.depth += 2
    return False


@inline
def take_near(forest: Forest, turn: int, here: Floats, reach: float) -> tuple[int, float]:
    """The next point that the scan found in a leaf, and its distance if that is within `reach`."""
    place = lowest_bit(forest.near[turn])
    forest.near[turn] &= forest.near[turn] - 1
    other = int(forest.items[forest.nodes[forest.leaves[turn]].below, place])
    if forest.space.is_long:
        forest.values_read += len(here)
        return other, long_distance(forest.space, here, other, reach)
    return other, forest.scanned[place]


@inline
def _bound(forest: Forest, reach: float) -> float:
    return sketch_bound(forest.sketcher, forest.space, reach) if forest.space.is_long else reach


@inline
def _fetch_leaves(forest: Forest, shape: Shape, bound: float, use_boxes: bool, most: int) -> int:
    """Walk on to the next few leaves. Fetching their pages together hides the wait for memory."""
    for turn in range(most):
        leaf = forest.leaves[turn] = _next_leaf(forest, shape, bound, use_boxes)
        if leaf == NONE:
            return turn
        if not forest.space.is_long:
            prefetch_page(forest, shape[1], leaf)
    return most


@inline
def _next_leaf(forest: Forest, shape: Shape, bound: float, use_boxes: bool) -> int:
    """Go on to the next leaf that may hold a point within `bound`, nearer sides first."""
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
            offset = forest.query[node.axis] - node.split
            index, stack[depth] = node.below + (offset > 0), node.below + (offset <= 0)
            to_split = forest.least_gaps[depth] = accumulate(shape[0], 0.0, offset)
            depth += to_split <= bound
        forest.depth = depth
        return int(index)
    forest.depth = 0
    return NONE


@inline
def _to_box(forest: Forest, shape: Shape, index: int) -> float:
    (norm, axes), low, high = shape, forest.boxes[index, 0], forest.boxes[index, 1]
    if axes == LANES:
        here = load(forest.query, 0)
        outside = max(max(load(low, 0) - here, here - load(high, 0)), 0.0)
        terms = accumulate(norm, splat(0.0), outside)
        # Lanes add up in another order than a point's distance does.
        return float(-least(terms * -1.0) if norm == CHEBYSHEV else total(terms) * (1 - ROUNDING))
    so_far = 0.0
    for axis, here in enumerate(forest.query[:axes]):
        so_far = accumulate(norm, so_far, max(low[axis] - here, here - high[axis], 0.0))
    return so_far
