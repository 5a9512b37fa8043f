"""Checking that a model, the options and a source can go together."""

from typing import Any

from stream_cluster.alerts.muting import Mutes
from stream_cluster.common.spans import Span, parse_span
from stream_cluster.errors import UsageError
from stream_cluster.models.base import Model
from stream_cluster.models.clusterer import Clusterer
from stream_cluster.models.protocols import StoresPoints
from stream_cluster.options import Options, spelled
from stream_cluster.options.conditions import parse_conditions
from stream_cluster.schema import Schema
from stream_cluster.schema.conditions import check_condition
from stream_cluster.sources import Source

_UNITS_ARE_MEANING = ("haversine", "kl")


def check_options(model: Model, options: Options) -> None:
    """Refuse what can be refused before any record is read."""
    fields, metric = options.fields, model.settings().get("metric")
    if options.entities.entity and not isinstance(model, StoresPoints):
        raise UsageError("--entity is for a model that stores its points, as DBSCAN does")
    if fields.profile and not isinstance(model, Clusterer):
        raise UsageError("--profile describes clusters, and this model has none")
    if options.entities.entity and fields.every:
        raise UsageError("--entity moves the point of one record, so it cannot go with --every")
    if fields.every and model.needs.encoding == "text":
        raise UsageError("this model clusters each text, so it cannot go with --every")
    if fields.scale in ("standard", "robust"):
        if metric in _UNITS_ARE_MEANING:
            raise UsageError(f"--metric {metric} needs the values as they are: leave out --scale")
        if model.needs.encoding != "vectors":
            raise UsageError("this model takes its features as they are: leave out --scale")
    if fields.incomplete == "fill" and metric == "haversine":
        raise UsageError("half of a place cannot be filled in: leave out --incomplete")
    if options.running.alert_rate is not None and "alert_rate" not in model._mutable_attributes:
        instead = " or ".join(map(spelled, sorted(model._mutable_attributes)))
        hint = f": {instead} makes it flag more or less" if instead else ""
        raise UsageError(f"this model has no --alert-rate{hint}")
    for text in fields.where:
        for condition in parse_conditions(text, "--where"):
            check_condition(condition, "--where")
    Mutes(options.alerts.mute)


def check_source(source: Source, options: Options) -> None:
    if options.running.two_pass and not (source.rewindable and source.finite):
        raise UsageError("--two-pass reads its input twice, so it needs a file or --until-end")


def check_schema(schema: Schema, model: Model, options: Options) -> None:
    """Refuse options that need a field which the run does not have."""
    if schema.entity and not isinstance(model, StoresPoints):
        raise UsageError("this recording has entities, so it needs a model that stores its points")
    needs_time = {
        "--every": options.fields.every,
        "a window or half-life given as a duration": runs_on_time(model, options),
        "--speed": options.reading.speed,
        "--max-gap": options.fields.max_gap,
    }
    for what, given in needs_time.items():
        if given and not schema.time:
            raise UsageError(f"{what} needs --time, to name the field with each event's time")
    if options.fields.forget_keys_after and not schema.key:
        raise UsageError("--forget-keys-after needs --key")


def runs_on_time(model: Model, options: Options) -> bool:
    return bool(model.horizon and model.horizon.timed) and not options.running.freeze


def span_of(value: Any) -> Span | None:
    """Of an option, which has been checked."""
    return None if value is None else parse_span(value, "the option")
