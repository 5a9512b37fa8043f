"""How kernels hand verdicts back to Python."""

import math
from typing import NamedTuple

import numpy as np

from stream_cluster.common.arrays import Flags, Floats, Ints, Matrix
from stream_cluster.compiled import Struct, inline, zeros
from stream_cluster.models.drift import RecentErrors, new_recent_errors
from stream_cluster.models.threshold import WARM_UP, Threshold, new_threshold

NOISE = -1
LARGE_BATCH = 2048  # rows for which it pays to release the GIL


class Arrival(Struct):
    """The event being judged, with the flagging that both models share."""

    id: int
    label: int
    score: float
    limit: float  # the score that it must exceed to be flagged
    nearest: int  # if it is flagged, the nearest normal cluster...
    expected: Floats  # ...and the normal values there
    threshold: Threshold
    errors: RecentErrors


def new_arrival(alert_rate: float) -> Arrival:
    return Arrival(
        expected=zeros(0), threshold=new_threshold(alert_rate), errors=new_recent_errors()
    )


class ResultBuffer(NamedTuple):
    """The verdicts of a batch. `nearest` and `expected` are written for flagged rows only."""

    labels: Ints
    scores: Floats
    limits: Floats
    flags: Flags
    nearest: Ints
    expected: Matrix


def new_buffer(rows: int, width: int) -> ResultBuffer:
    return ResultBuffer(
        labels=np.empty(rows, np.int64),
        scores=np.empty(rows),
        limits=np.empty(rows),
        flags=np.empty(rows, np.bool_),
        nearest=np.empty(rows, np.int64),
        expected=np.empty((rows, width)),
    )


@inline
def set_score(arrival: Arrival, score: float, limit: float) -> bool:
    """Record the score, which means nothing in warm-up, and say whether it is flagged."""
    arrival.score = score if arrival.threshold.events >= WARM_UP else math.nan
    arrival.limit = limit
    return arrival.score > limit


@inline
def write_verdict(arrival: Arrival, buffer: ResultBuffer, row: int) -> None:
    buffer.labels[row] = arrival.label
    buffer.scores[row] = arrival.score
    buffer.limits[row] = arrival.limit
    buffer.flags[row] = arrival.score > arrival.limit
    if buffer.flags[row]:
        buffer.nearest[row] = arrival.nearest
        for j in range(len(arrival.expected)):
            buffer.expected[row, j] = arrival.expected[j]
