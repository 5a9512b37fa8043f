"""Adding vector types and machine instructions to what kernels can use."""

from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model
from numba.np.arrayobj import populate_array

Emit = Callable[..., Any]

INT32, INT64 = ir.IntType(32), ir.IntType(64)


class VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, machine_type: Any) -> None:
        self.machine_type = machine_type
        super().__init__(str(machine_type))


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: VectorType) -> None:
        super().__init__(manager, kind, kind.machine_type)


class Array(NamedTuple):
    """How an array reaches a primitive."""

    context: Any
    builder: Any
    kind: Any
    value: Any

    @property
    def element(self) -> Any:
        return self.context.get_data_type(self.kind.dtype)

    def pointer(self, machine_type: Any, *index: Any, checked: bool = True) -> Any:
        context, builder, kind, value = self
        array, check = context.make_array(kind)(context, builder, value), context.enable_boundscheck
        item = cgutils.get_item_pointer(
            context, builder, kind, array, index, boundscheck=check and checked
        )
        return builder.bitcast(item, machine_type.as_pointer())

    def load(self, count: int, *index: Any) -> Any:
        """A vector of `count` elements from `index` on."""
        pointer = self.pointer(ir.VectorType(self.element, count), *index)
        return self.builder.load(pointer, align=self.kind.dtype.bitwidth // 8)

    def store(self, vector: Any, *index: Any) -> None:
        pointer = self.pointer(vector.type, *index)
        self.builder.store(vector, pointer, align=self.kind.dtype.bitwidth // 8)


def primitive(result: Any = None) -> Callable[[Emit], Callable[..., Any]]:
    """Turn `emit(builder, *values)` into a function for kernels.

    Without a `result` type, it returns that of its first argument.
    """

    def decorate(emit: Emit) -> Callable[..., Any]:
        class Typing(AbstractTemplate):  # type: ignore[misc]
            key = emit

            def generic(self, args: Any, kws: Any) -> Any:
                return (result or args[0])(*args)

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


def define_operator(function: Any, emit: Emit, arity: int = 2) -> None:
    """Let `function` take a vector, followed by vectors or plain numbers."""

    class Typing(AbstractTemplate):  # type: ignore[misc]
        def generic(self, args: Any, kws: Any) -> Any:
            return args[0](*args) if isinstance(args[0], VectorType) else None

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit(builder, *(spread(builder, arg, args[0].type.count) for arg in args))

    infer_global(function)(Typing)
    lower_builtin(function, VectorType, *[types.Any] * (arity - 1))(lower)


@intrinsic  # type: ignore[untyped-decorator]
def row_start(_: Any, rows: Any, row: Any, length: Any) -> Any:
    """`rows[row, :length]`, unchecked, so that a constant length stays one."""
    result = rows.copy(ndim=1)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        view, size = context.make_array(result)(context, builder), INT64(8)
        data = Array(context, builder, rows, args[0]).pointer(ir.DoubleType(), args[1], INT64(0))
        populate_array(view, data, [args[2]], [size], size, None)
        return view._getvalue()

    return result(rows, types.int64, types.int64), emit


def shuffle(builder: Any, a: Any, b: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.VectorType(INT32, len(order))(order))


def spread(builder: Any, value: Any, lanes: int) -> Any:
    """A number in every lane. A vector stays as it is."""
    if isinstance(value.type, ir.VectorType):
        return value
    first = builder.insert_element(ir.VectorType(value.type, lanes)(None), value, INT32(0))
    return shuffle(builder, first, first, [0] * lanes)


def as_bits(builder: Any, conditions: Any) -> Any:
    return builder.zext(builder.bitcast(conditions, ir.IntType(conditions.type.count)), INT64)


def call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def call_on_floats(builder: Any, name: str, *vectors: Any) -> Any:
    """One of LLVM's functions from vectors of floats to another like them."""
    kind = vectors[0].type
    return call(builder, f"llvm.{name}.v{kind.count}{kind.element.intrinsic_name}", kind, *vectors)


def _prepare(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if isinstance(kind, types.Integer):
        return context.cast(builder, value, kind, types.int64)
    return Array(context, builder, kind, value) if isinstance(kind, types.Array) else value
