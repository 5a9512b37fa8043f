"""The lowest and highest readings of each stretch of a whole run, for each key.

A stretch is a power of two of a key's events, and neighbours are joined when there are too many.
So no spike is ever lost, and the result does not depend on where batches end.
"""

import math
from collections.abc import Iterable, Mapping, Set
from itertools import filterfalse
from typing import Annotated, Any

import numpy as np

from stream_cluster.common.arrays import Floats, Ints, Matrix
from stream_cluster.compiled import NONE, entry, kernel
from stream_cluster.pipeline import Batch
from stream_cluster.pipeline.columns import Layout
from stream_cluster.schema import Key
from stream_cluster.snapshot import DamagedSnapshotError, State

_MOST_FEATURES = 30
_MOST_STRETCHES, _FEWEST_STRETCHES = 1024, 64
_MOST_RANGES_OF_A_KEY, _MOST_RANGES = 1 << 13, 1 << 18
_MOST_KEYS = 1000
_ROWS_AT_ONCE = 256  # which stay in the cache while each column is gone through
_PLACE, _TIME, _VALUES = 0, 1, 2  # the columns of a stretch
_EMPTY = (math.inf, -math.inf)
_NO_TIMES = np.empty(0)

Ranges = Annotated[Floats, 4]  # by slot, stretch and column: the low and the high


