"""The keys of a run. A young one is held as its warm-up buffer, until its model is needed.

A model costs as much as a thousand events, and flags nothing while it warms up. Learning does not
depend on batches, so a model that is built late is the very one that the key would have had.
"""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from functools import partial
from itertools import pairwise

import numpy as np

from stream_cluster.engine.fitting import Fitter
from stream_cluster.engine.key_model import KeyModel
from stream_cluster.engine.warm_up import WarmUp, event_bytes
from stream_cluster.schema import Key
from stream_cluster.snapshot import DamagedSnapshotError, State


class Roster(MutableMapping[Key, KeyModel]):
    """The model of every key. Looking up a young key builds its model for good."""

    def __init__(self, usual: Fitter, replay: Callable[[bytes, Fitter], KeyModel]) -> None:
        self.grown: dict[Key, KeyModel] = {}
        self.young: dict[Key, bytes] = {}
        self.usual = usual
        self.fitters: dict[Key, Fitter] = {}  # of the keys whose features are not the usual ones
        self.built = replay  # a model of a young key's events, which is not kept

    def __getitem__(self, key: Key) -> KeyModel:
        if key in self.young:
            self[key] = self.built(self.young[key], self.fitter_of(key))
        return self.grown[key]

    def __setitem__(self, key: Key, own: KeyModel) -> None:
        self.young.pop(key, None)
        self.grown[key] = own

    def __delitem__(self, key: Key) -> None:
        self.fitters.pop(key, None)
        if self.young.pop(key, None) is None:
            del self.grown[key]

    def __contains__(self, key: object) -> bool:
        return key in self.grown or key in self.young

    def __iter__(self) -> Iterator[Key]:
        return iter([*self.grown, *self.young])

    def __len__(self) -> int:
        return len(self.grown) + len(self.young)

    def shrink(self, key: Key, events: bytes) -> None:
        """Let go of a model that has learnt just these events."""
        del self.grown[key]
        self.young[key] = events

    def fitter_of(self, key: Key) -> Fitter:
        return self.fitters.get(key, self.usual)

    def change_features(self, key: Key, before: Fitter, fitter: Fitter) -> None:
        """A young key's events get gaps for the features that are new to it."""
        if key in self.grown:
            self.grown[key].change_features(fitter)
        elif key in self.young:
            warm_up = WarmUp(before.layout.width, self.young[key])
            self.young[key] = warm_up.rearranged(fitter.columns_from(before))
        self.fitters[key] = fitter
        if fitter is self.usual:
            del self.fitters[key]

    def young_counts(self) -> dict[Key, int]:
        size = event_bytes(self.usual.layout.width)
        counts = {key: len(events) // size for key, events in self.young.items()}
        return counts | {key: self.young_events(key) for key in self.fitters if key in self.young}

    def young_events(self, key: Key) -> int:
        return len(self.young[key]) // event_bytes(self.fitter_of(key).layout.width)

    def snapshot_young(self) -> Callable[[], State]:
        """Their state as it is now, which another thread may put together later."""
        keys, events = list(self.young), list(self.young.values())
        return lambda: {
            "keys": keys,
            "ends": np.fromiter(map(len, events), np.int64, len(events)).cumsum(),
            "events": np.frombuffer(b"".join(events)),
        }

    def restore_young(self, saved: State) -> None:
        events, bounds = saved["events"].tobytes(), np.append(0, saved["ends"])
        sizes = np.diff(bounds)
        each = [event_bytes(self.fitter_of(key).layout.width) for key in saved["keys"]]
        if (sizes <= 0).any() or (sizes % each).any() or bounds[-1] != len(events):
            raise DamagedSnapshotError("the snapshot is damaged: young keys lack their events")
        parts = (events[start:stop] for start, stop in pairwise(bounds.tolist()))
        self.young = dict(zip(saved["keys"], parts, strict=True))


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
