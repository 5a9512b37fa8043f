"""Distances between stored rows, and the short sketches by which long rows are indexed.

Distances are compared in "reduced" form: squared for the Euclidean norm, as they are otherwise.
"""

import math
from typing import Any

import numpy as np

from stream_cluster.common.arrays import Floats, Matrix
from stream_cluster.compiled import Struct, inline, kernel, view, zeros
from stream_cluster.compiled.simd import (
    LANES,
    Lanes,
    at_most,
    least,
    load,
    padded,
    splat,
    store,
    total,
)
from stream_cluster.models import metrics
from stream_cluster.models.metrics import CHEBYSHEV, EUCLIDEAN, MANHATTAN, embed, unit_scaling

METRICS = ("euclidean", "manhattan", "chebyshev", "cosine", "correlation", "haversine")
SKETCH = 8  # the most dimensions that the index looks at
ROUNDING = 1e-9  # a generous relative bound on the error of a distance
AXES_SAMPLE = 1000  # rows
EARLY_EXIT_STRIDE = 64  # dimensions between checks of whether a distance is already too long


class Space(Struct):
    metric: int
    norm: int
    eps: float  # as a length between transformed points
    limit: float  # eps, reduced
    rows: Matrix
    # Long rows are kept once. Under cosine and correlation that is as given, to be scaled on use.
    scaled_on_use: bool
    scalings: Matrix  # by slot: what to subtract, and what to multiply by twice
    scaled: Floats  # room for one point
    sketched: bool  # the rows are longer than a sketch
    axes: Matrix  # orthonormal, so that sketches are never farther apart than their rows
    origin: Floats


def new_space(metric: int, dimensions: int, eps: float) -> Space:
    dimensions = metrics.embedded_dimensions(metric, dimensions)
    sketched = dimensions > SKETCH
    width = padded(dimensions) if sketched else dimensions
    norm = metric if metric in (MANHATTAN, CHEBYSHEV) else EUCLIDEAN
    length = embedded_length(metric, eps)
    if metric >= metrics.COSINE:
        length += 1e-13 * length + 1e-15  # The transform rounds, and exactly eps is within eps.
    scaled_on_use = sketched and metric >= metrics.COSINE
    return Space(
        metric=metric,
        norm=norm,
        eps=length,
        limit=length * length if norm == EUCLIDEAN else length,
        rows=zeros((0, width)),
        scaled_on_use=scaled_on_use,
        scalings=zeros((0, 2 * scaled_on_use)),
        scaled=zeros(width * scaled_on_use),
        sketched=sketched,
        axes=np.eye(SKETCH if sketched else 0, width),
        origin=zeros(width),
    )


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


def choose_axes(space: Space, rows: Matrix) -> None:
    """Point the sketches where these rows vary most. This changes speed, never results."""
    sample = metrics.embedded(space.metric, rows, space.rows.shape[1])
    space.origin = sample[0].copy()
    centred = sample - np.median(sample, axis=0)
    if space.norm != EUCLIDEAN:  # Only the Euclidean norm survives a rotation.
        space.axes[:] = 0
        space.axes[range(SKETCH), np.abs(centred).mean(0).argsort()[-SKETCH:]] = 1
        return
    centred /= np.abs(centred).max() or 1.0
    axes = np.random.default_rng(0).normal(size=(sample.shape[1], SKETCH))
    for _ in range(4):  # subspace iteration towards the principal axes
        axes = np.linalg.qr(centred.T @ (centred @ axes))[0]
    space.axes = axes.T


@kernel
def put(space: Space, slot: int, row: Floats) -> None:
    if not space.scaled_on_use:
        embed(space.metric, row, space.rows[slot])
        return
    mean, largest, length = unit_scaling(space.metric, row)
    space.scalings[slot, 0] = mean
    space.scalings[slot, 1] = 1 / (math.sqrt(largest) * math.sqrt(length))
    for j in range(space.rows.shape[1]):
        space.rows[slot, j] = row[j] if j < len(row) else mean


@kernel
def copy_point(space: Space, source: int, target: int) -> None:
    for j in range(space.rows.shape[1]):
        space.rows[target, j] = space.rows[source, j]
    for j in range(space.scalings.shape[1]):
        space.scalings[target, j] = space.scalings[source, j]


@view
def point_at(space: Space, slot: int) -> Floats:
    """A slot's transformed point, which is good until the next call."""
    point: Floats = space.rows[slot]
    if space.scaled_on_use:
        point, scaling = space.scaled, (space.scalings[slot, 0], space.scalings[slot, 1])
        for j in range(0, len(point), LANES):
            store(_scaled(load(space.rows, slot, j), scaling), point, j)
    return point


@inline
def _scaled(lanes: Lanes, scaling: tuple[float, float]) -> Lanes:
    mean, factor = scaling
    return (lanes - mean) * factor * factor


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
    if space.sketched:
        return _whole_distance(space, point, slot)
    return _summed_in_order(space.norm, point, space.rows[slot])


@kernel
def _whole_distance(space: Space, point: Floats, slot: int) -> float:
    return long_distance(space, point, slot, math.inf)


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


@inline
def long_distance(space: Space, point: Floats, slot: int, give_up: float) -> float:
    """The distance between padded rows or, once it is sure to exceed `give_up`, a part of it."""
    # The commonest kinds get copies of the loop, in which they are constants.
    if space.scaled_on_use:
        return _long_distance(space, (EUCLIDEAN, True), point, slot, give_up)
    if space.norm == EUCLIDEAN:
        return _long_distance(space, (EUCLIDEAN, False), point, slot, give_up)
    return _long_distance(space, (space.norm, False), point, slot, give_up)


@inline
def _long_distance(
    space: Space, kind: tuple[int, bool], point: Floats, slot: int, give_up: float
) -> float:
    norm, is_scaled = kind
    scaling = (space.scalings[slot, 0], space.scalings[slot, 1]) if is_scaled else (0.0, 1.0)
    sums, found = splat(0.0), 0.0
    for start in range(0, len(point), EARLY_EXIT_STRIDE):
        for j in range(start, min(start + EARLY_EXIT_STRIDE, len(point)), LANES):
            lanes = load(space.rows, slot, j)
            sums = accumulate(
                norm, sums, load(point, j) - (_scaled(lanes, scaling) if is_scaled else lanes)
            )
        found = float(-least(sums * -1.0) if norm == CHEBYSHEV else total(sums))
        if found > give_up * (1 + ROUNDING):
            return found
    # A tie with eps is settled by the plain sum, which rounds as other implementations do.
    if abs(found - space.limit) <= ROUNDING * space.limit and not is_scaled:
        return _summed_in_order(norm, point, space.rows[slot])
    return found


@kernel
def project(space: Space, row: Floats, sketch: Floats) -> float:
    """Write a long row's sketch, and return a bound on its rounding error."""
    size = splat(0.0)
    for j in range(0, len(row), LANES):
        size += abs(load(row, j) - load(space.origin, j))
    for axis in range(SKETCH):
        sums = splat(0.0)
        for j in range(0, len(row), LANES):
            sums += (load(row, j) - load(space.origin, j)) * load(space.axes, axis, j)
        sketch[axis] = total(sums)
    return ROUNDING * total(size)  # type: ignore[no-any-return]
