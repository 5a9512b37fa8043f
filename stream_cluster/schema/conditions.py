"""Testing conditions on the fields of a batch."""

import operator
from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from stream_cluster.common.arrays import Flags
from stream_cluster.errors import UsageError
from stream_cluster.formats.numerals import Mark, is_numeral, read_numbers
from stream_cluster.options.conditions import Condition
from stream_cluster.schema.times import ISO_FORMAT, read_times

COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def matches(texts: Mapping[str, pl.Series], conditions: Sequence[Condition]) -> Flags:
    """The rows that meet all the conditions. Several values for one field's `=` are a choice."""
    results: dict[object, Flags] = {}
    for index, condition in enumerate(conditions):
        group = condition.field if condition.operator == "=" else index
        results[group] = results.get(group, False) | _meets(texts[condition.field], condition)
    return np.array(np.logical_and.reduce(list(results.values())))


def check_condition(condition: Condition, option: str) -> None:
    try:
        _meets(pl.Series([""]), condition)
    except pl.exceptions.PolarsError as error:
        cause = next(line for line in reversed(str(error).splitlines()) if "error" in line.lower())
        raise UsageError(
            f"{option}: {condition.value!r} is no regular expression ({cause.strip()})"
        ) from None


def canonical(text: pl.Series) -> pl.Series:
    """1.0 is 1 and 2.50 is 2.5, with no trip through floats, which would confuse long ids."""
    return text.str.replace(r"^([+-]?\d+)(?:\.0*|(\.\d*[1-9])0+)$", "${1}${2}")


def _meets(text: pl.Series, condition: Condition) -> Flags:
    _, sign, value = condition
    if sign in COMPARISONS:
        both = pl.concat([pl.Series(text.name, [value]), text])
        numbers = read_numbers(both, None, Mark.EITHER)[:, 0]
        numbers = read_times(both, ISO_FORMAT) if np.isnan(numbers[0]) else numbers
        return np.asarray(COMPARISONS[sign](numbers[1:], numbers[0]))
    text = text.fill_null("")
    if sign == "~":
        return text.str.contains(value).to_numpy()
    if value.lower() in ("true", "false"):
        equal = text.str.to_lowercase() == value.lower()
    elif is_numeral(value):
        equal = canonical(text) == canonical(pl.Series([value]))[0]
    else:
        equal = text == value
    return (equal if sign == "=" else ~equal).to_numpy()
