"""What the page draws, as plain data. The live page and the report get the same."""

import heapq
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple, Self

import numpy as np

from stream_cluster.common.arrays import Floats, Ints
from stream_cluster.dashboard.history import MOST_POINTS, History
from stream_cluster.dashboard.trace import Anomaly, Moment, Trace, events_held
from stream_cluster.engine import Reports, Standing
from stream_cluster.engine.grouping import Key
from stream_cluster.engine.judged import strangest_features
from stream_cluster.models.base import Model
from stream_cluster.models.dbscan import IncrementalDBSCAN
from stream_cluster.models.results import Report
from stream_cluster.schema import Survey

View = dict[str, Any]

KEYS_LISTED = 200
_CLUSTERS_LISTED = 200
_COORDINATES_LISTED = 4
_POINTS_TO_SETTLE = 100  # a projection fitted on this many is kept, so that the picture is steady
_MAJOR_SHARE = 0.01  # a smaller cluster's centre may be far out, and does not frame the picture
_POINTS_FITTED = 500
_FIGURES = ("events", "anomalies", "rejected", "late", "noise", "sse", "recent_mse", "drift")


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

    def __init__(self, standing: Standing, history: History) -> None:
        self._standing, self._history = standing, history
        self._projections: dict[Key, Projection] = {}

    def view(self, key: Key, reports: Reports, features: Collection[int] | None = None) -> View:
        """The page for one key. Points have the `features` at these indices, or all of them."""
        model, report = self._standing.lanes.by_key[key].model, reports.by_key[key]
        survey = self._standing.survey or _survey_of(model, report)
        trace = self._history.traces.get(key) or Trace(1, len(survey.feature_names))
        clusters = heapq.nlargest(_CLUSTERS_LISTED, report.clusters, key=lambda found: found.size)
        centres = np.array([cluster.center for cluster in clusters], float)
        centres = survey.scaled(centres.reshape(len(clusters), len(survey.feature_names)))
        X, labels, flags = _recent_points(model, report, trace)
        held = events_held(report)
        major = sum(cluster.size >= _MAJOR_SHARE * held for cluster in clusters)
        project = self._projection(key, X[~flags], centres[:major])

        def columns(points: Floats) -> dict[str, Floats]:
            unscaled = survey.unscaled(points).T
            found = {
                str(index): column
                for index, column in enumerate(unscaled)
                if features is None or index < 2 or index in features
            }
            if project:
                found["first"], found["second"] = project(points).T
            return {name: np.ascontiguousarray(column) for name, column in found.items()}

        now = Moment.of(report, reports.tally)
        return {
            "key": key,
            "model": {"kind": model.kind, **model.settings(), "init": None},
            "features": survey.feature_names,
            "kept": survey.keep,
            "report": {name: getattr(report, name) for name in _FIGURES},
            "cluster_count": len(report.clusters),
            "held": held,
            "major": major,
            "clusters": [
                {name: getattr(cluster, name) for name in ("id", "size", "sse", "radius")}
                | {"center": cluster.center[:_COORDINATES_LISTED]}
                for cluster in clusters
            ],
            "centres": columns(centres),
            "points": {"columns": columns(X), "labels": labels, "flags": flags},
            "curve": [*(moment for moment in trace.curve if moment.events < now.events), now],
            "changes": list(trace.changes),
            "anomalies": explained(trace.anomalies, survey),
        }

    def anomalies_of_all_keys(self) -> list[View]:
        survey = self._standing.survey
        return explained(self._history.anomalies, survey) if survey else []

    def _projection(self, key: Key, X: Floats, centres: Floats) -> Projection | None:
        if key in self._projections:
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


def explained(anomalies: Iterable[Anomaly], survey: Survey) -> list[View]:
    """Each with the features that contributed most, in place of its coordinates."""
    lines, names = [], survey.feature_names
    for anomaly in anomalies:
        line = anomaly._asdict()
        point, expected = line.pop("point"), line.pop("expected")
        line["features"] = strangest_features(names, survey, survey.unscaled(point), expected)
        lines.append(line)
    return lines


def _recent_points(model: Model, report: Report, trace: Trace) -> tuple[Floats, Ints, np.ndarray]:
    """With the clusters they are in now: those they arrived in may have merged or split since."""
    X, flags = trace.recent()
    if isinstance(model, IncrementalDBSCAN) and (held := int(events_held(report))):
        X, flags = X[-held:], flags[-held:]
        if not len(X):
            X = model.points().X[-MOST_POINTS:]
            flags = np.zeros(len(X), np.bool_)
    return X, model.predict(X) if len(X) else np.empty(0, np.int64), flags


def _survey_of(model: Model, report: Report) -> Survey:
    """For a model that was saved without an engine."""
    if isinstance(model, IncrementalDBSCAN):
        width = model.points().X.shape[1]
    else:
        width = len(report.clusters[0].center) if report.clusters else 0
    names = model.feature_names or (f"x{index}" for index in range(width))
    return Survey(features=tuple(map(str, names)))
