"""Single instructions on whole numbers, which numba does not offer."""

from typing import Any

from numba import types
from numba.core import cgutils

from stream_cluster.compiled.primitives import INT64, primitive


@primitive(types.int64)
def quotient(builder: Any, count: Any, size: Any) -> Any:
    """`count // size`, without the correction for negative numbers."""
    return builder.udiv(count, size)


@primitive(types.int64)
def remainder(builder: Any, count: Any, size: Any) -> Any:
    """`count % size`, likewise."""
    return builder.urem(count, size)


@primitive(types.int64)
def bits_of(builder: Any, value: Any) -> Any:
    """A float's bits. For positive ones they rise about as the logarithm does."""
    return builder.bitcast(value, INT64)


@primitive(types.int64)
def lowest_bit(builder: Any, bits: Any) -> Any:
    return builder.cttz(bits, cgutils.false_bit)


@primitive(types.int64)
def count_bits(builder: Any, bits: Any) -> Any:
    return builder.ctpop(bits)


@primitive(types.int64)
def highest_bit(builder: Any, bits: Any) -> Any:
    return builder.sub(INT64(63), builder.ctlz(bits, cgutils.false_bit))
