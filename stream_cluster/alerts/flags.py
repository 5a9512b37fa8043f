"""Flagged events, and what is wrong with each.

A fast stream flags thousands of events a second, and few of them are ever seen. So a flag only
points into its batch, and is put into words if it is shown, stored or outlives that batch.
"""

import zlib
from functools import cached_property
from typing import Any, NamedTuple
from weakref import WeakSet

import numpy as np

from stream_cluster.alerts.outbox import ERASED
from stream_cluster.alerts.sentences import about_flag
from stream_cluster.models.results import Finding
from stream_cluster.pipeline import Batch, Line
from stream_cluster.pipeline.columns import layout_of
from stream_cluster.pipeline.lines import blamed_features, whole_records
from stream_cluster.schema import Events, Key
from stream_cluster.sinks import to_json

DIRECTIONS = ("up", "down")

_FEW_FEATURES = 32
_CLEARLY = 2  # times the threshold
_LONGEST_RECORD = 8000  # characters


class Symptom(NamedTuple):
    """One feature's part in a flag."""

    feature: str
    change: str  # up, down, flat or empty; or a tag for the value of a text or a vector
    column: int
    excess: float  # its score over the threshold
    observed: float
    expected: float
    finding: Finding | None
    is_clear: bool  # Chance alone would seldom give it.

    @property
    def gap(self) -> float:
        """How far its figure is from the usual one, if it has both."""
        gap = abs(self.observed - self.expected)
        return gap if gap > 0 and not self.change.startswith("value") else 0.0


class Flag:
    """A flagged event."""

    __slots__ = ("__weakref__", "_source", "entity")

    def __init__(
        self, source: "Line | tuple[BatchFlags, int, Symptom | None]", entity: str | None
    ) -> None:
        self._source, self.entity = source, entity

    @classmethod
    def restored(cls, line: Line) -> "Flag":
        return cls(line, line.get("entity"))

    @property
    def line(self) -> Line:
        """What a page shows of it."""
        if isinstance(self._source, tuple):
            flags, rank, symptom = self._source
            self._source = flags.line(rank, symptom)
        return self._source

    def erase(self) -> None:
        """Keep only that an event was flagged, and when."""
        blanks: Line = {"entity": None, "record": None, "features": [], "kept": []}
        self._source, self.entity = self.line | blanks | {"text": ERASED}, None


