"""Holding what is asked for against what a state, a saved model or a recording has stored."""

import inspect
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import orjson

from stream_cluster.common.spans import Span, spell_span
from stream_cluster.engine.settings import span_of
from stream_cluster.errors import UsageError
from stream_cluster.models.base import Model
from stream_cluster.options import Fields, Options, spelled
from stream_cluster.schema import Schema
from stream_cluster.schema.inference import name_parts

Settings = dict[str, Any]  # by the name of the option or argument, as JSON would hold them

# Changing one of these would change what the stored events mean, or the shape of the lines.
_FIXED_FIELDS = (
    *("features", "ignore", "time", "time_format", "key", "keep", "describe", "profile"),
    *("where", "missing", "incomplete", "scale"),
)
_OPTION_OF_SETTING = {"n_clusters": "-k", "random_state": "--seed", "model": "the model"}


class Conflict(NamedTuple):
    name: str
    stored: Any
    asked: Any

    def as_stored(self) -> str:
        return f"{option_of(self.name)} {_shown(self.stored)}"


class Reconciled(NamedTuple):
    taken: Settings  # the stored values of those that were left open
    conflicts: list[Conflict]

    def refuse_conflicts(self, origin: object) -> None:
        for conflict in self.conflicts:
            raise UsageError(
                f"{origin} was made with {conflict.as_stored()}, not {_shown(conflict.asked)}. "
                "Give the same settings, or begin afresh in another folder"
            )


def reconcile(stored: Settings, asked: Settings, unasked: Settings | None = None) -> Reconciled:
    """A setting is left open if `asked` lacks it, or has the value that `unasked` has for it."""
    taken, conflicts = {}, []
    for name, value in stored.items():
        if name not in asked or (name, asked[name]) in (unasked or {}).items():
            taken[name] = value
        elif asked[name] != value:
            conflicts.append(Conflict(name, value, asked[name]))
    return Reconciled(taken, conflicts)


def reconcile_fields(schema: Schema, fields: Fields, *names: str) -> Reconciled:
    """For these of the options that led to a schema."""
    stored = {
        "features": schema.terms,
        "scale": schema.scale,
        "every": spell_span(Span(schema.every, timed=True)) if schema.every else None,
        "time": ",".join(schema.time) or None,
        "time_format": schema.time_format,
        "key": schema.key,
        "keep": schema.keep,
        "describe": schema.describe,
        "profile": schema.profile,
        "missing": schema.missing,
        "incomplete": schema.incomplete,
    }
    if _names_features(fields, schema):
        fields = replace(fields, features=())
    chosen = _as_stored({name: stored[name] for name in names})
    return reconcile(chosen, _field_settings(fields), _field_settings(Fields()))


def fixed_settings(model: Model, options: Options) -> Settings:
    """Those that a state is tied to."""
    others = {"sort": options.reading.sort, "two_pass": options.running.two_pass}
    return model_settings(model) | _field_settings(options.fields) | vars(options.entities) | others


def model_settings(model: Model, *, mutable: bool = False) -> Settings:
    """Those that cannot change once it has begun to learn, or with `mutable` all."""
    settings = {"model": type(model).__name__} | model.settings()
    left_out = set() if mutable else model._mutable_attributes  # river's name for them
    return _as_stored({name: value for name, value in settings.items() if name not in left_out})


def default_settings(model: Model) -> Settings:
    """The defaults of its constructors."""
    parameters = (
        parameter
        for kind in reversed(type(model).__mro__)
        if issubclass(kind, Model)
        for parameter in inspect.signature(kind).parameters.values()
    )
    return {one.name: one.default for one in parameters if one.default is not one.empty}


def option_of(setting: str) -> str:
    """A model's setting, or an option, as the command line spells it."""
    return _OPTION_OF_SETTING.get(setting, spelled(setting))


def _field_settings(fields: Fields) -> Settings:
    settings = {name: getattr(fields, name) for name in _FIXED_FIELDS}
    return _as_stored(settings | {"every": spell_span(span_of(fields.every))})


def _names_features(fields: Fields, schema: Schema) -> bool:
    """Whether `--features` names just these, each by its term, its field or an object above it."""
    asked, spellings = _bare(fields.features), []
    for feature in schema.features:
        path = feature.field.split(".")
        fields_above = [".".join(path[: depth + 1]) for depth in range(len(path))]
        spellings.append(_bare([feature.term, *fields_above]))
    return all(asked & own for own in spellings) and asked <= set().union(*spellings)


def _bare(names: Sequence[str]) -> set[str]:
    return {part.replace(" ", "") for part in name_parts(names)}


def _as_stored(settings: Settings) -> Settings:
    stored: Settings = orjson.loads(orjson.dumps(settings, repr, orjson.OPT_SERIALIZE_NUMPY))
    return stored


def _shown(value: object) -> str:
    if isinstance(value, list):
        return ",".join(map(str, value)) or "left out"
    if isinstance(value, bool):
        return "on" if value else "off"
    return "left out" if value is None else str(value)
