"""A bounded sample of events with their text, to describe clusters by their words."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import polars as pl

from stream_cluster.engine.stages.models import KeyedModel
from stream_cluster.features.words import words_of
from stream_cluster.models.results import Report
from stream_cluster.pipeline import Batch, Stage
from stream_cluster.schema import Key, Schema
from stream_cluster.snapshot import State

_MOST_EXAMPLES = 2048
_MOST_VALUES = 500_000
_LONGEST_TEXT = 400
_MOST_WORDS = 6
_COLUMNS = {"key": pl.String, "cluster": pl.Int64, "priority": pl.Float64, "text": pl.String}
_GOLDEN = (math.sqrt(5) - 1) / 2  # Its multiples spread evenly, which stands in for chance.


def describing_fields(schema: Schema) -> list[str]:
    if schema.describe:
        return [schema.describe]
    return [feature.field for feature in schema.features if feature.kind == "words"]


class Examples(Stage):
    """Each cluster gets an equal share of the sample, so that a rare one is described too.

    Clusters change, so the examples are labelled afresh for each report.
    """

    learns = True

    def __init__(self, saved: State | None = None) -> None:
        self._seen: int = saved["seen"] if saved else 0
        self._readings = saved["readings"] if saved else None
        self._table = pl.DataFrame(saved["table"] if saved else None, _COLUMNS)

    def reset(self, schema: Schema) -> None:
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
        words, described = words_of(self._table["text"]).to_list(), dict(reports)
        indexed = self._table.with_row_index().group_by("key").agg("index")
        for key, indices in indexed.iter_rows():
            if key in reports and reports[key].clusters:
                own = models.by_key[key]
                vectors = models.fitter.vectors(self._readings[indices], own.fit.scaling)
                labels = own.model.predict_vectors(vectors).tolist()
                telling = _telling_words(labels, [words[index] for index in indices])
                is_whole = len(models.fitter.schema.features) == 1  # such as an embedding
                clusters = [
                    replace(
                        one, description=_joined(telling.get(one.id), one.description, is_whole)
                    )
                    for one in reports[key].clusters
                ]
                described[key] = replace(reports[key], clusters=clusters)
        return described


def _joined(words: str | None, traits: str | None, is_whole: bool) -> str | None:
    return words if words and (is_whole or not traits) else "; ".join(filter(None, [words, traits]))


def _telling_words(labels: list[int], texts: list[list[str]]) -> dict[int, str]:
    """The words that many of a cluster's texts have and few others do, in a typical order."""
    members: dict[int, list[list[str]]] = {}
    for label, words in zip(labels, texts, strict=True):
        members.setdefault(label, []).append(words)
    shares = {
        label: {
            word: count / len(own)
            for word, count in Counter(w for words in own for w in words).items()
        }
        for label, own in members.items()
    }
    everywhere: Counter[str] = Counter()
    for own_shares in shares.values():
        everywhere.update(own_shares)
    telling = {}
    for label, own_shares in shares.items():
        weights = {
            word: share * math.log((1 + len(shares)) / everywhere[word])
            for word, share in own_shares.items()
        }
        best = sorted(weights, key=lambda word: -weights[word])[:_MOST_WORDS]
        best = [word for word in best if weights[word] >= weights[best[0]] / 4]
        typical = max(members[label], key=lambda words: len(set(words).intersection(best)))
        telling[label] = " ".join(dict.fromkeys([*(w for w in typical if w in best), *best]))
    return telling
