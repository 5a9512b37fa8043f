"""The keys of a run. A young one is held as its warm-up buffer, until its model is needed.

A model costs as much as a thousand events, and flags nothing while it warms up. Learning does not
depend on batches, so a model that is built late is the very one that the key would have had.
"""

from collections.abc import Callable, Iterator, MutableMapping
from itertools import pairwise

import numpy as np

from stream_cluster.common.arrays import Ints
from stream_cluster.engine.key_model import KeyModel
from stream_cluster.engine.outcome import Outcome, joined, no_verdicts
from stream_cluster.engine.warm_up import WarmUp, event_bytes
from stream_cluster.schema import Key
from stream_cluster.schema.events import Groups
from stream_cluster.snapshot import DamagedSnapshotError, State


class Roster(MutableMapping[Key, KeyModel]):
    """The model of every key. Looking up a young key builds its model for good."""

    def __init__(self, width: int, replay: Callable[[WarmUp], KeyModel]) -> None:
        self.grown: dict[Key, KeyModel] = {}
        self.young: dict[Key, bytes] = {}
        self._width, self._replay = width, replay
        self.event_bytes = event_bytes(width)

    def __getitem__(self, key: Key) -> KeyModel:
        if key in self.young:
            self[key] = self.built(self.young[key])
        return self.grown[key]

    def __setitem__(self, key: Key, own: KeyModel) -> None:
        self.young.pop(key, None)
        self.grown[key] = own

    def __delitem__(self, key: Key) -> None:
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

    def young_counts(self) -> list[int]:
        """How many events each young key has."""
        return [len(events) // self.event_bytes for events in self.young.values()]

    def built(self, events: bytes) -> KeyModel:
        """A model of a young key's events, which is not kept."""
        return self._replay(WarmUp(self._width, events))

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
        if (sizes <= 0).any() or (sizes % self.event_bytes).any() or bounds[-1] != len(events):
            raise DamagedSnapshotError("the snapshot is damaged: young keys lack their events")
        parts = (events[start:stop] for start, stop in pairwise(bounds.tolist()))
        self.young = dict(zip(saved["keys"], parts, strict=True))


def among_waiting(outcomes: list[Outcome], groups: Groups, known: Ints) -> Outcome:
    """Add verdicts for the keys that wait, each of which had `known` events. The others' is -1."""
    sizes = np.diff(groups.bounds)
    whole = no_verdicts(len(groups.order))
    whole.ids = np.arange(len(groups.order)) + (known - groups.bounds[:-1]).repeat(sizes)
    if not outcomes:
        return Outcome(whole)
    judged, places = joined(outcomes), np.flatnonzero((known < 0).repeat(sizes))
    whole.thresholds = whole.thresholds.copy()
    for column in ("ids", "labels", "scores", "anomalies", "thresholds"):
        getattr(whole, column)[places] = getattr(judged.verdicts, column)
    whole.changes, whole.explanations = judged.verdicts.changes, judged.verdicts.explanations
    return Outcome(whole, places[list(judged.causes)].tolist(), judged.late)
