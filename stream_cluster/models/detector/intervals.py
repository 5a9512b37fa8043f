"""The stretches of the number line that one signal has visited.

Values that lie close together join into one interval, as in DBSCAN, so a few are enough.
"""

import math
from typing import Any

import numpy as np

from stream_cluster.compiled import inline, kernel

MOST_INTERVALS = 12

INTERVALS = np.dtype(
    [("count", "i8"), ("starts", "f8", MOST_INTERVALS + 1), ("ends", "f8", MOST_INTERVALS + 1)]
)
Intervals = Any


@inline
def distance_to(intervals: Intervals, value: float) -> float:
    distance = math.inf
    for i in range(intervals.count):
        distance = min(distance, max(intervals.starts[i] - value, value - intervals.ends[i]))
    return max(distance, 0.0)


@inline
def extent(intervals: Intervals) -> float:
    return float(intervals.ends[max(intervals.count - 1, 0)] - intervals.starts[0])


@kernel
def include(intervals: Intervals, value: float, reach: float) -> None:
    """Add a value that no interval holds, and join those that are within `reach` of another."""
    place = intervals.count
    while place > 0 and intervals.starts[place - 1] > value:
        _move(intervals, place - 1, place)
        place -= 1
    intervals.starts[place] = intervals.ends[place] = value
    intervals.count += 1
    while intervals.count > 1:
        left = _narrowest_gap(intervals)
        if _gap_after(intervals, left) > reach and intervals.count <= MOST_INTERVALS:
            return
        intervals.ends[left] = intervals.ends[left + 1]
        intervals.count -= 1
        for i in range(left + 1, intervals.count):
            _move(intervals, i + 1, i)


@kernel
def move_all(source: Intervals, target: Intervals) -> None:
    target.count, source.count = source.count, 0
    for i in range(target.count):
        target.starts[i], target.ends[i] = source.starts[i], source.ends[i]


@inline
def _narrowest_gap(intervals: Intervals) -> int:
    narrowest = 0
    for left in range(1, intervals.count - 1):
        if _gap_after(intervals, left) < _gap_after(intervals, narrowest):
            narrowest = left
    return narrowest


@inline
def _gap_after(intervals: Intervals, left: int) -> float:
    return float(intervals.starts[left + 1] - intervals.ends[left])


@inline
def _move(intervals: Intervals, source: int, target: int) -> None:
    intervals.starts[target] = intervals.starts[source]
    intervals.ends[target] = intervals.ends[source]
