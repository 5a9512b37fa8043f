"""Noticing that a key, or the whole stream, has stopped.

A key is silent when the stream's clock has moved on too far without it. While the whole stream is
silent no key is, so that one fault pages once.
"""

import math
import time
from collections.abc import Iterable
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from stream_cluster.alerts.rhythm import (
    LAST,
    LIMIT,
    RHYTHM,
    USUAL,
    hear,
    hear_once,
    is_pause,
    last_seen,
    new_rhythm,
    patience,
    true_gap,
)
from stream_cluster.common.arrays import Flags, Floats, Ints, Matrix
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
_GONE = RHYTHM + 3  # the running time at which it counts as gone for good


class Notice(NamedTuple):
    """A silence has grown too long, has ended, or has lasted so long that its key is gone."""

    kind: Literal["begins", "ends", "gone"]
    event: int  # the index of the event that shows it
    key: Key
    began: float = math.nan  # the time of the last event before it
    seconds: float = math.nan
    limit: float = math.nan
    usual: float = math.nan
    time: float | None = None  # when it grew too long, if no event came then


class _Times(NamedTuple):
    """A column each, with a row for each event."""

    clock: Floats  # the stream's
    own_clock: Floats  # its key's, or NaN if the event is no sign of life
    stamps: Floats  # as the records have them
    offsets: Floats


class _Heard(NamedTuple):
    """A column each, with a row for each event."""

    running: Floats
    pauses: Matrix  # of the stream, if the event ends one: its start, length, limit and usual gap
    gaps: Matrix  # likewise of the event's key, and then what its `_DUE` was
    gone: Floats  # the `_GONE` of its key, if that had passed
    is_new: Flags  # Its key has just shown a rhythm.


class Silence:
    """If `live`, a stream that stops is noticed by the wall clock."""

    def __init__(self, saved: State | None, *, live: bool) -> None:
        self._live = live
        self._stream = new_rhythm(2)
        if saved:
            self._stream[:] = saved["stream"]
        first_row = new_rhythm(4)
        first_row[_DUE] = first_row[_GONE] = math.inf
        self._keys = KeyTable(first_row, saved and saved["keys"])
        rhythmic = np.flatnonzero(self._keys.rows[:, LIMIT] < math.inf).tolist()
        stored: list[Key] = saved["keys"]["keys"] if saved else []
        self._key_of = {row: stored[row] for row in rhythmic}  # only the keys that have a rhythm
        self._earliest_due = -math.inf
        self._is_stopped: bool = saved["is_stopped"] if saved else False
        self._told_until: float = saved["told_until"] if saved else -math.inf
        self._arrivals, self._heard_at = new_rhythm(), time.monotonic()
        self.idle_time = float(self._stream[LAST])  # the stream's, run on by the wall clock

    def snapshot(self) -> State:
        return {
            "stream": self._stream.copy(),
            "keys": self._keys.snapshot(),
            "is_stopped": self._is_stopped,
            "told_until": self._told_until,
        }

    def notices(self, batch: Batch, troubled: Iterable[Key]) -> list[Notice]:
        """Only a key that is `troubled`, or that falls silent, is said to be gone."""
        events = batch.events
        notices = self._by_wall(batch) if self._live or self._is_stopped else []
        if events.stream_clock is not None and len(events):
            notices += self._by_event_time(events, troubled)
        for _, key in batch.dropped_keys:
            if (row := self._keys.row_of(key)) in self._key_of:
                del self._key_of[row]
        self._keys.drop(key for _, key in batch.dropped_keys)
        return notices

    def _by_wall(self, batch: Batch) -> list[Notice]:
        now, stream = time.monotonic(), self._stream
        quiet, began = now - self._heard_at, last_seen(stream)
        self.idle_time = began + quiet
        if len(batch.events):
            hear_once(self._arrivals, time.time())
            was_stopped, self._is_stopped, self._heard_at = self._is_stopped, False, now
            return [Notice("ends", 0, None)] if was_stopped else []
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
        began = time.time() - quiet if math.isnan(began) else began
        return [Notice("begins", 0, None, began, quiet, *slowest[[LIMIT, USUAL]].tolist())]

    def _by_event_time(self, events: Events, troubled: Iterable[Key]) -> list[Notice]:
        assert events.stream_clock is not None
        count, clock = len(events), np.array(events.stream_clock)
        rows, own_clock = np.empty(0, np.int64), clock
        # A frozen run has no clocks for its keys, and would never say when to forget one.
        if events.keys is not None and events.key_clock is not None:
            rows, own_clock = self._keys.rows_of(events), np.minimum(events.key_clock, clock)
        if events.bucket_sizes is not None:  # An empty bucket is made up, and no sign of life.
            own_clock = np.where(events.bucket_sizes > 0, own_clock, np.nan)
        offsets = np.zeros(count) if events.offsets is None else np.array(events.offsets)
        times = _Times(clock, own_clock, np.array(events.times), offsets)
        pauses, gaps, is_new = np.zeros((count, 4)), np.zeros((count, 5)), np.zeros(count, np.bool_)
        heard = _Heard(np.zeros(count), pauses, gaps, np.zeros(count), is_new)
        _listen(self._stream, self._keys.rows, rows, times, heard)
        notices = []
        for event in np.flatnonzero(heard.pauses[:, 1]).tolist():
            if heard.pauses[event, 0] > self._told_until:
                notices += _whole(event, None, *heard.pauses[event].tolist())
        if events.keys is not None and len(rows):
            for event in np.flatnonzero(heard.is_new).tolist():
                self._key_of[int(rows[event])] = events.keys[event]
            notices += self._returns(events.keys, heard) + self._absences(rows, heard.running)
            notices += self._gone({*troubled, *(one.key for one in notices)}, events.keys, heard)
        return notices

    def _returns(self, keys: pl.Series, heard: _Heard) -> list[Notice]:
        """Of the keys that came back, with the start of each silence that is not yet told."""
        notices = []
        for event in np.flatnonzero(heard.gaps[:, 2]).tolist():
            key, (began, length, limit, usual, due) = keys[event], heard.gaps[event].tolist()
            begins, ends = _whole(event, key, began, length, limit, usual)
            if due < heard.running[event]:
                notices.append(_overdue(key, due, began, limit, usual, heard.running))
            elif not math.isnan(due):  # The key is behind the stream, so only it can tell.
                notices.append(begins)
            notices.append(ends)
        return notices

    def _gone(self, troubled: set[Key], keys: pl.Series, heard: _Heard) -> list[Notice]:
        deadlines = [(keys[int(event)], heard.gone[event]) for event in np.flatnonzero(heard.gone)]
        for key in troubled:
            if (row := self._keys.row_of(key)) is not None:
                deadlines.append((key, self._keys.rows[row, _GONE]))
        return [
            Notice("gone", int(heard.running.searchsorted(deadline, "right")), key)
            for key, deadline in deadlines
            if deadline < heard.running[-1]
        ]

    def _absences(self, rows: Ints, running: Floats) -> list[Notice]:
        table = self._keys.rows
        self._earliest_due = min(self._earliest_due, float(table[rows, _DUE].min()))
        if self._earliest_due >= running[-1]:
            return []
        watched = np.fromiter(self._key_of, np.int64)
        overdue = watched[table[watched, _DUE] < running[-1]]
        notices = [
            _overdue(self._key_of[row], due, last_seen(table[row]), limit, usual, running)
            for row, (due, limit, usual) in zip(
                overdue.tolist(), table[overdue][:, [_DUE, LIMIT, USUAL]].tolist(), strict=True
            )
        ]
        table[overdue, _DUE] = math.nan
        self._earliest_due = float(np.fmin.reduce(table[watched, _DUE], initial=math.inf))
        return notices


