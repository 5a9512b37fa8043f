"""The lowest and highest readings of each stretch of a whole run, for each feature of each key.

A stretch is a power of two of a key's events, and neighbours are joined when there are too many.
So no spike is ever lost, and the result does not depend on where batches end.
"""

import math
from collections.abc import Collection, Container, Iterable, Mapping, Set
from itertools import filterfalse
from typing import Annotated, Any, NamedTuple

import numpy as np

from stream_cluster.common.arrays import Floats, Ints, Matrix
from stream_cluster.compiled import NONE, entry, kernel
from stream_cluster.schema import Key
from stream_cluster.snapshot import DamagedSnapshotError, State

_MOST_KEYS, _MOST_FEATURES = 1000, 256
_MOST_STRETCHES, _FEWEST_STRETCHES = 1024, 64
_MOST_RANGES = 1 << 18
_ROWS_AT_ONCE = 256  # which stay in the cache while each column is gone through
_PLACE, _TIME = 0, 1  # a key's first two series, which have these for names
_EMPTY = (math.inf, -math.inf)

Ranges = Annotated[Floats, 3]  # by stretch and series: the low and the high
Columns = Mapping[str, int]  # each feature's place in a row of values


class Table(NamedTuple):
    values: Matrix
    rows: Ints  # the row of values of each event
    columns: Columns


