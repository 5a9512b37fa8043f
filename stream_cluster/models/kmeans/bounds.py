"""Bounds that find the nearest centre of each of a group of points with few exact distances.

Measuring several points at once, one in each SIMD lane, is far quicker than one after another.
But centres move while the group is learnt, and long rows are measured on their leading dimensions
only, so the results are lower bounds: by the triangle inequality, a centre is now no nearer than
it was, less its drift since. Exact gaps decide, so the bounds change speed and never results.
"""

import math

import numpy as np

from stream_cluster.common.arrays import Floats, Indices, Matrix
from stream_cluster.compiled import Struct, inline, kernel
from stream_cluster.compiled.simd import (
    LANES,
    add_square,
    load,
    padded,
    splat,
    sqrt,
    store,
    where_less,
)

GROUP_SIZE = 2 * LANES

_NO_ROWS = np.empty((0, GROUP_SIZE))
_MARGIN = 1 + 1e-9  # covers rounding, and gaps that count as tied
_UNDERFLOW = 1e-120
_SHORTEST_HEAD = 16
_EXACT_COST = 4  # of a dimension in an exact gap, against one in a bound
_PATIENCE = 256  # groups before a shorter head is tried again


class Bounds(Struct):
    dimensions: int
    head: int  # the leading dimensions that are measured
    candidates_checked: int  # in the last group
    easy_groups: int

    columns: Matrix  # [dimension, point]
    gaps: Matrix  # [centre, point]
    best_centres: Floats
    second_distances: Floats  # the distance to the second nearest centre
    drifts: Floats  # how far each centre has moved since...
    most_drift: float  # ...and the most of those. Infinity voids the bounds.


def new_bounds(clusters: int, dimensions: int, *, shared: bool) -> Bounds:
    head = min(dimensions, _SHORTEST_HEAD)
    bounds = Bounds(dimensions=dimensions, head=head, columns=_NO_ROWS, gaps=_NO_ROWS)
    bounds.lend("columns", rows=dimensions, shared=shared)
    bounds.lend("gaps", "drifts", rows=padded(clusters), shared=shared)
    bounds.lend("best_centres", "second_distances", rows=GROUP_SIZE, shared=shared)
    return bounds


@kernel
def compute_bounds(bounds: Bounds, points: Matrix, centres: Matrix, count: int) -> None:
    """Measure up to `GROUP_SIZE` points against the first `count` centres."""
    _adjust_head(bounds, count)
    columns, head = bounds.columns, bounds.head
    for j in range(head):
        for place in range(len(points)):
            columns[j, place] = points[place, j]
    for first in range(0, count, LANES):
        for place in range(0, len(points), LANES):
            _measure_eight(bounds, centres, first, place, head)
    for place in range(0, len(points), LANES):
        _rank(bounds, count, place)
    bounds.most_drift = 0.0


@inline
def _measure_eight(bounds: Bounds, centres: Matrix, first: int, place: int, head: int) -> None:
    """Eight centres against eight points."""
    a = b = c = d = e = f = g = h = splat(0.0)
    for j in range(head):
        here = load(bounds.columns, j, place)
        a = add_square(a, here - centres[first, j])
        b = add_square(b, here - centres[first + 1, j])
        c = add_square(c, here - centres[first + 2, j])
        d = add_square(d, here - centres[first + 3, j])
        e = add_square(e, here - centres[first + 4, j])
        f = add_square(f, here - centres[first + 5, j])
        g = add_square(g, here - centres[first + 6, j])
        h = add_square(h, here - centres[first + 7, j])
    store(a, bounds.gaps, first, place)
    store(b, bounds.gaps, first + 1, place)
    store(c, bounds.gaps, first + 2, place)
    store(d, bounds.gaps, first + 3, place)
    store(e, bounds.gaps, first + 4, place)
    store(f, bounds.gaps, first + 5, place)
    store(g, bounds.gaps, first + 6, place)
    store(h, bounds.gaps, first + 7, place)


@inline
def _rank(bounds: Bounds, count: int, place: int) -> None:
    best_centres, best, second = splat(0.0), splat(math.inf), splat(math.inf)
    for cluster in range(count):
        gaps = load(bounds.gaps, cluster, place)
        best_centres = where_less(gaps, best, float(cluster), best_centres)
        best, second = min(best, gaps), min(second, max(best, gaps))
        bounds.drifts[cluster] = 0.0
    store(best_centres, bounds.best_centres, place)
    store(sqrt(second) * (1 / _MARGIN) - _UNDERFLOW, bounds.second_distances, place)


@inline
def _adjust_head(bounds: Bounds, count: int) -> None:
    """Measure more dimensions while that is cheaper than checking the candidates that are left."""
    checking_cost = bounds.candidates_checked * bounds.dimensions * _EXACT_COST
    bounds.candidates_checked = 0
    bounds.easy_groups += 1
    if checking_cost > GROUP_SIZE * count * bounds.head:
        bounds.head, bounds.easy_groups = min(2 * bounds.head, bounds.dimensions), 0
    elif bounds.easy_groups > _PATIENCE and bounds.head > _SHORTEST_HEAD:
        bounds.head, bounds.easy_groups = max(bounds.head * 3 // 4, _SHORTEST_HEAD), 0


@inline
def note_move(bounds: Bounds, cluster: int, length: float) -> None:
    bounds.drifts[cluster] += length
    bounds.most_drift = max(bounds.most_drift, bounds.drifts[cluster])


@inline
def is_surely_nearest(bounds: Bounds, place: int, to_best: float) -> bool:
    return bool(math.sqrt(to_best) + bounds.most_drift < bounds.second_distances[place])


@inline
def list_candidates(
    bounds: Bounds, place: int, to_beat: float, count: int, candidates: Indices
) -> int:
    """Write the centres whose gap may be `to_beat` or less, and return their number."""
    length, listed = math.sqrt(to_beat) + _UNDERFLOW, 0
    for cluster in range(count):
        reach = (length + bounds.drifts[cluster]) * _MARGIN
        candidates[listed] = cluster
        listed += bounds.gaps[cluster, place] <= reach * reach
    bounds.candidates_checked += listed
    return listed
