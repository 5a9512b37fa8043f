"""What a feature usually is at this time of day and of the week."""

import math
from typing import Any

import numpy as np

from stream_cluster.common.arrays import Floats
from stream_cluster.compiled import inline, kernel

DAY = 86_400.0
_SLOT = 1800.0  # seconds
_SLOTS_A_DAY = 48
_DAYS, _WEEKS = 5, 3  # that are compared
_SLOTS = 7 * _WEEKS * _SLOTS_A_DAY + 2
_FAR_FUTURE = 1e15

EXPECTATION = np.dtype(
    [
        ("low", "f8"),  # NaN if nothing is expected
        ("high", "f8"),
        ("middle", "f8"),
        ("gain", "f8"),  # by how much it has lately foretold slots better than the last day's mean
    ]
)
SEASONS = np.dtype(
    [
        ("slot", "i8"),  # the present one, counted from 1970
        ("count", "i8"),
        ("total", "f8"),
        ("daily", EXPECTATION),
        ("weekly", EXPECTATION),
        ("sorted", "f8", (3, _DAYS)),  # room to find medians in
        ("means", "f8", _SLOTS),  # a ring; NaN for a slot that had no event
    ]
)
Seasons = Any


@inline
def excess(expected: Any, value: float) -> float:
    """How far the value lies above or below what is expected. NaN if nothing is."""
    if math.isnan(expected.low):
        return math.nan
    return float(value - min(max(value, expected.low), expected.high))


@inline
def advance(seasons: Seasons, time: float) -> None:
    """Move on to the slot that `time` is in. A late event counts in the present one."""
    if time >= (seasons.slot + 1) * _SLOT:
        _open_slot(seasons, _slot_of(time))


@inline
def learn_season(seasons: Seasons, value: float) -> None:
    seasons.count += 1
    seasons.total += value


@kernel
def clear_seasons(seasons: Seasons, time: float) -> None:
    seasons.slot, seasons.count, seasons.total = _slot_of(time), 0, 0.0
    seasons.daily.low = seasons.weekly.low = math.nan
    seasons.daily.gain = seasons.weekly.gain = 0.0
    for slot in range(_SLOTS):
        seasons.means[slot] = math.nan


@inline
def _slot_of(time: float) -> int:
    return math.floor(min(max(time, -_FAR_FUTURE), _FAR_FUTURE) / _SLOT)


@kernel
def _open_slot(seasons: Seasons, slot: int) -> None:
    mean = seasons.total / seasons.count if seasons.count else math.nan
    seasons.means[seasons.slot % _SLOTS] = mean
    if seasons.count:
        last_day = _mean_of_last_day(seasons)
        _weigh_gain(seasons.daily, mean, last_day)
        _weigh_gain(seasons.weekly, mean, last_day)
    for skipped in range(max(seasons.slot, slot - _SLOTS) + 1, slot + 1):
        seasons.means[skipped % _SLOTS] = math.nan
    seasons.slot, seasons.count, seasons.total = slot, 0, 0.0
    _expect(seasons, seasons.daily, 1, _DAYS)
    _expect(seasons, seasons.weekly, 7, _WEEKS)
    # A weekend is unlike the days before it, but like the last one.
    low, high, middle = _around(seasons, slot - 7 * _SLOTS_A_DAY)
    if not math.isnan(middle + seasons.daily.low):
        seasons.daily.low = min(seasons.daily.low, low)
        seasons.daily.high = max(seasons.daily.high, high)


@kernel
def _mean_of_last_day(seasons: Seasons) -> float:
    total, count = 0.0, 0
    for slot in range(seasons.slot - _SLOTS_A_DAY, seasons.slot):
        if not math.isnan(seasons.means[slot % _SLOTS]):
            total, count = total + seasons.means[slot % _SLOTS], count + 1
    return total / count if count else math.nan


@kernel
def _weigh_gain(expected: Any, mean: float, last_day: float) -> None:
    gain = abs(mean - last_day) - abs(mean - expected.middle)
    if not math.isnan(gain + expected.low):
        expected.gain += (gain - expected.gain) / (_DAYS * _SLOTS_A_DAY)


@kernel
def _expect(seasons: Seasons, expected: Any, days_apart: int, most: int) -> None:
    """Medians over the earlier days, so that one odd day leaves no echo."""
    lows, highs, middles, found = seasons.sorted[0], seasons.sorted[1], seasons.sorted[2], 0
    for back in range(1, most + 1):
        low, high, middle = _around(seasons, seasons.slot - back * days_apart * _SLOTS_A_DAY)
        if not math.isnan(middle):
            _insert(lows, found, low)
            _insert(highs, found, high)
            _insert(middles, found, middle)
            found += 1
    expected.low = lows[(found - 1) // 2] if found > 1 else math.nan
    expected.high, expected.middle = highs[found // 2], middles[found // 2]


@kernel
def _around(seasons: Seasons, slot: int) -> tuple[float, float, float]:
    """The range of a slot's mean and its neighbours', since no day keeps to the minute."""
    low = high = middle = seasons.means[slot % _SLOTS]
    for neighbour in (slot - 1, slot + 1):
        mean = seasons.means[neighbour % _SLOTS]
        if not math.isnan(mean):
            low, high = min(low, mean), max(high, mean)
    return low, high, middle


@kernel
def _insert(rising: Floats, count: int, value: float) -> None:
    while count > 0 and rising[count - 1] > value:
        rising[count] = rising[count - 1]
        count -= 1
    rising[count] = value
