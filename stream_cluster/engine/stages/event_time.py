"""Keeping wrong times away from the later stages, which trust what they are given."""

from collections.abc import Iterable
from datetime import timedelta

import numpy as np
import polars as pl

from stream_cluster.common.arrays import Ints, Matrix
from stream_cluster.features.clock import (
    CLOCK,
    VOTER,
    VOTERS,
    Horizons,
    Timing,
    advance_keys,
    advance_stream,
)
from stream_cluster.pipeline import Batch, Stage
from stream_cluster.pipeline.key_table import KeyTable
from stream_cluster.schema import Events, Key
from stream_cluster.schema.order import Cycles
from stream_cluster.schema.times import cycle_of
from stream_cluster.snapshot import DamagedSnapshotError, State

_DAY = 86_400.0


class Calendar(Stage):
    """Gives the times that lack a year, or a date, their place among the others.

    A line of text that has no time at all takes that of the event before it.
    """

    name = "calendar"

    def restore(self, saved: State | None) -> None:
        self._last = saved["last"] if saved else None
        self._before: float | None = saved.get("before") if saved else None

    def snapshot(self) -> State:
        return {"last": self._last, "before": self._before}

    def process(self, batch: Batch) -> Iterable[Batch]:
        if batch.events.times is not None and np.isnan(batch.events.times).any():
            self._fill(batch)
        times, cycle = batch.events.times, cycle_of(batch.schema.time_format)
        if times is None or not len(times):
            return (batch,)
        self._before = float(times[-1])
        if cycle:
            cycles = Cycles(cycle, self._last)
            batch.events.times, self._last = cycles.place(times), cycles.last
        return (batch,)

    def _fill(self, batch: Batch) -> None:
        times = pl.Series(batch.events.times, nan_to_null=True).forward_fill()
        if (
            before := batch.schema.first_time if self._before is None else self._before
        ) is not None:
            times = times.fill_null(before)
        batch.events.times = times.to_numpy(writable=True)
        reason = f"{','.join(batch.schema.time)} is missing"
        batch.reject(dict.fromkeys(times.is_null().arg_true().to_list(), reason))


class StreamClock(Stage):
    """The whole stream's time, by which keys are forgotten, buckets close and reports fall due."""

    name = "stream_clock"

    def __init__(self, horizons: Horizons) -> None:
        self._horizons = horizons

    def restore(self, saved: State | None) -> None:
        self.clock = saved["clock"] if saved else np.zeros(CLOCK)
        self._voters = saved["voters"] if saved else np.zeros((VOTERS, VOTER))
        self._seated: list[Key] = saved["seated"] if saved else [None] * VOTERS
        shapes = self.clock.shape, self._voters.shape, len(self._seated)
        if shapes != ((CLOCK,), (VOTERS, VOTER), VOTERS):
            raise DamagedSnapshotError("the snapshot is damaged: its clock has the wrong shape")

    def snapshot(self) -> State:
        return {"clock": self.clock.copy(), "voters": self._voters.copy(), "seated": self._seated}

    def process(self, batch: Batch) -> Iterable[Batch]:
        events = batch.events
        if events.times is None or not len(events):
            return (batch,)
        if events.keys is None:
            events.stream_clock = np.full(len(events), np.nan)
            events.in_step = np.zeros(len(events), np.bool_)
            _advance(self.clock[None], np.zeros(len(events), np.int64), events, self._horizons)
            events.stream_clock = events.key_clock
            _reject_beyond_max_gap(batch, self._horizons.max_gap)
        else:
            self._vote(events)
        return (batch,)

    def _vote(self, events: Events) -> None:
        keys = list(dict.fromkeys([*events.groups.keys, *self._seated]))
        seated, owners = np.array([keys.index(key) for key in self._seated]), events.groups.owners()
        now, in_step = np.empty(len(events)), np.empty(len(events), np.bool_)
        times = np.array(events.times)
        advance_stream(
            self.clock, self._voters, seated, owners, times, self._horizons, now, in_step
        )
        self._seated = [keys[number] for number in seated]
        events.stream_clock, events.in_step = now, in_step


class KeyClocks(Stage):
    """Each key has its own time, since the keys of one stream may be far apart in theirs."""

    name = "key_clocks"

    def __init__(self, horizons: Horizons) -> None:
        self._horizons = horizons

    def restore(self, saved: State | None) -> None:
        self._clocks = KeyTable(np.zeros(CLOCK), saved)

    def snapshot(self) -> State:
        return self._clocks.snapshot()

    def process(self, batch: Batch) -> Iterable[Batch]:
        events = batch.events
        if events.keys is not None and events.times is not None and len(events):
            rows = self._clocks.rows_of(events)
            _advance(self._clocks.rows, rows, events, self._horizons)
            _reject_beyond_max_gap(batch, self._horizons.max_gap)
        self._clocks.drop(key for _, key in batch.dropped_keys)
        return (batch,)


def spoken(seconds: float) -> str:
    """A duration for a message: `45s`, `2:00:00` or `30 days`."""
    if seconds < 60:
        return f"{seconds:.3g}s"
    return f"{seconds / _DAY:,.0f} days" if seconds >= 2 * _DAY else str(timedelta(0, int(seconds)))


def _advance(clocks: Matrix, rows: Ints, events: Events, horizons: Horizons) -> None:
    """No event is judged at a time later than its clock."""
    assert events.stream_clock is not None and events.in_step is not None
    times, timing = np.array(events.times), Timing(*np.empty((2, len(events))))
    advance_keys(clocks, rows, times, events.stream_clock, events.in_step, horizons, timing)
    events.trusted_times, events.key_clock = np.minimum(times, timing.now), timing.now
    events.corrections = None if np.isnan(timing.corrections).all() else timing.corrections


def _reject_beyond_max_gap(batch: Batch, max_gap: float) -> None:
    if max_gap < np.inf:
        assert batch.events.times is not None and batch.events.key_clock is not None
        leads = batch.events.times - batch.events.key_clock
        batch.reject(
            {
                index: f"its time is {spoken(leads[index])} ahead of the latest, "
                f"and --max-gap is {spoken(max_gap)}"
                for index in np.flatnonzero(leads > max_gap).tolist()
            }
        )
