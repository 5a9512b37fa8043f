"""The models' locks, which a fork must not leave held for ever."""

import os
import threading
import weakref
from contextlib import AbstractContextManager
from typing import Any

_OWNERS: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()


def new_lock(owner: object) -> AbstractContextManager[object]:
    """A re-entrant lock, which the owner must keep as its `_lock`."""
    _OWNERS[id(owner)] = owner
    return threading.RLock()


class _LostLock(AbstractContextManager[None]):
    def __enter__(self) -> None:
        raise RuntimeError(
            "another thread was using this model when the process forked, so the child's copy may "
            "be half changed. Fork between calls, or give the child a pickled or saved model"
        )

    def __exit__(self, *_: object) -> None: ...


def _disable_models_in_use() -> None:
    """In a forked child, the threads that hold locks are gone, and will never release them."""
    for owner in list(_OWNERS.values()):
        lock = owner._lock
        if not isinstance(lock, _LostLock) and lock.acquire(blocking=False):
            lock.release()
        else:
            owner._lock = _LostLock()


os.register_at_fork(after_in_child=_disable_models_in_use)
