"""What a run says of its own choices, and of a result that an option would improve."""

import logging
from itertools import islice

import numpy as np

from stream_cluster.engine.fitting import Fit
from stream_cluster.engine.observer import Observer
from stream_cluster.engine.reconciling import option_of
from stream_cluster.engine.reports import Reports
from stream_cluster.engine.reservoir import Reservoir
from stream_cluster.engine.state import RunState
from stream_cluster.formats.numerals import is_numeral
from stream_cluster.options import Options
from stream_cluster.pipeline import Batch
from stream_cluster.schema import Key, name_list
from stream_cluster.schema.inference import Inference

log = logging.getLogger("stream_cluster")
advice = logging.getLogger("stream_cluster.advice")

_FEWEST_RECORDS = 100
_FEWEST_READINGS = 20  # of the average series
_LABELS_KEPT, _MOST_VALUES = 256, 500_000
_FEWEST_LABELS = 20


class FitNotice(Observer):
    """Says once how the features were scaled, and once which settings were chosen."""

    def __init__(self, state: RunState) -> None:
        self._models = state.models
        self._is_said = bool(state.tally.records) or state.models.is_trained  # by an earlier run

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
            steps = [f"took the logarithm of {name_list(logs, 8)}"] if logs else []
            if (scaling.spreads != 1).any():
                steps.append("evened out the features' spreads")
            undo = " --scale none keeps the units." if fitter.schema.scale == "auto" else ""
            log.info("%s", f"Scale {fitter.schema.scale}: {' and '.join(steps)}{whose}.{undo}")
        for name, value in fit.settings.items():
            if name == "metric":
                log.info(
                    f"Words are compared by --metric {value}. For log lines the command patterns "
                    "does better, and for people's texts, topics."
                )
            else:
                units = "" if scaling.is_identity else ", in scaled units,"
                log.info(
                    "%s", f"Chose {option_of(name)} {value}{units} from the first events{whose}."
                )
        self._is_said = True


class ResultAdvice(Observer):
    """At the end, says if models are still in warm-up, or if labels or settings look wrong."""

    def __init__(self, state: RunState, options: Options, *, is_finite: bool) -> None:
        self._models, self._is_frozen = state.models, options.running.freeze
        self._checks_labels = is_finite and options.writing.output is not None
        self._checks_labels &= state.schema.encoding == "vectors"
        self._labelled = Reservoir(_LABELS_KEPT, _MOST_VALUES)

    def judged(self, batch: Batch) -> None:
        if self._checks_labels and not self._models.frozen:
            self._labelled.add(batch.events, batch.verdicts.labels)

    def reported(self, reports: Reports, *, final: bool) -> None:
        if not final:
            return
        models, warm_up = self._models, self._models.fitter.template.warm_up
        counts = [own.model.events for own in models.by_key.grown.values()]
        counts += models.by_key.young_counts().values()
        young = [count for count in counts if 0 < count <= warm_up]
        if young and not models.frozen and not models.fitter.template.needs.monitors:
            whose = "The model has" if len(counts) == 1 else f"{len(young):,} of the keys have"
            log.info(
                f"{whose} scored no event yet: scores begin after a warm-up of {warm_up} events."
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

    def _share_of_stale_labels(self) -> float:
        """Where the model has forgotten nothing, so that the final clusters are of all events."""
        models, stale = self._models, list[bool]()
        horizon, schema = models.fitter.template.horizon, models.fitter.schema
        if not self._labelled.seen or schema.entity:
            return 0.0
        if horizon and (horizon.timed or horizon.length < self._labelled.seen):
            return 0.0
        events, readings = self._labelled.events()
        for key, label, row in zip(events["key"], events["cluster"], readings, strict=True):
            if own := models.by_key.get(key):
                stale.append(own.model._predict_vectors(own.vectors(row[None]))[0] != label)
        return float(np.mean(stale)) if len(stale) >= _FEWEST_LABELS else 0.0


def advise(inference: Inference) -> None:
    """Say what is doubtful about a schema, once it is final."""
    inference.warn()
    schema = inference.schema
    numbers = [one for one in schema.features if one.kind == "number"]
    is_lone = numbers == [schema.features[0]] and not numbers[0].length
    if (
        is_lone
        and not (schema.key or schema.where or schema.every)
        and (field := _series_field(inference))
    ):
        advice.warning(
            "%s",
            f"{name_list([numbers[0].name])} differs widely from one {name_list([field])} to "
            "another. If those are separate series, name that field in --key, or pick one with "
            "--where.",
        )


def _series_field(inference: Inference) -> str | None:
    """A text field with few values that explains most of the order of the first feature's."""
    parts, sample = [part.events for part in inference.decoded], inference.sample
    values = np.concatenate([events.readings[:, 0] for events in parts])
    if np.isfinite(values).sum() < _FEWEST_RECORDS:
        return None
    firsts = np.cumsum([0, *map(len, sample.batches)])
    rows = np.concatenate(
        [first + events.rows for first, events in zip(firsts, parts, strict=False)]
    )
    rows, values = rows[~np.isnan(values)], values[~np.isnan(values)]
    ranks = np.searchsorted(np.sort(values), values)
    offsets, explained = ranks - ranks.mean(), {}
    for name, (first, *_) in sample.values.items():
        if isinstance(first, str) and not is_numeral(first) and name not in inference.schema.time:
            groups = sample.texts(name)[rows].fill_null("").rank("dense").to_numpy() - 1
            if groups.max() < len(values) / _FEWEST_READINGS:
                explained[name] = (np.bincount(groups, offsets) ** 2 / np.bincount(groups)).sum()
    best = max(explained, key=explained.__getitem__, default=None)
    return best if best and explained[best] > offsets @ offsets / 2 else None
