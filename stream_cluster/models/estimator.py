"""A model as an object: its settings, its copies and its lock."""

import copy
import inspect
import os
import threading
import weakref
from contextlib import AbstractContextManager
from typing import Any, ClassVar, Self

import numpy as np
from river import base

from stream_cluster.common.interrupts import uninterrupted

Arguments = tuple[tuple[Any, ...], dict[str, Any]]

_LIVING: "weakref.WeakValueDictionary[int, Estimator]" = weakref.WeakValueDictionary()


class Estimator(base.Clusterer):
    """The settings are the arguments of the *library class*, the one that names a `kind`.

    A user's subclass of that may have any constructor.
    """

    kind: ClassVar[str]
    _library_class: ClassVar[Any]
    _setting_names: ClassVar[tuple[str, ...]] = ()
    _arguments: Arguments | None = None  # those that a subclass was called with

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "kind" in vars(cls):
            cls._library_class = cls
            cls._setting_names = tuple(inspect.signature(cls.__init__).parameters)[1:]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        model = super().__new__(cls)
        if cls is not cls._library_class:
            model._arguments = args, kwargs
        return model

    def __init__(self) -> None:
        self._lock: AbstractContextManager[object] = threading.RLock()
        _LIVING[id(self)] = self

    def __setattr__(self, name: str, value: Any) -> None:
        is_fixed = (name in self._setting_names or name == "horizon") and hasattr(self, name)
        if is_fixed and name not in self._mutable_attributes and "_lock" in vars(self):
            old = getattr(self, name)
            if _plain(old) != _plain(value):
                raise AttributeError(
                    f"{name} is fixed once a model is made. For a new model with other settings, "
                    "use model.clone({...})"
                )
        object.__setattr__(self, name, value)

    @property
    def _mutable_attributes(self) -> set[str]:
        return {"alert_rate"}

    def settings(self) -> dict[str, Any]:
        """The constructor's arguments as plain values, spelled one way."""
        return {name: _plain(value) for name, value in self._given_settings().items()}

    def clone(
        self, new_params: dict[str, Any] | None = None, include_attributes: bool = False
    ) -> Self:
        """A model with these settings, bar `new_params`, that has learnt nothing.

        With `include_attributes` it is a full copy, whose settings are as fixed as this one's.
        """
        changes = new_params or {}
        if include_attributes:
            twin = copy.copy(self)
            twin.mutate(changes)
            return twin
        if self._arguments is None:
            return type(self)(**copy.deepcopy(self._given_settings() | changes))
        own = {name: one for name, one in changes.items() if name not in self._setting_names}
        call = inspect.signature(type(self)).bind(*self._arguments[0], **self._arguments[1])
        taken = {name: one for name, one in changes.items() if name in call.signature.parameters}
        call.arguments.update(taken)
        twin = type(self)(*call.args, **call.kwargs, **{n: own[n] for n in own.keys() - taken})
        # The subclass's own arguments may decide the settings.
        settings = (twin if own else self)._given_settings() | changes
        return twin.become(self._library_class(**{n: settings[n] for n in self._setting_names}))

    @uninterrupted
    def become(self, other: "Estimator") -> Self:
        """Take over the settings and state of `other`, which must not be used again.

        The class stays, and so do the attributes that a subclass added.
        """
        kept = {"_lock", "_arguments"}
        if other._arguments is not None:
            plain = other._library_class(**other._given_settings())
            kept |= vars(other.clone()).keys() - vars(plain).keys()
        with self._lock:
            vars(self).update({name: one for name, one in vars(other).items() if name not in kept})
        return self

    def _given_settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._setting_names}

    # river expects each argument to be kept under its name, which a subclass may not do.

    def __repr__(self) -> str:
        if self._arguments is None:
            return super().__repr__()
        settings = ", ".join(f"{name}={value!r}" for name, value in self.settings().items())
        return f"{type(self).__name__}({settings})"

    def _get_params(self) -> dict[str, Any]:
        try:
            return super()._get_params()
        except AttributeError:
            return self._given_settings()


class _LostLock(AbstractContextManager[None]):
    def __enter__(self) -> None:
        raise RuntimeError(
            "another thread was using this model when the process forked, so the child's copy may "
            "be half changed. Fork between calls, or give the child a pickled or saved model"
        )

    def __exit__(self, *_: object) -> None: ...


def _disable_models_in_use() -> None:
    """In a forked child, the threads that hold locks are gone, and will never release them."""
    for model in list(_LIVING.values()):
        lock: Any = model._lock
        if not isinstance(lock, _LostLock) and lock.acquire(blocking=False):
            lock.release()
        else:
            model._lock = _LostLock()


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


os.register_at_fork(after_in_child=_disable_models_in_use)
