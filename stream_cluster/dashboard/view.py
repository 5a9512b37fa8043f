"""What the page draws, as plain data. The live page and the report get the same."""

import heapq
from collections.abc import Collection, Iterable
from itertools import takewhile
from typing import Any, NamedTuple, Self

import numpy as np

from stream_cluster.common.arrays import Floats
from stream_cluster.dashboard.history import MOST_POINTS, History
from stream_cluster.dashboard.trace import Anomaly, Moment, Trace, events_held
from stream_cluster.engine import Reports, RunState
from stream_cluster.engine.key_model import KeyModel
from stream_cluster.models.results import Report
from stream_cluster.pipeline.columns import Layout
from stream_cluster.schema import Key

View = dict[str, Any]

KEYS_LISTED = 200
_CLUSTERS_LISTED = 200
_COORDINATES_LISTED = 4
_POINTS_TO_SETTLE = 100  # a projection fitted on this many is kept, so that the picture is steady
_MAJOR_SHARE = 0.01  # a smaller cluster's centre may be far out, and does not frame the picture
_POINTS_FITTED = 500
_FIGURES = (
    "events",
    "anomalies",
    "rejected",
    "late",
    "noise",
    "sse",
    "sse_units",
    "recent_mse",
    "drift",
)


class Projection(NamedTuple):
    """The plane in which some points spread most: their first two principal components."""

    origin: Floats
    axes: Floats

    @classmethod
    def fit(cls, X: Floats) -> Self:
        origin, axes = X.mean(axis=0), np.zeros((2, X.shape[1]))
        found = np.linalg.svd(X - origin, full_matrices=False).Vh[:2]
        # Each axis comes with either sign. Settle on one, or the picture could flip.
        largest = np.take_along_axis(found, np.abs(found).argmax(axis=1, keepdims=True), axis=1)
        axes[: len(found)] = found * np.sign(largest)
        return cls(origin, axes)

    def __call__(self, X: Floats) -> Floats:
        return (X - self.origin) @ self.axes.T


class Views:
    """Reads the models, so during a run it belongs to the engine's thread."""

    def __init__(self, state: RunState, history: History) -> None:
        self._state, self._history = state, history
        self._projections: dict[Key, Projection] = {}

    def view(self, key: Key, reports: Reports, features: Collection[int] | None = None) -> View:
        """The page for one key. Points have the `features` at these indices, or all of them."""
        fitter, own, report = (
            self._state.models.fitter,
            self._state.models.by_key[key],
            reports.by_key[key],
        )
        model, layout, scaling = own.model, fitter.layout, own.fit.scaling
        trace = self._history.traces.get(key) or Trace(1, layout.width)
        clusters = heapq.nlargest(_CLUSTERS_LISTED, report.clusters, key=lambda found: found.size)
        centres = np.array([cluster.center for cluster in clusters], float)
        centres = centres.reshape(len(clusters), layout.width)
        X, flags = _recent_points(own, report, trace)
        labels = model.predict_vectors(fitter.vectors(X, scaling)) if len(X) else np.empty(0, int)
        X, held = scaling.filled(X), events_held(report)
        major = sum(cluster.size >= _MAJOR_SHARE * held for cluster in clusters)
        project = self._projection(
            key, scaling.to_vectors(X[~flags]), scaling.to_vectors(centres[:major])
        )
        listed = len(
            list(takewhile(lambda one: one.kind != "code", layout.columns[:_COORDINATES_LISTED]))
        )

        def columns(points: Floats) -> dict[str, Floats]:
            found = {
                str(index): column
                for index, column in enumerate(points.T)
                if features is None or index < 2 or index in features
            }
            if project:
                found["first"], found["second"] = project(scaling.to_vectors(points)).T
            return {name: np.ascontiguousarray(column) for name, column in found.items()}

        now = Moment.of(report, reports.tally)
        return {
            "key": key,
            "model": {"kind": model.kind, **model.settings(), "init": None},
            "features": layout.names,
            "kept": fitter.schema.keep,
            "report": {name: getattr(report, name) for name in _FIGURES},
            "cluster_count": len(report.clusters),
            "held": held,
            "major": major,
            "clusters": [
                {
                    name: getattr(cluster, name)
                    for name in ("id", "size", "sse", "radius", "description")
                }
                | {"center": cluster.center[:listed]}
                for cluster in clusters
            ],
            "centres": columns(centres),
            "points": {"columns": columns(X), "labels": labels, "flags": flags},
            "curve": [*(moment for moment in trace.curve if moment.events < now.events), now],
            "changes": list(trace.changes),
            "anomalies": explained(trace.anomalies, layout),
        }

    def anomalies_of_all_keys(self) -> list[View]:
        return explained(self._history.anomalies, self._state.models.fitter.layout)

    def _projection(self, key: Key, X: Floats, centres: Floats) -> Projection | None:
        if key in self._projections and len(self._projections[key].origin) == X.shape[1]:
            return self._projections[key]
        # Centres stand in for the clusters that have had no event of late.
        sample = np.concatenate([X[:: 1 + len(X) // _POINTS_FITTED], centres])
        if sample.shape[1] <= 2 or not len(sample):
            return None
        projection = Projection.fit(sample)
        if len(X) >= _POINTS_TO_SETTLE:
            followed = self._projections.keys() & self._history.traces.keys()
            self._projections = {k: self._projections[k] for k in followed} | {key: projection}
        return projection


def busiest_keys(reports: Reports, count: int = KEYS_LISTED) -> list[Key]:
    return heapq.nlargest(count, reports.by_key, key=lambda key: reports.by_key[key].events)


def key_list(reports: Reports, keys: Iterable[Key]) -> View:
    """For the key picker."""
    listed = [(key, reports.by_key[key].events) for key in keys if key is not None]
    return {"listed": listed, "count": len(reports.by_key) if listed else 0}


def explained(anomalies: Iterable[Anomaly], layout: Layout) -> list[View]:
    """Each with the features that contributed most, in place of its coordinates."""
    lines = [anomaly._asdict() for anomaly in anomalies]
    for line in lines:
        line["features"] = layout.explain(*map(line.pop, ("readings", "expected", "gaps")))
    return lines


def _recent_points(own: KeyModel, report: Report, trace: Trace) -> tuple[Floats, np.ndarray]:
    """The latest events and their flags. Of a window, no more than it holds."""
    X, flags = trace.recent()
    model: Any = own.model
    if model.stores_points and (held := int(events_held(report))):
        X, flags = X[-held:], flags[-held:]
        if not len(X):
            X = model.points().X[-MOST_POINTS:]
            flags = np.zeros(len(X), np.bool_)
    return X, flags
