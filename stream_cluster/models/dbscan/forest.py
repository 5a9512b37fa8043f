"""k-d trees that take insertions and removals, all stored in one set of arrays.

A leaf keeps its points' sketches on a page, dimension by dimension, to be compared eight at a
time. A full leaf, a nearly empty one and a lopsided branch all have one cure: rebuild that part.
"""

import math
from typing import Annotated, Any

import numpy as np

from stream_cluster.common.arrays import Cube, Floats, IndexMatrix, Indices, Matrix
from stream_cluster.compiled import NONE, Struct, inline, kernel, zeros
from stream_cluster.compiled.bits import lowest_bit
from stream_cluster.compiled.indices import LIST_LENGTH, places_in_list
from stream_cluster.compiled.simd import prefetch
from stream_cluster.models.dbscan.pool import Pool, enlarge_pool, give_back, take
from stream_cluster.models.dbscan.space import SKETCH, Space, point_at, project

PAGE = 48
FEW_AXES = 4  # up to here the splits alone prune well, and boxes add little
SMALL_STORE = 512  # slots, up to which all stores share their room to work in
LEAF = -1  # in place of an axis

_FULLEST_BUILT = PAGE - PAGE // 8
_EMPTIEST = PAGE // 3
_LOPSIDED = 0.8
_LEAVES_AT_ONCE = 12
_DEEPEST = 128  # beyond what the balancing allows

NODE = np.dtype(
    [
        ("split", np.float64),
        ("axis", np.int32),
        ("below", np.int32),  # a branch's two children start here; for a leaf, its page
        ("count", np.int32),
        ("parent", np.int32),
        ("marked", np.int64),  # wide, so that two children fill one cache line
    ]
)


class Forest(Struct):
    space: Space
    nodes: Annotated[Any, NODE]  # handed out in pairs
    boxes: Cube  # [node, low or high, axis]: may be larger than needed, never smaller
    pairs: Pool
    pages: Cube  # [page, axis, place]
    items: IndexMatrix  # [page, place]: the points' slots
    page_pool: Pool
    leaf_of: Indices  # by slot

    sketch: Floats  # of the point being inserted or looked for
    slack: float
    scanned: Floats  # the distances to the sketches of the last leaf scanned
    stack: Indices
    least_gaps: Floats  # to the nodes on the stack, as far as the splits tell
    depth: int
    leaves: Indices  # reached, and not yet scanned
    loose_items: Indices  # points taken out for a rebuild
    loose_sketches: Matrix


def new_forest(space: Space) -> Forest:
    axes = min(space.rows.shape[1], SKETCH)
    return Forest(
        space=space,
        boxes=zeros((0, 2, axes)),
        pairs=Pool(),
        pages=zeros((0, axes, PAGE)),
        items=zeros((0, PAGE), np.int32),
        page_pool=Pool(),
        sketch=zeros(axes),
        loose_sketches=zeros((0, axes)),
    )


def enlarge_forest(forest: Forest, slots: int, slots_used: int, trees: int) -> None:
    leaves = slots // _EMPTIEST + trees
    enlarge_pool(forest.page_pool, forest, "pages", "items", rows=leaves)
    enlarge_pool(forest.pairs, forest, rows=leaves)
    forest.enlarge("nodes", "boxes", rows=2 * leaves, keep=2 * forest.pairs.touched)
    forest.enlarge("leaf_of", rows=slots, keep=slots_used)
    allocate_scratch(forest, slots)


def allocate_scratch(forest: Forest, slots: int) -> None:
    shared = slots <= SMALL_STORE
    forest.lend("loose_items", "loose_sketches", rows=slots, shared=shared)
    forest.lend("stack", "least_gaps", rows=_DEEPEST, shared=shared)
    forest.lend("scanned", rows=PAGE, shared=shared)
    forest.lend("leaves", rows=_LEAVES_AT_ONCE, shared=shared)


@kernel
def new_tree(forest: Forest) -> int:
    """Start an empty tree, and return its root, which never changes."""
    root = 2 * take(forest.pairs)
    forest.nodes[root].parent = NONE
    _build(forest, root, 0)
    return root


