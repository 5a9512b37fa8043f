"""Decorators that compile a function on first use, and the disk cache behind them."""

import contextlib
import functools
import hashlib
import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

from numba import config, types
from numba.core.caching import FunctionCache
from numba.core.registry import CPUDispatcher
from numba.extending import intrinsic

from stream_cluster.compiled.pipeline import Compiler

P = ParamSpec("P")
R = TypeVar("R")

_PACKAGE = Path(__file__).parent.parent
_SHARED_SOURCES = ("compiled/*.py", "common/arrays.py", "models/*.py")

# Without numba's runtime there is no reference counting, which would cost more than most of the
# kernels do. The price is that they cannot allocate.
_OPTIONS = {"nopython": True, "_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Callable[P, R]) -> Callable[P, R]:
    """Compile a function that only other compiled functions call."""
    return cast(Callable[P, R], _Kernel(function, no_cpython_wrapper=True, forceinline=False))


def inline(function: Callable[P, R]) -> Callable[P, R]:
    """A `kernel` that is hot enough to be copied into its callers."""
    return cast(Callable[P, R], _Kernel(function, no_cpython_wrapper=True, forceinline=True))


def view(function: Callable[P, R]) -> Callable[P, R]:
    """A `kernel` that returns part of an array. numba allows that only if it is inlined early."""
    return cast(Callable[P, R], _Kernel(function, inline="always"))


def entry(function: Callable[P, R]) -> Callable[P, R]:
    """Compile a function that Python calls, and keep the result on disk."""
    dispatcher = _Kernel(function, forceinline=False)
    usual_folder = config.CACHE_DIR
    config.CACHE_DIR = str(_cache_folder(Path(function.__code__.co_filename).parent))
    # With nowhere to write, every process compiles for itself.
    with contextlib.suppress(RuntimeError):
        dispatcher._cache = _Cache(function)
    config.CACHE_DIR = usual_folder
    return cast(Callable[P, R], dispatcher)


class _Cache(FunctionCache):  # type: ignore[misc]
    def load_overload(self, signature: Any, context: Any) -> Any:
        # numba would first import all that it can compile, which cached kernels do not need.
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


class _Kernel(CPUDispatcher):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any], **options: object) -> None:
        super().__init__(function, targetoptions=_OPTIONS | options, pipeline_class=Compiler)

    def get_call_template(self, args: tuple[Any, ...], kws: dict[str, Any]) -> Any:
        # numba would compile the function again for each integer width and each constant.
        _announce_compiling()
        widened = [
            types.int64 if isinstance(a, types.Integer) else types.unliteral(a) for a in args
        ]
        return super().get_call_template(tuple(widened), kws)


@functools.cache
def _announce_compiling() -> None:
    logging.getLogger("stream_cluster").info(
        "Compiling for this machine. This takes up to half a minute and happens only once."
    )


@functools.cache
def _cache_folder(folder: Path) -> Path:
    """numba misses edits to a callee in another file, so the folder is named after them all."""
    digest = hashlib.sha256(str(config.BOUNDSCHECK).encode())
    shared = [source for pattern in _SHARED_SOURCES for source in _PACKAGE.glob(pattern)]
    for source in sorted({*shared, *folder.glob("*.py")}):
        digest.update(source.read_bytes())
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return Path(config.CACHE_DIR or caches, "stream-cluster", digest.hexdigest()[:16])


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
