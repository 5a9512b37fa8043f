"""Decorators that compile a function on first use."""

import contextlib
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

from numba import types
from numba.extending import intrinsic

from stream_cluster.compiled.cache import KernelFiles
from stream_cluster.compiled.patches import Dispatcher

P = ParamSpec("P")
R = TypeVar("R")


def kernel(function: Callable[P, R]) -> Callable[P, R]:
    """Compile a function that only other compiled functions call."""
    return _compiled(function, no_cpython_wrapper=True, forceinline=False)


def inline(function: Callable[P, R]) -> Callable[P, R]:
    """A `kernel` that is hot enough to be copied into its callers."""
    return _compiled(function, no_cpython_wrapper=True, forceinline=True)


def view(function: Callable[P, R]) -> Callable[P, R]:
    """A `kernel` that returns part of an array. numba allows that only if it is inlined early."""
    return _compiled(function, inline="always")


def entry(function: Callable[P, R]) -> Callable[P, R]:
    """Compile a function that Python calls, and keep the result on disk."""
    files = None
    with contextlib.suppress(OSError):  # In a zip file, there are no sources to name it after.
        files = KernelFiles(function)
    return _compiled(function, files, forceinline=False)


def _compiled(
    function: Callable[P, R], files: KernelFiles | None = None, **options: object
) -> Callable[P, R]:
    return cast(Callable[P, R], Dispatcher(function, files, **options))


@intrinsic  # type: ignore[untyped-decorator]
def release_gil(_: Any, wanted: Any) -> Any:
    """Let other threads run, if `wanted`. Getting the GIL back costs more than a small batch."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        before = builder.block
        with builder.if_then(args[0]):
            thread = context.get_python_api(builder).save_thread()
            released = builder.block
        token = builder.phi(thread.type)
        token.add_incoming(thread, released)
        token.add_incoming(thread.type(None), before)
        return token

    return types.voidptr(types.boolean), emit


@intrinsic  # type: ignore[untyped-decorator]
def retake_gil(_: Any, token: Any) -> Any:
    """Undo `release_gil`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        with builder.if_then(builder.icmp_unsigned("!=", args[0], args[0].type(None))):
            context.get_python_api(builder).restore_thread(args[0])

    return types.void(types.voidptr), emit
