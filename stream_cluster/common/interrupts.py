"""Putting off Python's signal handlers, so that Ctrl-C cannot leave a change half made."""

import _signal  # type: ignore[import-not-found]  # `signal` wraps it in enums, at 50 times the cost
import ctypes
import functools
import os
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")

Handler = Callable[[int, FrameType | None], object]

_SIGNALS = sorted(_signal.valid_signals())
_sigaction = ctypes.PyDLL(None).sigaction
_Action = ctypes.c_uint64 * 32  # room for any system's `struct sigaction`

_holding = False
_waiting: dict[int, Callable[[], object]] = {}  # by signal, since repeats count as one


def uninterrupted(function: Callable[P, R]) -> Callable[P, R]:
    """The handlers of signals that come during the function run just after it.

    This takes some microseconds, except inside another such function.
    """

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        global _holding
        if _holding or threading.current_thread() is not threading.main_thread():
            return function(*args, **kwargs)  # Handlers run only in the main thread.
        replaced: list[tuple[int, Handler, Any]] = []
        try:
            _replace_handlers(replaced)
            _holding = True
            return function(*args, **kwargs)
        finally:
            _holding = False
            try:
                _restore_handlers(replaced)
            finally:
                _run_waiting()

    return wrapper


def _replace_handlers(replaced: list[tuple[int, Handler, Any]]) -> None:
    for number, handler in zip(_SIGNALS, map(_signal.getsignal, _SIGNALS), strict=True):
        if callable(handler):
            action = _Action()
            _sigaction(number, None, action)
            replaced.append((number, handler, action))
            _signal.signal(number, functools.partial(_run_or_put_off, handler))


def _restore_handlers(replaced: list[tuple[int, Handler, Any]]) -> None:
    for number, handler, action in replaced:
        _signal.signal(number, handler)
        _sigaction(number, action, None)  # Libraries such as polars have a handler below Python's.


def _run_or_put_off(handler: Handler, number: int, frame: FrameType | None) -> None:
    """If a signal cuts the restoring short, this stays in place, and does as `handler` would."""
    if _holding:
        _waiting[number] = functools.partial(handler, number, frame)
    else:
        handler(number, frame)


def _run_waiting() -> None:
    if _waiting:
        try:
            _waiting.pop(next(iter(_waiting)))()
        finally:
            _run_waiting()


def _stop_holding() -> None:
    """In a child that another thread forked, the function that was running will never return."""
    global _holding
    _holding = False
    _waiting.clear()


os.register_at_fork(after_in_child=_stop_holding)
