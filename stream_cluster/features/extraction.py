"""From records to a batch of sound readings. Nothing is remembered, so it can run ahead."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import polars as pl

from stream_cluster.common.arrays import Matrix
from stream_cluster.features.categories import category_codes, category_vectors
from stream_cluster.features.words import word_vectors
from stream_cluster.formats.json_records import JsonRecords
from stream_cluster.formats.records import Records
from stream_cluster.models.firsts import SOME_TEXT
from stream_cluster.models.metrics import EUCLIDEAN, find_faults
from stream_cluster.models.validation import read_only
from stream_cluster.pipeline import Batch
from stream_cluster.pipeline.columns import layout_of
from stream_cluster.schema import Decoder, Events, Feature, Schema

Faults = Callable[[Matrix], dict[int, str]]

_MOST_TEXT_VALUES = 2**22  # in a batch, since a short text may become hundreds of numbers


class Extractor:
    """`faults` is the model's. This is the one place where a run checks its rows."""

    def __init__(self, schema: Schema, faults: Faults | None = None) -> None:
        self.schema = schema
        self._decoder, self._layout = Decoder(schema), layout_of(schema)
        # Rates and aggregates are not what the records hold, so only their size can be checked.
        self._faults = _out_of_range if schema.is_derived or faults is None else faults
        self._has_text = any(feature.is_text for feature in schema.features)
        self._may_have_gaps = schema.allows_gaps
        self.most_records = _MOST_TEXT_VALUES // self._layout.width if self._has_text else 2**62
        self._no_events = self._events(JsonRecords.of([])).events

    def nothing(self) -> Batch:
        return Batch(self.schema, replace(self._no_events))

    def extract(self, records: Records) -> Batch:
        if not len(records):
            return self.nothing()
        batch = self._events(records)
        if self.schema.has_documents:  # Any text will do.
            return batch
        readings, deletes = batch.events.readings, batch.events.deletes
        if self._may_have_gaps and np.isnan(readings).any():
            readings = np.where(np.isnan(readings), 1.0, readings)
        reasons = self._faults(read_only(readings)) if len(readings) else {}
        batch.reject({i: why for i, why in reasons.items() if deletes is None or not deletes[i]})
        return batch

    def _events(self, records: Records) -> Batch:
        events, rejects, filtered = self._decoder.decode(records)
        if self.schema.has_documents:
            fields = [one.field for one in self.schema.features if one.is_text]
            events.documents = joined_text(events, fields)
        elif self.schema.encoding == "text" and self.schema.describe:
            events.captions = events.texts.get_column(self.schema.describe)
        elif self._has_text:
            events.readings = self._with_text(events)
        events.readings = np.ascontiguousarray(events.readings)
        return Batch(self.schema, events, rejects, filtered, range(len(records)))

    def _with_text(self, events: Events) -> Matrix:
        """The readings, with each text feature's columns in place of the one that it had."""
        blocks = []
        for feature, span in zip(self.schema.features, self._decoder.spans, strict=True):
            block = events.readings[:, span]
            if feature.is_text:
                is_absent = np.isnan(block[:, 0])
                block = self._encoded(feature, events.texts.get_column(feature.field))
                block[is_absent] = np.nan
            blocks.append(block)
        return blocks[0] if len(blocks) == 1 else np.hstack(blocks)

    def _encoded(self, feature: Feature, texts: pl.Series) -> Matrix:
        is_coded = self.schema.encoding == "codes"
        if feature.kind == "words":
            return np.full((len(texts), 1), SOME_TEXT) if is_coded else word_vectors(texts)
        if is_coded or feature.aggregate:
            return category_codes(texts)[:, None]
        return category_vectors(texts, feature.values)


def joined_text(events: Events, fields: list[str]) -> pl.Series:
    texts = [pl.lit(events.texts.get_column(name)) for name in fields]
    return pl.select(pl.concat_str(texts, separator=" ", ignore_nulls=True)).to_series()


def _out_of_range(readings: Matrix) -> dict[int, str]:
    return find_faults(EUCLIDEAN, readings)
