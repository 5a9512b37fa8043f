"""What every model has: its settings, the path of an event, copies and saving."""

import copy
import importlib
import inspect
import math
import os
import pkgutil
import struct
from abc import abstractmethod
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any, ClassVar, Self

import numpy as np
from river import base

from stream_cluster import models, snapshot
from stream_cluster.common.arrays import Floats, Ints, Matrix
from stream_cluster.common.interrupts import uninterrupted
from stream_cluster.common.needs import Needs
from stream_cluster.common.spans import Span
from stream_cluster.compiled import NONE
from stream_cluster.models import metrics
from stream_cluster.models.arrival import NOISE, Counts
from stream_cluster.models.locks import new_lock
from stream_cluster.models.protocols import Preprocessing
from stream_cluster.models.results import Change, Explanation, Report, Verdict, Verdicts
from stream_cluster.models.stored import UnknownKindError, refusing_damage, require
from stream_cluster.models.threshold import Threshold
from stream_cluster.models.validation import (
    MOST_FEATURES,
    NO_COLUMN,
    Names,
    as_rows,
    as_seconds,
    batch_of_one,
    read_only,
)
from stream_cluster.snapshot import State

Arguments = tuple[tuple[Any, ...], dict[str, Any]]

NO_VERDICT = NONE, NOISE, math.nan, False  # from `_learn_event`: the event must go as a batch


