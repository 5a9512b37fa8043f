"""Each stored point's nearest neighbours, kept up as points come and go.

A point has a *radius*, and a list, nearest first, of all the stored points that are closer than
that. Some that lie at the radius itself may be listed too. The list has places to spare, so the
loss of a neighbour seldom calls for a search. A point that has gone stays on the lists, and keeps
its slot, until `settle` is called.

What a list holds beyond that promise depends on the past, so no result may depend on it.
Distances here are reduced ones, as in `density.space`.
"""

import math
from typing import NamedTuple

import numpy as np

from stream_cluster.common.arrays import (
    Flags,
    Floats,
    IndexMatrix,
    Indices,
    Matrix,
    SingleMatrix,
    Singles,
)
from stream_cluster.common.interrupts import uninterrupted
from stream_cluster.common.spans import Span
from stream_cluster.compiled import NONE, Struct, entry, inline, kernel, zeros
from stream_cluster.compiled.bits import lowest_bit
from stream_cluster.compiled.coarse import WIDE_LANES, load_singles
from stream_cluster.compiled.simd import LANES, at_most, prefetch
from stream_cluster.models.arrival import Arrival
from stream_cluster.models.density.forest import (
    LEAF,
    SMALL_STORE,
    allocate_scratch,
    insert,
    new_tree,
    remove,
    sketch_again,
)
from stream_cluster.models.density.lookup import JUST_UNDER, enter, start_walk, take_near
from stream_cluster.models.density.pool import give_back, take
from stream_cluster.models.density.products import (
    POINTS_AT_ONCE,
    as_queries,
    extended_points,
    extended_rows,
)
from stream_cluster.models.density.space import (
    can_store,
    length_of,
    long_distance,
    new_space,
    point_at,
    prefetch_row,
    put,
)
from stream_cluster.models.density.store import (
    FIRST_SLOTS,
    InputRows,
    PointStore,
    add_to_window,
    enlarge_slots,
    fit_axes,
    make_storable,
)
from stream_cluster.models.density.window import make_room_for_times, remove_at, stored_slots
from stream_cluster.models.metrics import EUCLIDEAN

MOST_MIN_SAMPLES = 1000  # Memory grows with it.
MIXED = -2  # the group of a node that has points of several

_FEWEST_NEEDED = 4  # neighbours, to measure the density around a point
_SPARE = 8
_SPARE_IN_LONG_ROWS = 60  # Their searches cost more, and their lists add less to the memory.
# Below these, a matrix product saves nothing:
_FEWEST_QUERIES, _FEWEST_POINTS, _FEWEST_DIMENSIONS = 16, 1024, 48
_MOST_PRODUCTS = 1 << 23  # at once
_MOST_IN_A_CALL = 1 << 16  # so that a long call still answers Ctrl-C


class Partition(Struct):
    """A group, or NONE, for each point; and for each node of the tree, that of the points below.

    A node's is NONE if none of them has a group, and MIXED if they have several.
    """

    of_slot: Indices
    of_node: Indices


class Graph(PointStore):
    root: int
    needed: int  # neighbours on each list. The length to the last is the point's *spacing*.

    # By slot:
    neighbours: IndexMatrix
    distances: Matrix
    counts: Indices
    radii: Floats
    is_stored: Flags
    levels: Floats  # at which it reaches a cluster...
    cores: Partition  # ...and which, if it is a core point

    widest_radii: Floats  # by node: no point below it has a larger radius
    nodes: Indices  # room for `list_nodes`
    gone: Indices  # the slots of the points that have gone
    gone_count: int


class Products(NamedTuple):
    """Lower bounds on the distances from some points to all others, in the sketches' scale."""

    bounds: SingleMatrix  # [point, other]
    first_radii: Floats  # by point: within this, its list will be about full
    slots: Indices  # by other; NONE for one that has yet to come
    radii: Singles  # by other


