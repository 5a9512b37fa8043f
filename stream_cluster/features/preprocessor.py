"""The features and scaling that travel with a model, so that it takes raw fields."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from stream_cluster.common.arrays import Matrix
from stream_cluster.common.forks import refuse_after_fork
from stream_cluster.features.extraction import Extractor
from stream_cluster.features.rates import Rates
from stream_cluster.features.scaling import Scaling
from stream_cluster.formats.names import leaves, match_names
from stream_cluster.models.descriptions import Column
from stream_cluster.models.results import Report
from stream_cluster.models.validation import as_rows
from stream_cluster.pipeline import Batch
from stream_cluster.pipeline.columns import layout_of
from stream_cluster.schema import Decoder, Feature, Key, Schema
from stream_cluster.snapshot import State
from stream_cluster.sources.objects import open_objects

_MOST_AT_ONCE = 16_384


class Preprocessor:
    """See `stream_cluster.models.protocols.Preprocessing`."""

    def __init__(self, schema: Schema, scaling: Scaling) -> None:
        self.schema, self.scaling = schema, scaling
        self.describe: Callable[[Report], Report] | None = None  # It is not saved with the model.
        self.logs: Callable[[], State] = dict  # what `watch` knows of its text, for a later run

    def __reduce__(self) -> tuple[Any, ...]:
        return self.restored, (self.snapshot(),)

    @property
    def logarithms(self) -> Sequence[str]:
        return [
            self.columns[index].name for index in np.flatnonzero(self.scaling.log_units).tolist()
        ]

    @property
    def columns(self) -> Sequence[Column]:
        return layout_of(self.schema).columns

    @property
    def is_scaled(self) -> bool:
        return not self.scaling.is_identity

    @property
    def changes_values(self) -> bool:
        schema = self.schema
        is_plain = all(one.is_number_field and one.marker is None for one in schema.features)
        return self.is_scaled or schema.is_derived or bool(schema.missing) or not is_plain

    def read(self, X: Any) -> Matrix:
        """Frames and dicts are records. An array has a column for each of the model's features."""
        X = X if hasattr(X, "__array__") or hasattr(X, "columns") else list(X)
        if hasattr(X, "columns") or (isinstance(X, list) and X and hasattr(X[0], "keys")):
            return self._read_records(X)
        return self.to_vectors(as_rows(X, None, len(self.columns))[0])

    def to_vectors(self, readings: Matrix) -> Matrix:
        return self.scaling.to_vectors(readings)

    def to_readings(self, vectors: Matrix) -> Matrix:
        return self.scaling.to_readings(vectors)

    def completed(self, report: Report) -> Report:
        return self.describe(report) if self.describe else report

    def snapshot(self) -> State:
        scaling = self.scaling.to_array()
        return {"schema": self.schema.to_json(), "scaling": scaling, "logs": self.logs()}

    @classmethod
    def restored(cls, saved: State) -> Self:
        preprocessor = cls(Schema.from_json(saved["schema"]), Scaling.from_array(saved["scaling"]))
        preprocessor.logs = saved.get("logs", {}).copy
        return preprocessor

    def _read_records(self, X: Any) -> Matrix:
        refuse_after_fork()
        first = X.columns if hasattr(X, "columns") else [name for name, _ in leaves(X[0])]
        schema = self._features_alone(list(map(str, first)), is_frame=hasattr(X, "columns"))
        extractor, rates, source = Extractor(schema), Rates(), open_objects(X)
        rates.restore(None)
        vectors = np.full((len(X), len(self.columns)), np.nan)
        texts = np.full((len(X), 1), None)
        while (records := source.read(_MOST_AT_ONCE)) is not None:
            batch: Batch
            for batch in rates.process(extractor.extract(records)):
                if (documents := batch.events.documents) is not None:
                    texts[batch.events.positions.to_numpy(), 0] = documents.to_numpy()
                readings = batch.events.readings
                if schema.encoding == "vectors":
                    readings = self.scaling.filled(readings)
                vectors[batch.events.positions.to_numpy()] = self.to_vectors(readings)
        return texts if schema.has_documents else vectors

    def _features_alone(self, present: list[str], *, is_frame: bool) -> Schema:
        """A schema that needs no other fields. A bucket's values are named by their terms."""
        schema = self.schema
        features, has_rates = schema.features, any(one.rate for one in schema.features)
        names = [feature.name for feature in features]
        if schema.every or (has_rates and len(match_names(names, present)) == len(names)):
            features = tuple(
                Feature(one.name, length=one.length, log=one.log)
                if not (one.kind != "number" or one.element)
                else one
                for one in features
            )
            has_rates = False
        lacking = [
            one.field
            for one in features
            if is_frame and not match_names([one.field, one.field.partition(".")[0]], present)
        ]
        if lacking and (schema.unwatched is None or len(lacking) == len(features)):
            raise ValueError(f"the frame lacks the feature {lacking[0]!r}; it has {present}")
        return replace(
            Schema(features=features, incomplete=schema.incomplete, encoding=schema.encoding),
            missing=schema.missing,
            time=schema.time if has_rates else (),
            time_format=schema.time_format,
        )


def read_keys(schema: Schema, X: Any) -> dict[Key, list[int]]:
    """The rows of each key among a frame's or a list's records."""
    refuse_after_fork()
    decoder = Decoder(Schema(features=(Feature("", aggregate="count"),), key=schema.key))
    source, rows = open_objects(X), dict[Key, list[int]]()
    while (records := source.read(_MOST_AT_ONCE)) is not None:
        events = decoder.decode(records).events
        positions = events.positions.to_numpy()[events.groups.order]
        for key, span in events.groups.spans():
            rows.setdefault(key, []).extend(positions[span].tolist())
    return rows