class Model(base.Estimator):
    """Judges each event from what came before it, and then learns it.

    A model names its `kind`, which is also the name of its package here. Its settings are the
    arguments of its constructor, each kept under its own name. It supplies the five abstract
    methods below, and has the rest. A user's subclass of it may have any constructor.

    Calls from several threads take turns. A signal's handler can raise between any two lines of
    Python, so whatever changes the state in several steps must run `uninterrupted`.
    """

    kind: ClassVar[str]
    needs = Needs()
    warm_up: ClassVar[int] = 0  # a blank model's first events, which get no score and no flag
    alert_rate = 0.0  # for a model that has no such setting

    _metric = metrics.EUCLIDEAN  # which decides what rows are sound
    _reads_float32: ClassVar[bool] = False
    _kind_class: ClassVar[Any]  # the class that names the `kind`
    _setting_names: ClassVar[tuple[str, ...]] = ()
    _arguments: Arguments | None = None  # those that a subclass of `_kind_class` was called with

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "kind" in vars(cls):
            cls._kind_class = cls
            has_settings = cls.__init__ is not Model.__init__
            names = tuple(inspect.signature(cls.__init__).parameters)[1:]
            cls._setting_names = names if has_settings else ()

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        model = super().__new__(cls)
        if cls is not cls._kind_class:
            model._arguments = args, kwargs
        return model

    def __init__(self, horizon: Span | None = None, counts: Threshold | None = None) -> None:
        """`horizon` is the window or half-life. A model's threshold may keep its `counts`."""
        self._lock = new_lock(self)
        self.horizon = horizon
        self.feature_names: Names | None = None
        self._counts = counts or Counts()
        self._timed = horizon is not None and horizon.timed
        self._reads_times = True
        self._dimensions: int | None = None  # fixed by the first event
        self._preprocessing: Preprocessing | None = None
        self._takes_values_as_given = True
        self._pack: Callable[..., None] | None = None
        self._values_of: Callable[[Any], Any] = _without_names

    # What a model supplies

    @abstractmethod
    def _allocate(self, dimensions: int) -> None:
        """Make the empty state, for events of this many features."""

    @abstractmethod
    def _learn(self, rows: Matrix, times: Floats) -> Verdicts:
        """Judge and learn each row in turn, and count them, as `_counted` does.

        There is at least one row, and none has a fault. `times` is empty if there are none.
        """

    @abstractmethod
    def _judge(self, rows: Matrix) -> Verdicts:
        """Judge each row by the model as it stands. `_verdicts` builds the result."""

    @abstractmethod
    def _export(self) -> State:
        """A copy of what has been learnt, as plain values and arrays."""

    @abstractmethod
    def _import(self, learnt: State) -> None:
        """Fill the empty state. Kernels trust indices and sizes, so `require` them to be sound."""

    # What a model may supply

    def _as_rows(self, X: Any) -> tuple[Matrix, Names | None]:
        """What a user passed, with a row for each event, and the names of its columns."""
        if self._preprocessing:
            X = self._preprocessing.read(X)
        return as_rows(
            X,
            self.feature_names,
            self._dimensions,
            are_places=self._metric == metrics.HAVERSINE,
            keep_float32=self._reads_float32,
        )

    def _faults(self, rows: Matrix, names: Names | None = None) -> dict[int, str]:
        """The rows that the model cannot take, and why."""
        return metrics.find_faults(self._metric, rows, names or self.feature_names)

    def _learn_event(self, time: Any) -> tuple[int, int, float, bool]:
        """A quicker `_learn` for the one row in `self._event`. Neither it nor `time` is checked."""
        return NO_VERDICT

    def _predict(self, rows: Matrix, labels: Ints) -> None:
        labels[:] = self._judge(rows).labels

    def _is_blank(self) -> bool:
        return not self._dimensions

    def _redate(self, time: float) -> None:
        """Hear that the last event came at `time`, and none of those before it any later."""

    def _move_clocks(self, seconds: float) -> None:
        """Hear that local time has moved by so much against the times that it is given."""

    def _conclude(self) -> None:
        """Hear that no more events will be learnt, and catch up on any work that was put off."""

    def _advice(self, reports: Sequence[Report]) -> str | None:
        """What to change, if the final reports of models like this one look wrong."""
        return None

    @property
    def _needs_tuning(self) -> bool:
        """Whether a setting waits to be chosen. If it can be, the model is `Tunable`."""
        return False

    def _for_a_run(self) -> Self:
        """A blank model like this one. A run can choose what a bare model needs a default for."""
        return self.clone()

    # Learning and judging

    def update(self, X: Any, *, times: Any = None) -> Verdicts:
        """Judge and learn each row of `X` in order."""
        with self._lock:
            return self._update(*self._checked(X), times)

    def update_one(self, x: Any, *, time: Any = None) -> Verdict:
        """Judge and learn one event: a dict or a sequence of numbers."""
        with self._lock:
            if self._write_event(x):
                verdict = self._learn_event(time)
                if verdict[0] != NONE:
                    return tuple.__new__(Verdict, verdict)
            # The first event, a bad one, or one before which the model needs upkeep.
            batch = self.update(batch_of_one(x), times=None if time is None else [time])
            columns = batch.ids, batch.labels, batch.scores, batch.anomalies
            return Verdict._make(column.item() for column in columns)

    def judge(self, X: Any) -> Verdicts:
        """The verdicts that the model would give as it stands. It learns nothing; ids are -1."""
        with self._lock:
            return self._in_readings(self._judge_vectors(self._checked(X)[0]))

    def anomaly_scores(self, X: Any) -> Floats:
        """Each row's score, higher for stranger ones. NaN if the model has seen nothing."""
        return self.judge(X).scores

    def predict(self, X: Any) -> Ints:
        """Each row's cluster: -1 for noise, or if the model has seen nothing.

        A model from a run also gives -1 to the records that the run would have rejected.
        """
        with self._lock:
            if not self._preprocessing:
                return self._predict_vectors(self._checked(X)[0])
            rows = self._as_rows(X)[0]
            labels, is_sound = np.full(len(rows), NOISE), np.ones(len(rows), np.bool_)
            if faults := self._faults(rows):
                is_sound[list(faults)] = False
                rows = read_only(rows[is_sound])
            labels[is_sound] = self._predict_vectors(rows)
            return labels

    def bad_rows(self, X: Any) -> dict[int, str]:
        """The rows that `update` would refuse, and why."""
        return self._faults(self._as_rows(X)[0])

    @property
    def events(self) -> int:
        """How many events have been judged and learnt."""
        return self._counts.events

    @property
    def next_id(self) -> int:
        return self._counts.events

    @property
    def late(self) -> int:
        """How many events arrived already outside a time window."""
        return 0

    def report(self, *, descriptions: bool = True) -> Report:
        """The model in figures. Leaving out the clusters' `descriptions` saves time."""
        with self._lock:
            return Report(events=self.events, anomalies=self._counts.flagged, late=self.late)

    @property
    def preprocessing(self) -> Preprocessing | None:
        """The features and scaling of the run that trained this model, if one did."""
        return self._preprocessing

    @preprocessing.setter
    def preprocessing(self, preprocessing: Preprocessing | None) -> None:
        self._set_preprocessing(preprocessing)

    def _set_preprocessing(self, preprocessing: Preprocessing | None) -> None:
        self._preprocessing = preprocessing
        self._takes_values_as_given = not (preprocessing and preprocessing.changes_values)

    # The same under river's names

    def learn_one(self, x: dict[Any, Any]) -> None:
        self.update_one(x)

    def learn_many(self, X: Any) -> None:
        self.update(X)

    def score_one(self, x: dict[Any, Any]) -> float:
        score = float(self.anomaly_scores(batch_of_one(x))[0])
        return 0.0 if math.isnan(score) else score

    @property
    def _supervised(self) -> bool:
        return False

    # An engine's calls. Their rows are read-only, C-contiguous vectors without `_faults`.

    def _learn_vectors(self, rows: Matrix, times: Floats | None, **columns: Any) -> Verdicts:
        """`columns` are any further arguments of the model's `_learn`."""
        with self._lock:
            if not len(rows):
                return self._verdicts(np.empty(0), math.inf)
            if not self._dimensions:
                self._begin(rows.shape[1], self.feature_names)
            if times is None or not self._reads_times:
                times = NO_COLUMN
            return self._learn(rows, times, **columns)

    def _judge_vectors(self, rows: Matrix) -> Verdicts:
        with self._lock:
            if self._is_blank():
                return self._verdicts(np.full(len(rows), math.nan), math.inf)
            return self._judge(rows)

    def _predict_vectors(self, rows: Matrix) -> Ints:
        with self._lock:
            labels = np.full(len(rows), NOISE)
            if not self._is_blank():
                self._predict(rows, labels)
            return labels

    def _nearest_rows(self, rows: Matrix, centre: Floats) -> Ints:
        """The rows in order of distance from `centre`, once the metric has transformed them."""
        width = metrics.embedded_dimensions(self._metric, len(centre))
        points = metrics.embedded(self._metric, np.vstack([centre, rows]), width)
        return np.argsort(np.square(points[1:] - points[0]).sum(axis=1), kind="stable")

    # The steps of a call

    def _checked(self, X: Any) -> tuple[Matrix, Names | None]:
        rows, names = self._as_rows(X)
        for row, reason in self._faults(rows, names).items():
            raise ValueError(f"row {row}: {reason}")
        return rows, names

    def _update(self, rows: Matrix, names: Names | None, times: Any, **columns: Any) -> Verdicts:
        """The rest of `update`, once the rows and any further `columns` have been checked."""
        if not len(rows):
            return self._verdicts(np.empty(0), math.inf)
        times = self._checked_times(times, len(rows))
        self._admit(rows, names)
        return self._in_readings(self._learn(rows, times, **columns))

    def _checked_times(self, times: Any, rows: int) -> Floats:
        if times is not None and self._reads_times and rows:
            return as_seconds(times, rows)
        if self._timed and rows:
            raise ValueError("a window or half-life that is a duration needs each event's time")
        return NO_COLUMN

    def _admit(self, rows: Matrix, names: Names | None) -> None:
        """The first rows fix the features, and the first that have names fix those."""
        if len(rows) and (not self._dimensions or names is not self.feature_names):
            self._begin(rows.shape[1], names)

    @uninterrupted
    def _begin(self, dimensions: int, names: Names | None) -> None:
        if not self._dimensions:
            self._allocate(dimensions)
            self._dimensions = dimensions
        self.feature_names = names
        self._event_bytes = bytearray(8 * dimensions)
        self._event = read_only(np.frombuffer(self._event_bytes))
        self._pack = struct.Struct(f"{dimensions}d").pack_into
        if names:
            self._values_of = itemgetter(*names) if dimensions > 1 else lambda x: (x[names[0]],)

    def _write_event(self, x: Any) -> bool:
        """Put a plain event in `self._event`, without making an array. False for any other."""
        if not (self._pack and self._takes_values_as_given):
            return False
        try:
            if type(x) is dict:
                x = self._values_of(x)
            elif type(x) is np.ndarray:
                x = x.tolist()
            elif type(x) not in (list, tuple):
                return False
            self._pack(self._event_bytes, 0, *x)
        except (KeyError, TypeError, OverflowError, struct.error):
            return False
        return True

    def _verdicts(
        self,
        scores: Floats,
        thresholds: Floats | float,
        *,
        labels: Ints | None = None,
        changes: Sequence[Change] = (),
        expected: Matrix | None = None,
    ) -> Verdicts:
        """Flags the scores above their thresholds. `expected` has each row's normal values."""
        count = len(scores)
        flags = scores > thresholds
        nothing = np.full(self._dimensions or 0, math.nan)
        return Verdicts(
            ids=np.full(count, NONE),
            labels=np.full(count, NOISE) if labels is None else labels,
            scores=scores,
            anomalies=flags,
            thresholds=np.full(count, thresholds, np.float64),
            changes=list(changes),
            explanations=[
                Explanation(NOISE, nothing if expected is None else expected[row])
                for row in np.flatnonzero(flags)
            ],
        )

    def _counted(self, verdicts: Verdicts) -> Verdicts:
        """Give their ids to events that have just been learnt."""
        verdicts.ids = np.arange(self.next_id, self.next_id + len(verdicts))
        self._counts.events += len(verdicts)
        self._counts.flagged += len(verdicts.explanations)
        return verdicts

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

    # Settings and copies

    def settings(self) -> dict[str, Any]:
        """The constructor's arguments as plain values, spelled one way."""
        return {name: _plain(value) for name, value in self._given_settings().items()}

    def clone(
        self, new_params: dict[str, Any] | None = None, include_attributes: bool = False
    ) -> Self:
        """A model with these settings, bar `new_params`, that has learnt nothing.

        With `include_attributes` it is a full copy, whose settings are as fixed as this one's.
        """
        changes = new_params or {}
        if include_attributes:
            twin = copy.copy(self)
            twin.mutate(changes)
            return twin
        if self._arguments is None:
            return type(self)(**copy.deepcopy(self._given_settings() | changes))
        own = {name: one for name, one in changes.items() if name not in self._setting_names}
        call = inspect.signature(type(self)).bind(*self._arguments[0], **self._arguments[1])
        taken = {name: one for name, one in changes.items() if name in call.signature.parameters}
        call.arguments.update(taken)
        subclass: Callable[..., Self] = type(self)
        twin = subclass(*call.args, **call.kwargs, **{n: own[n] for n in own.keys() - taken})
        # The subclass's own arguments may decide the settings.
        settings = (twin if own else self)._given_settings() | changes
        return twin._become(self._kind_class(**{n: settings[n] for n in self._setting_names}))

    def _given_settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._setting_names}

    @property
    def _mutable_attributes(self) -> set[str]:
        """river's name for the settings that may change at any time."""
        return set()

    def __setattr__(self, name: str, value: Any) -> None:
        is_setting = name in self._setting_names or name == "horizon"
        is_fixed = is_setting and name in vars(self) and name not in self._mutable_attributes
        if is_fixed and _plain(getattr(self, name)) != _plain(value) and "_lock" in vars(self):
            raise AttributeError(
                f"{name} is fixed once a model is made. For a new model with other settings, "
                "use model.clone({...})"
            )
        object.__setattr__(self, name, value)

    @uninterrupted
    def _become(self, other: "Model") -> Self:
        """Take over the settings and state of `other`, which must not be used again.

        The class stays, and so do the attributes that a subclass added.
        """
        kept = {"_lock", "_arguments"}
        if other._arguments is not None:
            plain = other._kind_class(**other._given_settings())
            kept |= vars(other.clone()).keys() - vars(plain).keys()
        with self._lock:
            vars(self).update({name: one for name, one in vars(other).items() if name not in kept})
        return self

    # river expects each argument to be kept under its name, which a subclass may not do.

    def __repr__(self) -> str:
        if self._arguments is None and self._setting_names:
            return super().__repr__()
        settings = ", ".join(f"{name}={value!r}" for name, value in self.settings().items())
        return f"{type(self).__name__}({settings})"

    def _get_params(self) -> dict[str, Any]:
        try:
            return super()._get_params()
        except AttributeError:
            return self._given_settings()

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
                **self._export_counts(),
                "learnt": self._dimensions and self._export(),
            }

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Raises `DamagedSnapshotError` if no model can have been in this state."""
        with refusing_damage():
            model = cls(**state["settings"])
            model._restore(state)
        return model

    def _restore(self, state: State) -> None:
        if names := state["feature_names"]:
            self.feature_names = tuple(tuple(n) if isinstance(n, list) else n for n in names)
        self._import_counts(state)
        require([self.next_id, self.events, self._counts.flagged], "a count of events")
        if dimensions := state["dimensions"]:
            self._check_dimensions(dimensions)
            self._begin(dimensions, self.feature_names)
            self._import(state["learnt"])

    def _check_dimensions(self, dimensions: int) -> None:
        require(dimensions, "the number of features", below=MOST_FEATURES + 1)
        fixed = self._dimensions, self.feature_names and len(self.feature_names)
        if any(other and other != dimensions for other in fixed):
            raise ValueError("the numbers of features disagree")
        metrics.check_dimensions(self._metric, dimensions)

    def _export_counts(self) -> State:
        return {"counts": self._counts.export()}

    def _import_counts(self, state: State) -> None:
        self._counts.assign(state["counts"])

    def __reduce__(self) -> tuple[Any, ...]:
        return self._unpickle, (self.to_state(), self._preprocessing, self._arguments)

    @classmethod
    def _unpickle(
        cls, state: State, preprocessing: Preprocessing | None, arguments: Arguments | None
    ) -> "Model":
        # joblib may hand the arrays back as read-only maps of its file.
        model: Model = cls._kind_class.from_state(copy.deepcopy(state))
        model.preprocessing = preprocessing
        return cls(*arguments[0], **arguments[1])._become(model) if arguments else model


def restore_model(state: State) -> Model:
    """A model of whatever kind the state names."""
    with refusing_damage():
        kind = state["kind"]
        found = _class_of(kind)
        # A snapshot may have only one of this library's own packages imported.
        if not found and kind in (one.name for one in pkgutil.iter_modules(models.__path__)):
            importlib.import_module(f"{models.__name__}.{kind}")
            found = _class_of(kind)
    if not found:
        raise UnknownKindError(
            f"the snapshot holds a model of the unknown kind {kind!r}. "
            "If it is your own, import its class first"
        )
    return found.from_state(state)


def _class_of(kind: str, parent: Any = Model) -> type[Model] | None:
    """Among the classes that have been imported, the latest that names this kind."""
    for child in reversed(parent.__subclasses__()):
        if found := child if vars(child).get("kind") == kind else _class_of(kind, child):
            return found
    return None


def _without_names(x: Any) -> Any:
    raise KeyError("the features have no names yet")


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value
