"""Finding the points of a tree that are near a given one."""

from stream_cluster.arrays import Indices
from stream_cluster.compiled import NONE, inline, kernel
from stream_cluster.compiled.lanes import LANES, at_most, load, lowest_bit, splat
from stream_cluster.dbscan.forest import LEAF, Forest, aim
from stream_cluster.dbscan.heap import Heap, pop, push
from stream_cluster.dbscan.space import ROUNDING, accumulate, between, length_of, reduced

_JUST_UNDER = 1 - 2.0**-52


@kernel
def within(forest: Forest, root: int, slot: int, reach: float, found: Indices, count: int) -> int:
    """Append the other points within `reach` of `slot` to `found[:count]`, until that is full.

    Returns the new count. `reach` is a reduced distance.
    """
    _start_walk(forest, root, slot)
    bound = _sketch_bound(forest, reach)
    while True:
        leaf = _next_leaf(forest, bound)
        if leaf == NONE:
            return count
        items, candidates = forest.items[forest.nodes[leaf].below], _scan(forest, leaf, bound)
        while candidates:
            if count == len(found):
                return count
            other = found[count] = items[lowest_bit(candidates)]
            candidates &= candidates - 1
            if not forest.space.sketched or between(forest.space, slot, other) <= reach:
                count += other != slot


@kernel
def keep_closest(forest: Forest, root: int, slot: int, closest: Heap, wanted: int) -> None:
    """Keep in `closest` the `wanted` smallest distances from `slot`, negated."""
    _start_walk(forest, root, slot)
    while True:
        # Ties with the farthest so far cannot matter, and there may be a million of them.
        reach = -closest.keys[0] * _JUST_UNDER if closest.size == wanted else float("inf")
        bound = _sketch_bound(forest, reach)
        leaf = _next_leaf(forest, bound)
        if reach == 0 or leaf == NONE:
            return
        items, candidates = forest.items[forest.nodes[leaf].below], _scan(forest, leaf, bound)
        while candidates:
            other = items[lowest_bit(candidates)]
            candidates &= candidates - 1
            apart = between(forest.space, slot, other)
            if other != slot and (closest.size < wanted or apart < -closest.keys[0]):
                if closest.size == wanted:
                    pop(closest)
                push(closest, -apart, 0)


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
def _next_leaf(forest: Forest, bound: float) -> int:
    """Go on to the next leaf that may hold a sketch within `bound`, nearer sides first."""
    stack, depth = forest.stack, forest.depth
    while depth:
        depth -= 1
        index = stack[depth]
        if _to_box(forest, index) > bound:
            continue
        while forest.nodes[index].axis != LEAF:
            node = forest.nodes[index]
            offset = forest.sketch[node.axis] - node.split
            index, stack[depth] = node.below + (offset > 0), node.below + (offset <= 0)
            depth += reduced(forest.space, abs(offset)) <= bound
        forest.depth = depth
        return int(index)
    return NONE


@inline
def _to_box(forest: Forest, index: int) -> float:
    so_far = 0.0
    for axis in range(len(forest.sketch)):
        here, box = forest.sketch[axis], forest.boxes[index]
        outside = max(box[0, axis] - here, here - box[1, axis], 0.0)
        so_far = accumulate(forest.space.norm, so_far, outside)
    return so_far


@inline
def _scan(forest: Forest, leaf: int, bound: float) -> int:
    """A bit for each place of the leaf whose sketch is within `bound`."""
    page, count, matches = forest.nodes[leaf].below, forest.nodes[leaf].count, 0
    for place in range(0, count, LANES):
        sums = splat(0.0)
        for axis in range(len(forest.sketch)):
            differences = load(forest.pages, page, axis, place) - forest.sketch[axis]
            sums = accumulate(forest.space.norm, sums, differences)
        matches |= at_most(sums, bound) << place
    return int(matches & ((1 << count) - 1))
