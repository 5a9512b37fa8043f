"""How kernels hand verdicts back to Python."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from stream_cluster.common.arrays import Flags, Floats, Ints, Matrix
from stream_cluster.compiled import Struct, inline, zeros
from stream_cluster.models.drift import RecentErrors, new_recent_errors
from stream_cluster.models.threshold import (
    WARM_UP,
    Threshold,
    is_calibrated,
    latest_scores,
    new_threshold,
    set_provisional,
    trend_allowance,
)

NOISE = -1
LARGE_BATCH = 2048  # rows for which it pays to release the GIL


class Counts(Struct):
    events: int
    flagged: int


class Arrival(Struct):
    """The event that a `MetricClusterer` is judging, and the threshold that it is judged by."""

    id: int
    label: int
    score: float
    limit: float  # the score that it must exceed to be flagged
    nearest: int  # if it is flagged, the nearest normal cluster...
    expected: Floats  # ...and the normal values there
    warm_up: int  # events that get no score
    threshold: Threshold
    errors: RecentErrors


def new_arrival(alert_rate: float) -> Arrival:
    return Arrival(
        expected=zeros(0),
        warm_up=WARM_UP,
        threshold=new_threshold(alert_rate),
        errors=new_recent_errors(),
    )


@contextmanager
def scoring_in_warm_up(arrival: Arrival, scores: Floats | None = None) -> Iterator[None]:
    """Let a model that has no threshold yet judge events, by `scores` or else its latest ones."""
    threshold = arrival.threshold
    saved = threshold.export("value", "level", "blocks")
    try:
        if not is_calibrated(threshold):
            set_provisional(threshold, latest_scores(threshold) if scores is None else scores)
            arrival.warm_up = 0
        yield
    finally:
        threshold.assign(saved)
        arrival.warm_up = WARM_UP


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
    arrival.score = score if arrival.threshold.events >= arrival.warm_up else math.nan
    arrival.limit = limit
    if arrival.score > limit:
        arrival.limit += trend_allowance(arrival.threshold)
    return arrival.score > arrival.limit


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
