"""Lower bounds on the Euclidean distances between long rows, by a float32 matrix product.

Among embeddings the tree rules out little, and BLAS compares every pair sooner than it can. Each
point p is extended to (p, |p|², 1) and each query q to (-2q, 1, |q|²), so their product is the
squared distance. In d dimensions, rounding changes that by under (d + 4) 2⁻²³ (|p|² + |q|²).
Twice as much is taken off the squares, which makes the product a lower bound.

Lengths are first multiplied by a `scale`, which should bring the usual ones near 1.
"""

import numpy as np

from stream_cluster.common.arrays import Indices, Matrix, SingleMatrix
from stream_cluster.compiled import entry, inline
from stream_cluster.compiled.simd import LANES, add_square, load, splat, store, total
from stream_cluster.models.density.forest import Forest
from stream_cluster.models.density.space import PROBE, point_at, put

POINTS_AT_ONCE = 512  # so that they stay in the cache

_LARGEST = 1e15  # Cutting values off here brings points closer, and keeps their squares finite.
_VANISHED = 1e-20  # covers products too small for float32


def extended_points(forest: Forest, slots: Indices, scale: float) -> SingleMatrix:
    extended = np.empty((len(slots), len(forest.sketcher.origin) + 2), np.float32)
    _extend_points(forest, slots, scale, extended)
    return extended


def extended_rows(forest: Forest, rows: Matrix, scale: float) -> SingleMatrix:
    extended = np.empty((len(rows), len(forest.sketcher.origin) + 2), np.float32)
    _extend_rows(forest, rows, scale, extended)
    return extended


def as_queries(extended: SingleMatrix) -> SingleMatrix:
    values, squares, ones = extended[:, :-2], extended[:, -2:-1], extended[:, -1:]
    return np.hstack([-2 * values, ones, squares])


@entry
def _extend_points(forest: Forest, slots: Indices, scale: float, extended: SingleMatrix) -> None:
    for row in range(len(slots)):
        _extend(forest, slots[row], scale, extended, row)


@entry
def _extend_rows(forest: Forest, rows: Matrix, scale: float, extended: SingleMatrix) -> None:
    for row in range(len(rows)):
        put(forest.space, PROBE, rows[row])
        _extend(forest, PROBE, scale, extended, row)


@inline
def _extend(forest: Forest, slot: int, scale: float, extended: SingleMatrix, row: int) -> None:
    point, squares = point_at(forest.space, slot), splat(0.0)
    for j in range(0, len(point), LANES):
        offsets = (load(point, j) - load(forest.sketcher.origin, j)) * scale
        offsets = min(max(offsets, -_LARGEST), _LARGEST)
        store(offsets, extended, row, j)
        squares = add_square(squares, offsets)
    extended[row, len(point)] = total(squares) * (1 - (len(point) + 4) * 2.0**-22) - _VANISHED
    extended[row, len(point) + 1] = 1.0
