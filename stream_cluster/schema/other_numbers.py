"""Which numbers a schema reads by name, where a model follows every number that comes.

Only the first records decide, as many as a pipe waits for. So a file gives what a pipe would.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from stream_cluster.common.arrays import Flags, Floats
from stream_cluster.formats.names import folded
from stream_cluster.formats.numerals import Mark, is_numeral, read_numbers
from stream_cluster.schema.decoder import NO_READING
from stream_cluster.schema.kinds import number_kind
from stream_cluster.schema.metrics import has_series
from stream_cluster.schema.sample import PROVISIONAL_RECORDS, Sample
from stream_cluster.schema.schema import Feature, Schema


def with_other_numbers(
    schema: Schema,
    left_out: Mapping[str, str],
    sample: Sample,
    among: Flags,
    taken: Collection[str],
) -> tuple[Schema, dict[str, str]]:
    """With only the features that most records have; and the fields that stay left out.

    Any other field is judged when it first holds a number. `taken` are those that options use.
    """
    chosen = schema.features
    values = sample.inspect(among & (np.cumsum(among) <= PROVISIONAL_RECORDS))
    count = max(map(len, values.values()), default=0)
    by_field = {feature.field: feature for feature in chosen}
    features, rare, unwatched, left_out = [], [], set(taken), dict(left_out)
    is_of_series = has_series(sample)
    for name in dict.fromkeys([*by_field, *values] if schema.every else [*values, *by_field]):
        given = [value for value in values.get(name, ()) if not _is_gap(value)]
        numbers = list(filter(_is_number, given))
        feature, is_usual = by_field.get(name), 2 * len(numbers) >= count
        # Only a plain number can be found without being asked for.
        if feature and (is_usual or feature != Feature(name)):
            features.append(feature)
        elif is_usual and left_out.get(name) == "often empty":
            features.append(schema.other_feature(name))
        elif is_usual or 2 * len(numbers) < len(given):
            unwatched.add(name)
        elif numbers and not is_of_series and (kind := number_kind(name, _as_floats(numbers))):
            unwatched.add(name)
            left_out[name] = kind
        elif numbers:
            rare.append(name)
    schema = replace(schema, unwatched=tuple(sorted(unwatched)))
    # A schema needs a feature. The first by name is where it would be among the others.
    spare = sorted(name for name in rare if not schema.is_unwatched(name))[:1]
    schema = replace(schema, features=tuple(features or map(Feature, spare)) or chosen[:1])
    return schema, {name: why for name, why in left_out.items() if schema.is_unwatched(name)}


def with_their_objects(fields: Iterable[str]) -> set[str]:
    """As `Schema.unwatched` has the fields that an option names."""
    return {field.strip() + end for field in fields for end in ("", ".")}


def is_within(field: str, named: Iterable[str]) -> bool:
    return any(f"{folded(field)}.".startswith(f"{folded(name)}.") for name in named)


def _is_gap(value: Any) -> bool:
    """A switch counts as one, since some formats give it as a number and others do not."""
    if isinstance(value, str):
        return value.strip().lower() in NO_READING
    return value is None or isinstance(value, bool)


def _is_number(value: Any) -> bool:
    return is_numeral(value) if isinstance(value, str) else type(value) in (int, float)


def _as_floats(numbers: list[Any]) -> Floats:
    floats = read_numbers(pl.Series(list(map(str, numbers))), None, Mark.EITHER)[:, 0]
    return np.nan_to_num(floats, nan=0.5)  # Only a decimal mark can be in doubt.
