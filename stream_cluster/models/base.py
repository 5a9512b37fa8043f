"""What both models share: the calls, the checks on their input, and saving."""

import copy
import math
import os
import struct
import threading
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from operator import itemgetter
from typing import Any, ClassVar, Self

import numpy as np
from river import base

from stream_cluster import snapshot
from stream_cluster.common.arrays import Floats, Ints, Matrix
from stream_cluster.common.spans import Span
from stream_cluster.compiled import NONE, zeros
from stream_cluster.models import metrics
from stream_cluster.models.arrival import NOISE, ResultBuffer, new_arrival, new_buffer
from stream_cluster.models.drift import has_drifted, recent_mse
from stream_cluster.models.preprocessing import Preprocessing
from stream_cluster.models.results import (
    Change,
    ClusterReport,
    Explanation,
    Report,
    Verdict,
    Verdicts,
)
from stream_cluster.models.validation import (
    NO_COLUMN,
    Names,
    as_rows,
    as_seconds,
    read_only,
    seconds,
)
from stream_cluster.snapshot import State


class Model(base.Clusterer):
    """A clusterer that judges each event from what came before it, and then learns it.

    A subclass wraps a struct of arrays and the kernels that work on it. Calls from several
    threads take turns.
    """

    kind: ClassVar[str]
    # What an engine needs to know, so that it never asks for a model's class.
    stores_points: ClassVar[bool] = False  # if so it is a `PointStore`
    can_merge: ClassVar[bool] = False
    fills_gaps: ClassVar[bool] = True  # whether a typical value may stand in for a missing one
    takes_raw_values: ClassVar[bool] = False  # it does its own scaling, and takes NaN for a gap

    horizon: Span | None  # the window or the half-life
    feature_names: Names | None

    def __init__(self, metric: int, horizon: Span | None, alert_rate: float) -> None:
        self._metric = metric
        self.horizon = horizon
        self._timed = horizon is not None and horizon.timed
        self.feature_names = None
        self._preprocessing: Preprocessing | None = None
        self._takes_shortcut = True
        self._dimensions: int | None = None  # fixed by the first event
        self._arrival = new_arrival(0.0)
        self.alert_rate = alert_rate
        self._lock = threading.RLock()
        self._pack: Callable[..., None] | None = None
        self._values_of: Callable[[Any], Any] = _no_shortcut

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
    def preprocessing(self) -> Preprocessing | None:
        """The features and scaling of the run that trained this model, if one did."""
        return self._preprocessing

    @preprocessing.setter
    def preprocessing(self, preprocessing: Preprocessing | None) -> None:
        self._preprocessing = preprocessing
        self._takes_shortcut = not (preprocessing and preprocessing.changes_values)

    @property
    def events(self) -> int:
        """How many events have been judged and learnt."""
        return self._arrival.threshold.events

    @property
    def next_id(self) -> int:
        return self._arrival.id

    @property
    def late(self) -> int:
        """How many events arrived already outside a time window."""
        return 0

    @abstractmethod
    def update(self, X: Any, *, times: Any = None) -> Verdicts:
        """Judge and learn each row of `X` in order."""

    def update_one(self, x: Any, *, time: Any = None) -> Verdict:
        """Judge and learn one event: a dict or a sequence of numbers."""
        with self._lock:
            if self._pack and self._takes_shortcut and self._write_event(x):
                verdict = self._learn_event(seconds(time) if self._timed else 0.0)
                if verdict[0] != NONE:
                    return tuple.__new__(Verdict, verdict)
            # The first event, a bad one, or one before which the model needs upkeep.
            batch = self.update(_batch_of_one(x), times=None if time is None else [time])
            columns = batch.ids, batch.labels, batch.scores, batch.anomalies
            return Verdict._make(column.item() for column in columns)

    def judge(self, X: Any) -> Verdicts:
        """The verdicts that the model would give as it stands. It learns nothing; ids are -1."""
        with self._lock:
            return self._in_readings(self.judge_vectors(self._checked(X)[0]))

    def predict(self, X: Any) -> Ints:
        """Each row's cluster: -1 for noise, or if the model has seen nothing."""
        with self._lock:
            return self.predict_vectors(self._checked(X)[0])

    # An engine's calls. Their rows are vectors that passed `faults`, and so are their results.

    def faults(self, rows: Matrix) -> dict[int, str]:
        """The vectors that the metric cannot take, and why."""
        return metrics.find_faults(self._metric, rows)

    @abstractmethod
    def learn_vectors(self, rows: Matrix, times: Floats | None) -> Verdicts:
        """As `update`. Both arrays are read-only and C-contiguous."""

    def judge_vectors(self, rows: Matrix) -> Verdicts:
        with self._lock:
            buffer = new_buffer(len(rows), len(self._arrival.expected))
            if self._is_blank():
                buffer.labels[:], buffer.flags[:] = NOISE, False
                buffer.scores[:], buffer.limits[:] = math.nan, math.inf
            else:
                self._judge(rows, buffer)
            return self._verdicts(np.full(len(rows), NONE), buffer, [])

    def predict_vectors(self, rows: Matrix) -> Ints:
        with self._lock:
            labels = np.full(len(rows), NOISE)
            if not self._is_blank():
                self._predict(rows, labels)
            return labels

    def redate(self, time: float) -> None:
        """Hear that the last event came at `time`, and none of those before it any later."""

    @property
    def needs_tuning(self) -> bool:
        """Whether a setting waits for `tuned` to choose it."""
        return False

    def tuned(self, vectors: Matrix) -> Self:
        """A blank model like this one, with settings that suit a first window of events."""
        return self.clone()

    def advice(self, reports: Sequence[Report]) -> str | None:
        """What to change, if the final reports of models like this one look wrong."""
        return None

    # Figures

    def anomaly_scores(self, X: Any) -> Floats:
        """Each row's score, higher for stranger ones. NaN in warm-up."""
        return self.judge(X).scores

    def bad_rows(self, X: Any) -> dict[int, str]:
        """The rows that `update` would refuse, and why."""
        return self.faults(self._as_vectors(X)[0])

    def report(self) -> Report:
        with self._lock:
            clusters, noise, davies_bouldin = (
                self._describe() if self._dimensions else ([], 0, None)
            )
            if self._preprocessing and self._preprocessing.changes_values:
                centres = self._readings(np.array([cluster.center for cluster in clusters]))
                pairs = zip(clusters, centres.tolist(), strict=True)
                clusters = [replace(cluster, center=centre) for cluster, centre in pairs]
            mse = recent_mse(self._arrival.errors)
            return Report(
                events=self.events,
                anomalies=self._arrival.threshold.flagged,
                rejected=0,
                late=self.late,
                noise=noise,
                sse=math.fsum(cluster.sse for cluster in clusters),
                recent_mse=mse and mse * metrics.length_unit(self._metric) ** 2,
                clusters=clusters,
                davies_bouldin=davies_bouldin,
                drift=has_drifted(self._arrival.errors),
            )

    # river's names

    def learn_one(self, x: dict[Any, Any]) -> None:
        self.update_one(x)

    def predict_one(self, x: dict[Any, Any]) -> int:
        return int(self.predict(_batch_of_one(x))[0])

    def score_one(self, x: dict[Any, Any]) -> float:
        score = float(self.anomaly_scores(_batch_of_one(x))[0])
        return 0.0 if math.isnan(score) else score

    def learn_many(self, X: Any) -> None:
        self.update(X)

    def predict_many(self, X: Any) -> Any:
        """As `predict`, but a frame gets a series of its own library back."""
        labels = self.predict(X)
        if not hasattr(X, "columns"):
            return labels
        import narwhals

        frame = narwhals.from_native(X, eager_only=True)
        series = narwhals.new_series("cluster", labels, backend=frame.implementation)
        return frame.with_columns(series)["cluster"].to_native()

    @property
    def centers(self) -> dict[int, dict[Any, float]]:
        names = self.feature_names or range(self._dimensions or 0)
        return {id_: dict(zip(names, centre, strict=True)) for id_, centre in self._centres()}

    @property
    def _mutable_attributes(self) -> set[str]:
        return {"alert_rate"}

    # Saving

    def settings(self) -> dict[str, Any]:
        """The constructor's arguments as plain values, spelled one way."""
        return {name: _plain(value) for name, value in self._get_params().items()}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a snapshot, atomically. `stream_cluster.load` reads it back."""
        preprocessing = self._preprocessing and self._preprocessing.snapshot()
        snapshot.write(path, {"model": self.to_state(), "preprocessing": preprocessing})

    def to_state(self) -> State:
        """A copy of all that the model knows, as plain values and arrays."""
        with self._lock:
            return {
                "kind": self.kind,
                "settings": self.settings(),
                "feature_names": self.feature_names and list(self.feature_names),
                "dimensions": self._dimensions,
                "next_id": self.next_id,
                "threshold": self._arrival.threshold.export(),
                "errors": self._arrival.errors.export(),
                "learnt": self._dimensions and self._export(),
            }

    @classmethod
    def from_state(cls, state: State) -> Self:
        model = cls(**state["settings"])
        if names := state["feature_names"]:
            model.feature_names = tuple(tuple(n) if isinstance(n, list) else n for n in names)
        if state["dimensions"]:
            model._begin(state["dimensions"], model.feature_names)
            model._import(state["learnt"])
        model._arrival.id = state["next_id"]
        model._arrival.threshold.assign(state["threshold"])
        model._arrival.errors.assign(state["errors"])
        return model

    def __reduce__(self) -> tuple[Any, ...]:
        return self._unpickle, (self.to_state(), self._preprocessing)

    @classmethod
    def _unpickle(cls, state: State, preprocessing: Preprocessing | None) -> Self:
        # joblib may hand the arrays back as read-only maps of its file.
        model = cls.from_state(copy.deepcopy(state))
        model.preprocessing = preprocessing
        return model

    # The steps of a call

    def _checked(self, X: Any) -> tuple[Matrix, Names | None]:
        rows, names = self._as_vectors(X)
        metrics.check_rows(self._metric, rows)
        return rows, names

    def _as_vectors(self, X: Any) -> tuple[Matrix, Names | None]:
        if self._preprocessing:
            X = self._preprocessing.read(X)
        return as_rows(X, self.feature_names, self._dimensions)

    def _readings(self, vectors: Matrix) -> Matrix:
        if self._preprocessing and len(vectors):
            return self._preprocessing.to_readings(vectors)
        return vectors

    def _in_readings(self, verdicts: Verdicts) -> Verdicts:
        if self._preprocessing and verdicts.explanations:
            clusters, expected = zip(*verdicts.explanations, strict=True)
            readings = self._readings(np.array(expected))
            verdicts.explanations = list(map(Explanation, clusters, readings))
        return verdicts

    def _checked_times(self, times: Any, rows: int) -> Floats:
        if not self._timed or not rows:
            return NO_COLUMN
        if times is None:
            raise ValueError("a window or half-life that is a duration needs each event's time")
        return as_seconds(times, rows)

    def _feed(
        self, rows: Matrix, names: Names | None, learn: Callable[[ResultBuffer], list[Change]]
    ) -> Verdicts:
        """Run `learn` on rows that have passed every check."""
        ids = self._admit(rows, names)
        buffer = new_buffer(len(rows), len(self._arrival.expected))
        return self._verdicts(ids, buffer, learn(buffer) if len(rows) else [])

    def _admit(self, rows: Matrix, names: Names | None) -> Ints:
        """The ids that the rows will get. The first rows fix the features."""
        if len(rows) and (not self._dimensions or names is not self.feature_names):
            self._begin(rows.shape[1], names)
        return np.arange(self.next_id, self.next_id + len(rows))

    def _begin(self, dimensions: int, names: Names | None) -> None:
        """Fix the features, and set up the shortcut for single events."""
        if not self._dimensions:
            self._arrival.expected = zeros(self._allocate(dimensions))
            self._dimensions = dimensions
        self.feature_names = names
        self._buffer = bytearray(8 * dimensions)
        self._event = read_only(np.frombuffer(self._buffer))
        self._pack = struct.Struct(f"{dimensions}d").pack_into
        if names:
            self._values_of = itemgetter(*names) if dimensions > 1 else lambda x: (x[names[0]],)

    def _write_event(self, x: Any) -> bool:
        try:
            if type(x) is dict:
                x = self._values_of(x)
            elif type(x) is np.ndarray:
                x = x.tolist()
            elif type(x) not in (list, tuple):
                return False
            self._pack(self._buffer, 0, *x)  # type: ignore[misc]
        except (KeyError, TypeError, OverflowError, struct.error):
            return False
        return True

    def _verdicts(self, ids: Ints, buffer: ResultBuffer, changes: list[Change]) -> Verdicts:
        flagged = buffer.flags.nonzero()[0]
        explanations = []
        if len(flagged):
            expected = self._restored(buffer.expected[flagged])
            explanations = list(map(Explanation, buffer.nearest[flagged].tolist(), expected))
        return Verdicts(
            ids, buffer.labels, buffer.scores, buffer.flags, buffer.limits, changes, explanations
        )

    def _restored(self, points: Matrix) -> Matrix:
        return metrics.restored(self._metric, points, self._dimensions or 0)

    # What a model supplies

    @abstractmethod
    def _allocate(self, dimensions: int) -> int:
        """Make the empty state, and return the width of its transformed points."""

    @abstractmethod
    def _learn_event(self, time: float) -> tuple[int, int, float, bool]:
        """Judge and learn `self._event`. An id of `NONE` leaves it to `update`."""

    def _is_blank(self) -> bool:
        return not self._dimensions

    @abstractmethod
    def _judge(self, rows: Matrix, buffer: ResultBuffer) -> None: ...

    @abstractmethod
    def _predict(self, rows: Matrix, labels: Ints) -> None: ...

    @abstractmethod
    def _describe(self) -> tuple[list[ClusterReport], int, float | None]:
        """The clusters, the count of noise and the Davies-Bouldin index."""

    def _centres(self) -> list[tuple[int, list[float]]]:
        return [(cluster.id, cluster.center) for cluster in self.report().clusters]

    @abstractmethod
    def _export(self) -> State: ...

    @abstractmethod
    def _import(self, learnt: State) -> None: ...


def _no_shortcut(x: Any) -> Any:
    raise KeyError


def _batch_of_one(x: Any) -> list[Any]:
    is_labelled_series = hasattr(x, "to_dict") and not isinstance(x, Mapping)
    return [x.to_dict() if is_labelled_series else x]


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value
