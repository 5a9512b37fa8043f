"""Shortlisting the stored points near a block of coming rows, by `density.products`.

Exact distances decide among the listed points, and the tree answers when a list cannot. So
shortlists change speed and never results.
"""

import math
from typing import Annotated

import numpy as np

from stream_cluster.common.arrays import Floats, Indices, Ints, Matrix, SingleMatrix
from stream_cluster.compiled import NONE, Struct, entry, inline, kernel
from stream_cluster.compiled.bits import lowest_bit
from stream_cluster.compiled.coarse import WIDE_LANES, load_singles
from stream_cluster.compiled.simd import at_most
from stream_cluster.models.density.forest import Forest
from stream_cluster.models.density.heap import Heap
from stream_cluster.models.density.lookup import keep_if_closer, reach_of
from stream_cluster.models.density.products import (
    POINTS_AT_ONCE,
    as_queries,
    extended_points,
    extended_rows,
)
from stream_cluster.models.density.space import Space, long_distance, point_at
from stream_cluster.models.density.window import Window, place_of
from stream_cluster.models.metrics import EUCLIDEAN

BLOCK_ROWS = 512

_FEWEST_ROWS = 32
_FEWEST_POINTS = 2048
_LONGEST = 512
_EVENTS_PER_TRIAL = 64  # One of them searches the tree anyway, to learn what that costs.
# In the product's multiplications:
_READ_COST = 10  # of a value that a search reads
_PAIR_COST = 64  # of writing and reading one result


class Shortlists(Struct):
    """Lengths are in eps."""

    ids: Annotated[Ints, 2]  # [row, place], nearest first
    bounds: SingleMatrix  # on their squared distances; 0 for all that may be within eps
    counts: Indices
    reaches: Floats  # no point that is left off a list has a bound below this
    shortest: int  # A list keeps this many, however far they are.
    current: int  # the row being inserted, or NONE
    # What the latest events that searched the tree cost:
    searches: float
    values_read: float


def draw_up(lists: Shortlists, forest: Forest, window: Window, rows: Matrix, ids: Ints) -> None:
    """List the points near each of `rows`, which will get these ids."""
    lists.ids = np.empty((len(rows), _LONGEST), np.int64)
    lists.bounds = np.empty(lists.ids.shape, np.float32)
    lists.counts, lists.reaches = np.zeros(len(rows), np.int32), np.full(len(rows), math.inf)
    scale = 1 / forest.space.eps
    coming = extended_rows(forest, rows, scale)
    queries = as_queries(coming)
    products = np.empty((len(rows), POINTS_AT_ONCE), np.float32)
    places = window.first + np.flatnonzero(window.slots[window.first : window.end] != NONE)
    for start in range(0, len(places), POINTS_AT_ONCE):
        part = places[start : start + POINTS_AT_ONCE]
        points = extended_points(forest, window.slots[part], scale)
        np.matmul(queries, points.T, out=products[:, : len(part)])
        _collect(lists, products, window.ids[part], ids)
    np.matmul(queries, coming.T, out=products[:, : len(rows)])
    _collect(lists, products, ids, ids)


def discard(lists: Shortlists) -> None:
    if len(lists.counts):
        lists.enlarge("ids", "bounds", "counts", "reaches", rows=0)


def will_pay(lists: Shortlists, space: Space, points: int, rows: int) -> bool:
    is_possible = space.is_long and space.norm == EUCLIDEAN and lists.shortest < _LONGEST // 2
    if not is_possible or points < _FEWEST_POINTS or rows < _FEWEST_ROWS:
        return False
    if lists.searches > _EVENTS_PER_TRIAL:
        lists.values_read *= _EVENTS_PER_TRIAL / lists.searches
        lists.searches = _EVENTS_PER_TRIAL
    multiplications = points * (len(space.unpacked) + _PAIR_COST) * (1 + 2 * _FEWEST_ROWS / rows)
    return _READ_COST * lists.values_read > lists.searches * multiplications


@entry
def _collect(lists: Shortlists, products: SingleMatrix, point_ids: Ints, row_ids: Ints) -> None:
    for row in range(len(products)):
        for first in range(0, len(point_ids), WIDE_LANES):
            near = at_most(load_singles(products, row, first), lists.reaches[row])
            while near:
                point = first + lowest_bit(near)
                near &= near - 1
                if point < len(point_ids) and point_ids[point] < row_ids[row]:
                    _offer(lists, row, point_ids[point], products[row, point])


@kernel
def _offer(lists: Shortlists, row: int, id_: int, bound: float) -> None:
    """Put a point in its place on a list. If that pushes the farthest off, the reach shrinks."""
    ids, bounds = lists.ids[row], lists.bounds[row]
    place = last = int(lists.counts[row])
    if bound <= 1:
        bound = 0.0
    while place and bounds[place - 1] > bound:
        ids[place], bounds[place] = ids[place - 1], bounds[place - 1]
        place -= 1
    ids[place], bounds[place] = id_, bound
    if last == _LONGEST - 1:
        lists.reaches[row] = -math.inf  # It is too crowded here for a list.
    elif last >= lists.shortest and bounds[last]:
        lists.reaches[row] = min(lists.reaches[row], bounds[last])
    else:
        lists.counts[row] += 1


@inline
def turn_to(lists: Shortlists, row: int, id_: int) -> None:
    """Let this row's list answer the searches until `finish_search`."""
    has_list = row < len(lists.counts) and id_ % _EVENTS_PER_TRIAL != 0
    lists.current = row if has_list else NONE


@inline
def finish_search(lists: Shortlists, values_read: int) -> None:
    if lists.current == NONE:
        lists.searches += 1
        lists.values_read += values_read
    lists.current = NONE


@kernel
def listed_within_eps(
    lists: Shortlists, space: Space, window: Window, slot: int, found: Indices
) -> int:
    """Write the stored points within eps of the current row, and return their number, or NONE."""
    row, count = lists.current, 0
    if row == NONE or lists.reaches[row] <= 1:
        return NONE
    here = point_at(space, slot)
    for at in range(lists.counts[row]):
        if lists.bounds[row, at]:
            break
        place = place_of(window, lists.ids[row, at])
        if place != NONE:
            found[count] = window.slots[place]
            count += long_distance(space, here, found[count], space.limit) <= space.limit
    return count


@kernel
def keep_closest_listed(
    lists: Shortlists, space: Space, window: Window, slot: int, closest: Heap, wanted: int
) -> bool:
    """As `lookup.keep_closest`, for the current row. False if an unlisted point may be closer."""
    if lists.current == NONE:
        return False
    row, here = lists.current, point_at(space, slot)
    for at in range(lists.counts[row]):
        place, reach = place_of(window, lists.ids[row, at]), reach_of(closest, wanted)
        if lists.bounds[row, at] * space.limit > reach:
            break
        if place != NONE:
            keep_if_closer(closest, wanted, long_distance(space, here, window.slots[place], reach))
    return bool(reach_of(closest, wanted) < lists.reaches[row] * space.limit)
