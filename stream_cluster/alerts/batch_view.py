"""A batch as incidents see it: its clocks, and where each key's events lie in it."""

import math
import time
from collections.abc import Set
from typing import NamedTuple

import numpy as np

from stream_cluster.common.arrays import Floats, Ints
from stream_cluster.models.logs.kernel import LASTS, OVER
from stream_cluster.pipeline import Batch
from stream_cluster.schema import Key
from stream_cluster.schema.zones import offsets_in

_NO_EVENTS = np.empty(0, np.int64)


class Latest(NamedTuple):
    """What is known of the stream's latest event, for a batch that has none."""

    position: int | str | None = None
    offset: float = 0.0  # of its local time from UTC
    clock: float = -math.inf


class BatchView:
    """`before` events came before it. `idle_time` is the stream's, run on by the wall clock."""

    def __init__(self, batch: Batch, before: int, latest: Latest, idle_time: float) -> None:
        self.batch, self.before, self.latest = batch, before, latest
        self._events = events = batch.events
        self.spans: dict[Key, slice] = {}
        self._spells: dict[Key, tuple[Ints, Ints]] = {}
        # Each event's own time, and the stream's. Without a time field, both are the wall's.
        self.own_clock = self.clock = np.empty(0)
        if not batch.schema.time:
            self.own_clock = self.clock = np.full(len(events) or 1, time.time())
        elif events.stream_clock is not None and len(events):
            self.clock = np.maximum(np.maximum.accumulate(events.stream_clock), latest.clock)
            self.own_clock = self.clock if events.key_clock is None else events.key_clock
        self.silence_clock = self.clock if len(self.clock) else np.array([idle_time])
        if len(events):
            offset = latest.offset if events.offsets is None else events.offsets.item(-1)
            clock = self.clock.item(-1) if batch.schema.time else -math.inf
            self.latest = Latest(events.positions[-1], offset, clock)

    def locate(self, keys: Set[Key]) -> None:
        """Only these keys' events will be asked for."""
        self.spans = {key: span for key, span in self._events.groups.spans() if key in keys}

    def events_of(self, key: Key) -> Ints:
        return self._events.groups.order[self.spans[key]] if key in self.spans else _NO_EVENTS

    def place_of(self, key: Key, event: int) -> int:
        """How many of the key's events in this batch come before this one."""
        if self._events.keys is None:
            return min(event, len(self._events))
        return int(self.events_of(key).searchsorted(event))

    def spell_at(self, key: Key, event: int, before: int) -> int:
        """The state of the key's flood or stop at this event, given that `before` the batch."""
        if self.batch.patterns is None:
            return OVER if len(self._events) else before
        lines = self._lines_of(key)[0]
        count = lines.searchsorted(event, "right")
        return self.batch.patterns.spells.item(lines[count - 1]) if count else before

    def calm_from(self, key: Key, event: int, before: int) -> list[int]:
        """The first event from this one on at which no flood or stop lasts, if there is one."""
        if self.spell_at(key, event, before) != LASTS:
            return [event]
        calm = self._lines_of(key)[1]
        later: list[int] = calm[calm.searchsorted(event) :][:1].tolist()
        return later

    def _lines_of(self, key: Key) -> tuple[Ints, Ints]:
        """The key's events that have a text, and those of them at which nothing lasts."""
        if key not in self._spells and self.batch.patterns:
            own, spells = self.events_of(key), self.batch.patterns.spells
            own = own[spells[own] >= 0]
            self._spells[key] = own, own[spells[own] != LASTS]
        return self._spells.get(key, (_NO_EVENTS, _NO_EVENTS))

    def position(self, event: int) -> int | str | None:
        return self._events.positions[event] if event < len(self._events) else self.latest.position

    def offsets(self, times: Floats, events: Ints | slice) -> Floats:
        """Of local time from UTC, at the times of these events."""
        if self.batch.zone:
            return offsets_in(self.batch.zone, times)
        if self._events.offsets is None or not len(self._events):
            return np.full(len(times), self.latest.offset)
        return self._events.offsets[events]