def _whole(
    event: int, key: Key, began: float, length: float, limit: float, usual: float
) -> list[Notice]:
    """A silence that shows only in the event that ends it."""
    begins = Notice("begins", event, key, began, length, limit, usual, began + limit)
    return [begins, begins._replace(kind="ends")]


def _overdue(
    key: Key, due: float, began: float, limit: float, usual: float, running: Floats
) -> Notice:
    event = int(np.searchsorted(running, due, side="right"))
    return Notice("begins", event, key, began, float(running[event]) - due + limit, limit, usual)


@entry
def _listen(stream: Floats, keys: Matrix, rows: Ints, times: _Times, heard: _Heard) -> None:
    for event in range(len(times.clock)):
        heard.running[event] = stream[_RUNNING]
        if math.isnan(times.own_clock[event]):
            continue
        now = times.clock[event]
        gap = now - stream[LAST]
        start, length = true_gap(stream, now, times.stamps[event])
        if gap > stream[LIMIT]:
            heard.pauses[event, 0], heard.pauses[event, 1] = start, length
            heard.pauses[event, 2], heard.pauses[event, 3] = stream[LIMIT], stream[USUAL]
        if gap > 0:
            running = stream[USUAL] if is_pause(stream, gap) else gap
            stream[_RUNNING] += running
            stream[_PAUSED] += gap - running
        hear(stream, now, gap, times.offsets[event])
        heard.running[event] = stream[_RUNNING]
        if len(rows):
            _listen_to_key(stream, keys[rows[event]], times, heard, event)


@kernel
def _listen_to_key(stream: Floats, key: Floats, times: _Times, heard: _Heard, event: int) -> None:
    now = times.own_clock[event]
    whole_gap, had_rhythm = now - key[LAST], key[LIMIT] < math.inf
    gap = whole_gap - (stream[_PAUSED] - key[_PAUSED_BEFORE])
    start, length = true_gap(key, now, times.stamps[event])
    was_missed = not key[_DUE] >= stream[_RUNNING]
    if was_missed or (gap > key[LIMIT] and not key[_WAS_MISSED]):
        heard.gaps[event, 0], heard.gaps[event, 1] = start, length
        heard.gaps[event, 2], heard.gaps[event, 3] = key[LIMIT], key[USUAL]
        heard.gaps[event, 4] = key[_DUE]
    if key[_GONE] < stream[_RUNNING]:
        heard.gone[event] = key[_GONE]
    hear(key, now, gap, times.offsets[event])
    key[_DUE], key[_WAS_MISSED] = stream[_RUNNING] + key[LIMIT], was_missed
    key[_GONE] = stream[_RUNNING] + patience(key)
    if whole_gap != 0:
        key[_PAUSED_BEFORE] = stream[_PAUSED]
    heard.is_new[event] = key[LIMIT] < math.inf and not had_rhythm