class BatchFlags:
    """The flagged events of a batch, by rank. `before` events of the stream came before it."""

    def __init__(self, batch: Batch, before: int) -> None:
        self.batch, self.before = batch, before
        events, self._layout = batch.events, layout_of(batch.schema)
        self.rows = rows = np.flatnonzero(batch.verdicts.anomalies)
        nothing: list[Any] = [None] * len(rows)
        times = times_of(events)
        self.events: list[int] = rows.tolist()
        self.keys: list[Key] = nothing if events.keys is None else events.keys[rows].to_list()
        self.entities = nothing if events.entities is None else events.entities[rows].to_list()
        self.times = nothing if times is None else times[rows].tolist()
        self.scores: list[float] = batch.verdicts.scores[rows].tolist()
        self._given: WeakSet[Flag] = WeakSet()

    @cached_property
    def records(self) -> list[Line | None]:
        return whole_records(self.batch.schema, self.batch.events, self.rows)

    def flag(self, rank: int, symptom: Symptom | None = None) -> Flag:
        """With a symptom, it tells of that alone."""
        flag = Flag((self, rank, symptom), self.entities[rank])
        self._given.add(flag)
        return flag

    def let_go(self) -> None:
        """Put the flags that someone still holds into words, so that they need no batch."""
        for flag in self._given:
            _ = flag.line

    def symptoms(self) -> list[list[Symptom]]:
        """For each flag, with the one that is most to blame first."""
        verdicts, found = self.batch.verdicts, list[list[Symptom]]()
        gaps = _stacked([why.gaps for why in verdicts.explanations])
        worst = np.abs(np.where(np.isnan(gaps), 0, gaps)).argmax(axis=1).tolist()
        for event, score, why, column in zip(
            self.events, self.scores, verdicts.explanations, worst, strict=True
        ):
            threshold, expected = max(verdicts.thresholds.item(event), 1e-300 * score), why.expected
            own = [self._symptom(event, column, score / threshold, expected, why.finding)]
            for other, finding in why.others:
                excess = min(gaps.item(len(found), other), score) / threshold
                own.append(self._symptom(event, other, excess, expected, finding))
            is_crowd = why.finding and why.finding.cause in ("value", "step")
            if is_crowd and gaps.item(len(found), column) <= threshold:
                # No feature is strange by itself, and which stand out changes with each event.
                own = [one._replace(is_clear=False) for one in own]
            found.append(sorted(own, key=lambda one: -one.excess) if why.others else own)
        return found

    def line(self, rank: int, symptom: Symptom | None = None) -> Line:
        batch, event, why = self.batch, self.events[rank], self.batch.verdicts.explanations[rank]
        if symptom is None or why.gaps is None:
            features = blamed_features(batch.schema, batch.events, event, why)
        else:
            own = np.where(np.arange(len(why.gaps)) == symptom.column, why.gaps, 0.0)
            share = round(float(own @ own / (why.gaps @ why.gaps)), 4)
            why = why._replace(gaps=own, finding=symptom.finding)
            features = [
                blamed_features(batch.schema, batch.events, event, why)[0] | {"share": share}
            ]
        return {
            "position": batch.events.positions[event],
            "time": self.times[rank],
            "key": self.keys[rank],
            "entity": self.entities[rank],
            "score": self.scores[rank],
            "threshold": batch.verdicts.thresholds.item(event),
            "events": self.before + event + 1,
            "record": _as_text(self.records[rank]),
            "nearest_cluster": int(why.cluster),
            "features": features,
            "text": about_flag(features, why.finding, timed=bool(batch.schema.time)),
            "kept": [(name, batch.events.texts[event, name]) for name in batch.schema.keep],
        }

    def _symptom(
        self, event: int, column: int, excess: float, usual: np.ndarray, finding: Finding | None
    ) -> Symptom:
        layouts = self.batch.events.layouts
        layout = self._layout if layouts is None else layouts[event]
        feature, name = layout.feature_at(column)
        observed = finding.observed if finding else self.batch.events.readings.item(event, column)
        expected = usual.item(column)
        if self.batch.schema.encoding == "text":  # Its flag is the start of a cluster.
            change = _tag(self.batch.verdicts.labels.item(event))
        elif finding and finding.cause in ("flat", "empty"):
            change = finding.cause
        elif feature.kind == "number" and (finding or not feature.length):
            change, name = "down" if observed < expected else "up", layout.names[column]
        elif finding and finding.pattern:
            is_new, level = finding.cause == "new", finding.pattern.level
            change = _tag((observed, level)) if is_new else f"{finding.cause} {observed:.0f}"
        elif finding:
            change = _tag(observed)
        elif feature.kind == "category":
            change = _tag(self.batch.events.texts[event, feature.field])
        else:  # No one column of words or of a vector means anything, but its cluster does.
            change = _tag(self.batch.verdicts.labels.item(event))
        # A clusterer flags its share of any stream, and of many features some are always a bit off.
        is_sure = finding is not None and (finding.cause == "new" or len(usual) <= _FEW_FEATURES)
        is_clear = is_sure or excess >= _CLEARLY
        return Symptom(name, change, column, excess, observed, expected, finding, is_clear)


def times_of(events: Events) -> np.ndarray | None:
    return events.times if events.trusted_times is None else events.trusted_times


def _stacked(rows: list[Any]) -> np.ndarray:
    """Those of keys that have fewer features are filled up with zeros."""
    widths = np.fromiter(map(len, rows), np.int64, len(rows))
    matrix = np.zeros((len(rows), widths.max()))
    matrix[np.arange(widths.max()) < widths[:, None]] = np.concatenate(rows)
    return matrix


def _tag(value: object) -> str:
    return f"value {zlib.crc32(repr(value).encode()):08x}"


def _as_text(record: Line | None) -> str | None:
    """As JSON text, since a browser would round a long number that it parsed."""
    if record is None:
        return None
    text = to_json(record).decode()
    if len(text) <= _LONGEST_RECORD:
        return text
    return f"{text[:_LONGEST_RECORD]}… (cut at {_LONGEST_RECORD:,} of {len(text):,} characters)"
