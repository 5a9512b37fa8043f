"""The stored rows, and the exact distances between them.

Distances are compared in "reduced" form: squared for the Euclidean norm, as they are otherwise.
"""

import math
from typing import Any, cast

import numpy as np

from stream_cluster.common.arrays import Floats, Indices, Matrix, SingleMatrix
from stream_cluster.common.interrupts import uninterrupted
from stream_cluster.compiled import NONE, Struct, inline, kernel, view, zeros
from stream_cluster.compiled.simd import (
    LANES,
    at_most,
    least,
    load,
    padded,
    prefetch,
    splat,
    store,
    total,
)
from stream_cluster.models import metrics
from stream_cluster.models.metrics import (
    CHEBYSHEV,
    EUCLIDEAN,
    MANHATTAN,
    Scaling,
    embed,
    scaled,
    unit_scaling,
)

METRICS = ("euclidean", "manhattan", "chebyshev", "cosine", "correlation", "haversine")
PROBE = 0  # the slot for points that are only looked up
ROUNDING = 1e-9  # a generous relative bound on the error of a distance

_EARLY_EXIT_STRIDE = 64  # dimensions between checks of whether a distance is already too long
_UNSCALED = (0.0, 1.0, 1.0)


class Space(Struct):
    metric: int
    norm: int
    eps: float  # as a length between transformed points
    limit: float  # eps, reduced
    rows: Matrix

    # Long rows are padded to whole lanes, and indexed by their `sketches`.
    is_long: bool
    # While all of them fit in float32 they are kept here, and `rows` has only the probe's.
    singles: SingleMatrix
    # Under cosine and correlation they are kept as given, to be scaled on use.
    scaled_on_use: bool
    scalings: Matrix  # by slot
    unpacked: Floats  # the long row that was last used, scaled and in float64
    unpacked_slot: int
    is_sketched: bool  # whether the sketch at hand is that point's


def new_space(metric: int, dimensions: int, eps: float = 1.0) -> Space:
    """`eps` is DBSCAN's. For any model, it is taken as the usual length until that is measured."""
    dimensions = metrics.embedded_dimensions(metric, dimensions)
    is_long = dimensions > LANES
    width = padded(dimensions) if is_long else dimensions
    norm = metric if metric in (MANHATTAN, CHEBYSHEV) else EUCLIDEAN
    length = embedded_length(metric, eps)
    if metric >= metrics.COSINE:
        length += 1e-13 * length + 1e-15  # The transform rounds, and exactly eps is within eps.
    scaled_on_use = is_long and metric >= metrics.COSINE
    # Correlation pads a row with its mean, which float32 could not hold.
    may_be_single = is_long and (metric != metrics.CORRELATION or width == dimensions)
    return Space(
        metric=metric,
        norm=norm,
        eps=length,
        limit=length * length if norm == EUCLIDEAN else length,
        rows=zeros((1, width)),
        is_long=is_long,
        singles=zeros((1 if may_be_single else 0, width), np.float32),
        scaled_on_use=scaled_on_use,
        scalings=zeros((0, 3 if scaled_on_use else 0)),
        unpacked=zeros(width if is_long else 0),
        unpacked_slot=NONE,
    )


def enlarge_space(space: Space, slots: int, used: int) -> None:
    in_use = "singles" if len(space.singles) else "rows"
    space.enlarge(in_use, "scalings", rows=slots, keep=used)


@uninterrupted
def widen(space: Space, used: int) -> None:
    """Keep the rows in float64 from now on."""
    if len(space.singles):
        space.enlarge("rows", rows=len(space.singles))
        space.rows[:used] = space.singles[:used]
        space.enlarge("singles", rows=0)


def rows_at(space: Space, slots: Indices) -> Matrix:
    """Stored rows, in the type that they are stored as."""
    return cast(Matrix, (space.singles if len(space.singles) else space.rows).take(slots, axis=0))


@inline
def can_store(space: Space, row: Floats) -> bool:
    """False if the rows must first be moved to float64."""
    fits = True
    if len(space.singles):
        for value in row:
            fits &= np.float32(value) == value
    return fits


def embedded_length(metric: int, distance: float) -> float:
    """The length between transformed points that are `distance` apart."""
    if metric == metrics.HAVERSINE:
        return 2 * math.sin(min(distance / metrics.EARTH_RADIUS_KM, math.pi) / 2)
    return math.sqrt(2 * distance) if metric >= metrics.COSINE else distance


def metric_distances(metric: int, lengths: Floats) -> Floats:
    """The inverse of `embedded_length`."""
    if metric == metrics.HAVERSINE:
        return 2 * metrics.EARTH_RADIUS_KM * np.arcsin(np.minimum(lengths / 2, 1))
    return lengths**2 / 2 if metric >= metrics.COSINE else lengths


@kernel
def put(space: Space, slot: int, row: Floats) -> None:
    if not space.is_long:
        embed(space.metric, row, space.rows[slot])
        return
    padding, space.unpacked_slot = 0.0, NONE
    if space.scaled_on_use:
        scaling = space.scalings[slot]
        scaling[0], scaling[1], scaling[2] = unit_scaling(space.metric, row)
        padding = scaling[0]  # which is scaled to zero
    for j in range(space.rows.shape[1]):
        _set(space, slot, j, row[j] if j < len(row) else padding)


