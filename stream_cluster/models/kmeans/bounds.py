"""Bounds that find the nearest centre of each of a group of points with few exact distances.

Measuring several points at once, one in each SIMD lane, is far quicker than one after another.
But centres move while the group is learnt, and long rows are measured by their `codes`, so the
results are lower bounds: by the triangle inequality, a centre is now no nearer than it was, less
its drift since. Exact gaps decide, so the bounds change speed and never results.
"""

import math

import numpy as np

from stream_cluster.common.arrays import Floats, Indices, Matrix
from stream_cluster.compiled import Struct, inline, kernel, zeros
from stream_cluster.compiled.coarse import WIDE_LANES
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
from stream_cluster.models.kmeans.codes import Codes, encode, least_gaps, new_codes
from stream_cluster.models.kmeans.geometry import SHORT_ROW, copy_row

GROUP_SIZE = WIDE_LANES

_NO_ROWS = np.empty((0, GROUP_SIZE))
_NO_CODES = Codes()
_MARGIN = 1 + 1e-9  # covers rounding, and gaps that count as tied
_UNDERFLOW = 1e-120
_MOST_DRIFT = 4


class Bounds(Struct):
    codes: Codes  # for long rows
    columns: Matrix  # [dimension, point], for short ones
    gaps: Matrix  # [centre, point]
    best_centres: Floats
    second_distances: Floats  # the distance to the second nearest centre
    drifts: Floats  # how far each centre has moved since it was measured or encoded...
    most_drift: float  # ...and the most of those


def new_bounds(clusters: int, dimensions: int, width: int, *, shared: bool) -> Bounds:
    is_long = dimensions > SHORT_ROW
    bounds = Bounds(
        codes=new_codes(padded(clusters), dimensions, width) if is_long else _NO_CODES,
        columns=_NO_ROWS,
        gaps=_NO_ROWS,
        drifts=zeros(clusters),
        most_drift=math.inf,
    )
    bounds.lend("columns", rows=0 if is_long else dimensions, shared=shared)
    bounds.lend("gaps", rows=padded(clusters), shared=shared)
    bounds.lend("best_centres", "second_distances", rows=GROUP_SIZE, shared=shared)
    return bounds


@inline
def void(bounds: Bounds) -> None:
    """Say that the centres may now be anywhere."""
    bounds.most_drift = math.inf


@inline
def is_void(bounds: Bounds) -> bool:
    return bounds.most_drift == math.inf


@kernel
def compute_bounds(bounds: Bounds, points: Matrix, centres: Matrix, masses: Floats) -> None:
    """Measure up to `GROUP_SIZE` points against the centres, of which `masses` has one each."""
    if len(bounds.columns):
        _measure_short_rows(bounds, points, centres, len(masses))
    else:
        _encode_centres(bounds, centres, masses)
        least_gaps(bounds.codes, points, len(masses), bounds.gaps)
    for place in range(0, len(points), LANES):
        _rank(bounds, len(masses), place)


@inline
def _measure_short_rows(bounds: Bounds, points: Matrix, centres: Matrix, count: int) -> None:
    for place in range(len(points)):
        for j in range(len(bounds.columns)):
            bounds.columns[j, place] = points[place, j]
    for first in range(0, count, 4):
        for place in range(0, len(points), LANES):
            _measure_four(bounds, centres, first, place)
    for cluster in range(count):
        bounds.drifts[cluster] = 0.0
    bounds.most_drift = 0.0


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
def _encode_centres(bounds: Bounds, centres: Matrix, masses: Floats) -> None:
    """A centre is encoded again once it has drifted by well over the error of its code."""
    codes, is_stale = bounds.codes, is_void(bounds)
    if is_stale:  # Errors grow with the distance from the origin, so it goes among the events.
        heaviest = 0
        for cluster in range(len(masses)):
            if masses[cluster] > masses[heaviest]:
                heaviest = cluster
        copy_row(centres[heaviest], codes.origin)
    most_drift = 0.0
    for cluster in range(len(masses)):
        if is_stale or bounds.drifts[cluster] > _MOST_DRIFT * codes.error * codes.lengths[cluster]:
            encode(codes, centres[cluster], cluster)
            bounds.drifts[cluster] = 0.0
        most_drift = max(most_drift, bounds.drifts[cluster])
    bounds.most_drift = most_drift


@inline
def _rank(bounds: Bounds, count: int, place: int) -> None:
    best_centres, best, second = splat(0.0), splat(math.inf), splat(math.inf)
    for cluster in range(count):
        gaps = load(bounds.gaps, cluster, place)
        best_centres = where_less(gaps, best, float(cluster), best_centres)
        best, second = min(best, gaps), min(second, max(best, gaps))
    store(best_centres, bounds.best_centres, place)
    store(sqrt(second) * (1 / _MARGIN) - _UNDERFLOW, bounds.second_distances, place)


@inline
def note_move(bounds: Bounds, cluster: int, length: float) -> None:
    bounds.drifts[cluster] += length
    bounds.most_drift = max(bounds.most_drift, bounds.drifts[cluster])


@inline
def least_gap(bounds: Bounds, cluster: int, place: int) -> float:
    """The bound for a centre that has not moved since the bounds were last void."""
    return float(bounds.gaps[cluster, place] / _MARGIN - _UNDERFLOW)


@inline
def is_surely_nearest(bounds: Bounds, place: int, to_best: float) -> bool:
    room = bounds.second_distances[place] - bounds.most_drift
    return bool(to_best < room * abs(room))  # `to_best` is squared, and `room` may be negative.


@inline
def list_candidates(
    bounds: Bounds, place: int, to_beat: float, count: int, candidates: Indices
) -> int:
    """Write the centres whose gap may be `to_beat` or less, and return their number."""
    length, listed = math.sqrt(to_beat) + _UNDERFLOW, 0
    widest = ((length + bounds.most_drift) * _MARGIN) ** 2
    for cluster in range(count):
        if bounds.gaps[cluster, place] <= widest:
            reach = (length + bounds.drifts[cluster]) * _MARGIN
            candidates[listed] = cluster
            listed += bounds.gaps[cluster, place] <= reach * reach
    return listed
