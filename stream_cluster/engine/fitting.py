"""What must be measured before a model can learn well: its scaling, and perhaps its eps."""

from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np

from stream_cluster.common.arrays import Ints, Matrix
from stream_cluster.common.places import place_order
from stream_cluster.common.spans import Span
from stream_cluster.engine.inputs import Inputs
from stream_cluster.engine.warm_up import MOST_BYTES
from stream_cluster.features.extraction import Faults
from stream_cluster.features.preprocessor import Preprocessor
from stream_cluster.features.scaling import FEWEST_EVENTS, Scaling, fit_scaling
from stream_cluster.models.base import Model
from stream_cluster.models.protocols import Tunable
from stream_cluster.models.validation import read_only
from stream_cluster.pipeline.columns import layout_of
from stream_cluster.schema import Schema

_PLAIN_DISTANCES = ("euclidean", "manhattan", "chebyshev")
_ANGLES = ("cosine", "correlation")

_SCALED_AT = (16, 100, 500)  # events. The last is the end of a model's warm-up.
_TUNED_AT = (2000, 10_000)  # as eps also depends on how many events the window holds
_AT_FIRST = (1, 2, 4, 8)
_MOST_RECORDS = 2_000_000
_MOST_VALUES = 50_000_000
_UNSETTLED = 2  # events, by whose end the clock has dealt with a wrong first time


class Fit(NamedTuple):
    scaling: Scaling
    settings: dict[str, Any]  # in which the model differs from the one that the user gave
    is_final: bool

    def to_json(self) -> list[Any]:
        return [self.scaling.to_array().tolist(), self.settings, self.is_final]

    @classmethod
    def from_json(cls, stored: list[Any]) -> Self:
        return cls(Scaling.from_array(stored[0]), *stored[1:])


