"""What a run says of its own choices, and of a result that an option would improve."""

import logging
from collections.abc import Iterable
from itertools import islice
from typing import Any

import numpy as np

from stream_cluster.common.arrays import Floats
from stream_cluster.engine.context import Context
from stream_cluster.engine.fitting import Fit
from stream_cluster.engine.settings import option_of
from stream_cluster.formats.names import leaves
from stream_cluster.formats.numerals import is_numeral
from stream_cluster.models.threshold import WARM_UP
from stream_cluster.pipeline import Batch, Stage
from stream_cluster.schema import SAMPLE_RECORDS, Events, Key, listed

log = logging.getLogger("stream_cluster")
advice = logging.getLogger("stream_cluster.advice")

_STRIDE = 7  # a prime, so that series which take turns are all met
_FEWEST_RECORDS = 28
_LIVE_EVENTS = 1000
_LABELS_KEPT = 256
_FEWEST_LABELS = 20


class FitNotice(Stage):
    """Says once how the features were scaled, and once which settings were chosen."""

    def __init__(self, context: Context) -> None:
        self._models = context.state.models
        self._said_scale = self._said_settings = (
            self._models.frozen or self._models.is_trained or bool(context.state.tally.records)
        )

    def process(self, batch: Batch) -> Iterable[Batch]:
        if len(batch.events) and not (self._said_scale and self._said_settings):
            own = self._models.by_key.grown.get(batch.events.groups.keys[0])
            if own and own.fit.is_final:
                self._say(own.fit, batch.events.groups.keys[0])
        return (batch,)

    def finish(self) -> None:
        for key, own in islice(self._models.by_key.grown.items(), 1):
            self._say(own.fit, key)

    def _say(self, fit: Fit, key: Key) -> None:
        fitter, scaling = self._models.fitter, fit.scaling
        whose = "" if key is None else f" for the key {key}. Each key has its own"
        if not self._said_scale and not scaling.is_identity:
            logs = [
                name
                for name, unit in zip(fitter.layout.names, scaling.log_units, strict=True)
                if unit
            ]
            steps = [f"took the logarithm of {listed(logs, 8)}"] if logs else []
            steps += ["evened out the features' spreads"] * bool((scaling.spreads != 1).any())
            undo = " --scale none keeps the units." if fitter.schema.scale == "auto" else ""
            log.info("%s", f"Scale {fitter.schema.scale}: {' and '.join(steps)}{whose}.{undo}")
        for name, value in () if self._said_settings else fit.settings.items():
            if name == "metric":
                log.info(f"Words are compared by --metric {value}.")
            else:
                units = "" if scaling.is_identity else ", in scaled units,"
                log.info(
                    "%s", f"Chose {option_of(name)} {value}{units} from the first events{whose}."
                )
        self._said_scale = self._said_settings = True


class MixedSeriesAdvice(Stage):
    """One number in each record may be several series, which a text field tells apart."""

    def __init__(self, context: Context) -> None:
        self._state = context.state
        self._records: list[dict[str, Any]] = []
        self._values: list[float] = []
        self._seen, self._wanted = 0, SAMPLE_RECORDS if context.source.finite else _LIVE_EVENTS
        self._is_done = bool(context.state.tally.records) or context.state.models.is_trained

    def process(self, batch: Batch) -> Iterable[Batch]:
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
            return (batch,)
        chosen = np.arange(
            -self._seen % _STRIDE, min(len(events), self._wanted - self._seen), _STRIDE
        )
        records = events.records.parsed(events.rows[chosen].tolist())
        self._records += [dict(leaves(record or {})) for record in records]
        self._values += events.readings[chosen, 0].tolist()
        self._seen += len(events)
        if self._seen >= self._wanted:
            self.finish()
        return (batch,)

    def finish(self) -> None:
        schema, records, self._records = self._state.schema, self._records, []
        self._is_done = True
        if field := _series_field(records, np.array(self._values), schema.time):
            advice.warning(
                "%s",
                f"{listed([schema.features[0].name])} differs widely from one {listed([field])} to "
                "another. If those are separate series, name that field in --key, or pick one "
                "with --where.",
            )


class ResultAdvice(Stage):
    """At the end, says if models are still in warm-up, or if labels or settings look wrong."""

    def __init__(self, context: Context) -> None:
        self._context, self._models = context, context.state.models
        self._checks_labels = "output" in context.outputs.sinks and not self._models.frozen
        self._checks_labels &= context.source.finite
        self._labelled: list[tuple[Key, Floats, int]] = []  # one of every `_stride` events
        self._seen, self._stride = 0, 1

    def process(self, batch: Batch) -> Iterable[Batch]:
        if self._checks_labels and len(batch.events):
            self._keep_labels(batch.events, batch.verdicts.labels)
        return (batch,)

    def finish(self) -> None:
        models, reports = self._models, self._context.final_reports
        assert reports is not None
        counts = [own.model.events for own in models.by_key.grown.values()]
        counts += models.by_key.young_counts()
        young = [count for count in counts if 0 < count <= WARM_UP]
        if young and not models.frozen and not models.fitter.template.needs.monitors:
            whose = "The model has" if len(counts) == 1 else f"{len(young):,} of the keys have"
            log.info(
                f"{whose} scored no event yet: scores begin after a warm-up of {WARM_UP} events."
            )
        if not self._context.options.running.freeze:
            for own in islice(models.by_key.grown.values(), 1):
                if text := own.model.advice(list(reports.measured.values())):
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
                stale.append(own.model.predict_vectors(vectors)[0] != label)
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
