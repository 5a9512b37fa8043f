"""Whether records stand in order of time, also where their times lack a year or a date."""

from enum import StrEnum

import numpy as np
import polars as pl

from stream_cluster.common.arrays import Floats
from stream_cluster.schema.times import cycle_of

MOST_DISORDER = 120.0  # seconds. A record that is further out of order is late, or wrong.

_ENOUGH_TIMES = 100
_LEAST_RANK_CORRELATION = 0.3

_DAY = 86_400.0
_YEAR = 365 * _DAY
_START_OF_1972 = 2 * _YEAR  # where `read_times` puts a time without a year
_LEAP_DAY = 59 * _DAY  # into a year
_NEAR = 1 / 12  # of a cycle


class Disorder(StrEnum):
    REVERSED = "runs backwards"
    SHUFFLED = "is in no order"
    RESTARTING = "starts over many times"  # as in an export of one series after another


def disorder_of(times: Floats, keys: pl.Series | None) -> Disorder | None:
    """Small steps back are normal. So is any order among keys, since each has its own clock."""
    back, forward = _steps(times, None)
    if back >= 2 and back > 2 * forward:
        return Disorder.REVERSED
    if len(times) < _ENOUGH_TIMES:
        return None
    ranks = np.argsort(np.argsort(times, kind="stable"))
    if np.corrcoef(ranks, np.arange(len(times)))[0, 1] >= _LEAST_RANK_CORRELATION:
        return None
    back, forward = _steps(times, keys)
    if 4 * back > forward:
        return Disorder.SHUFFLED
    return Disorder.RESTARTING if keys is None else None


def _steps(times: Floats, keys: pl.Series | None) -> tuple[int, int]:
    """How many records are earlier than their key's last, and how many later."""
    if keys is None:
        steps = np.diff(times)
    else:
        frame = pl.DataFrame({"time": times, "key": keys})
        steps = frame.select(pl.col("time").diff().over("key")).to_series().to_numpy()
    return int((steps < 0).sum()), int((steps > 0).sum())


def in_a_row(times: Floats, time_format: str | None) -> Floats:
    """Times without a year or a date go on past New Year or midnight, unless they are shuffled."""
    cycle = cycle_of(time_format)
    return Cycles(cycle).place(times) if cycle and Cycles(cycle).are_stepwise(times) else times


class Cycles:
    """Puts each time nearest to the one before it. A year has a 29 February only if one shows it.

    Half a cycle away, as when AM stands for PM, nearest says little. So such a step that soon
    follows another is taken to undo it.
    """

    def __init__(self, cycle: str, last: list[float] | None = None) -> None:
        self._length = _YEAR if cycle == "year" else _DAY
        # The last time within its cycle, that cycle, the last leap year, the leap days so far; and
        # the last half step that is not undone, with the time within the cycle that it led to.
        self.last = last

    def place(self, times: Floats) -> Floats:
        length = self._length
        within = times - _START_OF_1972 if length == _YEAR else times
        is_after_leap_day = within >= _LEAP_DAY + _DAY
        is_leap_day = (within >= _LEAP_DAY) & ~is_after_leap_day
        within = within - _DAY * is_after_leap_day
        previous, cycle, leap_year, leap_days, *away = self.last or (within[0], 0, -1e9, 0)

        steps = np.diff(within, prepend=previous)
        turns = -np.round(steps / length)
        steps += turns * length
        for at in np.flatnonzero(np.abs(steps) > (0.5 - _NEAR) * length).tolist():
            since = (within[at] - steps[at] - away[1]) / length if away else 0.5
            if abs(since - round(since)) > _NEAR:
                away = [float(steps[at]), float(within[at])]
                continue
            if away[0] * steps[at] > 0:
                turns[at] -= np.sign(steps[at])
            away = []

        cycles = cycle + np.cumsum(turns)
        leap_years = np.maximum.accumulate(np.where(is_leap_day, cycles, leap_year))
        leap_years = np.maximum(leap_years, leap_year)
        added = leap_days + np.cumsum(np.diff(leap_years, prepend=leap_year) > 0)
        self.last = [float(own[-1]) for own in (within, cycles, leap_years, added)] + away
        is_before = (cycles < leap_years) | ((cycles == leap_years) & ~is_after_leap_day)
        return np.asarray(cycles * length + within + _DAY * (added - is_before))

    def are_stepwise(self, times: Floats) -> bool:
        """If most steps are long, the times are shuffled, and no step shows a new cycle."""
        return len(times) > 1 and bool(np.median(np.abs(np.diff(times))) < _NEAR * self._length)
