"""A bounded sample of events with their text, to describe clusters by words and a quote."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import polars as pl

from stream_cluster.common.arrays import Matrix
from stream_cluster.engine.stages.models import KeyedModel
from stream_cluster.features.words import telling_words
from stream_cluster.models.results import ClusterReport, Report
from stream_cluster.models.text import words_of
from stream_cluster.pipeline import Batch, Stage
from stream_cluster.schema import Key, Schema
from stream_cluster.snapshot import State

_MOST_EXAMPLES = 2048
_MOST_VALUES = 500_000
_LONGEST_TEXT = 400
_LONGEST_QUOTE = 120
_COLUMNS = {"key": pl.String, "cluster": pl.Int64, "priority": pl.Float64, "text": pl.String}
_GOLDEN = (math.sqrt(5) - 1) / 2  # Its multiples spread evenly, which stands in for chance.


def describing_fields(schema: Schema) -> list[str]:
    if schema.encoding == "text":  # Such a model keeps examples of its own.
        return []
    if schema.describe:
        return [schema.describe]
    return [feature.field for feature in schema.features if feature.kind == "words"]


class Examples(Stage):
    """Each cluster gets an equal share of the sample, so that a rare one is described too.

    Clusters change, so the examples are labelled afresh for each report.
    """

    def __init__(self, saved: State | None = None) -> None:
        self._seen: int = saved["seen"] if saved else 0
        self._readings = saved["readings"] if saved else None
        self._table = pl.DataFrame(saved["table"] if saved else None, _COLUMNS)

    def clear(self) -> None:
        self._seen, self._readings, self._table = 0, None, self._table.clear()

    def snapshot(self) -> State:
        table = self._table.to_dict(as_series=False)
        return {"seen": self._seen, "readings": self._readings, "table": table}

    def process(self, batch: Batch) -> Iterable[Batch]:
        events, fields = batch.events, describing_fields(batch.schema)
        if not fields or not len(events):
            return (batch,)
        ordinals = np.arange(self._seen + 1, self._seen + 1 + len(events))
        self._seen += len(events)
        texts = [pl.lit(events.texts.get_column(name)) for name in fields]
        new = pl.select(
            key=pl.lit(events.keys, pl.String)
            if events.keys is not None
            else pl.lit(None, pl.String),
            cluster=batch.verdicts.labels,
            # Later events are likelier to stay, so that the clusters of today are described.
            priority=ordinals * (ordinals * _GOLDEN % 1),
            text=pl.concat_str(texts, separator=" ", ignore_nulls=True).str.head(_LONGEST_TEXT),
        )
        most = min(_MOST_EXAMPLES, _MOST_VALUES // events.readings.shape[1])
        rank = pl.col("priority").rank("ordinal", descending=True).over("key", "cluster")
        table = pl.concat([self._table, new]).with_row_index().with_columns(rank=rank)
        table = table.bottom_k(most, by=["rank", -pl.col("priority")]).sort("index")
        chosen, old = table["index"].to_numpy().astype(np.int64), len(self._table)
        parts = [events.readings[chosen[chosen >= old] - old]]
        if self._readings is not None:
            parts.insert(0, self._readings[chosen[chosen < old]])
        self._readings, self._table = np.concatenate(parts), table.select(list(_COLUMNS))
        return (batch,)

    def described(self, reports: dict[Key, Report], models: KeyedModel) -> dict[Key, Report]:
        """The reports, with words in front of each cluster's description."""
        if self._readings is None:
            return reports
        described = dict(reports)
        examples = self._table.with_row_index().with_columns(words=words_of(self._table["text"]))
        for (key,), own in examples.partition_by("key", as_dict=True).items():
            if key in reports and reports[key].clusters:
                readings = self._readings[own["index"].to_numpy()]
                clusters = _described(reports[key].clusters, own, readings, models, key)
                described[key] = replace(reports[key], clusters=clusters)
        return described


def _described(
    clusters: list[ClusterReport],
    examples: pl.DataFrame,
    readings: Matrix,
    models: KeyedModel,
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
                parts.append(f'"{text[:_LONGEST_QUOTE]}{"…" * (len(text) > _LONGEST_QUOTE)}"')
        words = ": ".join(filter(None, parts))
        # The traits of a lone embedding, or of hashed words, would mean nothing.
        traits = None if words and len(fitter.schema.features) == 1 else cluster.description
        described.append(replace(cluster, description="; ".join(filter(None, [words, traits]))))
    return described
