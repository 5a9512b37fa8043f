"""Whether records stand in order of time."""

from enum import StrEnum

import numpy as np

from stream_cluster.common.arrays import Floats
from stream_cluster.schema.times import cycle_of

_CYCLE_SECONDS = {"day": 86_400, "year": 366 * 86_400}
_ENOUGH_TIMES = 100
_LEAST_RANK_CORRELATION = 0.3


class Disorder(StrEnum):
    REVERSED = "runs backwards"
    SHUFFLED = "is in no order"
    RESTARTING = "starts over many times"  # as in an export of one series after another


def disorder_of(times: Floats, *, keyed: bool) -> Disorder | None:
    """Small steps back are normal. So is any order among keys, since each has its own clock."""
    steps = np.diff(times)
    back, forward = np.count_nonzero(steps < 0), np.count_nonzero(steps > 0)
    if back >= 2 and back > 2 * forward:
        return Disorder.REVERSED
    if keyed or len(times) < _ENOUGH_TIMES:
        return None
    ranks = np.argsort(np.argsort(times, kind="stable"))
    if np.corrcoef(ranks, np.arange(len(times)))[0, 1] >= _LEAST_RANK_CORRELATION:
        return None
    return Disorder.SHUFFLED if 4 * back > forward else Disorder.RESTARTING


def unwrapped(times: Floats, time_format: str | None) -> Floats:
    """Times without a year or a date go on past New Year or midnight, unless they are shuffled."""
    if not (cycle := cycle_of(time_format)) or len(times) < 2:
        return times
    period = _CYCLE_SECONDS[cycle]
    is_stepwise = np.median(np.abs(np.diff(times))) < period / 10
    return np.unwrap(times, period=period) if is_stepwise else times