class Fitter:
    """Makes the models of one schema from a blank `template`."""

    def __init__(self, template: Model, schema: Schema) -> None:
        self.template, self.schema, self.layout = template, schema, layout_of(schema)
        settings, features = template.settings(), schema.features
        is_vectors = schema.encoding == "vectors"
        is_words = is_vectors and all(feature.kind == "words" for feature in features)
        self._implied = (
            {"metric": "cosine"} if is_words and settings["metric"] == "euclidean" else {}
        )
        metric = (settings | self._implied).get("metric", "euclidean")
        units_matter = (
            not is_vectors
            or len(features) == 1
            or (len(features) == 2 and place_order([*self.layout.names, ""]) is not None)
            or metric not in _PLAIN_DISTANCES
            or isinstance(settings.get("eps"), Real)
            or isinstance(settings.get("init"), list)
        )
        self._scale = "none" if schema.scale == "auto" and units_matter else schema.scale
        self._is_angular = metric in _ANGLES
        self.has_gaps = is_vectors and (
            schema.is_derived or (schema.incomplete == "fill" and len(features) > 1)
        )
        has_logs = is_vectors and any(feature.log for feature in features)
        self.needs_scaling = self._scale != "none" or self.has_gaps or has_logs

    def faults(self, schema: Schema) -> Faults:
        """The check of rows that a model of this template would make under another schema."""
        return self.template.clone(Fitter(self.template, schema)._implied)._faults

    def first_fit(self) -> Fit:
        """For a model that has seen nothing."""
        is_final = not (self.needs_scaling or self.template._needs_tuning)
        return Fit(Scaling.unscaled(self.layout), self._implied, is_final)

    @cached_property
    def fit_counts(self) -> list[int]:
        """The counts of events at which a model that could not read ahead is fitted again."""
        counts = [*_SCALED_AT] if self.needs_scaling else []
        if self._scale in ("standard", "robust"):
            counts += _AT_FIRST
        if self.template._needs_tuning:
            most = most_events(self.template.horizon, 1)
            counts += [min(count, most) for count in (*_AT_FIRST, *_SCALED_AT, *_TUNED_AT)]
        return sorted({min(count, MOST_BYTES // (8 * self.layout.width)) for count in counts})

    def fits_due(self, known: int, readings: Matrix) -> list[int]:
        """The counts that call for a fit, as these readings follow `known` others."""
        counts = self.fit_counts
        if self.has_gaps and known < 2 * FEWEST_EVENTS:  # A gap cannot wait for a typical value.
            gaps = np.isnan(readings[: 2 * FEWEST_EVENTS - known]).any(axis=1)
            counts = sorted({*counts, *(known + 1 + np.flatnonzero(gaps)).tolist()})
        return [count for count in counts if known < count <= known + len(readings)]

    def fit(self, inputs: Inputs, scaled_by: int = _SCALED_AT[-1]) -> Fit:
        """From a stream's first events, of which the first `scaled_by` give the scaling."""
        fit, sample = self.first_fit(), inputs.part(0, scaled_by)
        readings = sample.readings if sample.deletes is None else sample.readings[~sample.deletes]
        if self.needs_scaling and len(readings):
            fit = fit._replace(scaling=fit_scaling(readings, self.layout, self._scale))
        if self.template._needs_tuning:
            stored = inputs.readings[_first_window(self.template.horizon, inputs)]
            if len(stored) < 2:  # Any setting suits one point, and it takes two to choose one.
                stored = np.ones((2, self.layout.width)) + np.eye(1, self.layout.width)
            blank = self.template.clone(self._implied)
            assert isinstance(blank, Tunable)
            before, tuned = blank.settings(), blank._tuned(self.vectors(stored, fit.scaling))
            chosen = {
                name: value for name, value in tuned.settings().items() if value != before[name]
            }
            fit = fit._replace(settings=fit.settings | chosen)
        return fit

    def has_seen_enough(self, inputs: Inputs) -> bool:
        """Whether later events could not change a fit."""
        count = len(inputs.readings)
        is_scaled = count >= _SCALED_AT[-1] or not self.needs_scaling
        is_full = events_within(self.template.horizon, inputs) < count
        return is_scaled and (is_full or not self.template._needs_tuning)

    def model(self, fit: Fit) -> Model:
        model = self.template.clone(fit.settings)
        self.attach(model, fit.scaling)
        return model

    @cached_property
    def categorical(self) -> tuple[int, ...]:
        return tuple(index for index, one in enumerate(self.layout.columns) if one.kind == "code")

    def columns_from(self, before: "Fitter") -> list[int | None]:
        """For each of its columns, that of the same feature among the other's, if it has one."""
        starts = {
            (feature.term, feature.length): span.start
            for feature, span in zip(before.schema.features, before.layout.spans, strict=True)
        }
        columns: list[int | None] = []
        for feature, span in zip(self.schema.features, self.layout.spans, strict=True):
            start, width = starts.get((feature.term, feature.length)), span.stop - span.start
            columns += [None] * width if start is None else range(start, start + width)
        return columns

    def attach(self, model: Model, scaling: Scaling) -> None:
        if not model.next_id:
            model.feature_names = self.layout.names
            if self.schema.encoding == "codes":
                model.categorical = self.categorical
        model.preprocessing = Preprocessor(self.schema, scaling)

    def vectors(self, readings: Matrix, scaling: Scaling) -> Matrix:
        """As a model's `_learn_vectors` takes them."""
        vectors = readings
        may_have_gaps = self.has_gaps or self.schema.entity  # An erased entity leaves some.
        if may_have_gaps and np.isnan(readings).any():
            vectors = scaling.filled(readings)
        vectors = scaling.to_vectors(vectors)
        if self._is_angular and (vectors is not readings or self.schema.is_derived):
            # Filling, scaling or an empty bucket may leave a row with no direction. Any will do.
            vectors, is_level = vectors.copy(), (vectors == vectors[:, :1]).all(axis=1)
            vectors[is_level, 0] += 1e-9 * np.where(vectors[is_level, 0], vectors[is_level, 0], 1)
        return vectors if not vectors.flags.writeable else read_only(vectors)


# The points that a window will hold when it is first full. DBSCAN's eps depends on them.


def most_events(window: Span | None, width: int) -> int:
    """How many events to look at, at the most."""
    counted = int(window.length) if window and not window.timed else _MOST_RECORDS
    return min(counted, _MOST_RECORDS, _MOST_VALUES // width)


def events_within(window: Span | None, inputs: Inputs) -> int:
    """How many of a stream's first events come before any has left the window."""
    count = min(len(inputs.readings), most_events(window, inputs.readings.shape[1]))
    if not (window and window.timed and count > _UNSETTLED and inputs.times is not None):
        return count
    times = np.maximum.accumulate(inputs.times[_UNSETTLED:count])
    return _UNSETTLED + int(np.searchsorted(times, times[0] + window.length))


def _first_window(window: Span | None, inputs: Inputs) -> Ints:
    """The indices of the events that are stored by then: of an entity, only its last."""
    count = events_within(window, inputs)
    if inputs.entities is None:
        return np.arange(count)
    lasts = np.sort(list({name: at for at, name in enumerate(inputs.entities[:count])}.values()))
    return lasts if inputs.deletes is None else lasts[~inputs.deletes[lasts]]
