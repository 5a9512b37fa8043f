"""Keeping wrong times away from the later stages, which trust what they are given."""

from collections.abc import Iterable
from datetime import timedelta

import numpy as np

from stream_cluster.common.arrays import Floats
from stream_cluster.engine.clock import NEW_CLOCK, Horizons, Timing, advance, restored
from stream_cluster.pipeline import Batch, Stage
from stream_cluster.pipeline.key_table import KeyTable
from stream_cluster.schema.times import cycle_of
from stream_cluster.snapshot import State

_DAY = 86_400.0
_YEAR = 365 * _DAY
_START_OF_1972 = 2 * _YEAR
_LEAP_DAY = 59 * _DAY  # into a year

_NO_WITNESSES = np.empty(0)


class Calendar(Stage):
    """Puts a time without a year, or without a date, nearest to the time before it.

    A year has a 29 February only if a record shows one.
    """

    name = "calendar"

    def restore(self, saved: State | None) -> None:
        # The last time within its cycle, that cycle, the last leap year, and the leap days so far.
        self._last = saved["last"] if saved else None

    def snapshot(self) -> State:
        return {"last": self._last}

    def process(self, batch: Batch) -> Iterable[Batch]:
        times, cycle = batch.events.times, cycle_of(batch.schema.time_format)
        if cycle and times is not None and len(times):
            batch.events.times = self._unwrapped(times, _YEAR if cycle == "year" else _DAY)
        return (batch,)

    def _unwrapped(self, times: Floats, length: float) -> Floats:
        within = times - _START_OF_1972 if length == _YEAR else times
        is_after_leap_day = within >= _LEAP_DAY + _DAY
        is_leap_day = (within >= _LEAP_DAY) & ~is_after_leap_day
        within = within - _DAY * is_after_leap_day
        previous, cycle, leap_year, leap_days = self._last or (within[0], 0, -1e9, 0)
        cycles = cycle - np.cumsum(np.round(np.diff(within, prepend=previous) / length))
        leap_years = np.maximum.accumulate(np.where(is_leap_day, cycles, leap_year))
        leap_years = np.maximum(leap_years, leap_year)
        leap_days = leap_days + np.cumsum(np.diff(leap_years, prepend=leap_year) > 0)
        self._last = [float(column[-1]) for column in (within, cycles, leap_years, leap_days)]
        is_before = (cycles < leap_years) | ((cycles == leap_years) & ~is_after_leap_day)
        return np.asarray(cycles * length + within + _DAY * (leap_days - is_before))


class StreamClock(Stage):
    """The whole stream's time, by which keys are forgotten, buckets close and reports fall due."""

    name = "stream_clock"

    def __init__(self, horizons: Horizons) -> None:
        self._horizons = horizons

    def restore(self, saved: State | None) -> None:
        self._clock = restored(saved["clock"]) if saved else np.array([NEW_CLOCK])

    def snapshot(self) -> State:
        return {"clock": self._clock.copy()}

    def process(self, batch: Batch) -> Iterable[Batch]:
        events = batch.events
        if events.times is not None and len(events):
            timing, rows = _new_timing(len(events)), np.zeros(len(events), np.int64)
            advance(
                self._clock, rows, np.array(events.times), _NO_WITNESSES, self._horizons, timing
            )
            events.stream_clock, events.witnessed_times = timing.now, timing.witnessed
            events.corrections = _corrections(timing)
            if events.keys is None:
                _apply(timing, batch, self._horizons)
        return (batch,)


class KeyClocks(Stage):
    """Each key has its own time, since the keys of one stream may be far apart in theirs."""

    name = "key_clocks"

    def __init__(self, horizons: Horizons) -> None:
        self._horizons = horizons

    def restore(self, saved: State | None) -> None:
        self._clocks = KeyTable(NEW_CLOCK, saved and saved | {"rows": restored(saved["rows"])})

    def snapshot(self) -> State:
        return self._clocks.snapshot()

    def process(self, batch: Batch) -> Iterable[Batch]:
        events = batch.events
        if events.keys is not None and events.witnessed_times is not None and len(events):
            timing, rows = _new_timing(len(events)), self._clocks.rows_of(events)
            times, witnesses = np.array(events.times), np.array(events.witnessed_times)
            advance(self._clocks.rows, rows, times, witnesses, self._horizons, timing)
            _apply(timing, batch, self._horizons)
        self._clocks.drop(key for _, key in batch.dropped_keys)
        return (batch,)


def spoken(seconds: float) -> str:
    """A duration for a message: `45s`, `2:00:00` or `30 days`."""
    if seconds < 60:
        return f"{seconds:.3g}s"
    return f"{seconds / _DAY:,.0f} days" if seconds >= 2 * _DAY else str(timedelta(0, int(seconds)))


def _new_timing(count: int) -> Timing:
    return Timing(*np.empty((len(Timing._fields), count)))


def _corrections(timing: Timing) -> Floats | None:
    return None if np.isnan(timing.corrections).all() else timing.corrections


def _apply(timing: Timing, batch: Batch, horizons: Horizons) -> None:
    events = batch.events
    assert events.times is not None
    events.trusted_times, events.key_clock = timing.trusted, timing.now
    events.corrections = _corrections(timing)
    if horizons.max_gap < np.inf:
        leads = events.times - timing.now
        batch.reject(
            {
                index: f"its time is {spoken(leads[index])} ahead of the latest, "
                f"and --max-gap is {spoken(horizons.max_gap)}"
                for index in np.flatnonzero(leads > horizons.max_gap).tolist()
            }
        )
