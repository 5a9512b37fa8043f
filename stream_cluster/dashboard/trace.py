"""The recent past of one model, in bounded space."""

from collections import deque
from collections.abc import Iterable
from itertools import groupby
from typing import Any, NamedTuple, Self

import numpy as np

from stream_cluster.common.arrays import Floats, Ints
from stream_cluster.engine import Tally
from stream_cluster.models.results import Report
from stream_cluster.pipeline import Batch
from stream_cluster.snapshot import State

CURVE_POINTS = 200  # after thinning; a curve grows to twice this in between
ANOMALIES = 50
CHANGES = 200


class Moment(NamedTuple):
    """A point of the curves. `events` and `time` are the whole stream's."""

    events: int
    time: float | None
    sse: float
    recent_mse: float | None
    drift: bool

    @classmethod
    def of(cls, report: Report, tally: Tally) -> Self:
        return cls(tally.events, tally.time, report.sse, report.recent_mse, report.drift)


class Anomaly(NamedTuple):
    """A flagged event, without its record: a history is made to be shared."""

    position: int | str
    time: float | None
    key: str | None
    score: float
    threshold: float
    nearest_cluster: int
    readings: Floats
    expected: Floats
    gaps: Floats  # between the two, as the model measures
    kept: list[str | None]  # the fields of `--keep`


class Milestone(NamedTuple):
    """A change to a cluster, placed in the stream as a `Moment` is."""

    events: int
    time: float | None
    kind: str
    cluster: int
    others: list[int]


class Trace:
    def __init__(self, capacity: int, dimensions: int) -> None:
        self.capacity = capacity
        self.curve: list[Moment] = []
        self.anomalies: deque[Anomaly] = deque(maxlen=ANOMALIES)
        self.changes: deque[Milestone] = deque(maxlen=CHANGES)
        self._points = np.zeros((capacity, dimensions))  # a ring, as `_flags` is
        self._flags = np.zeros(capacity, np.bool_)
        self._added = 0

    @property
    def is_full(self) -> bool:
        return self._added >= self.capacity

    def add_points(self, X: Floats, flags: np.ndarray, rows: Ints) -> None:
        rows = rows[-self.capacity :]
        slots = np.arange(self._added, self._added + len(rows)) % self.capacity
        self._points[slots], self._flags[slots] = X.take(rows, axis=0), flags[rows]
        self._added += len(rows)

    def recent(self) -> tuple[Floats, np.ndarray]:
        """Copies of the latest events and their flags, oldest first."""
        slots = np.arange(max(self._added - self.capacity, 0), self._added) % self.capacity
        return self._points[slots], self._flags[slots]

    def add_moment(self, moment: Moment) -> None:
        if not self.curve or moment.events > self.curve[-1].events:
            self.curve.append(moment)
        if len(self.curve) > 2 * CURVE_POINTS:
            self.curve = _thinned(self.curve)

    def to_state(self) -> State:
        return {
            "capacity": self.capacity,
            "recent": self.recent(),
            "curve": list(self.curve),
            "anomalies": list(self.anomalies),
            "changes": list(self.changes),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        X, flags = state["recent"]
        trace = cls(state["capacity"], X.shape[1])
        trace.add_points(X, flags, np.arange(len(X)))
        trace.curve = [Moment(*moment) for moment in state["curve"]]
        trace.anomalies.extend(Anomaly(*anomaly) for anomaly in state["anomalies"])
        trace.changes.extend(Milestone(*change) for change in state["changes"])
        return trace


def events_held(report: Report) -> float:
    return report.noise + sum(cluster.size for cluster in report.clusters)


def latest_anomalies(batch: Batch, count: int, among: Ints | None = None) -> list[Anomaly]:
    """The last `count` flagged events of a batch, or of its rows in `among`."""
    events, verdicts = batch.events, batch.verdicts
    if not verdicts.explanations:
        return []
    flagged = np.flatnonzero(verdicts.anomalies)
    rows = (flagged if among is None else among[verdicts.anomalies[among]])[-count:]
    if not len(rows):
        return []
    reasons = [verdicts.explanations[index] for index in np.searchsorted(flagged, rows).tolist()]
    nothing: list[Any] = [None] * len(rows)
    kept = [events.texts[name][rows].to_list() for name in batch.schema.keep]
    columns: list[Iterable[Any]] = [
        events.positions[rows].to_list(),
        nothing if events.times is None else events.times[rows].tolist(),
        nothing if events.keys is None else events.keys[rows].to_list(),
        verdicts.scores[rows].tolist(),
        verdicts.thresholds[rows].tolist(),
        [int(why.cluster) for why in reasons],
        events.readings[rows],
        [why.expected for why in reasons],
        [why.gaps for why in reasons],
        [[column[index] for column in kept] for index in range(len(rows))],
    ]
    return list(map(Anomaly, *columns))


def _thinned(curve: list[Moment]) -> list[Moment]:
    """One moment for each equal stretch of the stream: that with the highest recent error."""
    first, width = curve[0].events, (curve[-1].events - curve[0].events) / CURVE_POINTS
    thinned = []
    for _, group in groupby(curve, key=lambda moment: (moment.events - first) // width):
        moments = list(group)
        peak = max(moments, key=lambda moment: moment.recent_mse or 0)
        thinned.append(peak._replace(drift=any(moment.drift for moment in moments)))
    return thinned
