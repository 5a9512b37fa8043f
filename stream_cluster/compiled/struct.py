"""Mutable records that Python and kernels share, passed to a kernel as one pointer."""

import array
import contextlib
import ctypes
import functools
import inspect
import math
import mmap
from struct import Struct as Packing
from typing import Annotated, Any, ClassVar, get_args, get_origin

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import (
    NativeValue,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
    unbox,
)
from numba.np.arrayobj import populate_array
from numpy.typing import DTypeLike, NDArray

_WORD = ir.IntType(64)
_CACHE_LINE = 64
_SMALL = 1 << 11
_LARGE = 1 << 17
_HUGE, _MANY_ROWS = 1 << 22, 1 << 17  # Huge pages would waste much of a smaller array.
_SCALARS = {int: types.int64, float: types.float64, bool: types.boolean}


class Struct:
    """Annotate a subclass with its fields: numbers, C-contiguous arrays and other structs.

    Kernels can set the numbers and write into the arrays. Only Python can replace an array.
    An array of records is annotated `Annotated[Any, dtype]`. Numbers start as zero, arrays empty.
    A subclass of such a struct adds fields to it, and kernels are compiled for each class.
    """

    _words: ClassVar[int]
    _layout: ClassVar[dict[str, "_Field"]]
    _empty_arrays: ClassVar[dict[str, NDArray[Any]]]
    _numba_type_: ClassVar["_StructType"]

    def __init_subclass__(cls) -> None:
        cls._layout, cls._words = {}, 0
        cls._numba_type_ = _StructType(cls)
        annotations: dict[str, Any] = {}
        for ancestor in reversed(cls.__mro__[: cls.__mro__.index(Struct)]):
            annotations |= inspect.get_annotations(ancestor)
        for name, annotation in annotations.items():
            kind = _Float if annotation is float else _Number if annotation in _SCALARS else _Field
            cls._layout[name] = kind(name, _numba_type(annotation), cls._words)
            cls._words += cls._layout[name].words
            setattr(cls, name, cls._layout[name])
        cls._empty_arrays = {
            name: np.empty((0,) * field.kind.ndim, field.dtype)
            for name, field in cls._layout.items()
            if isinstance(field.kind, types.Array)
        }

    def __init__(self, **fields: Any) -> None:
        self._ints = array.array("q", bytes(8 * self._words))
        self._address = self._ints.buffer_info()[0]
        self.__dict__.update(self._empty_arrays)
        for name, value in fields.items():
            self._layout[name].__set__(self, value)

    def assign(self, fields: dict[str, Any]) -> None:
        """Set fields, as from a snapshot. Kernels trust an array's size, so that cannot change."""
        for name, value in fields.items():
            old = self.__dict__.get(name)
            if isinstance(old, np.ndarray) and old.size and old.shape != value.shape:
                raise ValueError(f"{name} must have the shape {old.shape}, not {value.shape}")
            self._layout[name].__set__(self, value)

    def enlarge(self, *names: str, rows: int, keep: int = 0) -> None:
        """Replace the named arrays by ones of `rows` rows, with the first `keep` copied."""
        for name in names:
            old = getattr(self, name)
            larger = zeros((rows, *old.shape[1:]), old.dtype)
            if keep:
                larger[:keep] = old[:keep]
            setattr(self, name, larger)

    def lend(self, *names: str, rows: int, shared: bool) -> None:
        """As `enlarge`, for arrays that hold nothing between calls.

        If `shared`, all structs of a class use the same ones. Their kernels must then keep the
        GIL, and may find anything in them.
        """
        for name in names:
            old = getattr(self, name)
            shape = (rows, *old.shape[1:])
            make = functools.partial(_shared, type(self).__name__, name) if shared else zeros
            setattr(self, name, make(shape, old.dtype))

    def export(self, *names: str) -> dict[str, Any]:
        """Copies of the named fields; without names, of them all."""
        values = {name: getattr(self, name) for name in names or self._layout}
        return {k: v.copy() if isinstance(v, np.ndarray) else v for k, v in values.items()}


