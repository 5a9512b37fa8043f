"""The float32 sketches by which long rows are indexed.

A sketch is a row's projection on orthonormal axes, so two sketches are never farther apart than
their rows, but for rounding. The axes are the data's principal ones, in order. So the first few
already rule out most points, even among embeddings, and the tree splits on those.

Rounding to float32 moves a sketch by at most 2⁻²⁴ of its length, and a sum of 128 terms by under
10⁻⁵ of itself. Bounds allow several times both. A sketch only ever rules a point out, and the rows
decide, so the axes change speed and never results.
"""

import numpy as np

from stream_cluster.common.arrays import Floats, Matrix, Singles
from stream_cluster.compiled import Struct, inline, kernel, zeros
from stream_cluster.compiled.simd import (
    LANES,
    Lanes,
    first_halves,
    load,
    padded,
    splat,
    store,
    total,
    totals,
)
from stream_cluster.models import metrics
from stream_cluster.models.density.space import ROUNDING, Space, length_of, point_at, reduced
from stream_cluster.models.metrics import EUCLIDEAN

AXES_SAMPLE = 1000  # rows

_FEWEST_AXES, _MOST_AXES = 64, 128
_LARGEST = 1e17  # Cutting values off here brings sketches closer, and keeps their squares finite.
_SMALLEST = 1e-15  # covers squares that vanish
_ERROR_OF_VALUES = 2.0**-22
_ERROR_OF_SUMS = 1e-4


class Sketcher(Struct):
    axes: Matrix  # with none, a sketch is the start of the row
    origin: Floats
    scale: float  # brings usual values near 1
    offsets: Floats  # room to work in
    sketch: Singles  # of the point being inserted or looked for...
    slack: float  # ...and how far rounding may have moved it from any other near it


def new_sketcher(space: Space) -> Sketcher:
    width = space.rows.shape[1] if space.is_long else 0
    axes = min(max(padded(width // 4), _FEWEST_AXES), _MOST_AXES, width)
    return Sketcher(
        origin=zeros(width),
        scale=1 / space.eps,
        offsets=zeros(width),
        sketch=zeros(axes, np.float32),
    )


def choose_axes(sketcher: Sketcher, space: Space, rows: Matrix) -> None:
    """Point the axes where these rows vary most."""
    sample, count = metrics.embedded(space.metric, rows, len(sketcher.origin)), len(sketcher.sketch)
    sketcher.origin = np.median(sample[:: 1 + len(sample) // 64], axis=0)
    centred = sample - sketcher.origin
    sizes = np.abs(centred).max(axis=1)
    usual = max(float(np.median(sizes)) or space.eps, 1e-100)
    centred /= np.maximum(sizes, 4 * usual)[:, None]  # A few wild rows must not take the axes.
    axes = zeros((count, sample.shape[1]))
    if space.norm == EUCLIDEAN:
        found = np.random.default_rng(0).normal(size=axes.shape).T
        for _ in range(2):  # subspace iteration towards the principal axes
            found = np.linalg.qr(centred.T @ (centred @ found))[0]
        projected = centred @ found
        axes[:] = (found @ np.linalg.eigh(projected.T @ projected)[1][:, ::-1]).T
    else:  # Only the Euclidean norm survives a rotation.
        axes[range(count), (-np.abs(centred).mean(0)).argsort()[:count]] = 1
    sketcher.axes, sketcher.scale, space.is_sketched = axes, 1 / usual, False


@kernel
def sketch_point(sketcher: Sketcher, space: Space, slot: int) -> None:
    point, offsets = point_at(space, slot), sketcher.offsets
    if space.is_sketched:
        return
    row_size = sketch_size = splat(0.0)
    for j in range(0, len(point), LANES):
        store((load(point, j) - load(sketcher.origin, j)) * sketcher.scale, offsets, j)
        row_size += abs(load(offsets, j))
    for axis in range(0, len(sketcher.sketch), LANES):
        values = load(offsets, axis)
        if len(sketcher.axes):
            values = first_halves(_project(sketcher, axis), _project(sketcher, axis + 4))
        values = min(max(values, -_LARGEST), _LARGEST)
        store(values, sketcher.sketch, axis)
        sketch_size += abs(values)
    sketcher.slack = _ERROR_OF_VALUES * total(sketch_size) + ROUNDING * total(row_size) + _SMALLEST
    space.is_sketched = True


@inline
def _project(sketcher: Sketcher, first: int) -> Lanes:
    """On four axes, in the first four lanes."""
    a = b = c = d = splat(0.0)
    for j in range(0, len(sketcher.offsets), LANES):
        here = load(sketcher.offsets, j)
        a += here * load(sketcher.axes, first, j)
        b += here * load(sketcher.axes, first + 1, j)
        c += here * load(sketcher.axes, first + 2, j)
        d += here * load(sketcher.axes, first + 3, j)
    return totals(a, b, c, d)


@inline
def sketch_bound(sketcher: Sketcher, space: Space, reach: float) -> float:
    """A reduced distance that holds the sketch of each point within `reach` of the sketched one."""
    length = length_of(space, reach) * sketcher.scale
    return reduced(space, (length + sketcher.slack) * (1 + _ERROR_OF_SUMS))
