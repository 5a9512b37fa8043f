"""What a run says of its own choices, and of a result that an option would improve."""

import logging
from itertools import islice
from typing import Any

import numpy as np

from stream_cluster.common.arrays import Floats
from stream_cluster.engine.fitting import Fit
from stream_cluster.engine.observer import Observer
from stream_cluster.engine.reconciling import option_of
from stream_cluster.engine.reports import Reports
from stream_cluster.engine.state import RunState
from stream_cluster.formats.names import leaves
from stream_cluster.formats.numerals import is_numeral
from stream_cluster.models.threshold import WARM_UP
from stream_cluster.options import Options
from stream_cluster.pipeline import Batch
from stream_cluster.schema import SAMPLE_RECORDS, Events, Key, listed

log = logging.getLogger("stream_cluster")
advice = logging.getLogger("stream_cluster.advice")

_STRIDE = 7  # a prime, so that series which take turns are all met
_FEWEST_RECORDS = 28
_LIVE_EVENTS = 1000
_LABELS_KEPT = 256
_FEWEST_LABELS = 20


def advisers(state: RunState, options: Options, *, is_finite: bool) -> list[Observer]:
    observers: list[Observer] = [ResultAdvice(state, options, is_finite=is_finite)]
    if state.tally.records or state.models.is_trained:  # The choices were an earlier run's.
        return observers
    sampled = SAMPLE_RECORDS if is_finite else _LIVE_EVENTS
    return [FitNotice(state), MixedSeriesAdvice(state, sampled), *observers]


class FitNotice(Observer):
    """Says once how the features were scaled, and once which settings were chosen."""

    def __init__(self, state: RunState) -> None:
        self._models, self._is_said = state.models, False

    def judged(self, batch: Batch) -> None:
        if not self._is_said:
            own = self._models.by_key.grown.get(batch.events.groups.keys[0])
            if own and own.fit.is_final:
                self._say(own.fit, batch.events.groups.keys[0])

    def reported(self, reports: Reports, *, final: bool) -> None:
        if final and not self._is_said:
            for key, own in islice(self._models.by_key.grown.items(), 1):
                self._say(own.fit, key)

    def _say(self, fit: Fit, key: Key) -> None:
        fitter, scaling = self._models.fitter, fit.scaling
        whose = "" if key is None else f" for the key {key}. Each key has its own"
        if not scaling.is_identity:
            logs = [
                name
                for name, unit in zip(fitter.layout.names, scaling.log_units, strict=True)
                if unit
            ]
            steps = [f"took the logarithm of {listed(logs, 8)}"] if logs else []
            if (scaling.spreads != 1).any():
                steps.append("evened out the features' spreads")
            undo = " --scale none keeps the units." if fitter.schema.scale == "auto" else ""
            log.info("%s", f"Scale {fitter.schema.scale}: {' and '.join(steps)}{whose}.{undo}")
        for name, value in fit.settings.items():
            if name == "metric":
                log.info(f"Words are compared by --metric {value}.")
            else:
                units = "" if scaling.is_identity else ", in scaled units,"
                log.info(
                    "%s", f"Chose {option_of(name)} {value}{units} from the first events{whose}."
                )
        self._is_said = True


class MixedSeriesAdvice(Observer):
    """One number in each record may be several series, which a text field tells apart."""

    def __init__(self, state: RunState, wanted: int) -> None:
        self._state = state
        self._records: list[dict[str, Any]] = []
        self._values: list[float] = []
        self._seen, self._wanted = 0, wanted
        self._is_done = False

    def judged(self, batch: Batch) -> None:
        schema, events = batch.schema, batch.events
        numbers = [one for one in schema.features if one.kind == "number"]
        is_lone = len(numbers) == 1 and numbers[0] == schema.features[0] and not numbers[0].length
        if (
            self._is_done
            or not len(events)
            or not is_lone
            or schema.key
            or schema.where
            or schema.every
        ):
            return
        chosen = np.arange(
            -self._seen % _STRIDE, min(len(events), self._wanted - self._seen), _STRIDE
        )
        records = events.records.parsed(events.rows[chosen].tolist())
        self._records += [dict(leaves(record or {})) for record in records]
        self._values += events.readings[chosen, 0].tolist()
        self._seen += len(events)
        if self._seen >= self._wanted:
            self._advise()

    def reported(self, reports: Reports, *, final: bool) -> None:
        if final:
            self._advise()

    def _advise(self) -> None:
        schema, records, self._records = self._state.schema, self._records, []
        self._is_done = True
        if field := _series_field(records, np.array(self._values), schema.time):
            advice.warning(
                "%s",
                f"{listed([schema.features[0].name])} differs widely from one {listed([field])} to "
                "another. If those are separate series, name that field in --key, or pick one "
                "with --where.",
            )


