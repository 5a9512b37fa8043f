"""`--mute`: the events that page nobody."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from stream_cluster.common.arrays import Flags
from stream_cluster.formats.names import leaves
from stream_cluster.options.conditions import Condition
from stream_cluster.pipeline import Line
from stream_cluster.schema import Key, Schema
from stream_cluster.schema.conditions import matches
from stream_cluster.sinks import to_json

_KEY_PART = re.compile(r"(?:^|,)((?:\\.|[^,\\])*)", re.DOTALL)


def muted(records: Sequence[Line | None], conditions: Sequence[Condition]) -> Flags:
    """The records that meet any of the conditions. One that lacks the field meets none."""
    flat = [dict(leaves(record or {})) for record in records]
    found = np.zeros(len(flat), np.bool_)
    for condition in conditions:
        values = (_as_text(record.get(condition.field)) for record in flat)
        texts = pl.Series(condition.field, values, pl.String)
        found |= matches({condition.field: texts}, [condition]) & texts.is_not_null().to_numpy()
    return found


def fields_of_key(schema: Schema, key: Key) -> Line:
    """All that is known of a key's record when none has come."""
    if key is None or len(schema.key) == 1:
        return {} if key is None else {schema.key[0]: key}
    parts = (re.sub(r"\\(.)", r"\1", part) for part in _KEY_PART.findall(key))
    return dict(zip(schema.key, parts, strict=False))


def _as_text(value: object) -> str | None:
    return value if value is None or isinstance(value, str) else to_json(value).decode().strip('"')
