"""Free text under `watch`. It is judged beside the models, and its flags join their verdicts."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from stream_cluster.common.arrays import Ints
from stream_cluster.engine.key_model import KeyModel
from stream_cluster.features.preprocessor import Preprocessor
from stream_cluster.formats.names import leaves
from stream_cluster.models.arrival import NOISE
from stream_cluster.models.base import Model
from stream_cluster.models.logs.judge import Judged, Log, LogJudge
from stream_cluster.models.logs.levels import MILD, is_level_field, level_of_value
from stream_cluster.models.results import Explanation, Finding, LinePattern
from stream_cluster.models.stored import refusing_damage
from stream_cluster.models.text import distinct
from stream_cluster.pipeline import Batch
from stream_cluster.pipeline.batch import LinePatterns
from stream_cluster.pipeline.columns import layout_at, layout_of
from stream_cluster.schema import Events, Feature, Key, Schema
from stream_cluster.snapshot import State

_MESSAGE = re.compile(r"(?i)(message|msg|text|log|line|body|content)$")


class Logs:
    """A judge for each text field. Only the main one's floods and stops are looked for."""

    def __init__(self, saved: State | None = None) -> None:
        with refusing_damage():
            self._judges = {name: LogJudge(own) for name, own in (saved or {}).items()}

    def snapshot(self) -> State:
        return {name: judge.snapshot() for name, judge in self._judges.items()}

    def patterns(self) -> list[LinePattern]:
        return [one for name, judge in self._judges.items() for one in judge.patterns(name)]

    def attach(self, by_key: Mapping[Key, KeyModel]) -> None:
        """A stream's one model takes this along when it is saved, or given to another run."""
        if (own := by_key.get(None)) and isinstance(own.model.preprocessing, Preprocessor):
            own.model.preprocessing.logs = self.snapshot

    def forget(self, keys: list[Key]) -> None:
        for judge in self._judges.values():
            judge.habits.drop(keys)

    def judge(
        self, batch: Batch, by_key: Mapping[Key, KeyModel], template: Model, *, frozen: bool
    ) -> None:
        """Add to the batch's verdicts, and to the counts of the keys that it flags."""
        events, features = batch.events, text_features(batch.schema)
        self._judges = {one.field: self._judges.get(one.field) or LogJudge() for one in features}
        if not features:
            return
        self.attach(by_key)  # The model may be new.
        threshold = 1 / template.settings().get("sensitivity", 1)
        layout, flags = layout_of(batch.schema), _Flags(batch, threshold)
        events.readings = events.readings.copy()
        for feature in features:
            column = layout.spans[batch.schema.features.index(feature)].start
            rows = np.flatnonzero(~np.isnan(events.readings[:, column]))
            judge = self._judges[feature.field]
            log, is_main = _log_of(events, feature.field, rows), feature is features[0]
            if not len(rows):
                judged = Judged(rows, rows, [], [])
            elif frozen:
                judged = judge.judge(log, threshold)
            else:
                judged = judge.learn(log, threshold, judges_pace=is_main)
            events.readings[rows, column] = judged.labels
            for row, score, finding in judged.flags:
                flags.add(rows.item(row), layout.names[column], score, finding)
            if is_main:
                batch.patterns = _patterns_of(feature.field, judged, rows, len(events))
        for event in flags.finish():
            if own := by_key.get(None if events.keys is None else events.keys[event]):
                own.anomalies += 1
                own.model._counts.flagged += not frozen


def text_features(schema: Schema) -> list[Feature]:
    """Those that are judged by their patterns, with the main one first."""
    if schema.encoding != "codes":
        return []
    texts = [feature for feature in schema.features if feature.kind == "words"]
    return sorted(texts, key=lambda feature: not is_message(feature.field))


def is_message(field: str) -> bool:
    return bool(_MESSAGE.search(field))


class _Flags:
    """Adds flags to those that a batch has."""

    def __init__(self, batch: Batch, threshold: float) -> None:
        self._batch, self._threshold, verdicts = batch, threshold, batch.verdicts
        flagged = np.flatnonzero(verdicts.anomalies).tolist()
        self._why = dict(zip(flagged, verdicts.explanations, strict=True))
        self._scores: dict[int, float] = {}

    def add(self, event: int, name: str, score: float, finding: Finding) -> None:
        layout = layout_at(self._batch.schema, self._batch.events, event)
        column, why = layout.column_of.get(name), self._why.get(event)
        if column is None:  # A frozen key gains no feature.
            return
        if why is None or why.gaps is None or why.finding is None:
            gaps, expected, findings = np.zeros(layout.width), np.full(layout.width, np.nan), {}
        else:
            gaps, expected, findings = why.gaps.copy(), why.expected.copy(), dict(why.others)
            findings[int(gaps.argmax())] = why.finding
            score_before = self._scores.get(event, self._batch.verdicts.scores.item(event))
            gaps *= score_before / (gaps.max() or 1)  # so that the higher score is to blame
        gaps[column], expected[column], findings[column] = score, np.nan, finding
        worst = findings.pop(int(gaps.argmax()))
        self._why[event] = Explanation(NOISE, expected, gaps, worst, tuple(findings.items()))
        self._scores[event] = float(gaps.max())

    def finish(self) -> list[int]:
        """Returns the events that had no flag before."""
        before, events = self._batch.verdicts, list(self._scores)
        if not events:
            return []
        self._batch.verdicts = verdicts = replace(
            before,
            scores=before.scores.copy(),
            anomalies=before.anomalies.copy(),
            thresholds=before.thresholds.copy(),
            explanations=[self._why[event] for event in sorted(self._why)],
        )
        verdicts.scores[events] = list(self._scores.values())
        verdicts.anomalies[events], verdicts.thresholds[events] = True, self._threshold
        return [event for event in events if not before.anomalies[event]]


def _log_of(events: Events, field: str, rows: Ints) -> Log:
    levels, names = np.full(len(events), MILD), list(filter(is_level_field, events.texts.columns))
    for name in names:
        values, places = distinct(events.texts.get_column(name).fill_null(""))
        levels = np.maximum(levels, np.array(list(map(level_of_value, values)))[places])
    key_clock = events.stream_clock if events.key_clock is None else events.key_clock
    clocks = events.trusted_times, key_clock, events.stream_clock
    return Log(
        events.texts.get_column(field).to_numpy()[rows],
        events.groups.keys,
        events.groups.owners()[rows],
        levels[rows],
        partial(_unread_levels, events, rows, names),
        *(None if clock is None else clock[rows] for clock in clocks),
    )


def _unread_levels(events: Events, rows: Ints, read: list[str], lines: list[int]) -> list[int]:
    """A level that is no feature still tells how grave a kind's first line is."""
    levels = []
    for record in events.records.parsed(events.rows[rows[lines]].tolist()):
        values = (
            one for name, one in leaves(record or {}) if is_level_field(name) and name not in read
        )
        levels.append(max(map(level_of_value, values), default=MILD))
    return levels


def _patterns_of(field: str, judged: Judged, rows: Ints, count: int) -> LinePatterns:
    labels, spells = np.full((2, count), -1)
    labels[rows], spells[rows] = judged.labels, judged.spells
    changes = [
        one._replace(event=rows.item(one.event)).described(one.description)
        for one in judged.changes
    ]
    return LinePatterns(field, labels, changes, spells)