NO_PRODUCTS = Products(
    np.empty((0, 0), np.float32), np.empty(0), np.empty(0, np.int32), np.empty(0, np.float32)
)


def new_graph(
    arrival: Arrival, metric: int, dimensions: int, min_samples: int, span: Span | None
) -> Graph:
    space, needed = new_space(metric, dimensions), max(min_samples - 1, _FEWEST_NEEDED)
    places = needed + max(_SPARE_IN_LONG_ROWS if space.is_long else _SPARE, needed // 2)
    graph = Graph(
        arrival,
        space,
        dimensions,
        span,
        min_samples=min_samples,
        needed=needed,
        neighbours=zeros((0, places), np.int32),
        distances=zeros((0, places)),
        cores=Partition(),
    )
    _enlarge(graph, FIRST_SLOTS)
    _start_tree(graph)
    return graph


def new_groups(graph: Graph) -> Partition:
    """With no point in any."""
    of_slot, of_node = np.full(graph.slots.touched, NONE, np.int32), np.empty_like(graph.nodes)
    return Partition(of_slot=of_slot, of_node=of_node)


def make_room(graph: Graph, coming: int) -> None:
    wanted = graph.slots.touched - graph.slots.returned + coming
    if wanted > len(graph.ids):
        _enlarge(graph, max(2 * len(graph.ids), wanted + wanted // 8))
    make_room_for_times(graph.window, coming)


@uninterrupted
def _enlarge(graph: Graph, slots: int) -> None:
    used, nodes_used = graph.slots.touched, 2 * graph.forest.pairs.touched
    by_slot = "neighbours", "distances", "counts", "radii", "is_stored", "levels", "gone"
    enlarge_slots(graph, *by_slot, slots=slots, trees=1)
    nodes = len(graph.forest.nodes)
    graph.enlarge("widest_radii", rows=nodes, keep=nodes_used)
    graph.lend("nodes", rows=nodes, shared=slots <= SMALL_STORE)
    graph.cores.enlarge("of_slot", rows=slots, keep=used)
    graph.cores.enlarge("of_node", rows=nodes, keep=nodes_used)


def add_unlinked(graph: Graph, given: InputRows) -> None:
    """Store rows with empty lists. The graph must have no other lists until it is settled."""
    make_room(graph, len(given.rows))
    row = 0
    while row < len(given.rows):
        make_storable(graph, given.rows[row])
        row = _add_unlinked(graph, given, row)


@uninterrupted
def settle(graph: Graph) -> None:
    """Strike the points that have gone off the lists, and fill those that are then too short."""
    if graph.arrival.id >= graph.next_fit and fit_axes(graph):
        _sketch_again(graph)
        allocate_scratch(graph.forest, len(graph.ids))  # Fresh arrays take no memory.
    slots = stored_slots(graph.window)
    short = slots[: _strike_off_gone(graph, slots)]
    step = most_queries(graph)
    for start in range(0, len(short), step):
        part = short[start : start + step]
        _fill_lists(graph, part, products_for_points(graph, part))
    _summarise_tree(graph)


def lengths_to_nearest(graph: Graph, slots: Indices, count: int) -> Matrix:
    """From each point of a settled graph to its nearest `count` others, which must be `needed`."""
    distances = graph.distances[slots, :count]
    return np.sqrt(distances) if graph.space.norm == EUCLIDEAN else distances


# Matrix products, which find the same lists sooner among long rows


def most_queries(graph: Graph) -> int:
    """How many points to find the lists of in one call."""
    if not _products_pay(graph):
        return _MOST_IN_A_CALL
    return max(_MOST_PRODUCTS // graph.slots.touched, 4 * _FEWEST_QUERIES)


def products_for_points(graph: Graph, slots: Indices) -> Products:
    if len(slots) < _FEWEST_QUERIES or not _products_pay(graph):
        return NO_PRODUCTS
    scale = graph.forest.sketcher.scale
    return _products(graph, extended_points(graph.forest, slots, scale), are_coming=False)


def products_for_rows(graph: Graph, rows: Matrix) -> Products:
    """The last columns are the rows themselves, and `note_column` gives them their slots."""
    if len(rows) < _FEWEST_QUERIES or not _products_pay(graph):
        return NO_PRODUCTS
    scale = graph.forest.sketcher.scale
    return _products(graph, extended_rows(graph.forest, rows, scale), are_coming=True)


def _products_pay(graph: Graph) -> bool:
    return (
        graph.dimensions >= _FEWEST_DIMENSIONS
        and graph.space.norm == EUCLIDEAN
        and graph.slots.touched - graph.slots.returned - graph.gone_count > _FEWEST_POINTS
        and graph.neighbours.shape[1] < POINTS_AT_ONCE
    )


def _products(graph: Graph, extended: SingleMatrix, *, are_coming: bool) -> Products:
    stored, scale = stored_slots(graph.window), graph.forest.sketcher.scale
    queries, count = as_queries(extended), len(extended)
    columns = len(stored) + count + WIDE_LANES
    bounds = np.empty((count, columns), np.float32)
    # Few of a point's nearest have the same place in their parts. So the least bound at each place
    # shows about how far they reach, for much less work than sorting all the bounds.
    least = np.full((count, POINTS_AT_ONCE), math.inf, np.float32)
    for start in range(0, len(stored), POINTS_AT_ONCE):
        others = extended_points(graph.forest, stored[start : start + POINTS_AT_ONCE], scale)
        part = np.matmul(queries, others.T, out=bounds[:, start : start + len(others)])
        np.minimum(least[:, : len(others)], part, out=least[:, : len(others)])
    first_radii = np.sort(least)[:, 3 * graph.neighbours.shape[1] // 4].astype(np.float64)
    bounds[:, len(stored) :] = math.inf
    slots, radii = np.full(columns, NONE, np.int32), np.zeros(columns, np.float32)
    slots[: len(stored)] = stored
    if are_coming:
        bounds[:, -count - WIDE_LANES : -WIDE_LANES] = queries @ extended.T
        with np.errstate(over="ignore"):
            radii[: len(stored)] = graph.radii[stored] * scale**2
    return Products(bounds, first_radii / scale**2, slots, radii)


@inline
def note_column(graph: Graph, products: Products, row: int, slot: int) -> None:
    if len(products.bounds):
        column = len(products.slots) - WIDE_LANES - len(products.bounds) + row
        products.slots[column] = slot
        products.radii[column] = graph.radii[slot] * graph.forest.sketcher.scale**2


# Points that come and go


@kernel
def find_neighbours(graph: Graph, slot: int, products: Products, row: int, is_new: bool) -> None:
    """Fill a point's list. One that `is_new` is also put on the lists of the points near it."""
    if len(products.bounds):
        graph.counts[slot], graph.radii[slot] = 0, max(products.first_radii[row], 0.0)
        _search_products(graph, slot, products, row, is_new)
        if graph.counts[slot] >= graph.needed:
            return
        is_new = False
    graph.counts[slot], graph.radii[slot] = 0, math.inf
    _search_tree(graph, slot, is_new)


@kernel
def add_point(graph: Graph, slot: int, cluster: int) -> None:
    """Index a point that has its list. `cluster` is NONE unless it is a core point."""
    forest, groups = graph.forest, graph.cores
    graph.is_stored[slot], groups.of_slot[slot] = True, cluster
    insert(forest, graph.root, slot)
    index = forest.leaf_of[slot]
    while index != NONE:
        graph.widest_radii[index] = max(graph.widest_radii[index], graph.radii[slot])
        groups.of_node[index] = _shared_group(groups.of_node[index], cluster)
        index = forest.nodes[index].parent


@kernel
def remove_point(graph: Graph, place: int) -> None:
    """Remove the point at that place of the window."""
    slot = graph.window.slots[place]
    remove_at(graph.window, place)
    remove(graph.forest, slot)
    graph.is_stored[slot], graph.gone[graph.gone_count] = False, slot
    graph.gone_count += 1


@kernel
def _search_tree(graph: Graph, slot: int, is_new: bool) -> None:
    forest, here = graph.forest, point_at(graph.space, slot)
    start_walk(forest, graph.root, slot)
    while forest.depth:
        index = next_node(graph)
        reach = max(graph.radii[slot], graph.widest_radii[index] if is_new else 0.0)
        if reach > 0 and enter(forest, index, reach * JUST_UNDER):
            coming = 0 if graph.space.is_long else forest.near[0]
            while coming:
                _prefetch_list(graph, forest.items[forest.nodes[index].below, lowest_bit(coming)])
                coming &= coming - 1
            while forest.near[0]:
                other, apart = take_near(forest, 0, here, reach)
                _meet(graph, slot, other, apart, is_new)


@kernel
def _search_products(graph: Graph, slot: int, products: Products, row: int, is_new: bool) -> None:
    space, candidates, count = graph.space, graph.forest.loose_items, 0
    own_reach = graph.radii[slot] * graph.forest.sketcher.scale**2
    for first in range(0, len(products.slots) - WIDE_LANES, WIDE_LANES):
        bounds = load_singles(products.bounds, row, first)
        beyond_theirs = bounds - load_singles(products.radii, first)
        near = at_most(bounds, own_reach) | at_most(beyond_theirs, 0.0)
        while near:
            other = products.slots[first + lowest_bit(near)]
            near &= near - 1
            # Copies that have only each other on their lists have no radius, and need not meet.
            if other != NONE and graph.is_stored[other] and (own_reach or graph.radii[other]):
                candidates[count] = other
                count += 1
    here = point_at(space, slot)
    for place in range(count):
        other, coming = candidates[place], candidates[min(place + 2, count - 1)]
        prefetch_row(space, coming, graph.dimensions)
        _prefetch_list(graph, coming)
        reach = max(graph.radii[slot], graph.radii[other] if is_new else 0.0)
        if reach > 0:
            _meet(graph, slot, other, long_distance(space, here, other, reach), is_new)


@inline
def _prefetch_list(graph: Graph, slot: int) -> None:
    prefetch(graph.radii, slot)
    prefetch(graph.counts, slot)
    for place in range(0, graph.neighbours.shape[1], LANES):
        prefetch(graph.neighbours, slot, place)
        prefetch(graph.distances, slot, place)


@inline
def _meet(graph: Graph, slot: int, other: int, apart: float, is_new: bool) -> None:
    if apart < graph.radii[slot] and other != slot:
        _enlist(graph, slot, other, apart)
    if is_new and apart < graph.radii[other]:
        _enlist(graph, other, slot, apart)


@inline
def _enlist(graph: Graph, slot: int, other: int, apart: float) -> None:
    """Put `other` in its place on a list. A full list's radius is the distance to its last."""
    neighbours, distances = graph.neighbours[slot], graph.distances[slot]
    last = len(neighbours) - 1
    place = min(graph.counts[slot], last)
    graph.counts[slot] = place + 1
    while place and distances[place - 1] > apart:
        neighbours[place], distances[place] = neighbours[place - 1], distances[place - 1]
        place -= 1
    neighbours[place], distances[place] = other, apart
    if graph.counts[slot] > last:
        graph.radii[slot] = distances[last]


@inline
def length_to(graph: Graph, slot: int, rank: int) -> float:
    """To the point's neighbour of that rank, or to its last if it has fewer. Itself is 0."""
    rank = min(rank, graph.counts[slot])
    return length_of(graph.space, graph.distances[slot, rank - 1]) if rank else 0.0


# What the tree's nodes know of the points below them


@inline
def next_node(graph: Graph) -> int:
    """The next node of a walk, with what is known of it brought up to date."""
    forest = graph.forest
    forest.depth -= 1
    index = forest.stack[forest.depth]
    if forest.nodes[index].marked:
        _summarise(graph, index)
    return int(index)


@kernel
def list_nodes(graph: Graph, top: int) -> int:
    """Fill `graph.nodes` with `top` and all below it, parents first, and return their number."""
    graph.nodes[0], count, done = top, 1, 0
    while done < count:
        node = graph.forest.nodes[graph.nodes[done]]
        done += 1
        if node.axis != LEAF:
            graph.nodes[count], graph.nodes[count + 1] = node.below, node.below + 1
            count += 2
    return count


@kernel
def group_nodes(graph: Graph, groups: Partition, count: int) -> None:
    """Work out the groups of the nodes that `list_nodes` listed."""
    for place in range(count - 1, -1, -1):
        index = graph.nodes[place]
        node, group = graph.forest.nodes[index], NONE
        if node.axis == LEAF:
            for slot in graph.forest.items[node.below, : node.count]:
                group = _shared_group(group, groups.of_slot[slot])
        else:
            group = _shared_group(groups.of_node[node.below], groups.of_node[node.below + 1])
        groups.of_node[index] = group


@entry
def group_tree(graph: Graph, groups: Partition) -> None:
    group_nodes(graph, groups, list_nodes(graph, graph.root))


@inline
def _shared_group(group: int, other: int) -> int:
    if group == other or other == NONE:
        return group
    return other if group == NONE else MIXED


@kernel
def _summarise(graph: Graph, top: int) -> None:
    count = list_nodes(graph, top)
    group_nodes(graph, graph.cores, count)
    for place in range(count - 1, -1, -1):
        index = graph.nodes[place]
        node, widest = graph.forest.nodes[index], 0.0
        if node.axis == LEAF:
            for slot in graph.forest.items[node.below, : node.count]:
                widest = max(widest, graph.radii[slot])
        else:
            widest = max(graph.widest_radii[node.below], graph.widest_radii[node.below + 1])
        graph.widest_radii[index], node.marked = widest, False


# The steps of the calls above


@entry
def _start_tree(graph: Graph) -> None:
    take(graph.slots)  # the probe's
    graph.root = new_tree(graph.forest)


@entry
def _add_unlinked(graph: Graph, given: InputRows, row: int) -> int:
    while row < len(given.rows) and can_store(graph.space, given.rows[row]):
        slot, time = take(graph.slots), given.times[row] if len(given.times) else 0.0
        put(graph.space, slot, given.rows[row])
        graph.counts[slot], graph.radii[slot] = 0, 0.0
        add_to_window(graph, slot, given.ids[row], given.rows[row], time)
        add_point(graph, slot, NONE)
        row += 1
    return row


@entry
def _strike_off_gone(graph: Graph, slots: Indices) -> int:
    """Returns how many lists are then too short. Their slots are moved to the front of `slots`."""
    short = 0
    for slot in slots:
        neighbours, distances, kept = graph.neighbours[slot], graph.distances[slot], 0
        for place in range(graph.counts[slot]):
            neighbours[kept], distances[kept] = neighbours[place], distances[place]
            kept += graph.is_stored[neighbours[place]]
        graph.counts[slot] = kept
        if kept < graph.needed and graph.radii[slot] < math.inf:
            slots[short] = slot
            short += 1
    for slot in graph.gone[: graph.gone_count]:
        give_back(graph.slots, slot)
    graph.gone_count = 0
    return short


@entry
def _fill_lists(graph: Graph, slots: Indices, products: Products) -> None:
    for row in range(len(slots)):
        find_neighbours(graph, slots[row], products, row, False)


@entry
def _sketch_again(graph: Graph) -> None:
    sketch_again(graph.forest, graph.root)


@entry
def _summarise_tree(graph: Graph) -> None:
    _summarise(graph, graph.root)