class Readings:
    """The series of all keys lie side by side. The more there are, the fewer their stretches.

    The `favoured` keys get theirs even when there is no room for others.
    """

    def __init__(self, saved: State | None, favoured: Container[Key]) -> None:
        self._ranges = saved["ranges"] if saved else np.full((_MOST_STRETCHES, 1, 2), _EMPTY)
        self._counts = saved["counts"] if saved else np.zeros(1, np.int64)  # at a key's first
        self._series: dict[Key, dict[str | int, int]] = {
            key: dict(own) for key, own in (saved["series"] if saved else ())
        }
        self._favoured = favoured
        self._targets: dict[Key, tuple[Columns, Ints]] = {}  # what `_series_of` last gave
        used = [series for own in self._series.values() for series in own.values()]
        self._free: list[int] = sorted({*range(len(self._counts))} - {*used}, reverse=True)
        is_sound = self._ranges.shape[1:] == (len(used) + len(self._free), 2)
        is_sound &= len(self._ranges) > 1 and self._counts.shape == self._ranges.shape[1:2]
        if not (is_sound and self._counts.min() >= 0):
            raise DamagedSnapshotError("the snapshot is damaged: its readings have the wrong shape")
        self._firsts = np.full(len(self._counts), NONE)  # for each series, the first of its key
        for own in self._series.values():
            self._firsts[list(own.values())] = own[_PLACE]

    def snapshot(self) -> State:
        series = [(key, list(own.items())) for key, own in self._series.items()]
        return {"ranges": self._ranges.copy(), "counts": self._counts.copy(), "series": series}

    @property
    def keys(self) -> Set[Key]:
        return self._series.keys()

    def admit(self, keys: Iterable[Key], columns: Columns) -> None:
        """Follow these too, as far as there is room."""
        for key in filterfalse(self._series.__contains__, keys):
            is_full = len(self._series) >= _MOST_KEYS or not self._has_room(2 + len(columns))
            if is_full and key not in self._favoured:
                break
            self._series_of(key, columns)

    def favour(self, key: Key, columns: Columns, in_place_of: Key) -> None:
        if key not in self._series or not self._has_room(0):
            self.forget(in_place_of)
        self._targets.pop(key, None)
        self._series_of(key, columns)

    def add(
        self, spans: Mapping[Key, slice], rows: Ints, before: int, times: Floats, table: Table
    ) -> None:
        """Each key's events are its span of `rows`. The stream had `before` events before row 0."""
        if spans:
            targets = np.array([self._series_of(key, table.columns) for key in spans])
            bounds = np.array([(span.start, span.stop) for span in spans.values()], np.int64)
            sources = np.fromiter(table.columns.values(), np.int64)
            indices = (
                _plain(one, np.int64) for one in (targets, bounds, rows, table.rows, sources)
            )
            numbers = before, _plain(times), _plain(table.values)
            _add(self._ranges, self._counts, self._firsts, *numbers, *indices)

    def forget(self, key: Key) -> None:
        series = list(self._series.pop(key, {}).values())
        self._ranges[:, series], self._counts[series], self._firsts[series] = _EMPTY, 0, NONE
        self._free += series
        self._targets.pop(key, None)

    def view(self, key: Key, names: Iterable[str], wanted: Collection[str], first: int) -> Any:
        """The lows and highs of the `first` few features and the `wanted`. Others have None."""
        if (own := self._series.get(key)) is None:
            return None
        names = [name for name in names if name in own]
        ranges = self._ranges[:, [own[_PLACE], own[_TIME], *map(own.__getitem__, names)]]
        places, times, *ends = ranges[np.isfinite(ranges[:, 0, 0])].transpose(1, 2, 0).copy()
        read = [pair for pair in zip(names, ends, strict=True) if np.isfinite(pair[1]).any()]
        return {
            "places": places.astype(np.int64),
            "times": times,
            "features": [
                (name, ends if rank < first or name in wanted else None)
                for rank, (name, ends) in enumerate(read)
            ],
            "events": int(self._counts[own[_PLACE]]),
        }

    def _has_room(self, series: int) -> bool:
        return (len(self._counts) - len(self._free) + series) * _FEWEST_STRETCHES <= _MOST_RANGES

    def _series_of(self, key: Key, columns: Columns) -> Ints:
        """Those of its places, its times and these features, or -1 where there is no room."""
        if key not in self._targets or self._targets[key][0] is not columns:
            own = self._series.setdefault(key, {})
            names: list[str | int] = [_PLACE, _TIME, *columns]
            for name in filterfalse(own.__contains__, names):
                if len(own) < 2 + _MOST_FEATURES and (key in self._favoured or self._has_room(1)):
                    own[name] = self._new_series()
                    self._firsts[own[name]] = own[_PLACE]
            self._targets[key] = columns, np.array([own.get(name, NONE) for name in names])
        return self._targets[key][1]

    def _new_series(self) -> int:
        if not self._free:
            stretches, count, _ = self._ranges.shape
            if 2 * count * stretches > _MOST_RANGES and stretches > _FEWEST_STRETCHES:
                for first in np.flatnonzero(self._counts > stretches // 2).tolist():
                    _halve(self._ranges, self._firsts, first)
                self._ranges = self._ranges[: stretches // 2]
            self._ranges = np.hstack([self._ranges, np.full_like(self._ranges, _EMPTY)])
            self._counts = np.append(self._counts, np.zeros(count, np.int64))
            self._firsts = np.append(self._firsts, np.full(count, NONE))
            self._free = list(range(2 * count - 1, count - 1, -1))
        return self._free.pop()


def _plain(array: Any, dtype: Any = None) -> Any:
    """Read-only and contiguous, so that the kernel is compiled once."""
    array = np.ascontiguousarray(array, dtype).view()
    array.flags.writeable = False
    return array


@entry
def _add(
    ranges: Ranges,
    counts: Ints,
    firsts: Ints,
    before: int,
    times: Floats,
    values: Matrix,
    targets: Annotated[Ints, 2],
    bounds: Annotated[Ints, 2],
    events: Ints,
    rows: Ints,
    sources: Ints,
) -> None:
    """For each key, `targets` has its series, and `bounds` its part of `events` and `rows`."""
    for key in range(len(targets)):
        series, start, end = targets[key], bounds[key, 0], bounds[key, 1]
        length, count = 1, counts[series[_PLACE]]
        while count > length * len(ranges):
            length *= 2
        while start < end:
            if count == length * len(ranges):
                _halve(ranges, firsts, series[_PLACE])
                length *= 2
            own = ranges[count // length]
            stop = min(end, start + length - count % length, start + _ROWS_AT_ONCE)
            places = own[series[_PLACE]]
            places[0] = min(places[0], before + events[start] + 1)
            places[1] = before + events[stop - 1] + 1
            if len(times):
                _widen(own[series[_TIME]], times, events[start:stop])
            for at in range(len(sources)):
                if series[2 + at] != NONE:
                    _widen(own[series[2 + at]], values[:, sources[at]], rows[start:stop])
            count, start = count + stop - start, stop
        counts[series[_PLACE]] = count


@kernel
def _widen(ends: Floats, values: Floats, rows: Ints) -> None:
    low, high = ends[0], ends[1]
    for index in range(len(rows)):
        value = values[np.uint64(rows[index])]
        low = value if value < low else low  # A gap is NaN, which changes neither.
        high = value if value > high else high
    ends[0], ends[1] = low, high


@entry
def _halve(ranges: Ranges, firsts: Ints, first: int) -> None:
    """Join the stretches of one key in pairs, also for features that it no longer has."""
    for series in range(len(firsts)):
        own = ranges[:, series]
        for stretch in range(len(own) if firsts[series] == first else 0):
            low, high = _EMPTY
            for part in range(2 * stretch, min(2 * stretch + 2, len(own))):
                low, high = min(low, own[part, 0]), max(high, own[part, 1])
            own[stretch, 0], own[stretch, 1] = low, high
