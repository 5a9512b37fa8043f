"""Checking that a model, the options and a stored state agree."""

import inspect
from collections.abc import Mapping
from typing import Any

import orjson

from stream_cluster.common.spans import Span, parse_span, spell_span
from stream_cluster.errors import UsageError
from stream_cluster.models.base import Model
from stream_cluster.models.protocols import StoresPoints
from stream_cluster.options import Options, spelled
from stream_cluster.options.conditions import parse_condition
from stream_cluster.schema.conditions import check_condition
from stream_cluster.sources import Source

# Changing one of these would change what the stored events mean, or the shape of the lines.
_FIXED_FIELDS = (
    *("features", "ignore", "time", "time_format", "key", "keep", "describe"),
    *("where", "missing", "incomplete", "scale"),
)
_OPTION_OF_SETTING = {"n_clusters": "-k", "random_state": "--seed", "model": "the model"}
_UNITS_ARE_MEANING = ("haversine", "kl")


def option_of(setting: str) -> str:
    """A model's setting, or an option, as the command line spells it."""
    return _OPTION_OF_SETTING.get(setting, spelled(setting))


def model_settings(model: Model) -> dict[str, Any]:
    """Those that cannot change once it has begun to learn."""
    settings = {"model": type(model).__name__} | model.settings()
    may_change = model._mutable_attributes  # river's name for them
    return _as_stored({name: value for name, value in settings.items() if name not in may_change})


def default_settings(model: Model) -> dict[str, Any]:
    """The defaults of its constructors. A setting that equals one was not asked for."""
    parameters = (
        parameter
        for kind in reversed(type(model).__mro__)
        if issubclass(kind, Model)
        for parameter in inspect.signature(kind).parameters.values()
    )
    return {one.name: one.default for one in parameters if one.default is not one.empty}


def verdict_settings(model: Model) -> dict[str, Any]:
    """Those that a replay must repeat. Starting centres are not worth a recording's space."""
    settings = {"model": type(model).__name__} | _as_stored(model.settings())
    return {name: value for name, value in settings.items() if name not in ("init", "random_state")}


def replay_warning(recorded: Mapping[str, Any], model: Model) -> str | None:
    """If `model` is of the recorded kind, but would not give the recorded verdicts."""
    given = verdict_settings(model)
    others = [
        f"{option_of(name)} {_shown(value)}"
        for name, value in recorded.items()
        if value != given.get(name)
    ]
    if not others or recorded.get("model") != given["model"]:
        return None
    return f"The live run had {', '.join(others)}. This one has not, so its verdicts may differ."


def fixed_settings(model: Model, options: Options) -> dict[str, Any]:
    fixed = {name: getattr(options.fields, name) for name in _FIXED_FIELDS}
    fixed |= vars(options.entities) | {"every": spell_span(span_of(options.fields.every))}
    fixed |= {"sort": options.reading.sort, "two_pass": options.running.two_pass}
    return model_settings(model) | _as_stored(fixed)


def refuse_changes(
    asked: Mapping[str, Any], stored: Mapping[str, Any], also: Mapping[str, Any], origin: object
) -> None:
    """Each setting asked for must be the stored one, or the one in `also`."""
    for name, value in asked.items():
        if value != stored.get(name) and (name not in also or value != also[name]):
            raise UsageError(
                f"{origin} was made with {option_of(name)} {_shown(stored.get(name))}, not "
                f"{_shown(value)}. Give the same settings, or begin afresh in another folder"
            )


def check_options(model: Model, options: Options) -> None:
    """Refuse what can be refused before any record is read."""
    fields, metric = options.fields, model.settings().get("metric")
    if options.entities.entity and not isinstance(model, StoresPoints):
        raise UsageError("--entity is for DBSCAN: no other model can take an event back")
    if options.entities.entity and fields.every:
        raise UsageError("--entity moves the point of one record, so it cannot go with --every")
    if fields.scale in ("standard", "robust"):
        if metric in _UNITS_ARE_MEANING:
            raise UsageError(f"--metric {metric} needs the values as they are: leave out --scale")
        if model.needs.encoding != "vectors":
            raise UsageError("this model takes its features as they are: leave out --scale")
    if fields.incomplete == "fill" and metric == "haversine":
        raise UsageError("half of a place cannot be filled in: leave out --incomplete")
    if model.needs.monitors and options.running.alert_rate is not None:
        raise UsageError("this model has no --alert-rate: --sensitivity makes it flag more or less")
    for option, texts in (("--where", fields.where), ("--mute", options.alerts.mute)):
        for text in texts:
            check_condition(parse_condition(text, option), option)


def check_source(source: Source, options: Options) -> None:
    if options.running.two_pass and not (source.rewindable and source.finite):
        raise UsageError("--two-pass reads its input twice, so it needs a file or --until-end")


def check_times_and_keys(model: Model, options: Options, *, has_time: bool, has_key: bool) -> None:
    """Refuse options that need a field which the run does not have."""
    needs_time = {
        "--every": options.fields.every,
        "a window or half-life given as a duration": runs_on_time(model, options),
        "--speed": options.reading.speed,
        "--max-gap": options.fields.max_gap,
    }
    for what, given in needs_time.items():
        if given and not has_time:
            raise UsageError(f"{what} needs --time, to name the field with each event's time")
    if options.fields.forget_keys_after and not has_key:
        raise UsageError("--forget-keys-after needs --key")


def runs_on_time(model: Model, options: Options) -> bool:
    return bool(model.horizon and model.horizon.timed) and not options.running.freeze


def span_of(value: Any) -> Span | None:
    """Of an option, which has been checked."""
    return None if value is None else parse_span(value, "the option")


def _as_stored(settings: dict[str, Any]) -> dict[str, Any]:
    stored: dict[str, Any] = orjson.loads(orjson.dumps(settings, repr, orjson.OPT_SERIALIZE_NUMPY))
    return stored


def _shown(value: object) -> str:
    if isinstance(value, list):
        return ",".join(map(str, value)) or "left out"
    if isinstance(value, bool):
        return "on" if value else "off"
    return "left out" if value is None else str(value)
