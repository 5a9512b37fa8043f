"""Checking that a model, the options and a stored state agree."""

from collections.abc import Mapping
from typing import Any

import orjson

from stream_cluster.common.spans import Span, parse_span
from stream_cluster.errors import UsageError
from stream_cluster.models.base import Model
from stream_cluster.models.dbscan import IncrementalDBSCAN
from stream_cluster.options import Options, spelled
from stream_cluster.schema import Survey
from stream_cluster.sources import Source

# Changing one of these would change what the stored events mean, or the shape of the lines.
_FIXED_FIELDS = ("features", "ignore", "time", "time_format", "key", "keep", "where", "missing")
_OPTION_OF_SETTING = {"n_clusters": "-k", "random_state": "--seed", "model": "the model"}


def option_of(setting: str) -> str:
    """A model's setting, or an option, as the command line spells it."""
    return _OPTION_OF_SETTING.get(setting, spelled(setting))


def model_settings(model: Model) -> dict[str, Any]:
    """Those that cannot change once it has begun to learn."""
    settings = {"model": type(model).__name__} | model.settings()
    del settings["alert_rate"]
    return _as_stored(settings)


def verdict_settings(model: Model) -> dict[str, Any]:
    """Those that a replay must repeat. Starting centres are not worth a recording's space."""
    settings = model_settings(model) | {"alert_rate": model.alert_rate}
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
    fixed = {name: getattr(options.fields, name) for name in (*_FIXED_FIELDS, "scale")}
    fixed |= vars(options.entities)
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
    fields, metric = options.fields, model.settings()["metric"]
    if options.entities.entity and not isinstance(model, IncrementalDBSCAN):
        raise UsageError("--entity is for DBSCAN: k-means cannot take an event back")
    if fields.scale != "none" and not is_scalable(model):
        raise UsageError(f"--metric {metric} needs the values as they are: leave out --scale")
    gap = span_of(fields.max_gap, "max_gap")
    if gap and not gap.timed:
        raise UsageError(f"--max-gap must be a duration such as 2h or 30d, not {fields.max_gap}")
    span_of(fields.forget_keys_after, "forget_keys_after")


def check_source(source: Source, options: Options) -> None:
    if options.running.two_pass and not (source.rewindable and source.finite):
        raise UsageError("--two-pass reads its input twice, so it needs a file or --until-end")


def check_survey(model: Model, options: Options, survey: Survey) -> None:
    """Refuse options that need a field which the survey does not have."""
    needs_time = {
        "a window or half-life given as a duration": runs_on_time(model, options),
        "--speed": options.reading.speed,
        "--max-gap": options.fields.max_gap,
    }
    for what, given in needs_time.items():
        if given and not survey.time:
            raise UsageError(f"{what} needs --time, to name the field with each event's time")
    if options.fields.forget_keys_after and not survey.key:
        raise UsageError("--forget-keys-after needs --key")


def is_scalable(model: Model) -> bool:
    return model.settings()["metric"] not in ("haversine", "kl")


def runs_on_time(model: Model, options: Options) -> bool:
    return bool(model.horizon and model.horizon.timed) and not options.running.freeze


def span_of(value: Any, option: str) -> Span | None:
    return None if value is None else parse_span(value, spelled(option))


def _as_stored(settings: dict[str, Any]) -> dict[str, Any]:
    stored: dict[str, Any] = orjson.loads(orjson.dumps(settings, option=orjson.OPT_SERIALIZE_NUMPY))
    return stored


def _shown(value: object) -> str:
    if isinstance(value, list):
        return ",".join(map(str, value)) or "left out"
    if isinstance(value, bool):
        return "on" if value else "off"
    return "left out" if value is None else str(value)
