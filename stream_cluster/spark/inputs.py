"""From a DataFrame's columns to a model's rows: Spark selects them, and a worker reads them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from pyspark.sql import Column, DataFrame, functions, types

from stream_cluster import snapshot
from stream_cluster.common.arrays import Flags, Floats, Matrix
from stream_cluster.errors import UsageError
from stream_cluster.models.base import Model

Names = str | Sequence[str]

_TIME = "time"
_CLOCK_TYPES = (types.TimestampType, types.TimestampNTZType, types.DateType)
_NUMBER_TYPES = (types.NumericType, types.BooleanType, types.StringType)


class Rows(NamedTuple):
    """The rows of a batch that the model can take, and why it cannot take the others."""

    X: Matrix
    times: Floats | None
    accepted: Flags
    reasons: dict[int, str]


@dataclass(frozen=True)
class Inputs:
    """Which columns a model reads."""

    features: tuple[str, ...]
    time: str | None

    @classmethod
    def of(cls, model: Model, features: Names, time: str | None) -> Self:
        names = as_names(features)
        if not names or len(set(names)) < len(names):
            raise UsageError(f"features must name one or more columns, each once, not {names}")
        if model.feature_names and set(model.feature_names) != set(names):
            raise UsageError(f"the model's features are {model.feature_names}, not {names}")
        if model.settings().get("eps") == "auto":
            raise UsageError('eps="auto" cannot read ahead on Spark: use suggest_eps on a sample')
        is_timed = model.horizon is not None and model.horizon.timed
        if is_timed and time is None:
            raise UsageError("a window or half-life that is a duration needs a `time` column")
        return cls(tuple(map(str, model.feature_names or names)), time if is_timed else None)

    def columns(self, events: DataFrame) -> list[Column]:
        """Doubles, under names of their own. What is not a number becomes null."""
        columns = [_number(events, name).alias(f"x{i}") for i, name in enumerate(self.features)]
        return (
            columns if self.time is None else [*columns, _seconds(events, self.time).alias(_TIME)]
        )

    def rows(self, batch: Any, model: Model) -> Rows:
        """Read those columns from a pandas frame or an Arrow batch."""
        X = np.column_stack([np.asarray(batch[f"x{i}"]) for i in range(len(self.features))])
        times = None if self.time is None else np.asarray(batch[_TIME])
        reasons = model.bad_rows(X)
        for row in reasons:
            if not (usable := np.isfinite(X[row])).all():
                reasons[row] = f"{self.features[usable.argmin()]} is missing or not a finite number"
        if times is not None:
            untimed = np.flatnonzero(~np.isfinite(times)).tolist()
            reasons |= dict.fromkeys(untimed, f"{self.time} is missing or not a time")
        accepted = np.ones(len(X), np.bool_)
        accepted[list(reasons)] = False
        return Rows(X[accepted], None if times is None else times[accepted], accepted, reasons)

    def first_state(self, model: Model) -> snapshot.State:
        """What `model` knows now, tied to these features."""
        return model.to_state() | {"feature_names": list(self.features)}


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


def check_unchanged(saved: snapshot.State, wanted: snapshot.State, where: str) -> None:
    """Refuse to carry on from a model that was made differently. Only the alert rate may change."""
    before, now = ({**s["settings"], "features": s["feature_names"]} for s in (saved, wanted))
    if saved["kind"] != wanted["kind"]:
        raise UsageError(f"{where} holds a {saved['kind']} model, not a {wanted['kind']} one")
    for name, value in now.items():
        if name != "alert_rate" and before[name] != value:
            raise UsageError(f"{where} holds a model with {name}={before[name]!r}, not {value!r}")


def _number(events: DataFrame, name: str) -> Column:
    if not isinstance(kind := type_of(events, name), _NUMBER_TYPES):
        raise UsageError(f"{name} must be a column of numbers, not of {kind.simpleString()}")
    return functions.col(name).try_cast("double")


def _seconds(events: DataFrame, name: str) -> Column:
    if (micros := microseconds(events, name)) is not None:
        return micros / 1e6
    if isinstance(type_of(events, name), types.StringType):
        raise UsageError(f"{name} is text: make it a timestamp first, with to_timestamp")
    return _number(events, name)
