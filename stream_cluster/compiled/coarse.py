"""Sixteen values of low precision at once, for the filters that spare exact distances.

Float32 lanes take the operators of `simd`, and its `add_square`, `at_most`, `where_less`, `total`
and `least`.
"""

import math
from typing import Any

from llvmlite import ir
from numba import types

from stream_cluster.compiled.primitives import (
    INT32,
    INT64,
    Array,
    VectorType,
    primitive,
    shuffle,
    spread,
)

WIDE_LANES = 16  # one cache line
MOST_PLACES = 4096

_SINGLES = ir.VectorType(ir.FloatType(), WIDE_LANES)
_SUMS = ir.VectorType(INT32, WIDE_LANES)


@primitive(VectorType(_SINGLES))
def load_singles(builder: Any, array: Array, *index: Any) -> Any:
    return array.load(WIDE_LANES, *index)


@primitive(VectorType(_SINGLES))
def splat_singles(builder: Any, value: Any) -> Any:
    return spread(builder, builder.fptrunc(value, _SINGLES.element), WIDE_LANES)


@primitive()
def tagged_singles(builder: Any, lanes: Any, first: Any, end: Any) -> Any:
    """As `simd.tagged`, for up to `MOST_PLACES`. Values equal to three digits count as tied."""
    first, end = (spread(builder, builder.trunc(one, INT32), WIDE_LANES) for one in (first, end))
    places = builder.add(first, _SUMS(list(range(WIDE_LANES))))
    bits = builder.and_(builder.bitcast(lanes, _SUMS), _SUMS([-MOST_PLACES] * WIDE_LANES))
    values = builder.bitcast(builder.or_(bits, places), _SINGLES)
    is_wanted = builder.icmp_signed("<", places, end)
    return builder.select(is_wanted, values, _SINGLES([math.inf] * WIDE_LANES))


@primitive(types.int64)
def tag_of_single(builder: Any, value: Any) -> Any:
    bits = builder.bitcast(builder.fptrunc(value, _SINGLES.element), INT32)
    return builder.zext(builder.and_(bits, INT32(MOST_PLACES - 1)), INT64)


@primitive(VectorType(_SUMS))
def zero_sums(builder: Any) -> Any:
    return _SUMS(None)


@primitive(types.void)
def store_wide(builder: Any, lanes: Any, array: Array, *index: Any) -> None:
    array.store(lanes, *index)


@primitive()
def add_products(builder: Any, sums: Any, pairs: Array, row: Any, pair: Any) -> Any:
    """Add the dot product of `pair` with each of the sixteen pairs in `pairs[row]`.

    A pair is two int16 in the place of an int32. On x86 this is one multiplication.
    """
    halves, whole = (ir.VectorType(ir.IntType(bits), 2 * WIDE_LANES) for bits in (16, 32))
    factors = (
        pairs.load(WIDE_LANES, row, row.type(0)),
        spread(builder, builder.trunc(pair, INT32), WIDE_LANES),
    )
    products = builder.mul(*(builder.sext(builder.bitcast(one, halves), whole) for one in factors))
    firsts, seconds = (list(range(start, 2 * WIDE_LANES, 2)) for start in (0, 1))
    parts = (shuffle(builder, products, products, places) for places in (firsts, seconds))
    return builder.add(sums, builder.add(*parts))
