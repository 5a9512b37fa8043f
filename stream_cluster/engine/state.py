"""All that a snapshot holds."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import numpy as np

from stream_cluster.engine.fitting import Fit
from stream_cluster.engine.key_model import KeyModel
from stream_cluster.engine.logs import Logs
from stream_cluster.engine.reports import LazyReports, Reports, Tally
from stream_cluster.engine.stages.examples import Examples
from stream_cluster.engine.stages.models import Models
from stream_cluster.errors import UsageError
from stream_cluster.features.extraction import Extractor
from stream_cluster.features.preprocessor import Preprocessor
from stream_cluster.features.scaling import Scaling
from stream_cluster.formats.names import TEXT_FIELD, positional_names
from stream_cluster.models.base import Model, restore_model
from stream_cluster.models.results import Report
from stream_cluster.models.stored import refusing_damage
from stream_cluster.pipeline.columns import layout_of
from stream_cluster.schema import Feature, Key, Schema
from stream_cluster.sinks import SinkPosition
from stream_cluster.snapshot import State
from stream_cluster.sources import Position

_MOST_KEYS_MEASURED = 10_000  # With more, a young key's report is made only if it is looked up.


@dataclass
class ResumePoint:
    """What ties a state to one command, with its input and outputs."""

    asked: dict[str, Any]  # the settings that may not change, as they were first given
    alert_rate: float | None  # as last asked for
    source: Position
    first_position: Position | None  # while the first pass of `--two-pass` lasts
    sinks: dict[str, SinkPosition] = field(default_factory=dict)
    learnt: int | None = None  # the records that the first pass read, once it is over


@dataclass
class RunState:
    schema: Schema
    models: Models
    tally: Tally = field(default_factory=Tally)
    examples: Examples = field(default_factory=Examples)
    resume_point: ResumePoint | None = None  # None for a saved model or a merged state
    stages: dict[str, State] = field(default_factory=dict)  # what each other stage last saved
    is_provisional: bool = False  # whether a live source's next records may change the schema
    inferred_from: int = 0  # records
    _extractor: Extractor | None = None

    @property
    def extractor(self) -> Extractor:
        if self._extractor is None or self._extractor.schema is not self.schema:
            self._extractor = Extractor(self.schema, self.models.fitter.faults(self.schema))
        return self._extractor

    @property
    def is_learning_pass(self) -> bool:
        """Whether this is the first pass of `--two-pass`."""
        return self.resume_point is not None and self.resume_point.first_position is not None

    def reports(self, keys: Iterable[Key] | None = None, *, descriptions: bool = True) -> Reports:
        """Of all keys, or of those among `keys` that have a model. Descriptions take time."""
        known, young = self.models.by_key, dict(self.models.by_key.young if keys is None else {})
        # A bad record may have no key, so every key's report has the stream's count of them.
        counts = {"rejected": self.tally.rejected}
        if self.schema.every:
            counts["late"] = self.tally.late
        times: dict[Key, float | None] = {}
        fitters, usual = dict(known.fitters if young else {}), known.usual

        def report_of(key: Key) -> Report:
            own = known.built(young[key], fitters.get(key, usual)) if key in young else known[key]
            times[key] = own.time
            return own.report(counts, descriptions=descriptions)

        chosen: Iterable[Key] = known if len(known) <= _MOST_KEYS_MEASURED else known.grown
        chosen = chosen if keys is None else filter(known.__contains__, set(keys))
        measured = {key: report_of(key) for key in sorted(chosen, key=str)}
        measured = self.examples.described(measured, self.models) if descriptions else measured
        tally = replace(self.tally)
        by_key: Mapping[Key, Report] = measured
        if young and len(known) > _MOST_KEYS_MEASURED:
            events = sum(known.young_counts().values())
            by_key = LazyReports(measured, young, events, report_of)
        reports = Reports(by_key, tally, self.schema, times, has_clusters=self.models.has_clusters)
        return replace(reports, patterns=self.models.logs.patterns()) if descriptions else reports

    def model_of(self, key: Key) -> Model:
        """For a user to hold. Its own reports then have what the run knows beside it."""
        own = self.models.by_key[key]
        if key is not None and not own.fitter.layout.width:  # It has had no value yet.
            return self.models.model
        learnt = own.model.next_id

        def completed(report: Report) -> Report:
            if own.totals and own.model.next_id == learnt:
                report = own.totals.applied_to(report, descriptions=True)
            return self.examples.described({key: report}, self.models)[key]

        if isinstance(own.model.preprocessing, Preprocessor):
            own.model.preprocessing.describe = completed
        return own.model

    def snapshot(self, *, lazily: bool = False) -> State:
        """If `lazily`, it is fit only to be written, once, while the stream goes on."""
        return {
            "models": self.models.snapshot(lazily=lazily),
            "schema": self.schema.to_json(),
            "tally": asdict(self.tally),
            "examples": self.examples.snapshot(),
            "resume_point": self.resume_point and dict(vars(self.resume_point)),
            "stages": dict(self.stages),
            "provisional": [self.is_provisional, self.inferred_from],
        }

    @classmethod
    def restored(cls, saved: State, like: Model | None = None) -> Self:
        """Also takes what `Model.save` wrote. Models of the kind of `like` get its class."""

        def revive(state: State) -> Model:
            model = restore_model(state)
            return (
                like.clone()._become(model)
                if like and type(like) is not type(model) and like.kind == model.kind
                else model
            )

        if not isinstance(saved, dict) or not saved.keys() & {"model", "models"}:
            raise UsageError("that snapshot holds no model")
        with refusing_damage():
            tally = Tally(**saved.get("tally", {}))
            if "model" in saved:
                model = revive(saved["model"])
                if saved.get("preprocessing"):
                    model.preprocessing = Preprocessor.restored(saved["preprocessing"])
                return replace(cls.of_model(model), tally=tally)
            schema, point = Schema.from_json(saved["schema"]), saved["resume_point"]
            models = Models.restored(saved["models"], schema, revive)
            examples, stages = Examples(saved["examples"]), saved["stages"]
            point = ResumePoint(**point) if point else None
            return cls(schema, models, tally, examples, point, stages, *saved["provisional"])

    @classmethod
    def of_model(cls, model: Model) -> Self:
        """Around a model that has learnt on its own, or in another run."""
        report, preprocessing = model.report(), model.preprocessing
        if isinstance(preprocessing, Preprocessor):
            schema, scaling = replace(preprocessing.schema, key=()), preprocessing.scaling
        else:
            schema = _schema_of(model)
            scaling = Scaling.unscaled(layout_of(schema))
            if clusters := [one for one in report.clusters if one.size and one.center]:
                centres, sizes = zip(*((one.center, one.size) for one in clusters), strict=True)
                scaling = replace(scaling, typical=np.average(centres, axis=0, weights=sizes))
        models = Models(model.clone(), schema)
        models.usual_fit, models.is_trained = Fit(scaling, {}, is_final=True), True
        if isinstance(preprocessing, Preprocessor):
            models.logs = Logs(preprocessing.logs())
        models.by_key[None] = KeyModel(
            models.fitter, models.usual_fit, model, report.events, report.anomalies
        )
        return cls(schema, models)


def _schema_of(model: Model) -> Schema:
    """The features of a model that learnt without an engine."""
    if model.needs.encoding == "text" and model._dimensions == 1:
        name = str(model.feature_names[0]) if model.feature_names else TEXT_FIELD
        return Schema(features=(Feature(name, "words"),), encoding="text")
    lengths: dict[str, int | None] = {}
    for name in map(
        str, model.feature_names or positional_names(model.to_state()["dimensions"] or 0)
    ):
        array, is_element = re.sub(r"\[\d+\]$", "", name), name.endswith("]")
        if is_element and name == f"{array}[{lengths.get(array, 0)}]":
            lengths[array] = (lengths.get(array) or 0) + 1
        else:
            lengths[name] = None
    features = tuple(Feature(name, length=length) for name, length in lengths.items())
    return Schema(features=features, incomplete="fill", encoding=model.needs.encoding)