@kernel
def free_tree(forest: Forest, root: int) -> None:
    _collect_points(forest, root)
    give_back(forest.pairs, root // 2)


@inline
def set_query(forest: Forest, slot: int) -> None:
    """Make `forest.sketch` that of the point in `slot`."""
    if forest.space.sketched:
        forest.slack = project(forest.space, point_at(forest.space, slot), forest.sketch)
    else:
        for axis in range(len(forest.sketch)):
            forest.sketch[axis] = forest.space.rows[slot, axis]


@kernel
def insert(forest: Forest, root: int, slot: int) -> None:
    set_query(forest, slot)
    nodes, sketch, index = forest.nodes, forest.sketch, root
    while True:
        node = nodes[index]
        node.count += 1
        if node.axis == LEAF:
            break
        prefetch(nodes, node.below)
        if sketch[node.axis] == node.split:  # Either side will do, so copies spread evenly.
            index = node.below + (nodes[node.below + 1].count < nodes[node.below].count)
        else:
            index = node.below + (sketch[node.axis] > node.split)
    _write(forest, index, node.count - 1, slot, sketch)
    _widen_boxes(forest, index, sketch)
    if node.count == PAGE:
        rebuild(forest, _highest_lopsided(forest, index))


@kernel
def remove(forest: Forest, slot: int) -> None:
    index = forest.leaf_of[slot]
    leaf = forest.nodes[index]
    items, page, last = forest.items[leaf.below], forest.pages[leaf.below], leaf.count - 1
    places = 0
    for first in range(0, PAGE, LIST_LENGTH):
        places |= places_in_list(items, first, slot) << first
    place = lowest_bit(places)
    items[place] = items[last]
    for axis in range(len(page)):
        page[axis, place] = page[axis, last]
    while index != NONE:
        forest.nodes[index].count -= 1
        index = forest.nodes[index].parent
    if leaf.count < _EMPTIEST and leaf.parent != NONE:
        rebuild(forest, leaf.parent)


@inline
def mark(forest: Forest, slot: int) -> None:
    """Mark a point's leaf, for walks that skip the unmarked. New leaves start marked."""
    forest.nodes[forest.leaf_of[slot]].marked = True


@kernel
def rebuild(forest: Forest, index: int) -> None:
    _build(forest, index, _collect_points(forest, index))


@kernel
def sketch_again(forest: Forest, root: int) -> None:
    """Rebuild a tree after the space's axes have changed."""
    count = _collect_points(forest, root)
    for loose in range(count):
        row = point_at(forest.space, forest.loose_items[loose])
        project(forest.space, row, forest.loose_sketches[loose])
    _build(forest, root, count)


@kernel
def _highest_lopsided(forest: Forest, index: int) -> int:
    highest = index
    while forest.nodes[index].parent != NONE:
        parent = forest.nodes[index].parent
        if forest.nodes[index].count > _LOPSIDED * forest.nodes[parent].count:
            highest = parent
        index = parent
    return highest


@kernel
def _collect_points(forest: Forest, top: int) -> int:
    """Free all below `top`, leaving its points loose. Returns their number."""
    forest.stack[0], depth, count = top, 1, 0
    while depth:
        depth -= 1
        node = forest.nodes[forest.stack[depth]]
        if node.axis == LEAF:
            for place in range(node.count):
                forest.loose_items[count] = forest.items[node.below, place]
                for axis in range(len(forest.sketch)):
                    forest.loose_sketches[count, axis] = forest.pages[node.below, axis, place]
                count += 1
            give_back(forest.page_pool, node.below)
        else:
            forest.stack[depth], forest.stack[depth + 1] = node.below, node.below + 1
            depth += 2
            give_back(forest.pairs, node.below // 2)
    return count


@kernel
def _build(forest: Forest, top: int, count: int) -> None:
    """Grow a balanced tree at `top` from the loose points, using them up from left to right."""
    forest.nodes[top].count = count
    forest.stack[0], depth, start = top, 1, 0
    while depth:
        depth -= 1
        index = forest.stack[depth]
        node = forest.nodes[index]
        widest = _fit_box(forest, index, start, start + node.count)
        if node.count <= _FULLEST_BUILT:
            node.axis, node.below, node.marked = LEAF, take(forest.page_pool), True
            for place in range(node.count):
                _write(
                    forest, index, place, forest.loose_items[start], forest.loose_sketches[start]
                )
                start += 1
            continue
        middle = start + node.count // 2
        _select(forest, widest, start, start + node.count - 1, middle)
        node.axis, node.split = widest, forest.loose_sketches[middle, widest]
        node.below = 2 * take(forest.pairs)
        low, high = forest.nodes[node.below], forest.nodes[node.below + 1]
        low.count, high.count = node.count // 2, node.count - node.count // 2
        low.parent = high.parent = index
        forest.stack[depth], forest.stack[depth + 1] = node.below + 1, node.below
        depth += 2


@kernel
def _fit_box(forest: Forest, index: int, start: int, stop: int) -> int:
    """Fit the node's box to a run of loose points, and return its widest axis."""
    widest, width = 0, 0.0
    for axis in range(len(forest.sketch)):
        low, high = math.inf, -math.inf
        for loose in range(start, stop):
            low = min(low, forest.loose_sketches[loose, axis])
            high = max(high, forest.loose_sketches[loose, axis])
        forest.boxes[index, 0, axis], forest.boxes[index, 1, axis] = low, high
        if high - low > width:
            widest, width = axis, high - low
    return widest


@kernel
def _select(forest: Forest, axis: int, first: int, last: int, rank: int) -> None:
    """Hoare's quickselect: put the loose point of that `rank` along `axis` in its place."""
    items, sketches = forest.loose_items, forest.loose_sketches
    while first < last:
        pivot, up, down = sketches[rank, axis], first, last
        while up <= down:
            while sketches[up, axis] < pivot:
                up += 1
            while sketches[down, axis] > pivot:
                down -= 1
            if up <= down:
                items[up], items[down] = items[down], items[up]
                for j in range(sketches.shape[1]):
                    sketches[up, j], sketches[down, j] = sketches[down, j], sketches[up, j]
                up, down = up + 1, down - 1
        first = up if down < rank else first
        last = down if rank < up else last


@inline
def _widen_boxes(forest: Forest, index: int, sketch: Floats) -> None:
    """From a leaf upwards, until a box already holds the sketch."""
    widened = True
    while widened and index != NONE:
        widened, box = False, forest.boxes[index]
        for axis in range(len(sketch)):
            widened |= (sketch[axis] < box[0, axis]) | (sketch[axis] > box[1, axis])
            box[0, axis], box[1, axis] = (
                min(box[0, axis], sketch[axis]),
                max(box[1, axis], sketch[axis]),
            )
        index = forest.nodes[index].parent


@inline
def _write(forest: Forest, leaf: int, place: int, slot: int, sketch: Floats) -> None:
    page = forest.nodes[leaf].below
    forest.items[page, place], forest.leaf_of[slot] = slot, leaf
    for axis in range(len(sketch)):
        forest.pages[page, axis, place] = sketch[axis]
