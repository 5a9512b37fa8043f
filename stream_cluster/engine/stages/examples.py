"""Describing clusters from a sample of their events: by words, a quote and profiles."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from stream_cluster.common.arrays import Matrix
from stream_cluster.engine.key_model import KeyModel
from stream_cluster.engine.profiles import profiles
from stream_cluster.engine.reservoir import Reservoir
from stream_cluster.engine.stages.models import Models
from stream_cluster.features.extraction import joined_text
from stream_cluster.models.results import ClusterReport, Report
from stream_cluster.models.text import telling_words, words_of
from stream_cluster.models.text_clusterer import MOST_EXAMPLES
from stream_cluster.pipeline import Batch, Stage
from stream_cluster.schema import Key, Schema
from stream_cluster.snapshot import State

_MOST_EXAMPLES, _MOST_EXAMPLE_VALUES = 2048, 500_000
_MOST_PROFILED, _MOST_PROFILED_VALUES = 50_000, 4_000_000
_LONGEST_TEXT, _LONGEST_QUOTE, _LONGEST_VALUE, _LONGEST_DOCUMENT = 400, 120, 100, 1000


def describing_fields(schema: Schema) -> list[str]:
    if schema.encoding != "vectors":  # A model of text describes its own clusters.
        return []
    if schema.describe:
        return [schema.describe]
    return [feature.field for feature in schema.features if feature.kind == "words"]


class Examples(Stage):
    """Clusters change, so the examples are labelled afresh for each report."""

    def __init__(self, saved: State | None = None) -> None:
        self._texts = Reservoir(_MOST_EXAMPLES, _MOST_EXAMPLE_VALUES, by_cluster=True)
        self._profiled = Reservoir(_MOST_PROFILED, _MOST_PROFILED_VALUES)
        self.restore(saved)

    def restore(self, saved: State | None) -> None:
        self._texts.restore(saved and saved["texts"])
        self._profiled.restore(saved and saved["profiled"])

    def snapshot(self) -> State:
        return {"texts": self._texts.snapshot(), "profiled": self._profiled.snapshot()}

    def forget_profiles(self) -> None:
        self._profiled.restore(None)

    def process(self, batch: Batch) -> Iterable[Batch]:
        events, labels = batch.events, batch.verdicts.labels
        if len(events) and (fields := describing_fields(batch.schema)):
            texts = joined_text(events, fields).str.head(_LONGEST_TEXT)
            self._texts.add(events, labels, {"text": texts})
            batch.verdicts.changes = [
                change.described(_quoted(texts[cause]))
                if change.kind == "born" and labels[cause] == change.cluster
                else change
                for change, cause in zip(batch.verdicts.changes, batch.causes, strict=True)
            ]
        if len(events) and batch.schema.profile:
            values = {
                _column_of(name): events.texts.get_column(name).str.head(_LONGEST_VALUE)
                for name in batch.schema.profile
            }
            if events.documents is not None:
                values["document"] = events.documents.str.head(_LONGEST_DOCUMENT)
            self._profiled.add(events, labels, values)
        return (batch,)

    def described(self, reports: dict[Key, Report], models: Models) -> dict[Key, Report]:
        """The reports, with words in front of each cluster's description, and with profiles."""
        reports = dict(reports)
        for key, examples, readings in _by_key(self._texts, reports):
            clusters = _described(reports[key].clusters, examples, readings, models.by_key[key])
            reports[key] = replace(reports[key], clusters=clusters)
        for key, examples, readings in _by_key(self._profiled, reports):
            reports[key] = _profiled(reports[key], examples, readings, models.by_key[key])
        return reports


def _column_of(field: str) -> str:
    """Apart from the reservoir's own."""
    return f"field {field}"


def _by_key(
    reservoir: Reservoir, reports: dict[Key, Report]
) -> Iterator[tuple[Key, pl.DataFrame, Matrix]]:
    if reservoir.seen:
        examples, readings = reservoir.events()
        for key, rows in examples.with_row_index().group_by("key").agg("index").iter_rows():
            if key in reports and reports[key].clusters:
                yield key, examples[rows], readings[rows]


def _profiled(report: Report, examples: pl.DataFrame, readings: Matrix, own: KeyModel) -> Report:
    schema = own.fitter.schema
    if "document" in examples.columns:
        readings = examples["document"].to_numpy()[:, None]
    labels = own.model._predict_vectors(own.vectors(readings))
    fields = pl.DataFrame({name: examples[_column_of(name)] for name in schema.profile})
    whole, by_label = profiles(fields, labels, schema.missing)
    clusters = [replace(cluster, profile=by_label.get(cluster.id)) for cluster in report.clusters]
    return replace(report, clusters=clusters, profile=whole, profiled=len(examples))


def _described(
    clusters: list[ClusterReport], examples: pl.DataFrame, readings: Matrix, own: KeyModel
) -> list[ClusterReport]:
    schema, vectors = own.fitter.schema, own.vectors(readings)
    centres = own.vectors(np.array([one.center for one in clusters]))
    labels = own.model._predict_vectors(vectors)
    telling = telling_words(labels.tolist(), words_of(examples["text"]).to_list())
    described = []
    for cluster, centre in zip(clusters, centres, strict=True):
        members, parts = np.flatnonzero(labels == cluster.id), [telling.get(cluster.id)]
        central = examples["text"][members[own.model._nearest_rows(vectors[members], centre)]]
        texts = tuple(central.drop_nulls().unique(maintain_order=True).head(MOST_EXAMPLES))
        if schema.describe and texts:
            parts.append(_quoted(texts[0]))
        words = ": ".join(filter(None, parts))
        # The traits of a lone embedding, or of hashed words, would mean nothing.
        traits = None if words and len(schema.features) == 1 else cluster.description
        description = "; ".join(filter(None, [words, traits]))
        described.append(replace(cluster, description=description, examples=texts))
    return described


def _quoted(text: str | None) -> str:
    text = " ".join((text or "").split())
    quote = text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]}…"
    return quote and f'"{quote}"'
