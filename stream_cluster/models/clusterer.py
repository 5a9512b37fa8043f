"""Models that have clusters: of any kind, and of points under a metric."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from river import base

from stream_cluster.common.arrays import Ints, Matrix
from stream_cluster.common.spans import Span
from stream_cluster.compiled import NONE
from stream_cluster.models import metrics
from stream_cluster.models.arrival import ResultBuffer, new_arrival, new_buffer
from stream_cluster.models.base import Model
from stream_cluster.models.descriptions import Column, describe_places, for_people, plain_columns
from stream_cluster.models.drift import has_drifted, recent_mse
from stream_cluster.models.results import Change, ClusterReport, Explanation, Report, Verdicts
from stream_cluster.models.stored import require
from stream_cluster.models.threshold import WARM_UP
from stream_cluster.models.validation import batch_of_one
from stream_cluster.snapshot import State


class Clusterer(Model, base.Clusterer):
    """A model whose labels are the lasting ids of its clusters, and which reports their changes."""

    @abstractmethod
    def _clusters(self, descriptions: bool) -> list[ClusterReport]:
        """In the user's units. It is called only once the model has its features."""

    def _with_descriptions(self, changes: list[Change]) -> list[Change]:
        """Each birth with the words that its cluster has at this moment."""
        if not any(change.kind == "born" for change in changes):
            return changes
        words = {cluster.id: cluster.description for cluster in self._clusters(descriptions=True)}
        return [
            one.described(words.get(one.cluster)) if one.kind == "born" else one for one in changes
        ]

    def _cluster_ids(self) -> list[int]:
        return [cluster.id for cluster in self.report(descriptions=False).clusters]

    def report(self, *, descriptions: bool = True) -> Report:
        with self._lock:
            report, preprocessing = self._report(descriptions), self._preprocessing
            return preprocessing.completed(report) if preprocessing and descriptions else report

    def _report(self, descriptions: bool) -> Report:
        """Without what a run knows beside the model."""
        clusters = self._clusters(descriptions) if self._dimensions else []
        return replace(super().report(), clusters=clusters)

    # Under river's names

    @property
    def centers(self) -> dict[int, dict[Any, float]]:
        names = self.feature_names or range(self._dimensions or 0)
        return {id_: dict(zip(names, centre, strict=True)) for id_, centre in self._centres()}

    def _centres(self) -> list[tuple[int, list[float]]]:
        clusters = self.report(descriptions=False).clusters
        return [(one.id, one.center) for one in clusters if one.center]

    def predict_one(self, x: dict[Any, Any]) -> int:
        return int(self.predict(batch_of_one(x))[0])

    def predict_many(self, X: Any) -> Any:
        """As `predict`, but a frame gets a series of its own library back."""
        labels = self.predict(X)
        if not hasattr(X, "columns"):
            return labels
        import narwhals

        frame = narwhals.from_native(X, eager_only=True)
        series = narwhals.new_series("cluster", labels, backend=frame.implementation)
        return frame.with_columns(series)["cluster"].to_native()


