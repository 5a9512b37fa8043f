"""Sums over the events that a frozen model labels, so that its report can be that of the labels."""

import math
from collections import Counter
from dataclasses import replace

import numpy as np

from stream_cluster.common.arrays import Floats, Ints, Matrix
from stream_cluster.models import metrics
from stream_cluster.models.arrival import NOISE
from stream_cluster.models.clusterer import Clusterer, MetricClusterer
from stream_cluster.models.descriptions import for_people
from stream_cluster.models.results import ClusterReport, Report
from stream_cluster.snapshot import State


class Sizes:
    """All that can be counted of clusters that have no centre."""

    def __init__(self, saved: State | None) -> None:
        self._sizes: Counter[int] = Counter(dict(saved["sizes"] if saved else ()))

    def add(self, labels: Ints, vectors: Matrix, readings: Matrix) -> None:
        ids, counts = np.unique(labels, return_counts=True)
        self._sizes.update(dict(zip(ids.tolist(), counts.tolist(), strict=True)))

    def applied_to(self, report: Report, *, descriptions: bool) -> Report:
        clusters = [replace(cluster, size=self._sizes[cluster.id]) for cluster in report.clusters]
        return replace(report, clusters=clusters, noise=self._sizes[NOISE])

    def snapshot(self) -> State:
        return {"sizes": sorted(self._sizes.items())}


class Totals(Sizes):
    """Events are measured from the model's centres, which lie close to the labels' means."""

    def __init__(self, model: MetricClusterer, saved: State | None) -> None:
        super().__init__(saved)
        self._model, self._metric, self._width = model, model._metric, model._dimensions or 0
        clusters = sorted(model._describe()[0], key=lambda cluster: cluster.id)
        self._ids = np.array([cluster.id for cluster in clusters], np.int64)
        centres = np.array([cluster.center for cluster in clusters]).reshape(-1, self._width)
        self._centres = self._embedded(centres)
        # For each cluster: the offsets, the readings, how many of each were no gap, and the error.
        self._edges = np.cumsum([self._centres.shape[1], self._width, self._width])
        self._sums = saved["sums"] if saved else np.zeros((len(clusters), self._edges[-1] + 1))

    def add(self, labels: Ints, vectors: Matrix, readings: Matrix) -> None:
        super().add(labels, vectors, readings)
        events = np.flatnonzero(np.isin(labels, self._ids))
        rows, points = self._ids.searchsorted(labels[events]), self._embedded(vectors[events])
        centres, readings = self._centres[rows], readings[events]
        is_there, errors = ~np.isnan(readings), _errors(self._metric, points, centres)
        terms = np.column_stack(
            [points - centres, np.where(is_there, readings, 0), is_there, errors]
        )
        for sums, column in zip(self._sums.T, terms.T, strict=True):
            np.add.at(sums, rows, column)  # one by one, so that the ends of batches cannot matter

    def applied_to(self, report: Report, *, descriptions: bool) -> Report:
        report = super().applied_to(report, descriptions=descriptions)
        if not report.clusters:
            return report
        clusters, means = zip(*map(self._measured, report.clusters), strict=True)

        def to_readings(centres: Matrix) -> Matrix:
            return np.where(np.isnan(means), self._model._readings(centres), means)

        columns = self._model._columns() if descriptions else None
        return replace(
            report,
            clusters=for_people(clusters, to_readings, columns, self._metric),
            sse=math.fsum(cluster.sse or 0.0 for cluster in clusters),
            estimated=False,
            geometric_means=(),
        )

    def snapshot(self) -> State:
        return super().snapshot() | {"sums": self._sums.copy()}

    def _measured(self, cluster: ClusterReport) -> tuple[ClusterReport, Floats]:
        """The cluster in the model's units, and its mean readings, or NaN to go by its centre."""
        metric, row, size = self._metric, self._ids.searchsorted(cluster.id), cluster.size or 1
        offsets, readings, counts, (sse,) = np.split(self._sums[row], self._edges)
        centre, means = (
            self._centres[row] + offsets / size,
            readings / np.where(counts, counts, np.nan),
        )
        if metric not in (metrics.MANHATTAN, metrics.CHEBYSHEV):  # Only they lack this identity.
            sse -= size * _errors(metric, centre[None], self._centres[row][None])[0]
        if metric >= metrics.COSINE:  # The centre lies on the sphere, and the mean inside it.
            length = np.linalg.norm(centre)
            centre, sse = centre / (length or 1), sse + size * (1 - length) ** 2
            means[:] = np.nan
        sse = max(float(sse), 0.0) * metrics.length_unit(metric) ** 2
        return replace(
            cluster,
            center=metrics.restored(metric, centre[None], self._width)[0].tolist(),
            sse=sse,
            radius=math.sqrt(sse / size),
            enclosing_radius=None,
        ), means

    def _embedded(self, vectors: Matrix) -> Matrix:
        width = metrics.embedded_dimensions(self._metric, self._width)
        return metrics.embedded(self._metric, vectors, width)


def totals_of(model: Clusterer, saved: State | None = None) -> Sizes:
    return Totals(model, saved) if isinstance(model, MetricClusterer) else Sizes(saved)


def _errors(metric: int, points: Matrix, centres: Matrix) -> Floats:
    """What each point adds to the SSE."""
    if metric == metrics.KL:
        errors = (points * np.log(points / centres) - points + centres).sum(axis=1)
    else:
        order = {metrics.MANHATTAN: 1, metrics.CHEBYSHEV: np.inf}.get(metric, 2)
        errors = np.linalg.norm(points - centres, order, axis=1) ** 2
    return np.asarray(errors)
