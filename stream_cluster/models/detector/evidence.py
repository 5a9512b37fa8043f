"""What was found strange about one feature of the event being judged."""

from typing import Any

import numpy as np

from stream_cluster.compiled import inline
from stream_cluster.models.arrival import NOISE
from stream_cluster.models.results import Explanation, Finding

# The plainest first: of those that are over their limit, the first one explains the flag.
CAUSES = (
    *("empty", "new", "rare", "value", "missed", "hour"),
    *("step", "flat", "level", "combination"),
)
EMPTY, NEW, RARE, VALUE, MISSED, HOUR, STEP, FLAT, LEVEL, COMBINATION = range(len(CAUSES))
_NO_CAUSE = len(CAUSES)

EVIDENCE = np.dtype(
    [
        ("score", "f8"),  # the highest ratio to a limit
        ("hint", "f8"),  # the same, of only the limits for far out
        ("part", "f8"),  # what it adds to the surprise of many features together
        ("cause", "i8"),
        ("observed", "f8"),
        ("expected", "f8"),
        ("events", "i8"),
        ("is_excused", "?"),  # it comes on schedule
        ("is_rate", "?"),
    ],
    align=True,
)
Evidence = Any


@inline
def clear(evidence: Evidence, value: float) -> None:
    evidence.score = evidence.hint = evidence.part = 0.0
    evidence.cause, evidence.events = _NO_CAUSE, 1
    evidence.is_excused = evidence.is_rate = False
    evidence.observed = evidence.expected = value


@inline
def weigh(evidence: Evidence, score: float, threshold: float, cause: int) -> bool:
    """Take in one test. Returns whether it now explains the flag, and so should say what it saw."""
    evidence.score = max(evidence.score, score)
    explains = score > threshold and cause < evidence.cause
    if explains:
        evidence.cause = cause
    return bool(explains)


@inline
def record(evidence: Evidence, observed: float, expected: float, events: int) -> None:
    evidence.observed, evidence.expected, evidence.events = observed, expected, events


def explain(evidence: Any) -> list[Explanation]:
    """From the evidence on each column of the flagged events."""
    gaps = np.where(evidence["cause"] < _NO_CAUSE, evidence["score"], 0.0)
    worst = np.arange(len(gaps)), gaps.argmax(axis=1)
    is_other = evidence["cause"] < COMBINATION
    is_other[worst] = False
    others: list[tuple[tuple[int, Finding], ...]] = [()] * len(gaps)
    for (row, column), finding in zip(
        np.argwhere(is_other).tolist(), _findings(evidence[is_other]), strict=True
    ):
        others[row] += ((column, finding),)
    clusters, expected = [NOISE] * len(gaps), evidence["expected"].copy()
    return list(map(Explanation, clusters, expected, gaps, _findings(evidence[worst]), others))


def _findings(evidence: Any) -> list[Finding]:
    causes = [CAUSES[cause] for cause in evidence["cause"].tolist()]
    figures = (evidence[name].tolist() for name in ("observed", "events", "is_rate"))
    return list(map(Finding, causes, *figures))
