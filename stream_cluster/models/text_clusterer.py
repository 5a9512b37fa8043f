"""What the models of text share: strings as events, and a cluster for whatever fits no other."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import polars as pl

from stream_cluster.common.arrays import Floats, Matrix
from stream_cluster.common.needs import Needs
from stream_cluster.models.clusterer import Clusterer
from stream_cluster.models.results import Finding, Report, Verdicts
from stream_cluster.models.threshold import WARM_UP
from stream_cluster.models.validation import Names, read_only

MOST_EXAMPLES = 3


class TextClusterer(Clusterer):
    """An event that starts a cluster is flagged, once the model has warmed up.

    Its rows are one column of Python strings.
    """

    needs = Needs(encoding="text", takes_gaps=False, finds_time=True)
    warm_up = WARM_UP
    most_clusters: ClassVar[int]

    _dropped = 0  # the events of the clusters that were dropped for lack of room

    def _as_rows(self, X: Any) -> tuple[Matrix, Names | None]:
        if isinstance(X, str | bytes):
            raise ValueError("X must be a list or column of texts. For one, use update_one")
        X, names = X if hasattr(X, "columns") else as_list(X), self.feature_names
        if hasattr(X, "columns") or (X and isinstance(X[0], Mapping)):
            if self._preprocessing:
                return self._preprocessing.read(X), names
            names = names or (_text_field(X),)
            X = _column(X, names[0])
        elif X and isinstance(X[0], list | tuple):
            X = [row[0] if len(row) == 1 else row for row in X]
        return read_only(np.fromiter(X, object, len(X))[:, None]), names

    def _faults(self, rows: Matrix, names: Names | None = None) -> dict[int, str]:
        texts = rows[:, 0].tolist()
        if set(map(type, texts)) <= {str}:
            return {}
        return {
            row: "it has no text" if text is None else f"it is no text but {type(text).__name__}"
            for row, text in enumerate(texts)
            if not isinstance(text, str)
        }

    def _write_event(self, x: Any) -> bool:
        return False

    def _verdicts(self, scores: Floats, *args: Any, **kwargs: Any) -> Verdicts:
        verdicts = super()._verdicts(scores, *args, **kwargs)
        if self._dimensions == 1:  # A text is to blame as a whole.
            verdicts.explanations = [
                why._replace(gaps=np.ones(1), finding=_novelty(self.events))
                for why in verdicts.explanations
            ]
        return verdicts

    def _counted(self, verdicts: Verdicts) -> Verdicts:
        verdicts = super()._counted(verdicts)
        if self._dimensions == 1:
            flagged = zip(verdicts.explanations, verdicts.ids[verdicts.anomalies], strict=True)
            verdicts.explanations = [why._replace(finding=_novelty(id_)) for why, id_ in flagged]
        return verdicts

    def _report(self, descriptions: bool) -> Report:
        return replace(super()._report(descriptions), noise=self._dropped)

    def _advice(self, reports: Sequence[Report]) -> str | None:
        if dropped := sum(report.noise for report in reports):
            return (
                f"A model holds {self.most_clusters:,} {self.kind} at most, so the least useful "
                f"were dropped. Their {dropped:,} events count as noise."
            )
        return None

    def _past_warm_up(self, scores: Floats) -> Floats:
        """The scores of the coming events, with NaN for those that are too early."""
        scores[: max(self.warm_up - self.events, 0)] = math.nan
        return scores


def as_list(X: Any) -> list[Any]:
    if isinstance(X, pl.Series):
        return X.to_list()
    return list(X.tolist() if hasattr(X, "tolist") else X)


def _novelty(events_before: int) -> Finding:
    return Finding("new", math.nan, int(events_before), is_rate=False)


def _text_field(records: Any) -> Any:
    """Of a frame's or some dicts' fields, the only one that holds text."""
    fields: Iterable[Any] = records.columns if hasattr(records, "columns") else records[0]
    first = records.head(1) if hasattr(records, "columns") else records[:1]
    found = [name for name in fields if all(isinstance(x, str) for x in _column(first, name))]
    if len(found) != 1:
        raise ValueError(f"pass the one column that holds the texts, of {list(fields)}")
    return found[0]


def _column(records: Any, name: Any) -> list[Any]:
    if not hasattr(records, "columns"):
        return [record.get(name) for record in records]
    if name not in records.columns:
        raise ValueError(f"the frame lacks the feature {name!r}; it has {list(records.columns)}")
    return as_list(records[name])
