"""Sixteen values of low precision at once, for the filters that spare exact distances.

Float32 lanes take the operators of `simd`, and its `add_square` and `at_most`.
"""

from typing import Any

from llvmlite import ir
from numba import types

from stream_cluster.compiled.primitives import INT32, Array, VectorType, primitive, shuffle, spread

WIDE_LANES = 16  # one cache line

_SINGLES = ir.VectorType(ir.FloatType(), WIDE_LANES)
_SUMS = ir.VectorType(INT32, WIDE_LANES)


@primitive(VectorType(_SINGLES))
def load_singles(builder: Any, array: Array, *index: Any) -> Any:
    return array.load(WIDE_LANES, *index)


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
