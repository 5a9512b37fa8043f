"""Where each feature lies in a row of readings, and how its values are shown."""

from bisect import bisect_right
from collections import Counter
from functools import lru_cache
from itertools import accumulate, pairwise, starmap
from typing import Any

import numpy as np

from stream_cluster.common.arrays import Floats, Ints, Matrix
from stream_cluster.common.places import place_order
from stream_cluster.models.descriptions import Column
from stream_cluster.schema import Events, Feature, Schema

WORD_COLUMNS = 256
SPARE_COLUMNS = 16  # of a category, for the values that have none of their own

_FEATURES_EXPLAINED = 3


class Layout:
    """A number takes a column, an array one for each element, and text a block of them."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        counts = Counter(feature.name for feature in schema.features)
        self.labels = [one.name if counts[one.name] == 1 else one.term for one in schema.features]
        blocks = list(map(self._columns_of, schema.features, self.labels))
        self.columns = [column for block in blocks for column in block]
        self.names = tuple(column.name for column in self.columns)
        self.column_of = {name: column for column, name in enumerate(self.names)}
        self.spans = list(starmap(slice, pairwise([0, *accumulate(map(len, blocks))])))
        self.width = len(self.columns)
        # An explanation names one element of an array, but a text feature as a whole.
        self._parts = [
            (feature, label, part)
            for feature, label, span in zip(schema.features, self.labels, self.spans, strict=True)
            for part in ([span] if feature.kind != "number" else _single_columns(span))
        ]
        self._starts = [part.start for _, _, part in self._parts]
        self._longitude = (place_order(self.names) or (None, None))[1]

    def feature_at(self, column: int) -> tuple[Feature, str]:
        """The feature that has this column, and its label."""
        feature, label, _ = self._parts[bisect_right(self._starts, column) - 1]
        return feature, label

    def explain(
        self, readings: Floats, expected: Floats, gaps: Floats, texts: dict[str, Any] | None = None
    ) -> list[dict[str, Any]]:
        """The features that lie furthest from what was expected. `texts` are the event's own."""
        gaps = np.abs(np.nan_to_num(gaps))
        squares = np.add.reduceat((gaps / (gaps.max() or 1)) ** 2, self._starts)
        shares = squares / (squares.sum() or 1)
        if (column := self._longitude) is not None and abs(readings[column]) <= 180 < abs(
            expected[column]
        ):
            expected = expected.copy()  # It was taken the short way, across the date line.
            expected[column] -= np.copysign(360, expected[column])
        lines = []
        for index in np.argsort(-shares, kind="stable")[:_FEATURES_EXPLAINED].tolist():
            feature, label, part = self._parts[index]
            is_text = feature.kind != "number"
            own = texts.get(feature.field) if texts and is_text else None
            lines.append(
                {
                    "name": label if is_text else self.names[part.start],
                    "value": own or self.shown(feature, readings[part]),
                    "expected": self.shown(feature, expected[part]),
                    "share": round(float(shares[index]), 4),
                }
            )
        return lines

    def shown(self, feature: Feature, block: Floats) -> float | str | None:
        """A number, or a category's commonest value. None if there is no telling."""
        if np.isnan(block[0]):
            return None
        if feature.kind == "number":
            return float(block[0])
        shares = block[: len(feature.values)]
        return feature.values[shares.argmax()] if len(shares) and shares.max() > 0 else None

    def _columns_of(self, feature: Feature, label: str) -> list[Column]:
        if feature.kind == "number":
            elements = [f"{label}[{index}]" for index in range(feature.length or 0)]
            is_embedding = self.schema.encoding == "text"  # whose numbers mean nothing singly
            return [
                Column(name, "code" if is_embedding else "number") for name in elements or [label]
            ]
        if self.schema.encoding != "vectors":
            return [Column(label, "code")]
        codes = WORD_COLUMNS if feature.kind == "words" else SPARE_COLUMNS
        own = [Column(f"{label}={value}", "value") for value in feature.values]
        return own + [Column(f"{label}#{index}", "code") for index in range(codes)]


@lru_cache(maxsize=16)
def layout_of(schema: Schema) -> Layout:
    return Layout(schema)


def layout_at(schema: Schema, events: Events, index: int) -> Layout:
    """The columns that this event was judged by, which its explanation follows."""
    return layout_of(schema) if events.layouts is None else events.layouts[index]


def own_readings(schema: Schema, events: Events, rows: Ints) -> tuple[Layout, Matrix]:
    """Of some events of one key, in the columns that the last of them was judged by."""
    layout = layout_at(schema, events, rows[-1]) if len(rows) else layout_of(schema)
    return layout, readings_in(layout, schema, events, rows)


def readings_in(layout: Layout, schema: Schema, events: Events, rows: Ints) -> Matrix:
    """The values of these events in the columns of a key. `schema` is the stream's."""
    if events.layouts is None or layout.schema is schema:
        return events.readings[rows]
    readings, usual = np.full((len(rows), layout.width), np.nan), layout_of(schema).column_of
    if shared := [name for name in layout.names if name in usual]:
        theirs = [usual[name] for name in shared]
        ours = [layout.column_of[name] for name in shared]
        readings[:, ours] = events.readings[rows[:, None], theirs]
    if events.others and len(shared) < layout.width:
        places, fields, values = events.others[rows].cells()
        columns = events.others.fields_named(layout.names)[fields]
        is_own = columns >= 0
        readings[places[is_own], columns[is_own]] = values[is_own]
    return readings


def _single_columns(span: slice) -> list[slice]:
    return [slice(column, column + 1) for column in range(span.start, span.stop)]
