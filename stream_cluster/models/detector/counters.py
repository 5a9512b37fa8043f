"""Telling a counter from a gauge, so that it is judged by its rate."""

import math
from typing import Any

import numpy as np

from stream_cluster.compiled import inline

_PROOF = 8  # rises with no fall
_RISES_FOR_A_FALL = 50  # a gauge must make up for each fall with as many rises
_MOST_FALLS = 1 / 20  # of its rises: a counter that falls more often is a gauge after all
_LEAP = 20  # usual gaps
_EARLY = 0.8  # of the usual gap: a reading that comes sooner was probably stamped on arrival

COUNTER = np.dtype(
    [
        ("readings", "i8"),
        ("reading", "f8"),  # the latest
        ("time", "f8"),
        ("rises", "i8"),
        ("falls", "i8"),
        ("is_counter", "?"),
    ],
    align=True,
)
Counter = Any


@inline
def rate(counter: Counter, reading: float, time: float, usual_gap: float) -> float:
    """The increase for each second, or without times for each event. NaN at a reset or a leap."""
    if not counter.readings or reading < counter.reading or is_too_soon(counter, time, usual_gap):
        return math.nan
    seconds = time - counter.time if usual_gap > 0 else 1.0
    if 0 < _LEAP * usual_gap < seconds:  # It may have been the clock that leapt.
        return math.nan
    if seconds < _EARLY * usual_gap:
        seconds = usual_gap
    return float((reading - counter.reading) / seconds)


@inline
def is_too_soon(counter: Counter, time: float, usual_gap: float) -> bool:
    """Until the clock moves there is no rate, so the increase is left to the next reading."""
    return bool(counter.is_counter and usual_gap > 0 and time <= counter.time)


@inline
def learn_reading(counter: Counter, reading: float, time: float) -> bool:
    """Returns whether the feature has just turned out to be of the other kind."""
    was_counter = counter.is_counter
    if counter.readings:
        is_reset = was_counter & (reading >= 0) & (reading < counter.reading / 2)
        counter.rises += reading > counter.reading  # Branches here would often be mispredicted.
        counter.falls += (reading < counter.reading) & (not is_reset)
    if was_counter:
        counter.is_counter = counter.falls <= 1 + _MOST_FALLS * counter.rises
    else:
        counter.is_counter = counter.rises >= _PROOF + _RISES_FOR_A_FALL * counter.falls
    counter.readings += 1
    counter.reading, counter.time = reading, time
    return bool(counter.is_counter != was_counter)
