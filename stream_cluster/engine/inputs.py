"""The columns that a model needs of its events, which are all that is worth sorting by key."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from stream_cluster.common.arrays import Flags, Floats, Ints, Matrix
from stream_cluster.models.validation import read_only
from stream_cluster.schema import Events, Schema


def with_points(schema: Schema, events: Events) -> Ints | None:
    """The events that have any feature, if others have none and the model needs a point."""
    if schema.encoding == "codes" or schema.has_documents or schema.is_derived:
        return None
    if not (is_blank := np.isnan(events.readings[:, 0])).any():
        return None
    is_blank &= np.isnan(events.readings).all(axis=1)
    return np.flatnonzero(~is_blank) if is_blank.any() else None


class Inputs(NamedTuple):
    readings: Matrix  # For a model of text, one column of Python strings.
    times: Floats | None = None
    corrections: Floats | None = None
    entities: np.ndarray | None = None  # of Python strings
    deletes: Flags | None = None
    texts: np.ndarray | None = None  # that describe embeddings

    @classmethod
    def of(cls, events: Events, order: Ints | None = None) -> Self:
        """In order of arrival, unless another is given."""
        entities = None if events.entities is None else events.entities.to_numpy()
        readings, texts = events.readings, None
        if events.documents is not None:
            readings = events.documents.to_numpy()[:, None]
        elif events.captions is not None:
            texts = events.captions.to_numpy()
        columns = (
            readings,
            events.trusted_times,
            events.corrections,
            entities,
            events.deletes,
            texts,
        )
        ordered = (one if one is None or order is None else one.take(order, 0) for one in columns)
        return cls._make(one if one is None else read_only(one) for one in ordered)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """A copy of them all, one after another."""
        if any(part.corrections is not None for part in parts):
            parts = [part._replace(corrections=part._corrections) for part in parts]
        columns = zip(*parts, strict=True)
        return cls._make(
            None if one[0] is None else read_only(np.concatenate(one)) for one in columns
        )

    @property
    def _corrections(self) -> Floats:
        return np.full(len(self.readings), np.nan) if self.corrections is None else self.corrections

    def part(self, start: int, stop: int | None) -> Self:
        return type(self)._make([one if one is None else one[start:stop] for one in self])
