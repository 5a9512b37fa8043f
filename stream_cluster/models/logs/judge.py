"""The judge of one text field. All keys share its patterns, and each has its own habits."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from stream_cluster.common.arrays import Floats, Ints
from stream_cluster.models.firsts import EVENTS_FOR_A_FIRST
from stream_cluster.models.logs import kernel
from stream_cluster.models.logs.floods import HOUR
from stream_cluster.models.logs.habits import Habits
from stream_cluster.models.logs.kernel import SIGHT, Lines, Rules
from stream_cluster.models.logs.kinds import FieldLevels, Kind, Kinds
from stream_cluster.models.logs.levels import ERROR, FATAL, LEVEL_NAMES, MILD
from stream_cluster.models.results import Change, Finding, LinePattern, PatternFinding
from stream_cluster.schema import Key
from stream_cluster.snapshot import State

_SECONDS_PER_LINE = 0.6  # without times, so that a minute is a hundred lines
_FEWEST_LINES = 16
_GRAVE_SCORES = {ERROR: 3.0, FATAL: 6.0}
_MANY_KEYS = 4


class Log(NamedTuple):
    """Some lines. The arrays have a row for each."""

    texts: np.ndarray  # of Python strings
    keys: Sequence[Key]
    owners: Ints  # indices of `keys`
    levels: Ints  # that a field gives
    field_levels: FieldLevels  # where no such field was read
    times: Floats | None = None
    key_clock: Floats | None = None
    stream_clock: Floats | None = None


class Judged(NamedTuple):
    labels: Ints
    spells: Ints  # `kernel.OVER`, `LASTS` or `SETTLED`, of each line's key
    changes: list[Change]
    flags: list[tuple[int, float, Finding]]  # the line, its score and what is wrong


class LogJudge:
    def __init__(self, saved: State | None = None) -> None:
        self._kinds, self.habits = (
            Kinds(saved and saved["kinds"]),
            Habits(saved and saved["habits"]),
        )
        self._lines: int = saved["lines"] if saved else 0

    def snapshot(self) -> State:
        return {
            "kinds": self._kinds.snapshot(),
            "habits": self.habits.snapshot(),
            "lines": self._lines,
        }

    def patterns(self, field: str) -> list[LinePattern]:
        examples = self._kinds.examples()
        return [
            LinePattern(
                *(kind.id, field, kind.description, kind.size, kind.first_seen, kind.last_seen),
                *(kind.first_event, kind.first_key, LEVEL_NAMES[kind.gravest], _is_late(kind)),
                examples[kind.id],
            )
            for kind in self._kinds.by_id.values()
        ]

    def learn(self, log: Log, threshold: float, *, judges_pace: bool) -> Judged:
        count, clock = len(log.texts), log.key_clock
        rules = Rules(threshold, judges_pace, _SECONDS_PER_LINE if clock is None else 0.0)
        lines = Lines(
            self.habits.rows_of(log.keys, adding=True)[log.owners],
            np.empty(count, np.int64),
            np.empty(count, np.int64),
            np.empty(count, np.bool_),
            np.zeros(count) if clock is None else np.array(clock),
            np.zeros(count, SIGHT),
        )
        judged = Judged(lines.kinds, lines.sights["spell"], [], [])
        for span, patterns, changes in self._kinds.learn(log.texts, log.field_levels):
            judged.changes.extend(changes)
            for change in changes:
                if change.kind == "merged":
                    self.habits.merge(change.cluster, change.others)
            self._enter(log, span, patterns, lines)
            self.habits.learn(Lines._make(column[span] for column in lines), rules)
            judged.flags.extend(self._flags(log, span, lines, threshold))
        self._lines += count
        return judged

    def judge(self, log: Log, threshold: float) -> Judged:
        """Each line by itself, with nothing learnt."""
        kinds = self._kinds.find(log.texts, log.field_levels)
        ids, levels, is_inherited = _traits(kinds)
        keys = self.habits.rows_of(log.keys, adding=False)[log.owners]
        sights, levels = np.zeros(len(ids), SIGHT), np.maximum(levels, log.levels)
        self.habits.judge(Lines(keys, ids, levels, is_inherited, np.zeros(len(ids)), sights))
        flags = []
        for row in np.flatnonzero(sights["cause"]).tolist():
            kind, level, sight = kinds[row], int(levels[row]), _Sight(*sights[row].item())
            if (score := _novelty(kind, level, sight, self._lines, math.inf)) > threshold:
                flags.append((row, score, _finding(kind, level, sight, is_timed=False)))
        return Judged(ids, sights["spell"], [], flags)

    def _enter(self, log: Log, span: slice, patterns: Ints, lines: Lines) -> None:
        """Fill in the kinds of a stretch of lines, and count them."""
        distinct, places = np.unique(patterns, return_inverse=True)
        kinds = [self._kinds.of_pattern[pattern] for pattern in distinct.tolist()]
        ids, levels, is_inherited = _traits(kinds)
        lines.kinds[span], lines.is_inherited[span] = ids[places], is_inherited[places]
        lines.levels[span] = np.maximum(levels[places], log.levels[span])
        latest = np.full(len(kinds), -math.inf)
        if log.times is not None:
            np.fmax.at(latest, places, log.times[span])
        for kind, size, time in zip(
            kinds, np.bincount(places).tolist(), latest.tolist(), strict=True
        ):
            if not kind.size:  # It was born at the stretch's first line.
                kind.first_event = self._lines + span.start
                kind.first_key = log.keys[log.owners[span.start]]
                kind.first_seen = None if log.times is None else log.times.item(span.start)
                kind.gravest, kind.since = kind.level, self._now(log, span.start)
            kind.size += size
            if time > (kind.last_seen or -math.inf):
                kind.last_seen = time

    def _flags(
        self, log: Log, span: slice, lines: Lines, threshold: float
    ) -> Iterator[tuple[int, float, Finding]]:
        rows = span.start + np.flatnonzero(lines.sights["cause"][span])
        sights = map(_Sight._make, lines.sights[rows].tolist())
        for row, level, sight in zip(
            rows.tolist(), lines.levels[rows].tolist(), sights, strict=True
        ):
            if not (kind := self._kinds.by_id.get(sight.kind)):
                continue
            score = sight.score
            if sight.cause == kernel.NEW:
                now = self._now(log, row)
                if level > kind.gravest:
                    kind.gravest, kind.keys, kind.since = level, 0, now
                score = _novelty(kind, level, sight, self._lines + row, now)
                kind.keys += level == kind.gravest
            if score > threshold:
                yield row, score, _finding(kind, level, sight, is_timed=log.times is not None)

    def _now(self, log: Log, row: int) -> float:
        if log.stream_clock is None:
            return (self._lines + row) * _SECONDS_PER_LINE
        return float(np.nan_to_num(log.stream_clock[row]))


class _Sight(NamedTuple):
    """A row of `SIGHT`."""

    cause: int
    spell: int
    score: float
    kind: int
    lines: float
    seconds: float
    usual: float


def _traits(kinds: Sequence[Kind]) -> tuple[Ints, Ints, np.ndarray]:
    table = np.array([(kind.id, kind.level, kind.is_inherited) for kind in kinds], np.int64)
    ids, levels, is_inherited = np.ascontiguousarray(table.T)
    return ids, levels, is_inherited > 0


def _is_late(kind: Kind) -> bool:
    """Whether the log had shown its usual lines before this kind came."""
    return kind.first_event >= EVENTS_FOR_A_FIRST and not kind.is_inherited


def _novelty(kind: Kind, level: int, sight: _Sight, all_lines: int, now: float) -> float:
    """The score of a line whose key has not had its kind, at this level."""
    if level == FATAL:
        return max(sight.score, _GRAVE_SCORES[FATAL]) if all_lines >= _FEWEST_LINES else 0.0
    is_usual = kind.id >= 0 and not _is_late(kind)
    # What many keys have long had is routine. What they all get at once is an outage.
    is_old = is_usual or now - kind.since > HOUR
    if kind.keys >= _MANY_KEYS and level <= kind.gravest and is_old:
        return 0.0
    is_young = sight.lines < EVENTS_FOR_A_FIRST
    if is_young and is_usual and kind.keys:
        return 0.0
    if level > MILD and not (is_young and is_usual):
        return max(sight.score, _GRAVE_SCORES[level])
    return sight.score if sight.lines >= _FEWEST_LINES else 0.0


def _finding(kind: Kind, level: int, sight: _Sight, *, is_timed: bool) -> Finding:
    unit = 1.0 if is_timed else _SECONDS_PER_LINE
    usual = sight.usual / unit if sight.cause == kernel.STOPPED else sight.usual
    own = LEVEL_NAMES[level if sight.cause == kernel.NEW else MILD]
    about = PatternFinding(kind.description, own, sight.seconds / unit, usual)
    return Finding(kernel.CAUSES[sight.cause], float(kind.id), round(sight.lines), False, about)
