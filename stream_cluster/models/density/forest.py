"""k-d trees that take insertions and removals, all stored in one set of arrays.

A leaf keeps its points on a page, axis by axis, to be compared several at a time. For long rows
those are their `sketches`, and the tree splits on the first eight axes. A full leaf, a nearly
empty one and a lopsided branch all have one cure: rebuild that part.
"""

import math
from typing import Annotated, Any

import numpy as np

from stream_cluster.common.arrays import (
    Cube,
    Floats,
    IndexMatrix,
    Indices,
    Ints,
    Matrix,
    SingleMatrix,
    Singles,
)
from stream_cluster.compiled import NONE, Struct, inline, kernel, zeros
from stream_cluster.compiled.bits import lowest_bit
from stream_cluster.compiled.coarse import WIDE_LANES
from stream_cluster.compiled.indices import LIST_LENGTH, places_in_list
from stream_cluster.compiled.simd import LANES, prefetch
from stream_cluster.models.density.pool import Pool, enlarge_pool, give_back, take
from stream_cluster.models.density.sketches import Sketcher, new_sketcher, sketch_point
from stream_cluster.models.density.space import Space

PAGE = 48
FEW_AXES = 4  # up to here the splits alone prune well, and boxes add little
SMALL_STORE = 512  # slots, up to which all stores share their room to work in
LEAF = -1  # in place of an axis

_PARTS = PAGE // WIDE_LANES
_FULLEST_BUILT = PAGE - PAGE // 8
_EMPTIEST = PAGE // 3
_LOPSIDED = 0.8
_LEAVES_AT_ONCE = 32
_DEEPEST = 128  # beyond what the balancing allows

NODE = np.dtype(
    [
        ("split", np.float64),
        ("axis", np.int32),
        ("below", np.int32),  # a branch's two children start here; for a leaf, its page
        ("count", np.int32),
        ("parent", np.int32),
        # Set when the node is built, so that a model knows that its notes on it are out of date.
        ("marked", np.int64),  # wide, so that two children fill one cache line
    ]
)


class Forest(Struct):
    space: Space
    sketcher: Sketcher
    nodes: Annotated[Any, NODE]  # handed out in pairs
    boxes: Cube  # [node, low or high, axis]: may be larger than needed, never smaller
    pairs: Pool
    pages: Cube  # [page, axis, place], of short rows
    sketch_pages: Annotated[Singles, 4]  # [page, part, axis, place in that part], of long ones
    items: IndexMatrix  # [page, place]: the points' slots
    page_pool: Pool
    leaf_of: Indices  # by slot

    query: Floats  # the point being inserted or looked for, on the tree's axes
    scanned: Floats  # the distances to the short rows of the last leaf scanned
    stack: Indices
    least_gaps: Floats  # to the nodes on the stack, as far as the splits tell
    depth: int
    leaves: Indices  # reached, and not yet scanned
    near: Ints  # for each of those, a bit for each place whose point may be within reach
    open_parts: IndexMatrix  # (leaf, page, part), of those that a scan has not yet ruled out...
    open_sums: SingleMatrix  # ...and their distances so far
    values_read: int  # by searches among long rows

    loose_items: Indices  # points taken out for a rebuild
    loose_points: Matrix  # on the tree's axes
    loose_sketches: SingleMatrix  # Meanwhile `leaf_of` says which is a point's.


def new_forest(space: Space) -> Forest:
    axes, sketcher = min(space.rows.shape[1], LANES), new_sketcher(space)
    return Forest(
        space=space,
        sketcher=sketcher,
        boxes=zeros((0, 2, axes)),
        pairs=Pool(),
        pages=zeros((0, 0 if space.is_long else axes, PAGE)),
        sketch_pages=zeros((0, _PARTS, len(sketcher.sketch), WIDE_LANES), np.float32),
        items=zeros((0, PAGE), np.int32),
        page_pool=Pool(),
        query=zeros(axes),
        open_parts=zeros((0, 3), np.int32),
        open_sums=zeros((0, WIDE_LANES), np.float32),
        loose_points=zeros((0, axes)),
        loose_sketches=zeros((0, len(sketcher.sketch)), np.float32),
    )


def enlarge_forest(forest: Forest, slots: int, slots_used: int, trees: int) -> None:
    leaves = slots // _EMPTIEST + trees
    enlarge_pool(forest.page_pool, forest, "pages", "sketch_pages", "items", rows=leaves)
    enlarge_pool(forest.pairs, forest, rows=leaves)
    forest.enlarge("nodes", "boxes", rows=2 * leaves, keep=2 * forest.pairs.touched)
    forest.enlarge("leaf_of", rows=slots, keep=slots_used)
    allocate_scratch(forest, slots)


def allocate_scratch(forest: Forest, slots: int) -> None:
    shared = slots <= SMALL_STORE
    forest.lend("loose_items", "loose_points", "loose_sketches", rows=slots, shared=shared)
    forest.lend("stack", "least_gaps", rows=_DEEPEST, shared=shared)
    forest.lend("scanned", rows=PAGE, shared=shared)
    forest.lend("leaves", "near", rows=_LEAVES_AT_ONCE, shared=shared)
    if forest.space.is_long:
        forest.lend("open_parts", "open_sums", rows=_PARTS * _LEAVES_AT_ONCE, shared=shared)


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
    """Make `forest.query`, and for a long row the sketch, that of the point in `slot`."""
    space, sketch = forest.space, forest.sketcher.sketch
    if space.is_long:
        sketch_point(forest.sketcher, space, slot)
    for axis in range(len(forest.query)):
        forest.query[axis] = sketch[axis] if space.is_long else space.rows[slot, axis]


