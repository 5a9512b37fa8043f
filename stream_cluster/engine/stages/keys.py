"""Which keys a run remembers. Every later stage forgets a key when this one says so."""

import time
from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Iterable, Iterator

import numpy as np

from stream_cluster.common.arrays import Floats, Ints
from stream_cluster.common.spans import Span
from stream_cluster.pipeline import Batch, Stage
from stream_cluster.schema import Events, Key
from stream_cluster.snapshot import State


class Keys(Stage):
    """Notes when each key was last seen, and drops those that are silent for `forget_after`.
    Of more than `most` keys, it drops the longest idle.

    `known` are the keys that have a model already. A piece that this stage gives never holds an
    event of a key that it drops before that event, so later stages can drop keys last.
    """

    name = "keys"

    def __init__(self, forget_after: Span | None, most: int, known: Iterable[Key]) -> None:
        self._forget_after, self._most, self._known = forget_after, most, list(known)
        self._over_limit = 0  # keys dropped for that reason, since the last piece

    def restore(self, saved: State | None) -> None:
        self._last_seen: OrderedDict[Key, float] = OrderedDict()  # the longest idle first
        self._now: float | None = None  # in events or seconds, and never put back
        self._put_back = 0.0  # the seconds by which the stream's clock has been
        stored = saved and saved["forget_after"] and Span(*saved["forget_after"])
        if saved and saved["now"] is not None and stored == self._forget_after:
            self._last_seen.update(zip(saved["keys"], saved["last_seen"].tolist(), strict=True))
            self._now, self._put_back, self._known = saved["now"], saved["put_back"], []
        elif saved:  # With another setting, every key counts as seen at the next event.
            self._known = list(dict.fromkeys([*saved["keys"], *self._known]))

    def snapshot(self) -> State:
        return {
            "keys": list(self._last_seen) or self._known,
            "last_seen": np.fromiter(self._last_seen.values(), np.float64),
            "forget_after": self._forget_after,
            "now": self._now,
            "put_back": self._put_back,
        }

    def process(self, batch: Batch) -> Iterator[Batch]:
        if batch.events.keys is None or not len(batch.events):
            yield batch
            return
        corrections, done = batch.events.corrections, 0
        if corrections is None or not (self._forget_after and self._forget_after.timed):
            corrections = np.empty(0)
        ends_of_pauses = np.flatnonzero(corrections > -np.inf).tolist()
        for index in ends_of_pauses:
            piece, batch = batch.split(index - done, int(batch.events.rows[index - done]))
            yield from self._forget(piece) if len(piece.events) else [piece]
            if self._last_seen:  # The last event was judged at the time before the pause.
                key, seen = next(reversed(self._last_seen.items()))
                self._last_seen[key] = max(seen, float(corrections[index]) + self._put_back)
            done = index
        yield from self._forget(batch)

    def _forget(self, batch: Batch) -> Iterator[Batch]:
        clock, done = self._tick(batch.events), 0
        self._last_seen.update(dict.fromkeys(self._known, float(clock[0])))
        self._known = []
        for index in self._returns(batch.events, clock):
            piece, batch = batch.split(index - done, row := int(batch.events.rows[index - done]))
            yield from self._admit(
                piece, np.append(piece.events.rows, row), clock[done : index + 1]
            )
            done = index
        yield from self._admit(batch, batch.events.rows, clock[done:])

    def _admit(self, batch: Batch, rows: Ints, clock: Floats) -> Iterator[Batch]:
        """No key returns from silence here. `rows` and `clock` may go on to the next event."""
        last_seen, keys = self._last_seen, batch.events.groups.keys
        room, dropped = self._most - len(last_seen), list[tuple[int, Key]]()
        if len(keys) <= room or sum(key not in last_seen for key in keys) <= room:
            self._note(batch.events, clock)
        else:
            assert batch.events.keys is not None
            done, gone = 0, set[Key]()
            for index, (key, now) in enumerate(
                zip(batch.events.keys, clock.tolist(), strict=False)
            ):
                if key in gone:
                    piece, batch = batch.split(index - done, int(rows[index]))
                    dropped += self._drop(rows[:index], clock[:index])
                    yield self._dropping(piece, dropped)
                    done, gone, dropped = index, set(), []
                last_seen[key] = now
                last_seen.move_to_end(key)
                if len(last_seen) > self._most:
                    ousted = self._make_room(rows[: index + 1], clock[: index + 1])
                    dropped += ousted
                    gone.update(key for _, key in ousted)
        yield self._dropping(batch, dropped + self._drop(rows, clock))

    def _dropping(self, batch: Batch, dropped: list[tuple[int, Key]]) -> Batch:
        batch.dropped_keys, batch.keys_over_limit, self._over_limit = dropped, self._over_limit, 0
        return batch

    def _make_room(self, rows: Ints, clock: Floats) -> list[tuple[int, Key]]:
        """Keys that are due to be forgotten anyway go first, and are not counted."""
        dropped = self._drop(rows, clock)
        while len(self._last_seen) > self._most:
            dropped.append((int(rows[-1]), self._last_seen.popitem(last=False)[0]))
            self._over_limit += 1
        return dropped

    def _tick(self, events: Events) -> Floats:
        """The time at each event: a count of events, the stream's clock, or else the wall's."""
        clock: Floats
        if not (self._forget_after and self._forget_after.timed):
            clock = (self._now or 0.0) + np.arange(1.0, len(events) + 1)
        else:
            times = events.stream_clock
            times = np.full(len(events), time.time()) if times is None else times
            before = times[0] if self._now is None else self._now - self._put_back
            put_back = self._put_back - np.cumsum(np.diff(times, prepend=before).clip(max=0))
            clock, self._put_back = times + put_back, float(put_back[-1])
        self._now = float(clock[-1])
        return clock

    def _returns(self, events: Events, clock: Floats) -> list[int]:
        """The events whose key had been silent for too long, and so starts afresh."""
        if not self._forget_after:
            return []
        groups = events.groups
        seen = clock[groups.order]
        before = np.roll(seen, 1)
        before[groups.bounds[:-1]] = [self._last_seen.get(key, np.inf) for key in groups.keys]
        return sorted(groups.order[before < seen - self._forget_after.length].tolist())

    def _note(self, events: Events, clock: Floats) -> None:
        groups, last_seen = events.groups, self._last_seen
        lasts = groups.order[np.array(groups.bounds[1:], np.int64) - 1]
        by_arrival = np.argsort(lasts)
        for index, seen in zip(by_arrival.tolist(), clock[lasts[by_arrival]].tolist(), strict=True):
            last_seen[groups.keys[index]] = seen
            last_seen.move_to_end(groups.keys[index])

    def _drop(self, rows: Ints, clock: Floats) -> list[tuple[int, Key]]:
        """The keys that have been silent for too long by the end of `clock`."""
        dropped, silence = [], self._forget_after.length if self._forget_after else np.inf
        while self._last_seen:
            key, seen = next(iter(self._last_seen.items()))
            if seen >= clock[-1] - silence:
                break
            del self._last_seen[key]
            index = bisect_right(clock, seen, key=lambda now: now - silence)
            dropped.append((int(rows[index]), key))
        return dropped
