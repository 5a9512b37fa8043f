"""Several int32 indices at once."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from stream_cluster.compiled.primitives import INT32, INT64, Array, as_bits, primitive, spread
from stream_cluster.compiled.simd import LANES

LIST_LENGTH = 16  # one cache line

_EIGHT = ir.VectorType(INT32, LANES)


@primitive(types.int64)
def append_chosen(
    builder: Any, bits: Any, source: Array, first: Any, target: Array, count: Any
) -> Any:
    """Of eight int32 from `source[first]`, append those with a bit set, and return the new count.

    All eight places from `target[count]` are overwritten. Only AVX-512 has an instruction for
    this, and LLVM's stand-in goes through memory, so the order comes from a table.
    """
    values, bits = source.load(LANES, first), builder.and_(bits, INT64(2**LANES - 1))
    digits = builder.load(builder.gep(_orders(builder), [INT64(0), bits]))
    order = builder.lshr(spread(builder, digits, LANES), _EIGHT(list(range(0, 4 * LANES, 4))))
    order, chosen = builder.and_(order, _EIGHT([LANES - 1] * LANES)), _EIGHT(None)
    for lane in map(INT32, range(LANES)):
        value = builder.extract_element(values, builder.extract_element(order, lane))
        chosen = builder.insert_element(chosen, value, lane)
    target.store(chosen, count)
    return builder.add(count, builder.ctpop(bits))


def _orders(builder: Any) -> Any:
    """For each byte, the places of its set bits as hexadecimal digits."""
    places = ([lane for lane in range(LANES) if byte >> lane & 1] for byte in range(2**LANES))
    orders = [sum(place << 4 * turn for turn, place in enumerate(chosen)) for chosen in places]
    return cgutils.global_constant(builder, "orders", ir.ArrayType(INT32, len(orders))(orders))


@primitive(types.void)
def copy_list(builder: Any, source: Array, target: Array, first: Any) -> None:
    """Copy the sixteen from `first`."""
    target.store(source.load(LIST_LENGTH, first), first)


@primitive(types.void)
def replace_in_list(builder: Any, indices: Array, first: Any, old: Any, new: Any) -> None:
    """Among the sixteen from `first`."""
    old, new = (spread(builder, builder.trunc(index, INT32), LIST_LENGTH) for index in (old, new))
    values = indices.load(LIST_LENGTH, first)
    indices.store(builder.select(builder.icmp_signed("==", values, old), new, values), first)


@primitive(types.int64)
def places_in_list(builder: Any, indices: Array, first: Any, wanted: Any) -> Any:
    """A bit for each of the sixteen from `indices[first]` that is `wanted`."""
    wanted = spread(builder, builder.trunc(wanted, INT32), LIST_LENGTH)
    return as_bits(builder, builder.icmp_signed("==", indices.load(LIST_LENGTH, first), wanted))


@primitive(types.int64)
def other_than(builder: Any, unwanted: Any, indices: Array, first: Any) -> Any:
    """A bit for each of the eight from `indices[first]` that is not `unwanted`."""
    unwanted = spread(builder, builder.trunc(unwanted, INT32), LANES)
    return as_bits(builder, builder.icmp_signed("!=", indices.load(LANES, first), unwanted))
