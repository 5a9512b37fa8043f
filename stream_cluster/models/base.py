"""What all models share: the calls, the checks on their input, and saving."""

import copy
import math
import os
import struct
from abc import abstractmethod
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any, ClassVar, Self

import numpy as np

from stream_cluster import snapshot
from stream_cluster.common.arrays import Floats, Ints, Matrix
from stream_cluster.common.interrupts import uninterrupted
from stream_cluster.common.needs import Needs
from stream_cluster.common.spans import Span
from stream_cluster.compiled import NONE, zeros
from stream_cluster.models import metrics
from stream_cluster.models.arrival import NOISE, ResultBuffer, new_arrival, new_buffer
from stream_cluster.models.descriptions import Column, for_people, plain_columns
from stream_cluster.models.drift import has_drifted, recent_mse
from stream_cluster.models.estimator import Arguments
from stream_cluster.models.expected import comparable
from stream_cluster.models.preprocessing import Preprocessing
from stream_cluster.models.results import (
    Change,
    ClusterReport,
    Explanation,
    Report,
    Verdict,
    Verdicts,
)
from stream_cluster.models.river_calls import RiverCalls
from stream_cluster.models.stored import refusing_damage, require
from stream_cluster.models.threshold import WARM_UP
from stream_cluster.models.validation import (
    MOST_FEATURES,
    NO_COLUMN,
    Names,
    as_rows,
    as_seconds,
    batch_of_one,
    read_only,
    seconds,
)
from stream_cluster.snapshot import State


