"""Copying many keys' models for a snapshot without stopping the stream."""

import threading
from collections.abc import Callable, Iterable, Mapping
from functools import partial

from stream_cluster.engine.key_model import KeyModel
from stream_cluster.schema import Key
from stream_cluster.snapshot import State


class CopyOnWrite:
    """The snapshot's thread copies the models, but for those that the stream changes first."""

    def __init__(self, models: Mapping[Key, KeyModel]) -> None:
        self._keys = list(models)
        self._uncopied = dict(models)
        self._copies: dict[Key, State] = {}
        self._lock = threading.Lock()

    def secure(self, keys: Iterable[Key]) -> None:
        for key in keys if self._uncopied else ():
            if key in self._uncopied:  # It leaves only once its copy is whole.
                with self._lock:
                    if own := self._uncopied.get(key):
                        self._copies[key] = own.snapshot()
                        del self._uncopied[key]

    def parts(self) -> list[Callable[[], State]]:
        """A function for each model, in order, that gives its copy once."""
        return [partial(self._take, key) for key in self._keys]

    def _take(self, key: Key) -> State:
        self.secure([key])
        return self._copies.pop(key)