class ResultAdvice(Observer):
    """At the end, says if models are still in warm-up, or if labels or settings look wrong."""

    def __init__(self, state: RunState, options: Options, *, is_finite: bool) -> None:
        self._models, self._is_frozen = state.models, options.running.freeze
        self._checks_labels = is_finite and options.writing.output is not None
        self._labelled: list[tuple[Key, Floats, int]] = []  # one of every `_stride` events
        self._seen, self._stride = 0, 1

    def judged(self, batch: Batch) -> None:
        if self._checks_labels and not self._models.frozen:
            self._keep_labels(batch.events, batch.verdicts.labels)

    def reported(self, reports: Reports, *, final: bool) -> None:
        if not final:
            return
        models = self._models
        counts = [own.model.events for own in models.by_key.grown.values()]
        counts += models.by_key.young_counts()
        young = [count for count in counts if 0 < count <= WARM_UP]
        if young and not models.frozen and not models.fitter.template.needs.monitors:
            whose = "The model has" if len(counts) == 1 else f"{len(young):,} of the keys have"
            log.info(
                f"{whose} scored no event yet: scores begin after a warm-up of {WARM_UP} events."
            )
        if not self._is_frozen:
            for own in islice(models.by_key.grown.values(), 1):
                if text := own.model._advice(list(reports.measured.values())):
                    log.warning("%s", text)
        if (share := self._share_of_stale_labels()) > 0.5:
            advice.warning(
                f"About {share:.0%} of the labels in --output, which were given on arrival, do not "
                "match the final clusters. --two-pass labels every event with the final ones."
            )

    def _keep_labels(self, events: Events, labels: np.ndarray) -> None:
        while self._seen + len(events) > 2 * _LABELS_KEPT * self._stride:
            self._labelled, self._stride = self._labelled[::2], 2 * self._stride
        for index in range(-self._seen % self._stride, len(events), self._stride):
            key = None if events.keys is None else events.keys[index]
            self._labelled.append((key, events.readings[index].copy(), labels[index]))
        self._seen += len(events)

    def _share_of_stale_labels(self) -> float:
        """Where the model has forgotten nothing, so that the final clusters are of all events."""
        models, stale = self._models, list[bool]()
        horizon, schema = models.fitter.template.horizon, models.fitter.schema
        if (
            schema.encoding != "vectors"
            or schema.entity
            or (horizon and (horizon.timed or horizon.length < self._seen))
        ):
            return 0.0
        for key, readings, label in self._labelled:
            if own := models.by_key.get(key):
                vectors = models.fitter.vectors(readings[None], own.fit.scaling)
                stale.append(own.model._predict_vectors(vectors)[0] != label)
        return float(np.mean(stale)) if len(stale) >= _FEWEST_LABELS else 0.0


def _series_field(
    records: list[dict[str, Any]], values: Floats, time_fields: tuple[str, ...]
) -> str | None:
    """A text field with few values, and no time, that explains most of the order of `values`."""
    if len(records) < _FEWEST_RECORDS:
        return None
    ranks = np.searchsorted(np.sort(values), values)
    offsets, explained = ranks - ranks.mean(), {}
    for name, first in records[0].items():
        if isinstance(first, str) and not is_numeral(first) and name not in time_fields:
            texts, groups = np.unique(
                [str(one.get(name))[:200] for one in records], return_inverse=True
            )
            if len(texts) <= len(records) / 5:
                explained[name] = (np.bincount(groups, offsets) ** 2 / np.bincount(groups)).sum()
    best = max(explained, key=explained.__getitem__, default=None)
    return best if best and explained[best] > offsets @ offsets / 2 else None