class Model(RiverCalls):
    """A clusterer that judges each event from what came before it, and then learns it.

    A subclass wraps a struct of arrays and the kernels that work on it. Calls from several
    threads take turns. A signal's handler can raise between any two lines of Python, so whatever
    changes the struct in several steps must run `uninterrupted`.
    """

    # What an engine needs to know, so that it never asks for a model's class.
    stores_points: ClassVar[bool] = False  # if so it is a `PointStore`
    can_merge: ClassVar[bool] = False
    needs: ClassVar[Needs] = Needs()
    warm_up: ClassVar[int] = WARM_UP  # a blank model's first events, which get no score and no flag
    _reads_float32: ClassVar[bool] = False

    horizon: Span | None  # the window or the half-life
    feature_names: Names | None

    def __init__(self, metric: int, horizon: Span | None, alert_rate: float) -> None:
        super().__init__()
        self._metric = metric
        self.horizon = horizon
        self._timed = horizon is not None and horizon.timed
        self.feature_names = None
        self._preprocessing: Preprocessing | None = None
        self._takes_shortcut = True
        self._dimensions: int | None = None  # fixed by the first event
        self._arrival = new_arrival(0.0)
        self.alert_rate = alert_rate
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

    def update_one(self, x: Any, *, time: Any = None) -> Verdict:
        """Judge and learn one event: a dict or a sequence of numbers."""
        with self._lock:
            if self._pack and self._takes_shortcut and self._write_event(x):
                verdict = self._learn_event(seconds(time) if self._timed else 0.0)
                if verdict[0] != NONE:
                    return tuple.__new__(Verdict, verdict)
            # The first event, a bad one, or one before which the model needs upkeep.
            batch = self.update(batch_of_one(x), times=None if time is None else [time])
            columns = batch.ids, batch.labels, batch.scores, batch.anomalies
            return Verdict._make(column.item() for column in columns)

    def judge(self, X: Any) -> Verdicts:
        """The verdicts that the model would give as it stands. It learns nothing; ids are -1."""
        with self._lock:
            return self._in_readings(self.judge_vectors(self._checked(X)[0]))

    def predict(self, X: Any) -> Ints:
        """Each row's cluster: -1 for noise, or if the model has seen nothing.

        A model from a run also gives -1 to the records that the run would have rejected.
        """
        with self._lock:
            if not self._preprocessing:
                return self.predict_vectors(self._checked(X)[0])
            rows = self._as_vectors(X)[0]
            labels, is_sound = np.full(len(rows), NOISE), np.ones(len(rows), np.bool_)
            if faults := self.faults(rows):
                is_sound[list(faults)] = False
                rows = read_only(rows[is_sound])
            labels[is_sound] = self.predict_vectors(rows)
            return labels

    # An engine's calls. Their rows are vectors that passed `faults`, and so are their results.

    def faults(self, rows: Matrix) -> dict[int, str]:
        """The vectors that the metric cannot take, and why."""
        return metrics.find_faults(self._metric, rows, self.feature_names)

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
            return self._verdicts(rows, np.full(len(rows), NONE), buffer, [])

    def predict_vectors(self, rows: Matrix) -> Ints:
        with self._lock:
            labels = np.full(len(rows), NOISE)
            if not self._is_blank():
                self._predict(rows, labels)
            return labels

    def nearest_row(self, rows: Matrix, centre: Floats) -> int:
        """Which of the rows lies nearest to `centre`, once the metric has transformed them."""
        width = metrics.embedded_dimensions(self._metric, len(centre))
        points = metrics.embedded(self._metric, np.vstack([centre, rows]), width)
        return int(np.square(points[1:] - points[0]).sum(axis=1).argmin())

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
        """Each row's score, higher for stranger ones. NaN if the model has seen nothing."""
        return self.judge(X).scores

    def bad_rows(self, X: Any) -> dict[int, str]:
        """The rows that `update` would refuse, and why."""
        return self.faults(self._as_vectors(X)[0])

    def report(self, *, descriptions: bool = True) -> Report:
        """The model in figures. Leaving out the clusters' `descriptions` saves time."""
        with self._lock:
            clusters, noise, davies_bouldin = (
                self._describe() if self._dimensions else ([], 0, None)
            )
            preprocessing = self._preprocessing
            if clusters and (descriptions or not self._takes_shortcut):
                columns = self._columns() if descriptions else None
                clusters = for_people(clusters, self._readings, columns, self._metric)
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
                sse_units="scaled" if preprocessing and preprocessing.is_scaled else "original",
            )

    @property
    def centers(self) -> dict[int, dict[Any, float]]:
        names = self.feature_names or range(self._dimensions or 0)
        return {id_: dict(zip(names, centre, strict=True)) for id_, centre in self._centres()}

    # Saving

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
        """Raises `DamagedSnapshotError` if no model can have been in this state."""
        with refusing_damage():
            known = cls._setting_names
            model = cls(**{name: one for name, one in state["settings"].items() if name in known})
            if names := state["feature_names"]:
                model.feature_names = tuple(tuple(n) if isinstance(n, list) else n for n in names)
            require(state["next_id"], "the next id")
            if dimensions := state["dimensions"]:
                model._check_dimensions(dimensions)
                model._begin(dimensions, model.feature_names)
                model._arrival.id = state["next_id"]
                model._import(state["learnt"])
            model._arrival.id = state["next_id"]
            model._arrival.threshold.assign(state["threshold"])
            model._arrival.errors.assign(state["errors"])
            model.alert_rate = model.alert_rate  # which checks it
            require([model.events, model._arrival.errors.events], "the count of events")
        return model

    def _check_dimensions(self, dimensions: int) -> None:
        require(dimensions, "the number of features", below=MOST_FEATURES + 1)
        fixed = self._dimensions, self.feature_names and len(self.feature_names)
        if any(other and other != dimensions for other in fixed):
            raise ValueError("the numbers of features disagree")
        self.faults(read_only(np.ones((1, dimensions))))  # A metric may need a certain number.

    def __reduce__(self) -> tuple[Any, ...]:
        return self._unpickle, (self.to_state(), self._preprocessing, self._arguments)

    @classmethod
    def _unpickle(
        cls, state: State, preprocessing: Preprocessing | None, arguments: Arguments | None
    ) -> "Model":
        # joblib may hand the arrays back as read-only maps of its file.
        model: Model = cls._library_class.from_state(copy.deepcopy(state))
        model.preprocessing = preprocessing
        return cls(*arguments[0], **arguments[1]).become(model) if arguments else model

    # The steps of a call

    def _checked(self, X: Any) -> tuple[Matrix, Names | None]:
        rows, names = self._as_vectors(X)
        for row, reason in self.faults(rows).items():
            if names is not self.feature_names:  # The first rows bring their own.
                reason = metrics.find_faults(self._metric, rows, names).get(row, reason)
            raise ValueError(f"row {row}: {reason}")
        return rows, names

    def _as_vectors(self, X: Any) -> tuple[Matrix, Names | None]:
        if self._preprocessing:
            X = self._preprocessing.read(X)
        return as_rows(
            X,
            self.feature_names,
            self._dimensions,
            are_places=self._metric == metrics.HAVERSINE,
            keep_float32=self._reads_float32,
        )

    def _readings(self, vectors: Matrix) -> Matrix:
        if self._preprocessing and len(vectors):
            return self._preprocessing.to_readings(vectors)
        return vectors

    def _in_readings(self, verdicts: Verdicts) -> Verdicts:
        if self._preprocessing and verdicts.explanations:
            readings = self._readings(np.array([why.expected for why in verdicts.explanations]))
            pairs = zip(verdicts.explanations, readings, strict=True)
            verdicts.explanations = [why._replace(expected=expected) for why, expected in pairs]
        return verdicts

    def _columns(self) -> Sequence[Column]:
        if self._preprocessing:
            return self._preprocessing.columns
        return plain_columns(self.feature_names or (f"x{i}" for i in range(self._dimensions or 0)))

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
        return self._verdicts(rows, ids, buffer, learn(buffer) if len(rows) else [])

    def _admit(self, rows: Matrix, names: Names | None) -> Ints:
        """The ids that the rows will get. The first rows fix the features."""
        if len(rows) and (not self._dimensions or names is not self.feature_names):
            self._begin(rows.shape[1], names)
        return np.arange(self.next_id, self.next_id + len(rows))

    @uninterrupted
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

    def _verdicts(
        self, rows: Matrix, ids: Ints, buffer: ResultBuffer, changes: list[Change]
    ) -> Verdicts:
        flagged = buffer.flags.nonzero()[0]
        explanations = []
        if len(flagged):
            expected = self._restored(buffer.expected[flagged])
            expected = comparable(self._metric, expected, rows[flagged].astype(np.float64))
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
        return [(one.id, one.center) for one in self.report(descriptions=False).clusters]

    @abstractmethod
    def _export(self) -> State: ...

    @abstractmethod
    def _import(self, learnt: State) -> None:
        """Before a kernel sees them, `require` that indices and sizes are in range."""


def _no_shortcut(x: Any) -> Any:
    raise KeyError
