"""An incident: one key's spell of trouble, with each thing that went wrong in it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from itertools import islice
from typing import Any, NamedTuple, Self

import numpy as np

from stream_cluster.alerts import sentences
from stream_cluster.alerts.flags import DIRECTIONS, Flag, Symptom
from stream_cluster.pipeline import Line
from stream_cluster.schema import Key
from stream_cluster.schema.times import iso_time

SILENCE = "silence"
RECENT_EVENTS = 50  # that show whether a feature has come back

_MUCH_WORSE = 4  # times as far beyond the threshold as at the last line
_ONSET = 16  # events after a line, in which a fault that grows is still the one just told of
_RUNS = ("flat", "empty", "flood", "stopped")  # whose scores grow only with their length
_MOST_TROUBLES = 200
_PROMPT_LINES, _PROMPT_LINES_FOR_NEW_VALUES = 3, 10
_FIRST_WAIT, _LONGEST_WAIT = 8, 512  # of the key's events
_WEIGHT_OF_SILENCE = 100.0


@dataclass(slots=True, eq=False)
class Trouble:
    """A feature's move in one direction, one value of a text, or a silence."""

    feature: str | None
    change: str
    first: Flag  # For a silence it stands for the event that showed it.
    cause: str | None = None
    is_rate: bool = False
    events: int = 0  # that were flagged for it
    excess: float = 0.0  # the highest
    told_gap: float = 0.0  # how far off its figure was when it was last told of
    is_told: bool = False
    is_pressing: bool = False  # It is worth a line of its own. Other news goes with the next.
    # For telling whether it is over: the figure before, the least that a flagged one was off, the
    # latest flagged figure, and the readings since the incident's last flag.
    usual: float = math.nan
    least_gap: float = math.inf
    observed: float = math.nan
    recent: list[float] = field(default_factory=list)

    @property
    def may_last(self) -> bool:
        """Whether later readings can show that it stayed. A clusterer's odd flag is no level."""
        is_level = (
            self.cause not in ("hour", "missed", "combination") if self.cause else self.events > 2
        )
        return is_level and not (self.is_of_pace or math.isinf(self.least_gap))

    @property
    def is_of_pace(self) -> bool:
        """A pattern's flood or stop goes on between its flags, however far apart they are."""
        return self.cause in ("flood", "stopped")

    def news(self, time_format: str | None) -> Line:
        first = self.first.line
        place = {"position": first["position"], "time": spelled_time(first["time"], time_format)}
        return place | {"feature": self.feature, "change": self.change, "text": first["text"]}

    def lasting_pace(self) -> str:
        feature = self.first.line["features"][:1]
        template = feature[0].get("pattern", "") if feature else ""
        return sentences.about_pace(self.feature or "", self.cause or "", template)

    def lasting_state(self, times: list[float]) -> str | None:
        """Words for how the feature is still unlike before, if it is."""
        name, recent = self.feature or "", np.array(self.recent)
        if self.is_rate and self.change != "empty":
            steps = np.diff(times[-len(recent) :]) if times else 1.0
            recent = np.diff(recent) / np.where(steps > 0, steps, np.nan)
            name = sentences.rise_of(name, timed=bool(times))
        if self.change not in DIRECTIONS:
            same = np.isnan(recent) if self.change == "empty" else recent == self.observed
            is_still = 2 * same.sum() > len(recent)
            state = {"empty": "empty", "flat": f"stuck at {sentences.shown(self.observed)}"}
            value = sentences.shown(self.first.line["features"][0]["value"])
            return (
                f"{name} is still {state.get(self.change, f'mostly {value}')}" if is_still else None
            )
        recent = recent[~np.isnan(recent)]
        if len(recent) < 2:
            return None
        now = float(np.median(recent))
        has_stayed = (now - self.usual) * np.sign(self.observed - self.usual) >= self.least_gap / 2
        return sentences.about_level(name, now, self.usual) if has_stayed else None


