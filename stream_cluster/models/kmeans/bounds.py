"""Bounds that find the nearest centre of each of a group of points with few exact distances.

Measuring several points at once, one in each SIMD lane, is far quicker than one after another.
Long rows are measured by their `codes`, so the results are lower bounds. Exact gaps decide, so
the bounds change speed and never results.
"""

import functools
import math

from stream_cluster.common.arrays import Floats, Matrix
from stream_cluster.compiled import Struct, inline, kernel, zeros
from stream_cluster.compiled.coarse import WIDE_LANES
from stream_cluster.compiled.simd import (
    LANES,
    add_square,
    load,
    padded,
    splat,
    store,
    where_less,
)
from stream_cluster.models.kmeans.codes import Codes, encode, least_gaps, new_codes
from stream_cluster.models.kmeans.geometry import SHORT_ROW, copy_row

GROUP_SIZE = WIDE_LANES

_MARGIN = 1 + 1e-9  # covers rounding, and gaps that count as tied
_UNDERFLOW = 1e-240


class Bounds(Struct):
    codes: Codes  # for long rows
    columns: Matrix  # [dimension, point], for short ones
    gaps: Matrix  # [centre, point]
    best_centres: Floats
    best_gaps: Floats
    second_gaps: Floats  # to the second nearest centre
    is_current: bool  # the centres are where they were when last measured


def new_bounds(clusters: int, dimensions: int, width: int) -> Bounds:
    is_long = dimensions > SHORT_ROW
    return Bounds(
        codes=new_codes(padded(clusters), dimensions, width) if is_long else Codes(),
        columns=zeros((0 if is_long else dimensions, GROUP_SIZE)),
        gaps=zeros((padded(clusters), GROUP_SIZE)),
        best_centres=zeros(GROUP_SIZE),
        best_gaps=zeros(GROUP_SIZE),
        second_gaps=zeros(GROUP_SIZE),
    )


# Those of short rows hold nothing between calls, so small models can share them.
shared_bounds = functools.lru_cache(maxsize=256)(new_bounds)


@inline
def void(bounds: Bounds) -> None:
    """Say that the centres may now be anywhere."""
    bounds.is_current = False


@inline
def is_void(bounds: Bounds) -> bool:
    return not bounds.is_current


@kernel
def compute_bounds(bounds: Bounds, points: Matrix, centres: Matrix, masses: Floats) -> None:
    """Measure up to `GROUP_SIZE` points against the centres, of which `masses` has one each."""
    if len(bounds.columns):
        _measure_short_rows(bounds, points, centres, len(masses))
    else:
        if is_void(bounds):
            _encode_centres(bounds.codes, centres, masses)
        least_gaps(bounds.codes, points, len(masses), bounds.gaps)
    for place in range(0, len(points), LANES):
        _rank(bounds, len(masses), place)
    bounds.is_current = True


@inline
def _measure_short_rows(bounds: Bounds, points: Matrix, centres: Matrix, count: int) -> None:
    for place in range(len(points)):
        for j in range(len(bounds.columns)):
            bounds.columns[j, place] = points[place, j]
    for first in range(0, count, 4):
        for place in range(0, len(points), LANES):
            _measure_four(bounds, centres, first, place)


@inline
def _measure_four(bounds: Bounds, centres: Matrix, first: int, place: int) -> None:
    """Four centres against eight points."""
    a = b = c = d = splat(0.0)
    for j in range(len(bounds.columns)):
        here = load(bounds.columns, j, place)
        a = add_square(a, here - centres[first, j])
        b = add_square(b, here - centres[first + 1, j])
        c = add_square(c, here - centres[first + 2, j])
        d = add_square(d, here - centres[first + 3, j])
    store(a, bounds.gaps, first, place)
    store(b, bounds.gaps, first + 1, place)
    store(c, bounds.gaps, first + 2, place)
    store(d, bounds.gaps, first + 3, place)


@inline
def _encode_centres(codes: Codes, centres: Matrix, masses: Floats) -> None:
    """Errors grow with the distance from the origin, so it goes among the events."""
    heaviest = 0
    for cluster in range(len(masses)):
        if masses[cluster] > masses[heaviest]:
            heaviest = cluster
    copy_row(centres[heaviest], codes.origin)
    for cluster in range(len(masses)):
        encode(codes, centres[cluster], cluster)


@inline
def _rank(bounds: Bounds, count: int, place: int) -> None:
    best_centres, best, second = splat(0.0), splat(math.inf), splat(math.inf)
    for cluster in range(count):
        gaps = load(bounds.gaps, cluster, place)
        best_centres = where_less(gaps, best, float(cluster), best_centres)
        best, second = min(best, gaps), min(second, max(best, gaps))
    store(best_centres, bounds.best_centres, place)
    store(best, bounds.best_gaps, place)
    store(second * (1 / _MARGIN) - _UNDERFLOW, bounds.second_gaps, place)


@inline
def is_clear(bounds: Bounds, place: int) -> bool:
    """Whether the best centre needs no exact gap. The bounds of short rows are all but exact."""
    return bool(len(bounds.columns) and bounds.best_gaps[place] < bounds.second_gaps[place])


@inline
def least_gap(bounds: Bounds, cluster: int, place: int) -> float:
    return float(bounds.gaps[cluster, place] * (1 / _MARGIN) - _UNDERFLOW)
