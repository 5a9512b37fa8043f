"""Eight float64 values that kernels compute on at once, on any processor.

numba vectorises neither short loops nor sums, unless it may reorder them, and results must not
depend on that. Lanes take `+ - * /`, `abs`, `min` and `max`, also with a plain number.
"""

import math
import operator
from typing import Any

from llvmlite import ir
from numba import types

from stream_cluster.compiled.primitives import (
    INT32,
    INT64,
    Emit,
    VectorType,
    as_bits,
    call,
    define_operator,
    primitive,
    shuffle,
    spread,
)

LANES = 8
HUGE = 1e300  # stands in for infinity, which cannot take a tag

Lanes = Any

_TAG = (1 << 18) - 1  # so values that agree to ten digits count as tied
_FLOATS = ir.VectorType(ir.DoubleType(), LANES)
_PAIR = ir.VectorType(ir.DoubleType(), 2)
_INTS = ir.VectorType(INT64, LANES)
_LANES = VectorType(_FLOATS)


def padded(length: int) -> int:
    """The next whole number of lanes."""
    return -(-length // LANES) * LANES


def _splat(builder: Any, value: Any) -> Any:
    return spread(builder, value, LANES)


def _lesser(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def _greater(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _fold(builder: Any, combine: Emit, lanes: Any) -> Any:
    for step in (1, 2, 4):
        swapped = shuffle(builder, lanes, lanes, [lane ^ step for lane in range(LANES)])
        lanes = combine(builder, lanes, swapped)
    return builder.extract_element(lanes, INT32(0))


define_operator(operator.add, ir.IRBuilder.fadd)
define_operator(operator.iadd, ir.IRBuilder.fadd)
define_operator(operator.sub, ir.IRBuilder.fsub)
define_operator(operator.mul, ir.IRBuilder.fmul)
define_operator(operator.truediv, ir.IRBuilder.fdiv)
define_operator(min, _lesser)
define_operator(max, _greater)
define_operator(abs, lambda builder, a: call(builder, "llvm.fabs.v8f64", _FLOATS, a), arity=1)


@primitive(_LANES)
def splat(builder: Any, value: Any) -> Any:
    """A float in every lane."""
    return _splat(builder, value)


@primitive(_LANES)
def load(builder: Any, array: Any, *index: Any) -> Any:
    """`array[index]` and the seven values after it."""
    return builder.load(array(_FLOATS, *index), align=8)


@primitive(_LANES)
def load_first(builder: Any, count: Any, array: Any, *index: Any) -> Any:
    """As `load`, but reads only `count` values. The other lanes are zero."""
    wanted = builder.icmp_signed("<", _INTS(list(range(LANES))), _splat(builder, count))
    arguments = array(_FLOATS, *index), INT32(8), wanted, _FLOATS(None)
    return call(builder, "llvm.masked.load.v8f64.p0", _FLOATS, *arguments)


@primitive(_LANES)
def load_pairs(builder: Any, array: Any, *rows: Any) -> Any:
    """The first two values of four rows, side by side."""
    a, b, c, d = (builder.load(array(_PAIR, row, row.type(0)), align=8) for row in rows)
    halves = shuffle(builder, a, b, [0, 1, 2, 3]), shuffle(builder, c, d, [0, 1, 2, 3])
    return shuffle(builder, *halves, list(range(LANES)))


@primitive(_LANES)
def repeat_pair(builder: Any, array: Any) -> Any:
    """The first two values, four times over."""
    pair = builder.load(array(_PAIR, INT64(0)), align=8)
    return shuffle(builder, pair, pair, [0, 1] * (LANES // 2))


@primitive(_LANES)
def load_picked(builder: Any, array: Any, picks: Any, at: Any) -> Any:
    """`array[picks[at : at + 8]]`."""
    lanes = _FLOATS(None)
    for lane in range(LANES):
        pick = builder.zext(builder.load(picks(INT32, builder.add(at, at.type(lane)))), at.type)
        lanes = builder.insert_element(
            lanes, builder.load(array(_FLOATS.element, pick)), INT32(lane)
        )
    return lanes


@primitive(types.void)
def store(builder: Any, lanes: Any, array: Any, *index: Any) -> None:
    builder.store(lanes, array(_FLOATS, *index), align=8)


@primitive(types.float64)
def total(builder: Any, lanes: Any) -> Any:
    return _fold(builder, ir.IRBuilder.fadd, lanes)


@primitive(types.float64)
def total_of_two(builder: Any, lanes: Any) -> Any:
    return builder.fadd(*(builder.extract_element(lanes, INT32(lane)) for lane in (0, 1)))


@primitive(_LANES)
def totals(builder: Any, *eight: Any) -> Any:
    """The `total` of each of eight rows, to the last bit, at a third of the cost.

    Short rows may share an argument, as they come from `load_pairs`.
    """
    while len(eight) > 1:
        evens, odds = list(range(0, 2 * LANES, 2)), list(range(1, 2 * LANES, 2))
        eight = tuple(
            builder.fadd(shuffle(builder, a, b, evens), shuffle(builder, a, b, odds))
            for a, b in zip(eight[::2], eight[1::2], strict=True)
        )
    return eight[0]


@primitive(types.float64)
def least(builder: Any, lanes: Any) -> Any:
    return _fold(builder, _lesser, lanes)


@primitive(_LANES)
def tagged(builder: Any, lanes: Any, first: Any, end: Any) -> Any:
    """Positive values with their places, `first` onwards, written into their last bits.

    The least of them then says where it is. Places from `end` on become infinite.
    """
    places = builder.add(_splat(builder, first), _INTS(list(range(LANES))))
    bits = builder.and_(builder.bitcast(lanes, _INTS), _INTS([~_TAG] * LANES))
    is_wanted = builder.icmp_signed("<", places, _splat(builder, end))
    values = builder.bitcast(builder.or_(bits, places), _FLOATS)
    return builder.select(is_wanted, values, _FLOATS([math.inf] * LANES))


@primitive(types.int64)
def tag_of(builder: Any, value: Any) -> Any:
    return builder.and_(builder.bitcast(value, _INTS.element), _INTS.element(_TAG))


@primitive(types.int64)
def at_most(builder: Any, lanes: Any, limit: Any) -> Any:
    """A bit for each lane that is within `limit`."""
    return as_bits(builder, builder.fcmp_ordered("<=", lanes, _splat(builder, limit)))


@primitive(types.void)
def prefetch(builder: Any, array: Any, *index: Any) -> None:
    """Start fetching `array[index]` from memory."""
    for_reading, keep_close, is_data = INT32(0), INT32(3), INT32(1)
    call(
        builder,
        "llvm.prefetch.p0",
        ir.VoidType(),
        array(_FLOATS, *index),
        for_reading,
        keep_close,
        is_data,
    )


@primitive(_LANES)
def where_less(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), _splat(builder, then), otherwise)


@primitive(_LANES)
def add_square(builder: Any, sums: Any, lanes: Any) -> Any:
    """Its last bit depends on the processor, so it is for bounds and never for results."""
    return call(builder, "llvm.fmuladd.v8f64", _FLOATS, lanes, lanes, sums)


@primitive(_LANES)
def sqrt(builder: Any, lanes: Any) -> Any:
    return call(builder, "llvm.sqrt.v8f64", _FLOATS, lanes)


@primitive(_LANES)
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