class Readings:
    """Of the first numeric features. A stream that has none gets its scores charted."""

    def __init__(self, layout: Layout, saved: State | None) -> None:
        numbers = [index for index, one in enumerate(layout.columns) if one.kind == "number"]
        if layout.schema.delete_when:  # An erased entity's readings could not be taken out again.
            numbers = []
        self.feature_count = len(numbers)
        self._columns = np.array(numbers[:_MOST_FEATURES] or [0], np.int64)
        self._names = [layout.names[index] if numbers else None for index in self._columns]
        width = _VALUES + len(self._columns)
        stretches = min(_MOST_STRETCHES, 1 << (_MOST_RANGES_OF_A_KEY // width).bit_length() - 1)
        self._ranges = saved["ranges"] if saved else np.full((1, stretches, width, 2), _EMPTY)
        self._counts = saved["counts"] if saved else np.zeros(1, np.int64)
        self._slots: dict[Key, int] = dict(saved["slots"]) if saved else {}
        self._free = sorted({*range(len(self._counts))} - {*self._slots.values()}, reverse=True)
        slots, stretches = len(self._counts), self._ranges.shape[1]
        is_sound = self._ranges.shape == (slots, stretches, width, 2) and self._counts.min() >= 0
        if not (is_sound and stretches > 1 and len(self._slots) + len(self._free) == slots):
            raise DamagedSnapshotError("the snapshot is damaged: its readings have the wrong shape")

    def snapshot(self) -> State:
        slots = list(self._slots.items())
        return {"ranges": self._ranges.copy(), "counts": self._counts.copy(), "slots": slots}

    @property
    def keys(self) -> Set[Key]:
        return self._slots.keys()

    def admit(self, keys: Iterable[Key]) -> None:
        """Follow these too, as far as there is room."""
        if self._has_room():
            for key in filterfalse(self._slots.__contains__, keys):
                self._admit(key)
                if not self._has_room():
                    break

    def add(self, batch: Batch, before: int, spans: Mapping[Key, slice]) -> None:
        """`spans` has the stretch of `events.groups.order` of each of its keys that came."""
        events, slots = batch.events, self._slots
        own = [(slots[key], span.start, span.stop) for key, span in spans.items() if key in slots]
        values = events.readings if self.feature_count else batch.verdicts.scores[:, None]
        if events.deletes is not None:
            values = np.where(events.deletes[:, None], np.nan, values)
        times = events.times if events.trusted_times is None else events.trusted_times
        _add(
            self._ranges,
            self._counts,
            _plain(np.array(own, np.int64).reshape(-1, 3)),
            _plain(events.groups.order.astype(np.int64, copy=False)),
            before,
            _plain(_NO_TIMES if times is None else times),
            _plain(values),
            self._columns,
        )

    def forget(self, key: Key) -> None:
        if (slot := self._slots.pop(key, NONE)) != NONE:
            self._ranges[slot], self._counts[slot] = _EMPTY, 0
            self._free.append(slot)

    def view(self, key: Key) -> dict[str, Any]:
        """Each column is its lows and its highs. A feature without a name is the score."""
        slot = self._slots.get(key)
        ranges = self._ranges[0, :0] if slot is None else self._ranges[slot]
        columns = ranges[np.isfinite(ranges[:, _PLACE, 0])].transpose(1, 2, 0).copy()
        return {
            "places": columns[_PLACE].astype(np.int64),
            "times": columns[_TIME],
            "features": list(zip(self._names, columns[_VALUES:], strict=True)),
            "feature_count": self.feature_count,
            "events": 0 if slot is None else int(self._counts[slot]),
        }

    def _has_room(self) -> bool:
        slots, _, width, _ = self._ranges.shape
        can_grow = 2 * slots * _FEWEST_STRETCHES * width <= _MOST_RANGES
        return len(self._slots) < _MOST_KEYS and bool(self._free or can_grow)

    def _admit(self, key: Key) -> None:
        """More keys share the same space, at fewer stretches each."""
        if not self._free:
            slots, stretches, width, _ = self._ranges.shape
            if 2 * slots * stretches * width > _MOST_RANGES:
                for slot in np.flatnonzero(self._counts > stretches // 2).tolist():
                    _halve(self._ranges, slot)
                self._ranges = self._ranges[:, : stretches // 2]
            self._ranges = np.concatenate([self._ranges, np.full_like(self._ranges, _EMPTY)])
            self._counts = np.concatenate([self._counts, np.zeros(slots, np.int64)])
            self._free = list(range(2 * slots - 1, slots - 1, -1))
        self._slots[key] = self._free.pop()


def _plain(array: Any) -> Any:
    """Read-only and contiguous, so that the kernel is compiled once."""
    array = np.ascontiguousarray(array).view()
    array.flags.writeable = False
    return array


@entry
def _add(
    ranges: Ranges,
    counts: Ints,
    spans: Ints,
    order: Ints,
    before: int,
    times: Floats,
    values: Matrix,
    columns: Ints,
) -> None:
    """Each of `spans` is a slot, and where the events of its key begin and end in `order`."""
    stretches = ranges.shape[1]
    for span in range(len(spans)):
        slot, start, end = spans[span, 0], spans[span, 1], spans[span, 2]
        length = 1
        while counts[slot] > length * stretches:
            length *= 2
        while start < end:
            if counts[slot] == length * stretches:
                _halve(ranges, slot)
                length *= 2
            stretch = counts[slot] // length
            stop = min(end, start + length - counts[slot] % length, start + _ROWS_AT_ONCE)
            own = ranges[slot, stretch]
            own[_PLACE, 0] = min(own[_PLACE, 0], before + order[start] + 1)
            own[_PLACE, 1] = before + order[stop - 1] + 1
            if len(times):
                _widen(own[_TIME], times, order[start:stop])
            for index in range(len(columns)):
                _widen(own[_VALUES + index], values[:, columns[index]], order[start:stop])
            counts[slot] += stop - start
            start = stop


@kernel
def _widen(ends: Floats, values: Floats, rows: Ints) -> None:
    low, high = ends[0], ends[1]
    for index in range(len(rows)):
        value = values[np.uint64(rows[index])]
        low = value if value < low else low  # A gap is NaN, which changes neither.
        high = value if value > high else high
    ends[0], ends[1] = low, high


@entry
def _halve(ranges: Ranges, slot: int) -> None:
    own = ranges[slot]
    for stretch in range(len(own)):
        for column in range(own.shape[1]):
            low, high = _EMPTY
            for part in range(2 * stretch, min(2 * stretch + 2, len(own))):
                low, high = min(low, own[part, column, 0]), max(high, own[part, column, 1])
            own[stretch, column, 0], own[stretch, column, 1] = low, high
