"""What a feature usually is at this point of its wave, whatever the wave's period.

Each lag, from a few hours to three weeks, is scored by how well the hour that long ago has lately
foretold the present one. The best lags, such as a day, two days and a week, say what to expect.
"""

import math
from typing import Any

import numpy as np

from stream_cluster.compiled import inline, kernel
from stream_cluster.models.detector.settings import (
    CLEARLY_WORSE,
    HOUR,
    SEASON_DOUBT,
    SEASON_HOURS,
    SEASON_MEMORY,
    WAVE_ERROR,
)

_SHORTEST_LAG = 3
_HOURS = SEASON_HOURS + 2  # The longest lag has a neighbour.
_BASE_HOURS = 24
_TINY = 1e-200
_FAR_FUTURE = 1e15

SEASONS = np.dtype(
    [
        ("hour", "i8"),  # the present one, counted from 1970
        ("count", "i8"),
        ("total", "f8"),
        ("hours", "i8"),  # that had an event
        ("period", "i8"),  # the longest lag that has been clearly the best
        ("base", "f8"),  # their recent mean, which is the guess that a lag has to beat
        ("low", "f8"),  # what is expected now, or NaN
        ("high", "f8"),
        ("middle", "f8"),
        ("means", "f8", _HOURS),  # by lag; NaN for an hour that had no event
        ("errors", "f8", _HOURS),  # of each lag, lately
        ("base_errors", "f8", _HOURS),  # of the base, in the same hours
    ]
)
Seasons = Any


@inline
def excess(seasons: Seasons, value: float) -> float:
    """How far the value lies above or below what is expected. NaN if nothing is."""
    if math.isnan(seasons.low):
        return math.nan
    return float(value - min(max(value, seasons.low), seasons.high))


@inline
def advance(seasons: Seasons, time: float, least_swing: float) -> bool:
    """Move on to the hour that `time` is in. Returns whether a longer period has been found."""
    period = seasons.period
    if time >= (seasons.hour + 1) * HOUR:  # A late event counts in the present one.
        _open_hour(seasons, _hour_of(time), least_swing)
    return bool(0 < period < seasons.period)


@inline
def learn_season(seasons: Seasons, value: float) -> None:
    seasons.count += 1
    seasons.total += value


@kernel
def clear_seasons(seasons: Seasons, time: float) -> None:
    seasons.hour, seasons.low = _hour_of(time), math.nan
    seasons.count = seasons.hours = seasons.period = 0
    seasons.total = seasons.base = 0.0
    for lag in range(_HOURS):
        seasons.means[lag], seasons.errors[lag], seasons.base_errors[lag] = math.nan, 0.0, 0.0


@inline
def _hour_of(time: float) -> int:
    return math.floor(min(max(time, -_FAR_FUTURE), _FAR_FUTURE) / HOUR)


@kernel
def _open_hour(seasons: Seasons, hour: int, least_swing: float) -> None:
    means, passed = seasons.means, hour - seasons.hour
    if seasons.count:
        _close_hour(seasons, seasons.total / seasons.count)
    for lag in range(_HOURS - 1, -1, -1):
        means[lag] = means[lag - passed] if 0 < passed <= lag else math.nan
    seasons.hour, seasons.count, seasons.total = hour, 0, 0.0
    swing = seasons.base_errors[0] * SEASON_MEMORY / min(max(seasons.hours, 1), SEASON_MEMORY)
    seasons.low = math.nan
    if swing > least_swing > 0:  # Among so many lags, some would foretell even noise.
        _expect(seasons)


@inline
def _close_hour(seasons: Seasons, mean: float) -> None:
    seasons.means[0], base_error = mean, abs(mean - seasons.base) if seasons.hours else 0.0
    for lag in range(_HOURS):
        error = abs(mean - seasons.means[lag])
        if not math.isnan(error):
            seasons.errors[lag] += (error - seasons.errors[lag]) / SEASON_MEMORY
            seasons.base_errors[lag] += (base_error - seasons.base_errors[lag]) / SEASON_MEMORY
    seasons.hours += 1
    seasons.base += (mean - seasons.base) / min(max(seasons.hours, 1), _BASE_HOURS)


@inline
def _expect(seasons: Seasons) -> None:
    """The median of what the three best lags say, so that one odd day leaves no echo."""
    first = second = third = (WAVE_ERROR, 0)  # each one's error, and the lag
    before, error = _error(seasons, _SHORTEST_LAG - 1), _error(seasons, _SHORTEST_LAG)
    for lag in range(_SHORTEST_LAG, _HOURS - 1):
        after = _error(seasons, lag + 1)
        if error < third[0] and before >= error <= after and not math.isnan(seasons.means[lag]):
            third = (error, lag)
            if third[0] < second[0]:
                second, third = third, second
            if second[0] < first[0]:
                first, second = second, first
        before, error = error, after
    most = CLEARLY_WORSE * first[0]
    if first[1] > seasons.period and (not seasons.period or _error(seasons, seasons.period) > most):
        seasons.period = first[1]
    if second[1] and second[0] <= most:
        one, two = _around(seasons, first[1]), _around(seasons, second[1])
        three = _around(seasons, third[1]) if third[1] else (-math.inf, math.inf, one[2])
        seasons.low = median(one[0], two[0], three[0])
        seasons.high = median(one[1], two[1], three[1])
        seasons.middle = median(one[2], two[2], three[2])


@inline
def _error(seasons: Seasons, lag: int) -> float:
    """As a share of the base's."""
    doubt = SEASON_DOUBT * seasons.base_errors[0] + _TINY
    return float((seasons.errors[lag] + doubt) / (seasons.base_errors[lag] + doubt))


@inline
def median(one: float, two: float, three: float) -> float:
    return max(min(one, two), min(max(one, two), three))


@kernel
def _around(seasons: Seasons, lag: int) -> tuple[float, float, float]:
    """An hour's mean, and its range up to halfway to its neighbours'."""
    low = high = middle = seasons.means[lag]
    for mean in (seasons.means[lag - 1], seasons.means[lag + 1]):
        if not math.isnan(mean):
            low, high = min(low, (middle + mean) / 2), max(high, (middle + mean) / 2)
    return low, high, middle
