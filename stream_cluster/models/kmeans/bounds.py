"""Bounds that find the nearest centre of each of a group of points with few exact distances.

Sixteen points are measured at once, one in each SIMD lane, and at low precision: short rows in
float32, and long ones by their `codes`. Less an allowance for rounding, the results are lower
bounds. Exact gaps decide, so the bounds change speed and never results.
"""

import functools

import numpy as np

from stream_cluster.common.arrays import Floats, Matrix, SingleMatrix, Singles
from stream_cluster.compiled import Struct, inline, kernel, zeros
from stream_cluster.compiled.coarse import WIDE_LANES, load_singles, splat_singles, store_wide
from stream_cluster.compiled.simd import add_square, padded, where_less
from stream_cluster.models.kmeans.codes import Codes, encode, least_gaps, new_codes
from stream_cluster.models.kmeans.geometry import SHORT_ROW, copy_row

GROUP_SIZE = WIDE_LANES

# Float32 is off by 1e-7 of a row's length, so a gap g is off by less than this share of g...
_ERROR = 2e-4
_ERROR_OF_LENGTH = 1e-9  # ...plus this share of the point's squared length.
_SMALLEST, _LARGEST = 1e-36, 1e37  # gaps that float32 holds


class Bounds(Struct):
    codes: Codes  # for long rows
    is_current: bool  # the centres are where they were when last measured
    columns: SingleMatrix  # [dimension, point], for short rows...
    centres: SingleMatrix  # ...and their centres
    gaps: SingleMatrix  # [centre, point]
    # For each point:
    slacks: Singles  # the part of the error that does not grow with the gap
    best_centres: Singles
    best_gaps: Singles
    second_gaps: Singles


def new_bounds(clusters: int, dimensions: int, width: int) -> Bounds:
    is_long, rows = dimensions > SHORT_ROW, padded(clusters)
    slacks, best_centres, best_gaps, second_gaps = np.zeros((4, GROUP_SIZE), np.float32)
    return Bounds(
        codes=new_codes(rows, dimensions, width) if is_long else Codes(),
        columns=zeros((0 if is_long else dimensions, GROUP_SIZE), np.float32),
        centres=zeros((0 if is_long else rows, width), np.float32),
        gaps=zeros((rows, GROUP_SIZE), np.float32),
        slacks=slacks + np.float32(_SMALLEST),
        best_centres=best_centres,
        best_gaps=best_gaps,
        second_gaps=second_gaps,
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
    _rank(bounds, len(masses))
    bounds.is_current = True


@inline
def _measure_short_rows(bounds: Bounds, points: Matrix, centres: Matrix, count: int) -> None:
    for place in range(len(points)):
        for j in range(len(bounds.columns)):
            bounds.columns[j, place] = points[place, j]
    for cluster in range(count):
        copy_row(centres[cluster], bounds.centres[cluster])
    squares = splat_singles(0.0)
    for j in range(len(bounds.columns)):
        squares = add_square(squares, load_singles(bounds.columns, j, 0))
    slacks = squares * splat_singles(_ERROR_OF_LENGTH) + splat_singles(_SMALLEST)
    store_wide(slacks, bounds.slacks, 0)
    for first in range(0, count, 4):
        _measure_four(bounds, first)


@inline
def _measure_four(bounds: Bounds, first: int) -> None:
    """Four centres against all the points."""
    a = b = c = d = splat_singles(0.0)
    for j in range(len(bounds.columns)):
        here = load_singles(bounds.columns, j, 0)
        a = add_square(a, here - bounds.centres[first, j])
        b = add_square(b, here - bounds.centres[first + 1, j])
        c = add_square(c, here - bounds.centres[first + 2, j])
        d = add_square(d, here - bounds.centres[first + 3, j])
    store_wide(a, bounds.gaps, first, 0)
    store_wide(b, bounds.gaps, first + 1, 0)
    store_wide(c, bounds.gaps, first + 2, 0)
    store_wide(d, bounds.gaps, first + 3, 0)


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
def _rank(bounds: Bounds, count: int) -> None:
    """Gaps that have overflowed, and so may be NaN, count as `_LARGEST`."""
    best_centres = numbers = splat_singles(0.0)
    best = second = largest = splat_singles(_LARGEST)
    for cluster in range(count):
        gaps = min(load_singles(bounds.gaps, cluster, 0), largest)
        best_centres = where_less(gaps, best, numbers, best_centres)
        best, second = min(best, gaps), min(second, max(best, gaps))
        numbers += splat_singles(1.0)
    slacks = load_singles(bounds.slacks, 0)
    store_wide(best_centres, bounds.best_centres, 0)
    store_wide(best * splat_singles(1 + _ERROR) + slacks, bounds.best_gaps, 0)
    store_wide(second * splat_singles(1 - _ERROR) - slacks, bounds.second_gaps, 0)


@inline
def is_clear(bounds: Bounds, place: int) -> bool:
    """Whether the best centre needs no exact gap. Only short rows have an upper bound for it."""
    return bool(len(bounds.columns) and bounds.best_gaps[place] < bounds.second_gaps[place])


@inline
def least_gap(bounds: Bounds, cluster: int, place: int) -> float:
    rough = float(bounds.gaps[cluster, place])
    return (rough if rough < _LARGEST else _LARGEST) * (1 - _ERROR) - float(bounds.slacks[place])
