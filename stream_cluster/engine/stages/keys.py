"""Which keys a run remembers. Every later stage forgets a key when this one says so."""

import math
import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from stream_cluster.common.arrays import Floats, Ints, Matrix
from stream_cluster.common.spans import Span
from stream_cluster.compiled import entry, inline
from stream_cluster.pipeline import Batch, Stage
from stream_cluster.pipeline.key_table import KeyTable
from stream_cluster.schema import Events, Key
from stream_cluster.snapshot import State

# The keys' rows are linked in a ring, from the longest idle to the latest.
_OLDER, _NEWER = 0, 1
_SEEN = 2  # by the stream's clock. NaN for a key that is not in the ring
_OWN_TIME = 3  # of its latest record...
_EVENT = 4  # ...and that one's number
_DROPPED_IN = 5  # the number of a piece
_STORED = slice(_SEEN, _DROPPED_IN)
_NEW_ROW = np.array([0, 0, math.nan, math.nan, 0, -1])
_EVENTS_TO_FOLLOW = 32  # within which the stream's clock follows a key that is really ahead
_ENDS = 0  # The row of no key, where the ring's ends meet.


class _Drops(NamedTuple):
    """A column each, with a row for each key that is dropped."""

    events: Ints
    rows: Ints
    pieces: Ints
    over_limit: Ints


class Keys(Stage):
    """Drops the keys that are silent for `forget_after`, and of more than `most` the longest idle.

    `known` are the keys that have a model already. A piece that this stage gives never holds an
    event of a key that it drops before that event, so later stages can drop keys last.
    """

    name = "keys"

    def __init__(self, forget_after: Span | None, most: int, known: Iterable[Key]) -> None:
        self._forget_after, self._most, self._known = forget_after, most, list(known)

    def restore(self, saved: State | None) -> None:
        keys: list[Key] = saved["keys"] if saved else []
        stored = saved and saved["forget_after"] and Span(*saved["forget_after"])
        if saved and stored == self._forget_after:
            times, self._events = saved["times"], saved["events"]
        else:  # Every key counts as seen at the next event.
            keys = list(dict.fromkeys([*keys, *self._known]))
            times, self._events = np.tile([math.inf, math.nan, 0], (len(keys), 1)), 0
        places = np.arange(len(keys) + 1)
        rows = np.tile(_NEW_ROW, (len(places), 1))
        rows[:, _OLDER], rows[:, _NEWER] = np.roll(places, 1), np.roll(places, -1)
        rows[1:, _STORED] = times
        self._table = KeyTable(_NEW_ROW, {"keys": [None, *keys], "rows": rows})
        self._key_of = np.array([None, *keys], object)
        self._count, self._piece = len(keys), 0

    def snapshot(self) -> State:
        _list_ring(self._table.rows, rows := np.empty(self._count, np.int64))
        return {
            "keys": self._key_of[rows].tolist(),
            "times": self._table.rows[rows, _STORED],
            "forget_after": self._forget_after,
            "events": self._events,
        }

    def process(self, batch: Batch) -> Iterator[Batch]:
        events = batch.events
        if events.keys is None or not len(events):
            yield batch
            return
        first_piece = self._piece
        pieces, drops = self._note(events)
        keys = self._key_of[drops.rows]
        dropped = list(zip(events.rows[drops.events].tolist(), keys.tolist(), strict=True))
        self._table.drop(keys[np.isnan(self._table.rows[drops.rows, _SEEN])])

        numbers = np.arange(first_piece, self._piece + 1)
        starts, firsts = pieces.searchsorted(numbers), drops.pieces.searchsorted(numbers)
        for index in range(len(numbers) - 1):
            piece, stop = batch, starts[index + 1]
            if stop < len(events):
                piece, batch = batch.split(int(stop - starts[index]), int(events.rows[stop]))
            own = slice(firsts[index], firsts[index + 1])
            piece.dropped_keys = dropped[own]
            piece.keys_over_limit = int(drops.over_limit[own].sum())
            yield piece

    def _note(self, events: Events) -> tuple[Ints, _Drops]:
        """The piece that each event belongs to, and the keys that are dropped."""
        rows, groups = self._table.rows_of(events), events.groups
        if len(self._key_of) < len(self._table.rows):
            self._key_of = np.resize(self._key_of, len(self._table.rows))
        self._key_of[rows[groups.order[groups.bounds[:-1]]]] = groups.keys

        pieces = np.full(len(events), self._piece)
        drops = _Drops(*np.empty((len(_Drops._fields), self._count + len(events)), np.int64))
        silence = float(self._forget_after.length) if self._forget_after else math.inf
        times = self._times(events)
        self._count, dropped = _visit(
            self._table.rows, self._count, self._most, silence, rows, times, pieces, drops
        )
        self._piece, self._events = int(pieces[-1]) + 1, self._events + len(events)
        return pieces, _Drops(*(column[:dropped] for column in drops))

    def _times(self, events: Events) -> Matrix:
        """For each event the stream's time, its own and its number. Times may be counts too."""
        numbers = stream = own = self._events + np.arange(1.0, len(events) + 1)
        if self._forget_after and self._forget_after.timed:
            if events.stream_clock is None or events.times is None:
                stream = own = np.full(len(events), time.time())
            else:
                stream, own = events.stream_clock, events.times
        return np.column_stack([stream, own, numbers])


