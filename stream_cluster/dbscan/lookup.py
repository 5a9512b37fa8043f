"""Finding the points of a tree that are near a given one."""

import math
from typing import Any

from stream_cluster.arrays import Indices, Ints
from stream_cluster.compiled import NONE, inline, kernel
from stream_cluster.compiled.lanes import LANES, Lanes, append_chosen, at_most, load, lowest_bit, prefetch, splat, store
from stream_cluster.dbscan.forest import FEW_AXES, LEAF, PAGE, Forest, aim
from stream_cluster.dbscan.heap import Heap, pop, push
from stream_cluster.dbscan.space import ROUNDING, Space, accumulate, between, length_of, long_distance, reduced
from stream_cluster.metrics import EUCLIDEAN

Shape = tuple[int, int]  # the norm, and the number of axes
Claim = tuple[float, int, int]  # a point's reduced distance, id and slot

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
    _start_walk(forest, root, slot)
    bound = _sketch_bound(forest, reach)
    while forest.depth:
        for turn in range(_fetch_leaves(forest, shape, bound)):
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
def _fetch_leaves(forest: Forest, shape: Shape, bound: float) -> int:
    """Walk on to the next few leaves. Fetching their pages together hides the wait for memory."""
    for turn in range(len(forest.leaves)):
        leaf = forest.leaves[turn] = _next_leaf(forest, shape, bound, shape[1] > FEW_AXES)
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
    count = 0
    for other in candidates:
        candidates[count] = other
        count += long_distance(space, space.rows[slot], space.rows[other], reach) <= reach
    return count


@kernel
def keep_closest(forest: Forest, root: int, slot: int, closest: Heap, wanted: int) -> None:
    """Keep in `closest` the `wanted` smallest distances from `slot`, negated."""
    shape = forest.space.norm, len(forest.sketch)
    _start_walk(forest, root, slot)
    while True:
        # Ties with the farthest so far cannot matter, and there may be a million of them.
        reach = -closest.keys[0] * _JUST_UNDER if closest.size == wanted else math.inf
        bound = _sketch_bound(forest, reach)
        leaf = _next_leaf(forest, shape, bound, True)
        if reach == 0 or leaf == NONE:
            return
        candidates = _scan(forest, shape, leaf, bound)
        while candidates:
            other, apart = _candidate(forest, leaf, lowest_bit(candidates), slot)
            candidates &= candidates - 1
            if other != slot and (closest.size < wanted or apart < -closest.keys[0]):
                if closest.size == wanted:
                    pop(closest)
                push(closest, -apart, 0)


@kernel
def nearest_eligible(forest: Forest, root: int, slot: int, marks: Indices, ids: Ints, best: Claim) -> Claim:
    """Improve on `best` with the points whose mark is not NONE. On a tie, the lower id wins."""
    shape = forest.space.norm, len(forest.sketch)
    _start_walk(forest, root, slot)
    while True:
        bound = _sketch_bound(forest, best[0])
        leaf = _next_leaf(forest, shape, bound, True)
        if leaf == NONE:
            return best
        candidates = _scan(forest, shape, leaf, bound)
        while candidates:
            other, apart = _candidate(forest, leaf, lowest_bit(candidates), slot)
            candidates &= candidates - 1
            if marks[other] != NONE and (apart, ids[other]) < (best[0], best[1]):
                best = apart, ids[other], other


@inline
def _start_walk(forest: Forest, root: int, slot: int) -> None:
    aim(forest, slot)
    forest.stack[0], forest.depth = root, 1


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
def _scan(forest: Forest, shape: Shape, leaf: int, bound: float) -> int:
    """A bit for each place of the leaf whose sketch is within `bound`."""
    node, matches = forest.nodes[leaf], 0
    for place in range(0, node.count, LANES):
        near, distances = _near_lanes(forest, shape, node, place, bound)
        store(distances, forest.scanned, place)
        matches |= near << place
    return matches


@inline
def _near_lanes(forest: Forest, shape: Shape, leaf: Any, place: int, bound: float) -> tuple[int, Lanes]:
    """A bit for each of eight places whose sketch is within `bound`, and the distances."""
    norm, axes = shape
    sums = splat(0.0)
    for axis in range(axes):
        differences = load(forest.pages, leaf.below, axis, place) - forest.sketch[axis]
        sums = accumulate(norm, sums, differences)
    return at_most(sums, bound) & ((1 << (leaf.count - place)) - 1), sums


@inline
def _candidate(forest: Forest, leaf: int, place: int, slot: int) -> tuple[int, float]:
    """The point at a place of the leaf just scanned, and its distance from `slot`."""
    other = int(forest.items[forest.nodes[leaf].below, place])
    return other, between(forest.space, slot, other) if forest.space.sketched else forest.scanned[place]
