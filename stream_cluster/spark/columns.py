"""The columns that a model's features come from, and the schema that they lead to."""

import copy
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import polars as pl
from pyspark.sql import Column, DataFrame, functions, types

from stream_cluster.engine.reconciling import model_settings, reconcile, reconcile_fields
from stream_cluster.engine.settings import check_options, runs_on_time
from stream_cluster.engine.stages.models import Models
from stream_cluster.engine.state import RunState
from stream_cluster.errors import UsageError
from stream_cluster.formats.frames import FrameRecords
from stream_cluster.formats.records import Records
from stream_cluster.models.base import Model
from stream_cluster.options import Fields, Options
from stream_cluster.schema import Sample, Schema
from stream_cluster.schema.inference import Inference
from stream_cluster.schema.schema import Request

Names = str | Sequence[str]

_TERM = re.compile(r"\w+\s*\(\s*(.*?)\s*\)|(.+)\[\d+\]")
_FEWEST_TO_SHARE = 3  # columns, for which one array is cheaper
_CLOCK_TYPES = (types.TimestampType, types.TimestampNTZType, types.DateType)
_NUMBER_TYPES = (types.NumericType, types.BooleanType)
_OTHER_TYPES = (types.StringType, types.ArrayType, types.StructType)


class Selection:
    """The columns to hand to Python, each once, since every value that crosses costs."""

    def __init__(self, events: DataFrame) -> None:
        self.events = events
        self._columns: dict[str, Column] = {}
        self._aliases: dict[str, str] = {}  # by expression

    def add(self, column: Column, alias: str | None = None) -> str:
        """Returns the name that it will have."""
        alias = alias or self._aliases.get(str(column), f"column{len(self._columns)}")
        self._aliases[str(column)], self._columns[alias] = alias, column.alias(alias)
        return alias

    def rows(self) -> DataFrame:
        return self.events.select(*self._columns.values())


@dataclass(frozen=True)
class FeatureColumns:
    """What executors need to read a model's features. It holds nothing of Spark's."""

    request: Request
    aliases: dict[str, str]  # from each field to its name in a `Selection`
    doubles: tuple[str, ...]  # the fields that share one array there
    are_numbers: bool

    @classmethod
    def of(cls, model: Model, features: Names, time: str | None, **options: object) -> Self:
        terms = as_names(features)
        if not terms or len(set(terms)) < len(terms):
            raise UsageError(f"features must name one or more columns, each once, not {terms}")
        fields = Fields(features=terms, **options)  # type: ignore[arg-type]
        check_options(model, Options(fields=fields))
        if runs_on_time(model, Options()) and time is None:
            raise UsageError("a window or half-life that is a duration needs a `time` column")
        uses_time = model.needs.finds_time or has_rates(terms) or fields.forget_keys_after
        if time and (uses_time or runs_on_time(model, Options())):
            fields = replace(fields, time=time, time_format="s")
        # A verdict has no column in which to say that a value was filled in.
        needs = replace(model.needs, takes_gaps=model.needs.encoding == "codes")
        places = model.settings().get("metric") == "haversine"
        return cls(Request(fields, needs, places=places), {}, (), are_numbers=False)

    def found_in(self, selection: Selection) -> Self:
        """With the columns that the terms name, which are added to the selection."""
        fields, events = self.request.fields, selection.events
        names = dict.fromkeys(_column_of(term, events.columns) for term in fields.features)
        kinds = {name: type_of(events, name) for name in names if name}
        columns = {name: _feature(name, kind) for name, kind in kinds.items()}
        if fields.time:
            columns[fields.time] = _seconds(events, fields.time)
        are_numbers = all(isinstance(kind, _NUMBER_TYPES) for kind in kinds.values())
        # For each row, Spark measures every column of the batch so far, so columns cost most.
        doubles = [name for name, kind in kinds.items() if isinstance(kind, types.DoubleType)]
        if len(doubles) < _FEWEST_TO_SHARE:
            doubles = []
        doubles = [name for name in doubles if name != fields.time]
        shared = functions.array(*(columns[name] for name in doubles))
        aliases = {n: selection.add(shared if n in doubles else own) for n, own in columns.items()}
        return replace(self, aliases=aliases, doubles=tuple(doubles), are_numbers=are_numbers)

    def records(self, rows: Any) -> Records:
        """From a frame or an Arrow table of the selection."""
        columns = {name: rows[own] for name, own in self.aliases.items()}
        if self.doubles:
            values = pl.Series(columns[self.doubles[0]]).explode().to_numpy()
            columns |= zip(self.doubles, values.reshape(-1, len(self.doubles)).T, strict=True)
        return FrameRecords(pl.DataFrame(columns))

    def schema_by_types(self) -> Schema | None:
        """None if only the values can tell, as for text and arrays."""
        if not self.are_numbers:
            return None
        ones = FrameRecords(pl.DataFrame(dict.fromkeys(self.aliases, 1.0)))
        schema = Inference(self.request, Sample([ones])).schema
        return None if any(feature.is_text for feature in schema.features) else schema

    def trained_state(self, model: Model) -> RunState | None:
        """Around a copy of a model whose features are fixed already."""
        if not (model.next_id or model.feature_names):
            return None
        model = copy.deepcopy(model)
        if not model.feature_names:
            model.feature_names = tuple(self.request.fields.features)
        state = RunState.of_model(model)
        self.carry_on(state, model, "the model")
        return state

    def carry_on(self, state: RunState, model: Model, origin: str) -> None:
        """Refuse a state that was made differently, and give it the settings that may change."""
        fields, schema, stored = self.request.fields, state.schema, state.models.fitter.template
        if stored.kind != model.kind:
            raise UsageError(f"{origin} holds a {stored.kind} model, not a {model.kind} one")
        if schema.every:
            raise UsageError(f"{origin} has learnt buckets, which Spark does not make")
        subclass = {"model": type(model).__name__}
        conflicts = reconcile(model_settings(stored), model_settings(model), subclass).conflicts
        conflicts += reconcile_fields(schema, fields, "scale", "features").conflicts
        for name, before, now in conflicts:
            raise UsageError(f"{origin} was made with {name}={before!r}, not {now!r}")
        state.schema = Schema(
            features=schema.features,
            scale=schema.scale,
            incomplete=fields.incomplete or ("fill" if self.request.needs.takes_gaps else "reject"),
            encoding=schema.encoding,
            time=(fields.time,) if fields.time else (),
            time_format=fields.time_format,
            missing=schema.missing,
        )
        state.models.use_schema(state.schema)
        for name in model._mutable_attributes:
            state.models.change(name, getattr(model, name))


