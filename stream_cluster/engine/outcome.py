"""Verdicts on parts of a batch, and putting them together again."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stream_cluster.common.arrays import Ints
from stream_cluster.models.results import Verdicts
from stream_cluster.schema.events import Groups


@dataclass(slots=True)
class Outcome:
    """Verdicts on consecutive events, with the index among them of each change's cause."""

    verdicts: Verdicts
    causes: Sequence[int] = ()
    late: int = 0


def no_verdicts(count: int) -> Verdicts:
    """No cluster and no score."""
    none, unscored = np.full(count, -1), np.full(count, np.nan)
    return Verdicts(none, none, unscored, np.zeros(count, np.bool_), unscored, (), ())


def joined(outcomes: list[Outcome]) -> Outcome:
    if len(outcomes) == 1:
        return outcomes[0]
    parts = [outcome.verdicts for outcome in outcomes]
    causes: list[int] = []
    start = 0
    for outcome in outcomes:
        causes += [start + cause for cause in outcome.causes]
        start += len(outcome.verdicts)
    verdicts = Verdicts(
        ids=np.concatenate([part.ids for part in parts]),
        labels=np.concatenate([part.labels for part in parts]),
        scores=np.concatenate([part.scores for part in parts]),
        anomalies=np.concatenate([part.anomalies for part in parts]),
        thresholds=np.concatenate([part.thresholds for part in parts]),
        changes=[change for part in parts for change in part.changes],
        explanations=[why for part in parts for why in part.explanations],
    )
    if details := [part.details for part in parts if part.details]:
        verdicts.details = details[0]._replace(notes=np.concatenate([one.notes for one in details]))
    return Outcome(verdicts, causes, sum(outcome.late for outcome in outcomes))


def in_arrival_order(grouped: Outcome, order: Ints) -> Outcome:
    """Undo a grouping, in which the verdict at `i` belongs to event `order[i]`."""
    back = np.empty_like(order)
    back[order] = np.arange(len(order))
    found = grouped.verdicts
    causes = order[list(grouped.causes)]
    by_cause = np.argsort(causes, kind="stable")
    verdicts = Verdicts(
        ids=found.ids[back],
        labels=found.labels[back],
        scores=found.scores[back],
        anomalies=found.anomalies[back],
        thresholds=found.thresholds[back],
        changes=[found.changes[i] for i in by_cause],
        explanations=[found.explanations[i] for i in np.argsort(order[found.anomalies])],
        details=found.details and found.details.take(back),
    )
    return Outcome(verdicts, causes[by_cause].tolist(), grouped.late)


def among_waiting(outcomes: list[Outcome], groups: Groups, known: Ints) -> Outcome:
    """Add verdicts for the keys that wait, each of which had `known` events. The others' is -1."""
    sizes = np.diff(groups.bounds)
    whole = no_verdicts(len(groups.order))
    whole.ids = np.arange(len(groups.order)) + (known - groups.bounds[:-1]).repeat(sizes)
    if not outcomes:
        return Outcome(whole)
    judged, places = joined(outcomes), np.flatnonzero((known < 0).repeat(sizes))
    whole.thresholds = whole.thresholds.copy()
    for column in ("ids", "labels", "scores", "anomalies", "thresholds"):
        getattr(whole, column)[places] = getattr(judged.verdicts, column)
    whole.changes, whole.explanations = judged.verdicts.changes, judged.verdicts.explanations
    return Outcome(whole, places[list(judged.causes)].tolist(), judged.late)
