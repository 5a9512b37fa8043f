"""Noticing that a key, or the whole stream, has stopped.

A key is silent when the stream's clock has moved on too far without it. While the whole stream is
silent no key is, so that one fault pages once.
"""

import math
import time
from typing import NamedTuple

import numpy as np

from stream_cluster.alerts.rhythm import (
    LAST,
    LIMIT,
    RHYTHM,
    USUAL,
    hear,
    hear_once,
    is_pause,
    new_rhythm,
)
from stream_cluster.common.arrays import Floats, Ints, Matrix
from stream_cluster.compiled import entry, kernel
from stream_cluster.pipeline import Batch
from stream_cluster.pipeline.key_table import KeyTable
from stream_cluster.schema import Events, Key
from stream_cluster.snapshot import State

# What follows the rhythm in the stream's row...
_RUNNING, _PAUSED = RHYTHM, RHYTHM + 1  # the seconds for which it has run, and been silent
# ...and in a key's.
_DUE = RHYTHM  # the stream's running time by which it must be heard; NaN once it is told of
_PAUSED_BEFORE = RHYTHM + 1
_WAS_MISSED = RHYTHM + 2  # before its latest event. Its own clock may show that only at the next.


class Notice(NamedTuple):
    """A silence has grown too long, or is over."""

    event: int  # the index of the event that shows it
    key: Key
    is_over: bool
    seconds: float
    usual: float
    time: float | None = None  # when it grew too long, if no event came then


class _Heard(NamedTuple):
    """A column each, with a row for each event."""

    running: Floats
    pauses: Matrix  # of the stream, if the event ends one: its start, length, limit and usual gap
    gaps: Matrix  # likewise of the event's key, and then what its `_DUE` was
    is_new: Floats  # 1 if its key has just shown a rhythm


class Silence:
    """If `live`, a stream that stops is noticed by the wall clock."""

    def __init__(self, saved: State | None, *, live: bool) -> None:
        self._live = live
        self._stream = new_rhythm(2)
        if saved:
            self._stream[:] = saved["stream"]
        first_row = new_rhythm(3)
        first_row[_DUE] = math.inf
        self._keys = KeyTable(first_row, saved and saved["keys"])
        rhythmic = np.flatnonzero(self._keys.rows[:, LIMIT] < math.inf).tolist()
        stored: list[Key] = saved["keys"]["keys"] if saved else []
        self._key_of = {row: stored[row] for row in rhythmic}  # only the keys that have a rhythm
        self._row_of = {key: row for row, key in self._key_of.items()}
        self._earliest_due = -math.inf
        self._is_stopped: bool = saved["is_stopped"] if saved else False
        self._told_until: float = saved["told_until"] if saved else -math.inf
        self._arrivals, self._heard_at = new_rhythm(), time.monotonic()

    def snapshot(self) -> State:
        return {
            "stream": self._stream.copy(),
            "keys": self._keys.snapshot(),
            "is_stopped": self._is_stopped,
            "told_until": self._told_until,
        }

    def notices(self, batch: Batch) -> list[Notice]:
        events = batch.events
        notices = self._by_wall(batch) if self._live or self._is_stopped else []
        if events.stream_clock is not None and len(events):
            # An empty bucket is made up, and no sign of life.
            if events.bucket_sizes is None or events.bucket_sizes.all():
                notices += self._by_event_time(events)
            elif len(real := np.flatnonzero(events.bucket_sizes)):
                found = self._by_event_time(events.take(real))
                notices += [one._replace(event=int(real[one.event])) for one in found]
        for _, key in batch.dropped_keys:
            if key in self._row_of:
                self._keys.rows[row := self._row_of.pop(key), _DUE] = math.inf
                del self._key_of[row]
        self._keys.drop(key for _, key in batch.dropped_keys)
        return notices

    def _by_wall(self, batch: Batch) -> list[Notice]:
        now, stream = time.monotonic(), self._stream
        quiet = now - self._heard_at
        if len(batch.events):
            hear_once(self._arrivals, time.time())
            was_stopped, self._is_stopped, self._heard_at = self._is_stopped, False, now
            return [Notice(0, None, True, math.nan, math.nan)] if was_stopped else []
        if batch.progress.lag or (batch.rows and batch.schema.every):
            self._heard_at = now
            return []
        # Events may come in bundles, or be stamped further apart than they come.
        known = [rhythm for rhythm in (stream, self._arrivals) if rhythm[LIMIT] < math.inf]
        slowest = max(known, key=lambda rhythm: rhythm[LIMIT], default=None)
        if self._is_stopped or slowest is None or quiet <= slowest[LIMIT]:
            return []
        self._is_stopped, self._told_until = True, float(np.fmax(stream[LAST], -math.inf))
        self._told_until += slowest[USUAL]
        when = None if math.isnan(stream[LAST]) else float(stream[LAST]) + quiet
        return [Notice(0, None, False, quiet, float(slowest[USUAL]), when)]

    def _by_event_time(self, events: Events) -> list[Notice]:
        assert events.stream_clock is not None
        count, clock = len(events), np.array(events.stream_clock)
        rows, own_clock = np.empty(0, np.int64), clock
        # A frozen run has no clocks for its keys, and would never say when to forget one.
        if events.keys is not None and events.key_clock is not None:
            rows, own_clock = self._keys.rows_of(events), np.minimum(events.key_clock, clock)
        heard = _Heard(np.empty(count), np.zeros((count, 4)), np.zeros((count, 5)), np.zeros(count))
        _listen(self._stream, self._keys.rows, rows, clock, own_clock, heard)
        notices = []
        for event in np.flatnonzero(heard.pauses[:, 1]).tolist():
            start, length, limit, usual = heard.pauses[event].tolist()
            if start > self._told_until:
                notices.append(Notice(event, None, False, length, usual, start + limit))
                notices.append(Notice(event, None, True, length, usual))
        if events.keys is not None and len(rows):
            for event in np.flatnonzero(heard.is_new).tolist():
                row, key = int(rows[event]), events.keys[event]
                self._key_of[row], self._row_of[key] = key, row
            notices += self._returns(events, heard) + self._absences(rows, heard.running)
        return notices

    def _returns(self, events: Events, heard: _Heard) -> list[Notice]:
        """Of the keys that came back, with the start of each silence that is not yet told."""
        assert events.keys is not None
        notices = []
        for event in np.flatnonzero(heard.gaps[:, 2]).tolist():
            key, (start, length, limit, usual, due) = events.keys[event], heard.gaps[event].tolist()
            if due < heard.running[event]:
                notices.append(_overdue(key, due, limit, usual, heard.running))
            elif not math.isnan(due):  # The key is behind the stream, so only it can tell.
                notices.append(Notice(event, key, False, length, usual, start + limit))
            notices.append(Notice(event, key, True, length, usual))
        return notices

    def _absences(self, rows: Ints, running: Floats) -> list[Notice]:
        table = self._keys.rows
        self._earliest_due = min(self._earliest_due, float(table[rows, _DUE].min()))
        if self._earliest_due >= running[-1]:
            return []
        watched = np.fromiter(self._key_of, np.int64)
        overdue = watched[table[watched, _DUE] < running[-1]]
        notices = [
            _overdue(self._key_of[row], due, limit, usual, running)
            for row, (due, limit, usual) in zip(
                overdue.tolist(), table[overdue][:, [_DUE, LIMIT, USUAL]].tolist(), strict=True
            )
        ]
        table[overdue, _DUE] = math.nan
        self._earliest_due = float(np.fmin.reduce(table[watched, _DUE], initial=math.inf))
        return notices