@entry
def _visit(
    table: Matrix,
    count: int,
    most: int,
    silence: float,
    rows: Ints,
    times: Matrix,
    pieces: Ints,
    drops: _Drops,
) -> tuple[int, int]:
    """Returns the number of keys in the ring, and of drops."""
    piece, dropped = pieces[0], 0
    for event in range(len(rows)):
        row, now, number = rows[event], times[event, 0], times[event, 2]
        _put_back(table, now)
        if table[row, _DROPPED_IN] == piece:
            piece += 1
        while True:
            silent = int(table[_ENDS, _NEWER])
            if not _is_silent(table[silent], now, silence, number):
                silent = row
            if not _is_silent(table[silent], now, silence, number):
                break
            _drop(table, silent, event, piece, False, drops, dropped)
            count, dropped = count - 1, dropped + 1
        if table[row, _DROPPED_IN] == piece:
            piece += 1
        pieces[event] = piece

        if math.isnan(table[row, _SEEN]):
            count += 1
        else:
            _unlink(table, row)
        _link_last(table, row)
        table[row, _SEEN], table[row, _OWN_TIME], table[row, _EVENT] = now, times[event, 1], number
        while count > most:
            _drop(table, int(table[_ENDS, _NEWER]), event, piece, True, drops, dropped)
            count, dropped = count - 1, dropped + 1
    return count, dropped


@inline
def _is_silent(key: Floats, now: float, silence: float, event: float) -> bool:
    """The first keys to end a pause are heard before the stream's clock has followed them."""
    may_be_right = key[_OWN_TIME] <= now or event - key[_EVENT] <= _EVENTS_TO_FOLLOW
    was_heard_since = key[_OWN_TIME] >= now - silence and may_be_right
    return bool(key[_SEEN] < now - silence and not was_heard_since)


@inline
def _put_back(table: Matrix, now: float) -> None:
    """If the clock has gone back, no key was seen later than now."""
    row = int(table[_ENDS, _OLDER])
    while table[row, _SEEN] > now:
        table[row, _SEEN] = now
        row = int(table[row, _OLDER])


@inline
def _drop(
    table: Matrix, row: int, event: int, piece: int, over_limit: bool, drops: _Drops, at: int
) -> None:
    _unlink(table, row)
    table[row, _SEEN], table[row, _DROPPED_IN] = math.nan, piece
    drops.events[at], drops.rows[at] = event, row
    drops.pieces[at], drops.over_limit[at] = piece, over_limit


@inline
def _unlink(table: Matrix, row: int) -> None:
    older, newer = int(table[row, _OLDER]), int(table[row, _NEWER])
    table[older, _NEWER], table[newer, _OLDER] = newer, older


@inline
def _link_last(table: Matrix, row: int) -> None:
    latest = int(table[_ENDS, _OLDER])
    table[row, _OLDER], table[row, _NEWER] = latest, _ENDS
    table[latest, _NEWER] = table[_ENDS, _OLDER] = row


@entry
def _list_ring(table: Matrix, rows: Ints) -> None:
    row = _ENDS
    for place in range(len(rows)):
        row = int(table[row, _NEWER])
        rows[place] = row
