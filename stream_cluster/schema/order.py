"""Whether records stand in order of time."""

from enum import StrEnum

import numpy as np
import polars as pl

from stream_cluster.common.arrays import Floats
from stream_cluster.schema.cycles import Cycles
from stream_cluster.schema.times import cycle_of

MOST_DISORDER = 120.0  # seconds. A record that is further out of order is late, or wrong.

_ENOUGH_TIMES = 100
_LEAST_RANK_CORRELATION = 0.3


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
