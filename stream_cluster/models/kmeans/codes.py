"""Lower bounds on the gaps between long rows, from a matrix product of 16-bit integers.

A row's *code* is its offset from a common origin, scaled to length R and rounded towards zero. So
a code q is no longer than R, and is within √d of the exact x in d dimensions. For two codes,

    x·y - q·p = (x - q)·y + q·(y - p) ≤ 2 R √d,

by Cauchy and Schwarz. That bounds the cosine between the offsets from above, and so the gap from
below. The lengths stay in float64, so rows of any size will do. Integers are multiplied twice as
fast as float32, and take half the memory.
"""

import math
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from stream_cluster.common.arrays import Floats, IndexMatrix, Matrix, SingleMatrix
from stream_cluster.compiled import Struct, inline, kernel, zeros
from stream_cluster.compiled.coarse import WIDE_LANES, add_products, store_wide, zero_sums
from stream_cluster.compiled.simd import LANES, add_square, load, splat, store, total

_LENGTH = 32_767  # R, whose square fits an int32
_SHORTEST = 1e-140  # is added to each length, in case its square has vanished
_CENTRES_AT_ONCE = 4


class Codes(Struct):
    """Those of the centres, and after them those of a group of points."""

    origin: Floats
    rows: Annotated[NDArray[np.int16], 2]
    pairs: IndexMatrix  # the same memory, two dimensions at a time
    lengths: Floats
    first_point: int
    error: float  # of a cosine, at most
    columns: IndexMatrix  # [pair, point]
    products: IndexMatrix  # [centre, point]


def new_codes(centres: int, dimensions: int, width: int) -> Codes:
    """`centres` is a whole number of lanes."""
    rows = zeros((centres + WIDE_LANES, width), np.int16)
    return Codes(
        origin=zeros(width),
        rows=rows,
        pairs=rows.view(np.int32),
        lengths=zeros(len(rows)),
        first_point=centres,
        error=(2 * math.sqrt(dimensions) + 1) / _LENGTH,  # and one more for float64's rounding
        columns=zeros(((dimensions + 1) // 2, WIDE_LANES), np.int32),
        products=zeros((_CENTRES_AT_ONCE, WIDE_LANES), np.int32),
    )


@kernel
def encode(codes: Codes, row: Floats, place: int) -> None:
    squares = splat(0.0)
    for j in range(0, len(row), LANES):
        squares = add_square(squares, load(row, j) - load(codes.origin, j))
    codes.lengths[place] = math.sqrt(total(squares)) + _SHORTEST
    scale = _LENGTH / codes.lengths[place]
    for j in range(0, len(row), LANES):
        store((load(row, j) - load(codes.origin, j)) * scale, codes.rows, place, j)


@kernel
def least_gaps(codes: Codes, points: Matrix, centres: int, gaps: SingleMatrix) -> None:
    """Write the bound for each of the first `centres` and each of up to sixteen points."""
    for place in range(len(points)):
        encode(codes, points[place], codes.first_point + place)
        pairs = codes.pairs[codes.first_point + place]
        for j in range(len(codes.columns)):
            codes.columns[j, place] = pairs[j]
    for first in range(0, centres, _CENTRES_AT_ONCE):
        _multiply(codes, first)
        for turn in range(_CENTRES_AT_ONCE):
            a = codes.lengths[first + turn]
            for place in range(0, WIDE_LANES, LANES):
                b = load(codes.lengths, codes.first_point + place)
                cosines = load(codes.products, turn, place) * (1 / _LENGTH**2) + codes.error
                store(max(b * (b - cosines * (2 * a)) + a * a, 0.0), gaps, first + turn, place)


@inline
def _multiply(codes: Codes, first: int) -> None:
    """The dot products of four centres with all the points."""
    a = b = c = d = zero_sums()
    for j in range(len(codes.columns)):
        a = add_products(a, codes.columns, j, codes.pairs[first, j])
        b = add_products(b, codes.columns, j, codes.pairs[first + 1, j])
        c = add_products(c, codes.columns, j, codes.pairs[first + 2, j])
        d = add_products(d, codes.columns, j, codes.pairs[first + 3, j])
    store_wide(a, codes.products, 0, 0)
    store_wide(b, codes.products, 1, 0)
    store_wide(c, codes.products, 2, 0)
    store_wide(d, codes.products, 3, 0)
