"""Eight float64 values that kernels compute on at once, on any processor.

numba vectorises neither short loops nor sums, unless it may reorder them, and results must not
depend on that. Lanes take `+ - * /`, `abs`, `min` and `max`, also with a plain number.

With AVX2 there is room in the registers for only eight sets of lanes. A loop that keeps more than
four running sums has to spill them to memory, and runs at half speed.
"""

import math
import operator
from typing import Any

from llvmlite import ir
from numba import types

from stream_cluster.compiled.primitives import (
    INT32,
    INT64,
    Array,
    Emit,
    VectorType,
    as_bits,
    call,
    call_on_floats,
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
    """Combine the two halves until one value is left, which comes as a float64."""
    while (half := lanes.type.count // 2) > 0:
        low, high = (shuffle(builder, lanes, lanes, list(range(at, at + half))) for at in (0, half))
        lanes = combine(builder, low, high)
    return builder.fpext(builder.extract_element(lanes, INT32(0)), _FLOATS.element)


def _widened(builder: Any, values: Any) -> Any:
    if isinstance(values.type.element, ir.IntType):
        return builder.sitofp(values, _FLOATS)
    return builder.fpext(values, _FLOATS)


define_operator(operator.add, ir.IRBuilder.fadd)
define_operator(operator.iadd, ir.IRBuilder.fadd)
define_operator(operator.sub, ir.IRBuilder.fsub)
define_operator(operator.mul, ir.IRBuilder.fmul)
define_operator(operator.truediv, ir.IRBuilder.fdiv)
define_operator(min, _lesser)
define_operator(max, _greater)
define_operator(abs, lambda builder, a: call_on_floats(builder, "fabs", a), arity=1)


@primitive(_LANES)
def splat(builder: Any, value: Any) -> Any:
    """A float in every lane."""
    return _splat(builder, value)


@primitive(_LANES)
def load(builder: Any, array: Array, *index: Any) -> Any:
    """`array[index]` and the seven values after it, whatever type of number they are stored as."""
    return _widened(builder, array.load(LANES, *index))


@primitive(_LANES)
def load_first(builder: Any, count: Any, array: Array, *index: Any) -> Any:
    """As `load`, but reads no more than `count` floats. The other lanes are zero."""
    kind = ir.VectorType(array.element, LANES)
    # Few processors have a quick masked load, so only the end of a row uses one.
    with builder.if_else(builder.icmp_signed(">=", count, count.type(LANES))) as (whole, part):
        with whole:
            every = array.load(LANES, *index), builder.block
        with part:
            wanted = builder.icmp_signed("<", _INTS(list(range(LANES))), _splat(builder, count))
            name = f"llvm.masked.load.v{LANES}{array.element.intrinsic_name}.p0"
            arguments = array.pointer(kind, *index), INT32(4), wanted, kind(None)
            first = call(builder, name, kind, *arguments), builder.block
    values = builder.phi(kind)
    values.add_incoming(*every)
    values.add_incoming(*first)
    return _widened(builder, values)


@primitive(_LANES)
def load_picked(builder: Any, array: Array, picks: Array, at: Any) -> Any:
    """`array[picks[at : at + 8]]`."""
    lanes = _FLOATS(None)
    for lane in range(LANES):
        pick = builder.load(picks.pointer(INT32, builder.add(at, at.type(lane))))
        value = builder.load(array.pointer(_FLOATS.element, builder.zext(pick, at.type)))
        lanes = builder.insert_element(lanes, value, INT32(lane))
    return lanes


@primitive(types.void)
def store(builder: Any, lanes: Any, array: Array, *index: Any) -> None:
    """Into an array of whole numbers, the values are rounded towards zero. They must fit."""
    kind = ir.VectorType(array.element, LANES)
    narrowed = builder.fptosi if isinstance(array.element, ir.IntType) else builder.fptrunc
    array.store(narrowed(lanes, kind), *index)


@primitive(types.float64)
def total(builder: Any, lanes: Any) -> Any:
    return _fold(builder, ir.IRBuilder.fadd, lanes)


@primitive(_LANES)
def totals(builder: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """The `total` of each, to the last bit, in the first four lanes."""

    def added(x: Any, y: Any, places: list[int], step: int) -> Any:
        partners = [place + step for place in places]
        return builder.fadd(shuffle(builder, x, y, places), shuffle(builder, x, y, partners))

    a, b, c, d = (added(lanes, lanes, [0, 1, 2, 3], 4) for lanes in (a, b, c, d))
    four = added(added(a, c, [0, 1, 4, 5], 2), added(b, d, [0, 1, 4, 5], 2), [0, 4, 2, 6], 1)
    return shuffle(builder, four, four, [0, 1, 2, 3] * 2)


@primitive(_LANES)
def first_halves(builder: Any, a: Any, b: Any) -> Any:
    return shuffle(builder, a, b, [0, 1, 2, 3, 8, 9, 10, 11])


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
    limits = spread(builder, builder.fptrunc(limit, lanes.type.element), lanes.type.count)
    return as_bits(builder, builder.fcmp_ordered("<=", lanes, limits))


@primitive(types.void)
def prefetch(builder: Any, array: Array, *index: Any) -> None:
    """Start fetching `array[index]` from memory. An index beyond the array does no harm."""
    for_reading, keep_close, is_data = INT32(0), INT32(3), INT32(1)
    place = array.pointer(_FLOATS, *index, checked=False)
    call(builder, "llvm.prefetch.p0", ir.VoidType(), place, for_reading, keep_close, is_data)


@primitive()
def where_less(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)


@primitive()
def add_square(builder: Any, sums: Any, lanes: Any) -> Any:
    """Its last bit depends on the processor, so it is for bounds and never for results."""
    return call_on_floats(builder, "fmuladd", lanes, lanes, sums)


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