def zeros(shape: int | tuple[int, ...], dtype: DTypeLike = np.float64) -> NDArray[Any]:
    """Zeros that, unless few, start on a cache line, so that no vector load straddles two."""
    size = (math.prod(shape) if isinstance(shape, tuple) else shape) * np.dtype(dtype).itemsize
    if size < _SMALL:
        return np.zeros(shape, dtype)
    if size >= _LARGE:  # Fresh pages take no memory until written; malloc may hand out used ones.
        pages = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
        if size >= _HUGE and np.ravel(shape)[0] >= _MANY_ROWS and hasattr(mmap, "MADV_HUGEPAGE"):
            with contextlib.suppress(OSError):  # Only advice, which not every system takes.
                pages.madvise(mmap.MADV_HUGEPAGE, _HUGE // 2)  # Many arrays use only their start.
        return np.ndarray(shape, dtype, pages)
    memory = np.zeros(size + _CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -_address(memory) % _CACHE_LINE)


@functools.lru_cache(maxsize=1024)
def _shared(owner: str, name: str, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    return zeros(shape, dtype)


def _address(values: NDArray[Any]) -> int:
    """`array.ctypes.data`, in a fifth of the time. Thousands of small models feel that."""
    return ctypes.addressof(ctypes.c_char.from_buffer(values))  # type: ignore[arg-type]


def _numba_type(annotation: Any) -> Any:
    if annotation in _SCALARS:
        return _SCALARS[annotation]
    if hasattr(annotation, "_layout"):
        return annotation._numba_type_
    plain, detail = get_args(annotation) if get_origin(annotation) is Annotated else (annotation, 1)
    if isinstance(detail, np.dtype):
        return types.Array(from_dtype(detail), 1, "C")
    element = get_args(plain)[-1]
    element = (get_args(element) or [element])[0]
    return types.Array(from_dtype(np.dtype(element)), detail, "C")


class _Field:
    """An array or a struct. Python reads it from the instance; kernels get address and shape."""

    def __init__(self, name: str, kind: Any, offset: int) -> None:
        self.name, self.kind, self.offset = name, kind, offset
        self.words = 1 + getattr(kind, "ndim", 0)
        self.packing = Packing("d" if kind is types.float64 else "q" * self.words)
        if isinstance(kind, types.Array):
            element = kind.dtype
            self.dtype = element.dtype if hasattr(element, "fields") else np.dtype(element.name)

    def __set__(self, struct: Struct, value: Any) -> None:
        if isinstance(value, Struct):
            self.packing.pack_into(struct._ints, 8 * self.offset, value._address)
        elif value.dtype == self.dtype and value.ndim == self.words - 1:
            value = np.ascontiguousarray(value)
            address = _address(value) if value.size else 0
            self.packing.pack_into(struct._ints, 8 * self.offset, address, *value.shape)
        else:
            raise ValueError(f"{self.name} must be {self.kind}, not {value.dtype}{value.shape}")
        struct.__dict__[self.name] = value


class _Number(_Field):
    def __get__(self, struct: Struct, owner: type) -> Any:
        return struct._ints[self.offset]

    def __set__(self, struct: Struct, value: Any) -> None:
        self.packing.pack_into(struct._ints, 8 * self.offset, value)


class _Float(_Number):
    def __get__(self, struct: Struct, owner: type) -> Any:
        return self.packing.unpack_from(struct._ints, 8 * self.offset)[0]


class _StructType(types.Type):  # type: ignore[misc]
    def __init__(self, owner: type[Struct]) -> None:
        self.owner = owner
        super().__init__(f"{owner.__module__}.{owner.__name__}")


@register_model(_StructType)
class _StructModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: _StructType) -> None:
        super().__init__(manager, kind, _WORD.as_pointer())


@infer_getattr
class _StructAttributes(AttributeTemplate):  # type: ignore[misc]
    key = _StructType

    def generic_resolve(self, kind: _StructType, name: str) -> Any:
        field = kind.owner._layout.get(name)
        return field and field.kind


@unbox(_StructType)  # type: ignore[untyped-decorator]
def _unbox(kind: _StructType, struct: Any, c: Any) -> Any:
    address = c.pyapi.object_getattr_string(struct, "_address")
    pointer = c.builder.bitcast(c.pyapi.long_as_voidptr(address), _WORD.as_pointer())
    c.pyapi.decref(address)
    return NativeValue(pointer)


def _number_pointer(context: Any, builder: Any, struct: Any, field: _Field) -> Any:
    word = builder.gep(struct, [_WORD(field.offset)])
    return builder.bitcast(word, context.get_data_type(field.kind).as_pointer())


@lower_getattr_generic(_StructType)  # type: ignore[untyped-decorator]
def _get(context: Any, builder: Any, kind: _StructType, struct: Any, name: str) -> Any:
    field = kind.owner._layout[name]
    if isinstance(field, _Number):
        pointer = _number_pointer(context, builder, struct, field)
        return context.unpack_value(builder, field.kind, pointer)
    address, *shape = words = [
        builder.load(builder.gep(struct, [_WORD(field.offset + i)])) for i in range(field.words)
    ]
    for word in words:  # No kernel changes these, so LLVM may keep them in registers.
        word.set_metadata("invariant.load", builder.module.add_metadata([]))
    if not shape:
        return builder.inttoptr(address, _WORD.as_pointer())
    view = context.make_array(field.kind)(context, builder)
    strides = [_WORD(field.dtype.itemsize)]
    for length in reversed(shape[1:]):
        strides.insert(0, builder.mul(strides[0], length))
    populate_array(
        view,
        data=builder.inttoptr(address, view.data.type),
        shape=cgutils.pack_array(builder, shape),
        strides=strides,
        itemsize=strides[-1],
        meminfo=None,
    )
    return view._getvalue()


@lower_setattr_generic(_StructType)  # type: ignore[untyped-decorator]
def _set(context: Any, builder: Any, signature: Any, args: Any, name: str) -> None:
    field = signature.args[0].owner._layout[name]
    value = context.cast(builder, args[1], signature.args[1], field.kind)
    pointer = _number_pointer(context, builder, args[0], field)
    context.pack_value(builder, field.kind, value, pointer)