@kernel
def copy_point(space: Space, source: int, target: int) -> None:
    space.unpacked_slot = NONE
    for j in range(space.rows.shape[1]):
        value = space.singles[source, j] if _is_single(space, source) else space.rows[source, j]
        _set(space, target, j, value)
    for j in range(space.scalings.shape[1]):
        space.scalings[target, j] = space.scalings[source, j]


@inline
def _is_single(space: Space, slot: int) -> bool:
    return slot >= len(space.rows)


@inline
def _set(space: Space, slot: int, j: int, value: float) -> None:
    if _is_single(space, slot):
        space.singles[slot, j] = value
    else:
        space.rows[slot, j] = value


@view
def point_at(space: Space, slot: int) -> Floats:
    """A slot's transformed point, which is good until the next call."""
    if space.is_long and space.unpacked_slot != slot:
        _unpack(space, slot)
    return space.unpacked if space.is_long else space.rows[slot]


@kernel
def _unpack(space: Space, slot: int) -> None:
    scaling, is_single = _scaling(space, slot), _is_single(space, slot)
    for j in range(0, len(space.unpacked), LANES):
        lanes = load(space.singles, slot, j) if is_single else load(space.rows, slot, j)
        store(scaled(lanes, scaling), space.unpacked, j)
    space.unpacked_slot, space.is_sketched = slot, False


@inline
def _scaling(space: Space, slot: int) -> Scaling:
    if not space.scaled_on_use:
        return _UNSCALED
    return space.scalings[slot, 0], space.scalings[slot, 1], space.scalings[slot, 2]


@inline
def prefetch_row(space: Space, slot: int, values: int) -> None:
    """The start of a long row."""
    prefetch(space.scalings, slot, 0)
    for j in range(0, min(space.rows.shape[1], values), LANES):
        if _is_single(space, slot):
            prefetch(space.singles, slot, j)
        else:
            prefetch(space.rows, slot, j)


@inline
def accumulate(norm: int, so_far: Any, difference: Any) -> Any:
    """Add one dimension to a reduced distance, for numbers or for lanes."""
    if norm == EUCLIDEAN:
        return so_far + difference * difference
    return so_far + abs(difference) if norm == MANHATTAN else max(so_far, abs(difference))


@inline
def reduced(space: Space, length: float) -> float:
    return length * length if space.norm == EUCLIDEAN else length


@inline
def length_of(space: Space, distance: float) -> float:
    return math.sqrt(distance) if space.norm == EUCLIDEAN else distance


@inline
def between(space: Space, a: int, b: int) -> float:
    return distance(space, point_at(space, a), b)


@inline
def distance(space: Space, point: Floats, slot: int) -> float:
    if space.is_long:
        return long_distance(space, point, slot, math.inf)
    return _summed_in_order(space.norm, point, space.rows[slot])


@inline
def columns_within(norm: int, columns: Matrix, count: int, point: Floats, reach: float) -> int:
    """A bit for each of up to 64 short points, given axis by axis, that is within `reach`."""
    bits = 0
    for first in range(0, count, LANES):
        sums = splat(0.0)
        for axis in range(len(point)):
            sums = accumulate(norm, sums, load(columns, axis, first) - point[axis])
        bits |= at_most(sums, reach) << first
    return bits


@inline
def _summed_in_order(norm: int, a: Floats, b: Floats) -> float:
    if norm == EUCLIDEAN and len(a) == 2:  # the commonest case, without the loop
        return float(accumulate(EUCLIDEAN, accumulate(EUCLIDEAN, -0.0, a[0] - b[0]), a[1] - b[1]))
    so_far = 0.0
    for j in range(len(a)):
        so_far = accumulate(norm, so_far, a[j] - b[j])
    return so_far


@kernel
def long_distance(space: Space, point: Floats, slot: int, give_up: float) -> float:
    """The distance between padded rows or, once it is sure to exceed `give_up`, a part of it."""
    if _is_single(space, slot):
        return _distance_to_row(space, point, space.singles[slot], slot, give_up)
    return _distance_to_row(space, point, space.rows[slot], slot, give_up)


@inline
def _distance_to_row(space: Space, point: Floats, row: Any, slot: int, give_up: float) -> float:
    # The commonest kinds get copies of the loop, in which they are constants.
    if space.scaled_on_use:
        return _summed_in_lanes(EUCLIDEAN, point, row, _scaling(space, slot), give_up)
    if space.norm == EUCLIDEAN:
        found = _summed_in_lanes(EUCLIDEAN, point, row, _UNSCALED, give_up)
    else:
        found = _summed_in_lanes(space.norm, point, row, _UNSCALED, give_up)
    # A tie with eps is settled by the plain sum, which rounds as other implementations do.
    if abs(found - space.limit) <= ROUNDING * space.limit:
        return _summed_in_order(space.norm, point, row)
    return found


@inline
def _summed_in_lanes(norm: int, point: Floats, row: Any, scaling: Scaling, give_up: float) -> float:
    sums, found = splat(0.0), 0.0
    for start in range(0, len(point), _EARLY_EXIT_STRIDE):
        for j in range(start, min(start + _EARLY_EXIT_STRIDE, len(point)), LANES):
            sums = accumulate(norm, sums, load(point, j) - scaled(load(row, j), scaling))
        found = float(-least(sums * -1.0) if norm == CHEBYSHEV else total(sums))
        if found > give_up * (1 + ROUNDING):
            break
    return found