def blank_state(model: Model, schema: Schema) -> RunState:
    return RunState(schema, Models(model.clone(), schema))


def has_rates(terms: Sequence[str]) -> bool:
    return any(re.search(r"\brate\s*\(", term) for term in terms)


def as_names(names: Names) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def type_of(events: DataFrame, name: str) -> types.DataType:
    return events.select(name).schema[0].dataType


def microseconds(events: DataFrame, name: str) -> Column | None:
    """A column of timestamps or dates since 1970, those without a zone taken as UTC."""
    kind = type_of(events, name)
    if not isinstance(kind, _CLOCK_TYPES):
        return None
    if isinstance(kind, types.TimestampType):
        return functions.unix_micros(name)
    # Going through text keeps the session's time zone, with its repeated hour, out of it.
    text = functions.col(name).cast("timestamp_ntz").cast("string")
    return functions.unix_micros(functions.concat(text, functions.lit("Z")).cast("timestamp"))


def _column_of(term: str, columns: Sequence[str] = ()) -> str:
    """A column that is really named like a term wins."""
    while term not in columns and (match := _TERM.fullmatch(term)):
        term = match[1] or match[2] or ""
    return term


def _feature(name: str, kind: types.DataType) -> Column:
    if isinstance(kind, types.DecimalType):
        return functions.col(name).cast("double")
    if not isinstance(kind, _NUMBER_TYPES + _OTHER_TYPES):
        raise UsageError(f"{name} must be a column of numbers or text, not {kind.simpleString()}")
    return functions.col(name)


def _seconds(events: DataFrame, name: str) -> Column:
    if (micros := microseconds(events, name)) is not None:
        return micros / 1e6
    if not isinstance(kind := type_of(events, name), types.NumericType):
        raise UsageError(
            f"{name} is {kind.simpleString()}: make it a timestamp first, with to_timestamp"
        )
    return functions.col(name).cast("double")
