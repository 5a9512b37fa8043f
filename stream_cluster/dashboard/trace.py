"""The latest events of one model and the curves of its errors, in bounded space."""

from collections import deque
from itertools import groupby
from typing import NamedTuple, Self

import numpy as np

from stream_cluster.common.arrays import Flags, Floats, Ints
from stream_cluster.engine import Reports
from stream_cluster.models.results import Report
from stream_cluster.schema import Key
from stream_cluster.snapshot import State

CURVE_POINTS = 200  # after thinning; a curve grows to twice this in between

_MOST_PARTS = 32


class Moment(NamedTuple):
    """A point of the curves. `events` are the whole stream's, and `time` is the key's own."""

    events: int
    time: float | None
    sse: float | None
    recent_mse: float | None
    drift: bool

    @classmethod
    def of(cls, key: Key, reports: Reports) -> Self:
        report, tally = reports.by_key[key], reports.tally
        time = tally.time if key is None else reports.times.get(key)
        return cls(tally.events, time, report.sse, report.recent_mse, report.drift)


class Trace:
    def __init__(self, capacity: int, dimensions: int, worst: float = 0.0) -> None:
        self.capacity, self.worst = capacity, worst  # the highest score of a flag
        self.curve: list[Moment] = []
        self.flagged: deque[int] = deque(maxlen=capacity)  # with entities, the ids of such points
        self._parts = [(np.empty((0, dimensions)), np.empty(0, np.bool_))]  # events, their flags
        self._length = 0  # of all parts

    def add_points(self, X: Floats, flags: Flags, rows: Ints) -> None:
        rows = rows[-self.capacity :]
        if len(rows) == self.capacity:
            self._parts, self._length = [], 0
        self._parts.append((X.take(rows, axis=0), flags.take(rows)))
        self._length += len(rows)
        if self._length > 2 * self.capacity or len(self._parts) > _MOST_PARTS:
            self._parts, self._length = [self.recent()], min(self._length, self.capacity)

    def recent(self) -> tuple[Floats, Flags]:
        """Copies of the latest events and their flags, oldest first."""
        X, flags = map(np.concatenate, zip(*self._parts, strict=True))
        return X[-self.capacity :], flags[-self.capacity :]

    def add_moment(self, moment: Moment) -> None:
        if not self.curve or moment.events > self.curve[-1].events:
            self.curve.append(moment)
        if len(self.curve) > 2 * CURVE_POINTS:
            self.curve = _thinned(self.curve)

    def to_state(self) -> State:
        return {
            "capacity": self.capacity,
            "worst": self.worst,
            "recent": self.recent(),
            "curve": list(self.curve),
            "flagged": list(self.flagged),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        X, flags = state["recent"]
        trace = cls(state["capacity"], X.shape[1], state.get("worst", 0.0))
        trace.add_points(X, flags, np.arange(len(X)))
        trace.curve = [Moment(*moment) for moment in state["curve"]]
        trace.flagged += state.get("flagged", ())
        return trace


def events_held(report: Report) -> float:
    return report.noise + sum(cluster.size for cluster in report.clusters)


def _thinned(curve: list[Moment]) -> list[Moment]:
    """One moment for each equal stretch of the stream: that with the highest recent error."""
    first, width = curve[0].events, (curve[-1].events - curve[0].events) / CURVE_POINTS
    thinned = []
    for _, group in groupby(curve, key=lambda moment: (moment.events - first) // width):
        moments = list(group)
        peak = max(moments, key=lambda moment: moment.recent_mse or 0)
        thinned.append(peak._replace(drift=any(moment.drift for moment in moments)))
    return thinned
