"""Several int32 indices at once."""

from typing import Any

from llvmlite import ir
from numba import types

from stream_cluster.compiled.primitives import INT32, INT64, as_bits, call, primitive, spread
from stream_cluster.compiled.simd import LANES

LIST_LENGTH = 16  # one cache line

_EIGHT = ir.VectorType(INT32, LANES)
_LIST = ir.VectorType(INT32, LIST_LENGTH)


@primitive(types.int64)
def append_chosen(
    builder: Any, bits: Any, unwanted: Any, source: Any, first: Any, target: Any, count: Any
) -> Any:
    """Of eight int32 from `source[first]`, append those with a bit set, bar `unwanted`.

    Returns the new count. All eight places from `target[count]` are overwritten.
    """
    values = builder.load(source(_EIGHT, first), align=4)
    chosen = builder.bitcast(
        builder.trunc(bits, ir.IntType(LANES)), ir.VectorType(ir.IntType(1), LANES)
    )
    unwanted = spread(builder, builder.trunc(unwanted, INT32), LANES)
    chosen = builder.and_(chosen, builder.icmp_signed("!=", values, unwanted))
    name = "llvm.experimental.vector.compress.v8i32"
    packed = call(builder, name, _EIGHT, values, chosen, _EIGHT(ir.Undefined))
    builder.store(packed, target(_EIGHT, count), align=4)
    added = builder.ctpop(builder.bitcast(chosen, ir.IntType(LANES)))
    return builder.add(count, builder.zext(added, count.type))


@primitive(types.void)
def copy_list(builder: Any, source: Any, target: Any) -> None:
    """Copy the first sixteen."""
    builder.store(builder.load(source(_LIST, INT64(0)), align=4), target(_LIST, INT64(0)), align=4)


@primitive(types.void)
def replace_in_list(builder: Any, indices: Any, old: Any, new: Any) -> None:
    """Among the first sixteen."""
    old, new = (spread(builder, builder.trunc(index, INT32), LIST_LENGTH) for index in (old, new))
    pointer = indices(_LIST, INT64(0))
    values = builder.load(pointer, align=4)
    builder.store(
        builder.select(builder.icmp_signed("==", values, old), new, values), pointer, align=4
    )


@primitive(types.int64)
def places_in_list(builder: Any, indices: Any, first: Any, wanted: Any) -> Any:
    """A bit for each of the sixteen from `indices[first]` that is `wanted`."""
    wanted = spread(builder, builder.trunc(wanted, INT32), LIST_LENGTH)
    values = builder.load(indices(_LIST, first), align=4)
    return as_bits(builder, builder.icmp_signed("==", values, wanted))
