"""Describing clusters by the words and a quote from a sample of their events."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import polars as pl

from stream_cluster.common.arrays import Matrix
from stream_cluster.engine.reservoir import Reservoir
from stream_cluster.engine.stages.models import Models
from stream_cluster.features.extraction import joined_text
from stream_cluster.features.words import telling_words
from stream_cluster.models.results import ClusterReport, Report
from stream_cluster.models.text import words_of
from stream_cluster.pipeline import Batch, Stage
from stream_cluster.schema import Key, Schema
from stream_cluster.snapshot import State

_MOST_EXAMPLES = 2048
_MOST_VALUES = 500_000
_LONGEST_QUOTE = 120


def describing_fields(schema: Schema) -> list[str]:
    if schema.encoding == "text":  # Such a model keeps examples of its own.
        return []
    if schema.encoding != "vectors":  # A model of text describes its own clusters.
        return []
    if schema.describe:
        return [schema.describe]
    return [feature.field for feature in schema.features if feature.kind == "words"]


class Examples(Stage):
    """Clusters change, so the examples are labelled afresh for each report."""

    def __init__(self, saved: State | None = None) -> None:
        self._reservoir = Reservoir(_MOST_EXAMPLES, _MOST_VALUES, by_cluster=True)
        self.restore(saved)

    def restore(self, saved: State | None) -> None:
        self._reservoir.restore(saved)

    def snapshot(self) -> State:
        return self._reservoir.snapshot() or {}

    def process(self, batch: Batch) -> Iterable[Batch]:
        if len(batch.events) and (fields := describing_fields(batch.schema)):
            self._reservoir.add(
                batch.events, batch.verdicts.labels, text=joined_text(batch.events, fields)
            )
        return (batch,)

    def described(self, reports: dict[Key, Report], models: Models) -> dict[Key, Report]:
        """The reports, with words in front of each cluster's description."""
        if not self._reservoir.seen:
            return reports
        described, (examples, readings) = dict(reports), self._reservoir.events()
        examples = examples.with_row_index().with_columns(words=words_of(examples["text"]))
        for (key,), own in examples.partition_by("key", as_dict=True).items():
            if key in reports and reports[key].clusters:
                rows = own["index"].to_numpy()
                clusters = _described(reports[key].clusters, own, readings[rows], models, key)
                described[key] = replace(reports[key], clusters=clusters)
        return described


def _described(
    clusters: list[ClusterReport],
    examples: pl.DataFrame,
    readings: Matrix,
    models: Models,
    key: Key,
) -> list[ClusterReport]:
    own, fitter = models.by_key[key], models.fitter
    vectors = fitter.vectors(readings, own.fit.scaling)
    centres = fitter.vectors(np.array([one.center for one in clusters]), own.fit.scaling)
    labels = own.model._predict_vectors(vectors)
    telling = telling_words(labels.tolist(), examples["words"].to_list())
    described = []
    for cluster, centre in zip(clusters, centres, strict=True):
        members, parts = np.flatnonzero(labels == cluster.id), [telling.get(cluster.id)]
        if fitter.schema.describe and len(members):
            central = members[own.model._nearest_row(vectors[members], centre)]
            if text := " ".join((examples["text"][int(central)] or "").split()):
                quote = text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]}…"
                parts.append(f'"{quote}"')
        words = ": ".join(filter(None, parts))
        # The traits of a lone embedding, or of hashed words, would mean nothing.
        traits = None if words and len(fitter.schema.features) == 1 else cluster.description
        described.append(replace(cluster, description="; ".join(filter(None, [words, traits]))))
    return described