@kernel
def insert(forest: Forest, root: int, slot: int) -> None:
    set_query(forest, slot)
    nodes, point, index = forest.nodes, forest.query, root
    while True:
        node = nodes[index]
        node.count += 1
        if node.axis == LEAF:
            break
        prefetch(nodes, node.below)
        if point[node.axis] == node.split:  # Either side will do, so copies spread evenly.
            index = node.below + (nodes[node.below + 1].count < nodes[node.below].count)
        else:
            index = node.below + (point[node.axis] > node.split)
    _write(forest, index, node.count - 1, slot, point, forest.sketcher.sketch)
    _widen_boxes(forest, index, point)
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
    for axis in range(len(forest.sketcher.sketch)):
        sketches = forest.sketch_pages[leaf.below]
        sketches[_cell(place, axis)] = sketches[_cell(last, axis)]
    while index != NONE:
        forest.nodes[index].count -= 1
        index = forest.nodes[index].parent
    if leaf.count < _EMPTIEST and leaf.parent != NONE:
        rebuild(forest, leaf.parent)


@inline
def mark(forest: Forest, slot: int) -> None:
    """Mark a point's leaf, as if it had just been built."""
    forest.nodes[forest.leaf_of[slot]].marked = True


@kernel
def rebuild(forest: Forest, index: int) -> None:
    _build(forest, index, _collect_points(forest, index))


@kernel
def sketch_again(forest: Forest, root: int) -> None:
    """Rebuild a tree after the sketches' axes have changed."""
    count = _collect_points(forest, root)
    for loose in range(count):
        set_query(forest, forest.loose_items[loose])
        for axis, value in enumerate(forest.sketcher.sketch):
            forest.loose_sketches[loose, axis] = value
        for axis, value in enumerate(forest.query):
            forest.loose_points[loose, axis] = value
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
                _loosen(forest, node.below, place, count)
                count += 1
            give_back(forest.page_pool, node.below)
        else:
            forest.stack[depth], forest.stack[depth + 1] = node.below, node.below + 1
            depth += 2
            give_back(forest.pairs, node.below // 2)
    return count


@inline
def _loosen(forest: Forest, page: int, place: int, loose: int) -> None:
    slot = forest.loose_items[loose] = forest.items[page, place]
    point, sketch = forest.loose_points[loose], forest.loose_sketches[loose]
    for axis in range(len(sketch)):
        sketch[axis] = forest.sketch_pages[page][_cell(place, axis)]
    for axis in range(len(point)):
        point[axis] = sketch[axis] if len(sketch) else forest.pages[page, axis, place]
    if len(sketch):
        forest.leaf_of[slot] = loose


@kernel
def _build(forest: Forest, top: int, count: int) -> None:
    """Grow a balanced tree at `top` from the loose points, using them up from left to right."""
    forest.nodes[top].count = count
    forest.stack[0], depth, start = top, 1, 0
    while depth:
        depth -= 1
        index = forest.stack[depth]
        node = forest.nodes[index]
        widest, node.marked = _fit_box(forest, index, start, start + node.count), True
        if node.count <= _FULLEST_BUILT:
            node.axis, node.below = LEAF, take(forest.page_pool)
            for place in range(node.count):
                slot = forest.loose_items[start]
                sketch = forest.loose_sketches[forest.leaf_of[slot] if forest.space.is_long else 0]
                _write(forest, index, place, slot, forest.loose_points[start], sketch)
                start += 1
            continue
        middle = start + node.count // 2
        _select(forest, widest, start, start + node.count - 1, middle)
        node.axis, node.split = widest, forest.loose_points[middle, widest]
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
    for axis in range(len(forest.query)):
        low, high = math.inf, -math.inf
        for loose in range(start, stop):
            low = min(low, forest.loose_points[loose, axis])
            high = max(high, forest.loose_points[loose, axis])
        forest.boxes[index, 0, axis], forest.boxes[index, 1, axis] = low, high
        if high - low > width:
            widest, width = axis, high - low
    return widest


@kernel
def _select(forest: Forest, axis: int, first: int, last: int, rank: int) -> None:
    """Hoare's quickselect: put the loose point of that `rank` along `axis` in its place."""
    items, points = forest.loose_items, forest.loose_points
    while first < last:
        pivot, up, down = points[rank, axis], first, last
        while up <= down:
            while points[up, axis] < pivot:
                up += 1
            while points[down, axis] > pivot:
                down -= 1
            if up <= down:
                items[up], items[down] = items[down], items[up]
                for j in range(points.shape[1]):
                    points[up, j], points[down, j] = points[down, j], points[up, j]
                up, down = up + 1, down - 1
        if down < rank:
            first = up
        if rank < up:
            last = down


@inline
def _widen_boxes(forest: Forest, index: int, point: Floats) -> None:
    """From a leaf upwards, until a box already holds the point."""
    widened = True
    while widened and index != NONE:
        widened, low, high = False, forest.boxes[index, 0], forest.boxes[index, 1]
        for axis in range(len(point)):
            widened |= (point[axis] < low[axis]) | (point[axis] > high[axis])
            low[axis], high[axis] = min(low[axis], point[axis]), max(high[axis], point[axis])
        index = forest.nodes[index].parent


@inline
def _write(
    forest: Forest, leaf: int, place: int, slot: int, point: Floats, sketch: Singles
) -> None:
    page = forest.nodes[leaf].below
    forest.items[page, place], forest.leaf_of[slot] = slot, leaf
    for axis in range(forest.pages.shape[1]):
        forest.pages[page, axis, place] = point[axis]
    for axis in range(len(sketch)):
        forest.sketch_pages[page][_cell(place, axis)] = sketch[axis]


@inline
def _cell(place: int, axis: int) -> tuple[int, int, int]:
    """Where a value lies on a page of sketches."""
    return place // WIDE_LANES, axis, place % WIDE_LANES
