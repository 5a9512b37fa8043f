"""`--profile`: what fields that were not clustered are like in each cluster."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from stream_cluster.common.arrays import Ints
from stream_cluster.formats.numerals import Mark, read_numbers
from stream_cluster.models.results import Profile
from stream_cluster.schema.decoder import NO_READING, missing_numbers

_COMMONEST = 3
_NUMERIC_SHARE = 0.9


def profiles(
    fields: pl.DataFrame, labels: Ints, missing: Sequence[str]
) -> tuple[Profile, dict[int, Profile]]:
    """Of all these events, and of each label's. The fields come as text."""
    columns = [_typed(texts, missing) for texts in fields]
    members = pl.DataFrame({"label": labels}).with_row_index().group_by("label").agg("index")
    by_label = {
        label: {values.name: _summary(values.gather(rows)) for values in columns}
        for label, rows in members.iter_rows()
    }
    return {values.name: _summary(values) for values in columns}, by_label


def _typed(texts: pl.Series, missing: Sequence[str]) -> pl.Series:
    """As numbers if nearly all are, and with null for each gap."""
    is_gap = texts.str.strip_chars().str.to_lowercase().is_in(list(NO_READING)) | texts.is_in(
        missing
    )
    numbers = read_numbers(texts, None, Mark.EITHER)[:, 0]
    is_number = np.isfinite(numbers)
    if is_number.any() and is_number.sum() >= _NUMERIC_SHARE * int((~is_gap).sum()):
        is_number &= ~np.isin(numbers, missing_numbers(missing))
        return pl.Series(texts.name, np.where(is_number, numbers, np.nan), nan_to_null=True)
    return texts.set(is_gap.fill_null(False), None)


def _summary(values: pl.Series) -> dict[str, Any]:
    """`count` is of the values that the figures are taken from."""
    values = values.drop_nulls().alias("value")
    if values.dtype.is_numeric():
        return {"count": len(values), "mean": values.mean(), "median": values.median()}
    counts = values.value_counts().sort("count", "value", descending=[True, False]).head(_COMMONEST)
    shares = {value: count / len(values) for value, count in counts.iter_rows()}
    return {"count": len(values), "commonest": shares}
