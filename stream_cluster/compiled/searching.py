"""Finding a byte among many, a vector at a time."""

from typing import Any

from llvmlite import ir
from numba import types

from stream_cluster.compiled.bits import lowest_bit
from stream_cluster.compiled.jit import inline
from stream_cluster.compiled.primitives import Array, as_bits, primitive, spread

_AT_ONCE = 16


@inline
def first_of(codes: Any, at: int, end: int, one: int, other: int) -> int:
    """The place of the first of these two bytes from `at` on, or `end` if none comes before it."""
    while at < end and at + _AT_ONCE <= len(codes):
        places = _places_of(codes, at, one) | _places_of(codes, at, other)
        if places:
            return int(min(at + lowest_bit(places), end))
        at += _AT_ONCE
    while at < end and codes[at] != one and codes[at] != other:
        at += 1
    return min(at, end)


@primitive(types.int64)
def _places_of(builder: Any, codes: Array, first: Any, wanted: Any) -> Any:
    """A bit for each byte from `codes[first]` that is `wanted`."""
    wanted = spread(builder, builder.trunc(wanted, ir.IntType(8)), _AT_ONCE)
    return as_bits(builder, builder.icmp_signed("==", codes.load(_AT_ONCE, first), wanted))