def _overdue(key: Key, due: float, limit: float, usual: float, running: Floats) -> Notice:
    event = int(np.searchsorted(running, due, side="right"))
    return Notice(event, key, False, float(running[event]) - due + limit, usual)


@entry
def _listen(
    stream: Floats, keys: Matrix, rows: Ints, clock: Floats, own_clock: Floats, heard: _Heard
) -> None:
    for event in range(len(clock)):
        gap = clock[event] - stream[LAST]
        if gap > stream[LIMIT]:
            heard.pauses[event, 0], heard.pauses[event, 1] = stream[LAST], gap
            heard.pauses[event, 2], heard.pauses[event, 3] = stream[LIMIT], stream[USUAL]
        if gap > 0:
            running = stream[USUAL] if is_pause(stream, gap) else gap
            stream[_RUNNING] += running
            stream[_PAUSED] += gap - running
        hear(stream, clock[event], gap)
        heard.running[event] = stream[_RUNNING]
        if len(rows):
            _listen_to_key(stream, keys[rows[event]], own_clock[event], heard, event)


@kernel
def _listen_to_key(stream: Floats, key: Floats, time: float, heard: _Heard, event: int) -> None:
    whole_gap, had_rhythm = time - key[LAST], key[LIMIT] < math.inf
    gap = whole_gap - (stream[_PAUSED] - key[_PAUSED_BEFORE])
    was_missed = not key[_DUE] >= stream[_RUNNING]
    if was_missed or (gap > key[LIMIT] and not key[_WAS_MISSED]):
        heard.gaps[event, 0], heard.gaps[event, 1] = key[LAST], whole_gap
        heard.gaps[event, 2], heard.gaps[event, 3] = key[LIMIT], key[USUAL]
        heard.gaps[event, 4] = key[_DUE]
    hear(key, time, gap)
    key[_DUE], key[_WAS_MISSED] = stream[_RUNNING] + key[LIMIT], was_missed
    if whole_gap != 0:
        key[_PAUSED_BEFORE] = stream[_PAUSED]
    heard.is_new[event] = key[LIMIT] < math.inf and not had_rhythm