class MetricClusterer(Clusterer):
    """Clusters of points, kept by kernels, with a threshold that flags `alert_rate` of the events.

    The kernels share an `Arrival`, where they count the events, and write to a `ResultBuffer`.
    `_allocate` must give the arrival room for the `expected` values of one transformed point.
    """

    warm_up = WARM_UP

    def __init__(self, metric: int, horizon: Span | None, alert_rate: float) -> None:
        self._arrival = new_arrival(0.0)
        super().__init__(horizon, self._arrival.threshold)
        self._metric, self._reads_times = metric, self._timed
        self.alert_rate = alert_rate

    @abstractmethod
    def _judge_into(self, rows: Matrix, buffer: ResultBuffer) -> None: ...

    @abstractmethod
    def _describe(self) -> tuple[list[ClusterReport], int, float | None]:
        """The clusters in the model's units, the count of noise and the Davies-Bouldin index."""

    @property
    def alert_rate(self) -> float:
        """The share of a clean, steady stream that is flagged. It may be changed at any time."""
        return self._arrival.threshold.alert_rate

    @alert_rate.setter
    def alert_rate(self, rate: float) -> None:
        if not 0 <= rate <= 0.5:
            raise ValueError(f"alert_rate must be between 0 and 0.5, not {rate!r}")
        self._arrival.threshold.alert_rate = rate

    @property
    def _mutable_attributes(self) -> set[str]:
        return {"alert_rate"}

    @property
    def next_id(self) -> int:
        return self._arrival.id

    def _feed(self, rows: Matrix, learn: Callable[[ResultBuffer], list[Change]]) -> Verdicts:
        """The verdicts that `learn` writes as it learns the rows."""
        ids = np.arange(self.next_id, self.next_id + len(rows))
        buffer = new_buffer(len(rows), len(self._arrival.expected))
        changes = learn(buffer)
        births = [
            at for at, one in enumerate(changes) if one.kind == "born" and one.description is None
        ]
        if births:  # Such a cluster began at its event, which so stands for it.
            founders = self._readings(rows[[changes[at].event - ids[0] for at in births]])
            for at, words in zip(births, describe_places(self._columns(), founders), strict=True):
                changes[at] = changes[at].described(words)
        return self._read_buffer(rows, ids, buffer, changes)

    def _judge(self, rows: Matrix) -> Verdicts:
        buffer = new_buffer(len(rows), len(self._arrival.expected))
        self._judge_into(rows, buffer)
        return self._read_buffer(rows, np.full(len(rows), NONE), buffer, [])

    def _read_buffer(
        self, rows: Matrix, ids: Ints, buffer: ResultBuffer, changes: list[Change]
    ) -> Verdicts:
        flagged = buffer.flags.nonzero()[0]
        explanations = []
        if len(flagged):
            expected = self._restored(buffer.expected[flagged])
            observed = rows[flagged].astype(np.float64)
            expected = metrics.comparable_to_rows(self._metric, expected, observed)
            explanations = list(map(Explanation, buffer.nearest[flagged].tolist(), expected))
        return Verdicts(
            ids, buffer.labels, buffer.scores, buffer.flags, buffer.limits, changes, explanations
        )

    def _restored(self, points: Matrix) -> Matrix:
        return metrics.restored(self._metric, points, self._dimensions or 0)

    def _report(self, descriptions: bool) -> Report:
        with self._lock:
            clusters: list[ClusterReport] = []
            noise, davies_bouldin = 0, None
            if self._dimensions:
                clusters, noise, davies_bouldin = self._describe()
            mse = recent_mse(self._arrival.errors)
            run, columns = self._preprocessing, enumerate(self._columns())
            return Report(
                events=self.events,
                anomalies=self._counts.flagged,
                late=self.late,
                noise=noise,
                sse=math.fsum(cluster.sse or 0.0 for cluster in clusters),
                recent_mse=mse and mse * metrics.length_unit(self._metric) ** 2,
                clusters=self._for_people(clusters, descriptions),
                davies_bouldin=davies_bouldin,
                drift=has_drifted(self._arrival.errors),
                sse_units="scaled" if run and run.is_scaled else "original",
                geometric_means=run.logarithms if run else (),
                _features=[(index, one.name) for index, one in columns if one.kind != "code"],
            )

    def _clusters(self, descriptions: bool) -> list[ClusterReport]:
        return self._for_people(self._describe()[0], descriptions)

    def _for_people(self, clusters: list[ClusterReport], descriptions: bool) -> list[ClusterReport]:
        if not clusters or (self._takes_values_as_given and not descriptions):
            return clusters
        columns = self._columns() if descriptions else None
        return for_people(clusters, self._readings, columns, self._metric)

    def _columns(self) -> Sequence[Column]:
        if self._preprocessing:
            return self._preprocessing.columns
        return plain_columns(self.feature_names or (f"x{i}" for i in range(self._dimensions or 0)))

    def _export_counts(self) -> State:
        arrival = self._arrival
        threshold, errors = arrival.threshold.export(), arrival.errors.export()
        return {"next_id": arrival.id, "threshold": threshold, "errors": errors}

    def _import_counts(self, state: State) -> None:
        self._arrival.id = state["next_id"]
        self._arrival.threshold.assign(state["threshold"])
        self._arrival.errors.assign(state["errors"])
        self.alert_rate = self._arrival.threshold.alert_rate  # The setter checks it.
        require(self._arrival.errors.events, "a count of events")
