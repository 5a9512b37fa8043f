"""Eight float64 values that kernels compute on at once, on any processor.

numba vectorises neither short loops nor sums, unless it may reorder them, and results must not
depend on that. Lanes take `+ - * /`, `abs`, `min` and `max`, also with a plain number.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model

LANES = 8
HUGE = 1e300  # stands in for infinity, which cannot take a tag

Lanes = Any
_Emit = Callable[..., Any]

_TAG = (1 << 18) - 1  # so values that agree to ten digits count as tied
_INT32 = ir.IntType(32)
_FLOATS = ir.VectorType(ir.DoubleType(), LANES)
_INDICES = ir.VectorType(_INT32, LANES)
_INTS = ir.VectorType(ir.IntType(64), LANES)


def padded(length: int) -> int:
    """The next whole number of lanes."""
    return -(-length // LANES) * LANES


class _LanesType(types.Type):  # type: ignore[misc]
    pass


_LANES = _LanesType("lanes")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: _LanesType) -> None:
        super().__init__(manager, kind, _FLOATS)


def _primitive(result: Any) -> Callable[[_Emit], Callable[..., Any]]:
    """Turn `emit(builder, *values)` into a function for kernels. Arrays come as `_Array`."""

    def decorate(emit: _Emit) -> Callable[..., Any]:
        class Typing(AbstractTemplate):  # type: ignore[misc]
            key = emit

            def generic(self, args: Any, kws: Any) -> Any:
                return result(*args)

        def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            values = [
                _prepare(context, builder, kind, value)
                for kind, value in zip(signature.args, args, strict=True)
            ]
            return emit(builder, *values)

        infer_global(emit, types.Function(Typing))
        lower_builtin(emit, types.VarArg(types.Any))(lower)
        return emit

    return decorate


def _prepare(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if isinstance(kind, types.Integer):
        return context.cast(builder, value, kind, types.int64)
    if not isinstance(kind, types.Array):
        return value

    def pointer_to(*index: Any) -> Any:
        array = context.make_array(kind)(context, builder, value)
        pointer = cgutils.get_item_pointer(
            context, builder, kind, array, index, boundscheck=context.enable_boundscheck
        )
        return builder.bitcast(pointer, _FLOATS.as_pointer())

    return pointer_to


def _shuffle(builder: Any, a: Any, b: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.VectorType(_INT32, LANES)(order))


def _splat(builder: Any, value: Any) -> Any:
    if isinstance(value.type, ir.VectorType):
        return value
    first = builder.insert_element(ir.VectorType(value.type, LANES)(None), value, _INT32(0))
    return _shuffle(builder, first, first, [0] * LANES)


def _call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def _lesser(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def _greater(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _fold(builder: Any, combine: _Emit, lanes: Any) -> Any:
    for step in (1, 2, 4):
        swapped = _shuffle(builder, lanes, lanes, [lane ^ step for lane in range(LANES)])
        lanes = combine(builder, lanes, swapped)
    return builder.extract_element(lanes, _INT32(0))


def _define_operator(function: Any, emit: _Emit, arity: int = 2) -> None:
    class Typing(AbstractTemplate):  # type: ignore[misc]
        def generic(self, args: Any, kws: Any) -> Any:
            return _LANES(*args) if args[0] is _LANES else None

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit(builder, *(_splat(builder, arg) for arg in args))

    infer_global(function)(Typing)
    lower_builtin(function, _LanesType, *[types.Any] * (arity - 1))(lower)


_define_operator(operator.add, ir.IRBuilder.fadd)
_define_operator(operator.iadd, ir.IRBuilder.fadd)
_define_operator(operator.sub, ir.IRBuilder.fsub)
_define_operator(operator.mul, ir.IRBuilder.fmul)
_define_operator(operator.truediv, ir.IRBuilder.fdiv)
_define_operator(min, _lesser)
_define_operator(max, _greater)
_define_operator(abs, lambda builder, a: _call(builder, "llvm.fabs.v8f64", _FLOATS, a), arity=1)


@_primitive(_LANES)
def splat(builder: Any, value: Any) -> Any:
    """A float in every lane."""
    return _splat(builder, value)


@_primitive(_LANES)
def load(builder: Any, array: Any, *index: Any) -> Any:
    """`array[index]` and the seven values after it."""
    return builder.load(array(*index), align=8)


@_primitive(_LANES)
def load_first(builder: Any, count: Any, array: Any, *index: Any) -> Any:
    """As `load`, but reads only `count` values. The other lanes are zero."""
    wanted = builder.icmp_signed("<", _INTS(list(range(LANES))), _splat(builder, count))
    arguments = array(*index), _INT32(8), wanted, _FLOATS(None)
    return _call(builder, "llvm.masked.load.v8f64.p0", _FLOATS, *arguments)


@_primitive(types.void)
def store(builder: Any, lanes: Any, array: Any, *index: Any) -> None:
    builder.store(lanes, array(*index), align=8)


@_primitive(types.float64)
def total(builder: Any, lanes: Any) -> Any:
    return _fold(builder, ir.IRBuilder.fadd, lanes)


@_primitive(_LANES)
def totals(builder: Any, *eight: Any) -> Any:
    """The `total` of each of eight arguments, to the last bit, at a third of the cost."""
    while len(eight) > 1:
        evens, odds = list(range(0, 2 * LANES, 2)), list(range(1, 2 * LANES, 2))
        eight = tuple(
            builder.fadd(_shuffle(builder, a, b, evens), _shuffle(builder, a, b, odds))
            for a, b in zip(eight[::2], eight[1::2], strict=True)
        )
    return eight[0]


@_primitive(types.float64)
def least(builder: Any, lanes: Any) -> Any:
    return _fold(builder, _lesser, lanes)


@_primitive(_LANES)
def tagged(builder: Any, lanes: Any, first: Any, end: Any) -> Any:
    """Positive values with their places, `first` onwards, written into their last bits.

    The least of them then says where it is. Places from `end` on become infinite.
    """
    places = builder.add(_splat(builder, first), _INTS(list(range(LANES))))
    bits = builder.and_(builder.bitcast(lanes, _INTS), _INTS([~_TAG] * LANES))
    is_wanted = builder.icmp_signed("<", places, _splat(builder, end))
    values = builder.bitcast(builder.or_(bits, places), _FLOATS)
    return builder.select(is_wanted, values, _FLOATS([math.inf] * LANES))


@_primitive(types.int64)
def tag_of(builder: Any, value: Any) -> Any:
    return builder.and_(builder.bitcast(value, _INTS.element), _INTS.element(_TAG))


@_primitive(types.int64)
def at_most(builder: Any, lanes: Any, limit: Any) -> Any:
    """A bit for each lane that is within `limit`."""
    within = builder.fcmp_ordered("<=", lanes, _splat(builder, limit))
    return builder.zext(builder.bitcast(within, ir.IntType(LANES)), ir.IntType(64))


@_primitive(types.int64)
def append_chosen(
    builder: Any, bits: Any, unwanted: Any, source: Any, first: Any, target: Any, count: Any
) -> Any:
    """Of eight int32 from `source[first]`, append those with a bit set, bar `unwanted`.

    Returns the new count. All eight places from `target[count]` are overwritten.
    """
    values = builder.load(builder.bitcast(source(first), _INDICES.as_pointer()), align=4)
    chosen = builder.bitcast(
        builder.trunc(bits, ir.IntType(LANES)), ir.VectorType(ir.IntType(1), LANES)
    )
    unwanted = _splat(builder, builder.trunc(unwanted, _INT32))
    chosen = builder.and_(chosen, builder.icmp_signed("!=", values, unwanted))
    name = "llvm.experimental.vector.compress.v8i32"
    packed = _call(builder, name, _INDICES, values, chosen, _INDICES(ir.Undefined))
    builder.store(packed, builder.bitcast(target(count), _INDICES.as_pointer()), align=4)
    added = builder.ctpop(builder.bitcast(chosen, ir.IntType(LANES)))
    return builder.add(count, builder.zext(added, count.type))


@_primitive(types.void)
def prefetch(builder: Any, array: Any, *index: Any) -> None:
    """Start fetching `array[index]` from memory."""
    for_reading, keep_close, is_data = _INT32(0), _INT32(3), _INT32(1)
    _call(
        builder, "llvm.prefetch.p0", ir.VoidType(), array(*index), for_reading, keep_close, is_data
    )


@_primitive(types.int64)
def lowest_bit(builder: Any, bits: Any) -> Any:
    return builder.cttz(bits, cgutils.false_bit)


@_primitive(types.int64)
def count_bits(builder: Any, bits: Any) -> Any:
    return builder.ctpop(bits)


@_primitive(_LANES)
def log(builder: Any, lanes: Any) -> Any:
    """The natural logarithm of positive, normal values, to about 1e-15."""
    # x = m 2^e with m in [√½, √2), and log m = 2 atanh((m - 1) / (m + 1)) as a power series.
    bits, root_half, shift = builder.bitcast(lanes, _INTS), 0x3FE6A09E667F3BCD, _INTS([52] * LANES)
    e = builder.ashr(builder.sub(bits, _INTS([root_half] * LANES)), shift)
    m = builder.bitcast(builder.sub(bits, builder.shl(e, shift)), _FLOATS)
    one = _FLOATS([1.0] * LANES)
    s = builder.fdiv(builder.fsub(m, one), builder.fadd(m, one))
    series = _FLOATS(None)
    for power in range(19, 0, -2):
        series = builder.fmul(series, builder.fmul(s, s))
        series = builder.fadd(series, _FLOATS([2 / power] * LANES))
    whole = builder.fmul(builder.sitofp(e, _FLOATS), _FLOATS([math.log(2)] * LANES))
    return builder.fadd(whole, builder.fmul(series, s))
