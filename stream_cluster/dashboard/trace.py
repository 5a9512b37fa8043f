"""The recent past of one model, in bounded space."""

from collections import defaultdict, deque
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple, Self

import numpy as np

from stream_cluster.common.arrays import Flags, Floats, Ints
from stream_cluster.engine import Reports
from stream_cluster.models.results import Report
from stream_cluster.schema import Key
from stream_cluster.snapshot import State

CURVE_POINTS = 200  # after thinning; a curve grows to twice this in between
CHANGES = 200

_CHANGES_OF_A_CLUSTER = 20
_MOST_PARTS = 32


class Moment(NamedTuple):
    """A point of the curves. `events` are the whole stream's, and `time` is the key's own."""

    events: int
    time: float | None
    sse: float
    recent_mse: float | None
    drift: bool

    @classmethod
    def of(cls, key: Key, reports: Reports) -> Self:
        report, tally = reports.by_key[key], reports.tally
        time = tally.time if key is None else reports.times.get(key)
        return cls(tally.events, time, report.sse, report.recent_mse, report.drift)


class Milestone(NamedTuple):
    """A change to a cluster, placed in the stream as a `Moment` is."""

    events: int
    time: float | None
    kind: str
    cluster: int
    others: list[int]


@dataclass(slots=True)
class Life:
    """The first change of a living cluster, and its latest."""

    changes: list[Milestone] = field(default_factory=list)
    count: int = 0

    def add(self, change: Milestone) -> None:
        self.changes.append(change)
        self.count += 1
        if len(self.changes) > _CHANGES_OF_A_CLUSTER:
            del self.changes[1]


class Trace:
    """If it `is_whole`, it has seen every change that the model made."""

    def __init__(self, capacity: int, dimensions: int, *, is_whole: bool = False) -> None:
        self.capacity, self.is_whole = capacity, is_whole
        self.curve: list[Moment] = []
        self.changes: deque[Milestone] = deque(maxlen=CHANGES)
        self.change_count = 0
        self.lives: defaultdict[int, Life] = defaultdict(Life)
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

    def add_change(self, change: Milestone) -> None:
        self.changes.append(change)
        self.change_count += 1
        self.lives[change.cluster].add(change)
        if change.kind == "died":
            del self.lives[change.cluster]
        for other in change.others:
            if change.kind == "split":
                self.lives[other].add(change)
            else:
                self.lives.pop(other, None)

    def to_state(self) -> State:
        return {
            "capacity": self.capacity,
            "recent": self.recent(),
            "curve": list(self.curve),
            "changes": list(self.changes),
            "change_count": self.change_count,
            "lives": [[id_, list(life.changes), life.count] for id_, life in self.lives.items()],
            "is_whole": self.is_whole,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        X, flags = state["recent"]
        trace = cls(state["capacity"], X.shape[1])
        trace.add_points(X, flags, np.arange(len(X)))
        trace.curve = [Moment(*moment) for moment in state["curve"]]
        for change in state["changes"]:
            trace.add_change(Milestone(*change))
        trace.is_whole = state.get("is_whole", trace.change_count < CHANGES)
        if "lives" in state:  # Release 0.2.0 kept only the latest changes.
            trace.change_count = state["change_count"]
            trace.lives.clear()
            for id_, changes, count in state["lives"]:
                trace.lives[id_] = Life([Milestone(*change) for change in changes], count)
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