class Absence(NamedTuple):
    """A silence that still lasts."""

    began: float | None  # the time of the last event before it
    since: float  # the same, on the stream's clock
    limit: float
    usual: float
    is_told: bool = False


@dataclass(slots=True, eq=False)
class Incident:
    """It is open from its first line on. Until then, its trouble may yet come to nothing."""

    id: str
    key: Key
    start: int  # places in the stream, of its first and latest flagged event
    end: int
    began: float | None  # their times
    last: float | None
    worst: Flag
    score: float | None = None  # the highest; a silence has none
    events: int = 0  # flagged so far
    troubles: list[Trouble] = field(default_factory=list)  # in the order in which they came
    outcome: str | None = None
    ending: str | None = None  # the words of its last line
    lines: int = 0
    told_excess: float = 0.0  # the highest at a line
    told_time: float | None = None  # of its latest line
    absence: Absence | None = None
    # Its first and latest flag on the key's clock, and the latest on the stream's.
    first_clock: float = -math.inf
    own_clock: float = -math.inf
    stream_clock: float = -math.inf
    # Its latest flag and line among the key's events, counted from the start of the batch.
    flagged_at: int = -1
    told_at: int = -1
    spell: int = 0  # as `LinePatterns.spells` had it for the key, before the batch
    recent_times: list[float] = field(default_factory=list)  # of the troubles' recent readings

    @property
    def has_pace(self) -> bool:
        return any(trouble.is_of_pace for trouble in self.troubles)

    def weight(self) -> tuple[float, int, str]:
        """The worst is long or far out, and of equals the later."""
        size = _WEIGHT_OF_SILENCE if self.score is None else self.events * self.score
        return size, self.start, self.id

    def flags(self) -> Iterator[Flag]:
        return iter([self.worst, *(trouble.first for trouble in self.troubles)])

    def trouble_of(self, symptom: Symptom) -> Trouble | None:
        """The known trouble that this is more of, if it is no news."""
        own = [trouble for trouble in self.troubles if trouble.feature == symptom.feature]
        for trouble in own:
            if trouble.change == symptom.change:
                return trouble
        if not own or symptom.change not in (*DIRECTIONS, "flat"):
            return None
        # A reading that has left its level may be stuck there, and in the end comes back.
        now, before = symptom.observed - own[0].usual, symptom.expected - own[0].usual
        is_return = before != 0 and -1 / 2 < now / before < 1
        return own[0] if is_return or symptom.change not in DIRECTIONS else None

    def note(self, symptom: Symptom, flag: Flag) -> Trouble:
        """`flag` tells of this symptom alone."""
        if not (trouble := self.trouble_of(symptom)):
            finding, change = symptom.finding, symptom.change
            cause, is_rate = (finding.cause, finding.is_rate) if finding else (None, False)
            levels = (one for one in self.troubles if one.change in DIRECTIONS)
            before = [one.usual for one in levels if one.feature == symptom.feature]
            trouble = Trouble(symptom.feature, change, flag, cause, is_rate)
            trouble.usual = before[0] if before else symptom.expected
            trouble.told_gap = symptom.gap
            self.add(trouble)
        trouble.events, trouble.excess = trouble.events + 1, max(trouble.excess, symptom.excess)
        trouble.is_pressing |= symptom.is_clear and not trouble.is_told
        if trouble.change == symptom.change and flag.entity is None:  # Entities make no series.
            trouble.least_gap = min(trouble.least_gap, symptom.gap)
            trouble.observed = symptom.observed
        return trouble

    def end_silence(self, words: str) -> None:
        """Its record gets the silence's whole length, in place of that at which it was noticed."""
        trouble = [trouble for trouble in self.troubles if trouble.change == SILENCE][-1]
        trouble.first = Flag.restored(trouble.first.line | {"text": words})
        if not self.events:
            self.worst = trouble.first

    def clear_recent(self) -> None:
        self.recent_times = []
        for trouble in self.troubles:
            trouble.recent = []

    def add(self, trouble: Trouble) -> None:
        if len(self.troubles) >= _MOST_TROUBLES:
            told = (one for one in islice(self.troubles, 1, None) if one.is_told and one.feature)
            if oldest := next(told, None):
                self.troubles.remove(oldest)
        self.troubles.append(trouble)

    def is_much_worse(self, trouble: Trouble, symptom: Symptom) -> bool:
        """Its score must be, and its reading too: a score also grows as a limit narrows."""
        is_further = symptom.gap >= 2 * trouble.told_gap and symptom.change.split()[0] not in _RUNS
        is_later = self.flagged_at >= self.told_at + _ONSET
        return is_further and is_later and symptom.excess >= _MUCH_WORSE * self.told_excess

    def wait_for_news(self) -> int | None:
        """The key's events from the last line to the next, if news is waiting.

        The first few lines go at once. Then each waits twice as long, and sums up what has come.
        """
        causes = [trouble.cause for trouble in self.troubles if trouble.is_pressing]
        if not (causes and self.lines):
            return None
        beyond = self.lines - (_PROMPT_LINES_FOR_NEW_VALUES if "new" in causes else _PROMPT_LINES)
        return 0 if beyond < 0 else min(_FIRST_WAIT << beyond, _LONGEST_WAIT)

    def take_news(self) -> list[Flag]:
        """The troubles that no line has told of: silences and new values, then the worst."""
        news = [trouble for trouble in self.troubles if not trouble.is_told]
        for trouble in news:
            trouble.is_told, trouble.is_pressing = True, False
            self.told_excess = max(self.told_excess, trouble.excess)
        news.sort(key=lambda one: (bool(one.feature), one.cause != "new", -one.excess))
        return [trouble.first for trouble in news]

    def line(
        self, status: str, position: int | str | None, flags: list[Flag], time_format: str | None
    ) -> Line:
        """It tells of these flags, or else of the worst."""
        told = [flag.line for flag in flags]
        shown = told if told and not self.outcome else [self.worst.line, *told]
        features = {one["name"]: one for line in shown for one in line["features"]}
        text = sentences.summed_up(told if self.outcome else shown, self.ending)
        line = {
            "incident": self.id,
            "status": status,
            "position": position,
            "time": spelled_time(self.told_time, time_format),
            "began": spelled_time(self.began, time_format),
            "last": spelled_time(self.last, time_format),
            "key": self.key,
            "events": self.events,
            "score": self.score,
            "features": list(features.values()),
            "record": None,
            "news": [trouble.news(time_format) for trouble in self.troubles],
            "text": sentences.addressed(self.key, text),
        }
        if self.outcome:
            line["outcome"] = self.outcome
        if entities := {flag.entity for flag in (*flags, *self.flags()) if flag.entity}:
            line["entities"] = sorted(entities)
        return line

    def snapshot(self) -> Line:
        troubles = [_stored(one) | {"first": one.first.line} for one in self.troubles]
        for stored in troubles:
            stored["first"] = stored["first"] | {"record": None}
        return _stored(self) | {"worst": self.worst.line, "troubles": troubles}

    @classmethod
    def restored(cls, saved: Line) -> Self:
        troubles = [
            Trouble(**one | {"first": Flag.restored(one["first"])}) for one in saved["troubles"]
        ]
        absence, worst = saved.get("absence"), Flag.restored(saved["worst"])
        parts: Line = {"worst": worst, "troubles": troubles}
        parts["absence"] = absence and Absence(*absence)
        return cls(**saved | parts)


def spelled_time(seconds: float | None, time_format: str | None) -> str | None:
    return None if seconds is None else iso_time(seconds, time_format)


def _stored(one: Incident | Trouble) -> dict[str, Any]:
    """Its lists are replaced, never changed, so a snapshot may share them."""
    return {slot.name: getattr(one, slot.name) for slot in fields(one)}
