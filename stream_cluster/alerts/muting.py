"""`--mute`: the events and silences that page nobody."""

import logging
import re
from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import polars as pl

from stream_cluster.alerts.flags import DIRECTIONS, BatchFlags, Symptom
from stream_cluster.common.arrays import Flags, Floats
from stream_cluster.errors import UsageError
from stream_cluster.formats.names import leaves, match_names
from stream_cluster.formats.records import Wanted
from stream_cluster.formats.samples import SERIES, label_values
from stream_cluster.options.conditions import ORDERINGS, TIME_OF_DAY, Condition, parse_conditions
from stream_cluster.pipeline import Line
from stream_cluster.schema import Key
from stream_cluster.schema.conditions import COMPARISONS, check_condition, matches
from stream_cluster.sinks import to_json

log = logging.getLogger("stream_cluster")

_KEY_PART = re.compile(r"(?:^|,)((?:\\.|[^,\\])*)", re.DOTALL)
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_MESSAGE_FIELDS = ("@key", "@partition", "@timestamp")
_DAY = 86_400


class _Bound(NamedTuple):
    """A condition on an event's time."""

    operator: str
    seconds: float
    is_daily: bool  # a time of day
    is_local: bool  # It names no zone.

    @classmethod
    def of(cls, condition: Condition) -> "_Bound | None":
        if condition.operator not in ORDERINGS:
            return None
        if clock := TIME_OF_DAY.fullmatch(condition.value):
            hours, minutes, seconds = map(int, clock.groups("0"))
            return cls(condition.operator, 3600 * hours + 60 * minutes + seconds, True, True)
        if not _DATE.match(condition.value):
            return None
        try:
            time = datetime.fromisoformat(condition.value)
        except ValueError as error:
            raise UsageError(f"--mute: {condition.value!r} is no time ({error})") from None
        since = time - datetime.fromisoformat("1970-01-01" + ("T00Z" if time.tzinfo else ""))
        return cls(condition.operator, since.total_seconds(), False, time.tzinfo is None)

    def holds(self, times: Floats, offsets: Floats) -> Flags:
        times = times + offsets if self.is_local else times
        times = times % _DAY if self.is_daily else times
        return np.asarray(COMPARISONS[self.operator](times, self.seconds))


class _Mute:
    """Conditions that must all hold. Those on `time_fields` go by the event's time as read."""

    def __init__(self, text: str, time_fields: Sequence[str]) -> None:
        self.text, self.conditions, self.bounds = text, list[Condition](), list[_Bound]()
        for condition in parse_conditions(text, "--mute"):
            bound = _Bound.of(condition)
            if bound and (bound.is_daily or condition.field.casefold() in time_fields):
                self.bounds.append(bound)
                continue
            check_condition(condition, "--mute")
            if condition.field == "@direction" and condition.value not in DIRECTIONS:
                raise UsageError(f"--mute {text!r}: a direction is up or down")
            self.conditions.append(condition)

    def fits(self, records: Sequence[Line]) -> Flags:
        """A record that lacks a field meets no condition on it."""
        found = np.ones(len(records), np.bool_)
        for condition in self.conditions:
            values = [_field_of(record, condition.field) for record in records]
            texts = pl.Series(condition.field, values, pl.String)
            found &= matches({condition.field: texts}, [condition]) & texts.is_not_null().to_numpy()
        return found

    def covers(self, times: Floats, offsets: Floats) -> Flags:
        found = np.ones(len(times), np.bool_)
        daily = [bound for bound in self.bounds if bound.is_daily]
        is_overnight = len(daily) == 2 and not _overlap(daily)  # as from 23:00 to 01:00
        if is_overnight:
            found = daily[0].holds(times, offsets) | daily[1].holds(times, offsets)
        for bound in self.bounds:
            if not (is_overnight and bound.is_daily):
                found &= bound.holds(times, offsets)
        return found


class Mutes:
    """Making one checks them. `offsets` are the seconds by which local time is ahead of UTC."""

    def __init__(self, texts: Sequence[str], time_fields: Sequence[str] = ()) -> None:
        names = [name.casefold() for name in (*time_fields, "time")]
        self._mutes = [_Mute(text, names) for text in texts]
        self._of_key = lru_cache(maxsize=100_000)(self._fitting_key)

    def __bool__(self) -> bool:
        return bool(self._mutes)

    def warn_if_total(self) -> None:
        """Mutes add up, so the two ends of a window, given apart, leave nothing out."""
        by_subject: dict[object, list[_Mute]] = {}
        for mute in self._mutes:
            subjects = [one.field for one in mute.conditions] + [b.is_daily for b in mute.bounds]
            if len(subjects) == 1:
                by_subject.setdefault(subjects[0], []).append(mute)
        for mutes in filter(_cover_all, by_subject.values()):
            given = " ".join(f"--mute {mute.text!r}" for mute in mutes)
            advice = " If all should hold at once, join them with 'and' in one --mute."
            log.warning(f"{given} mutes everything, for ever.{advice if mutes[1:] else ''}")

    def muted_symptoms(
        self, flags: BatchFlags, symptoms: list[list[Symptom]], times: Floats, offsets: Floats
    ) -> set[tuple[int, int]]:
        """Each as the rank of its flag and its column. `times` are those of the flags."""
        events = flags.batch.events
        records = [_with_labels(dict(leaves(one or {}))) for one in flags.records]
        named = {one.field.casefold() for mute in self._mutes for one in mute.conditions}
        if (added := sorted(named.intersection(_MESSAGE_FIELDS))) and events.bucket_sizes is None:
            for name, texts in events.records.columns(Wanted({}, added)).texts.items():
                for record, text in zip(records, texts[events.rows[flags.rows]], strict=True):
                    record.setdefault(name, text)
        pairs = [(rank, symptom) for rank, own in enumerate(symptoms) for symptom in own]
        cases = [records[rank] | _fields_of(symptom) for rank, symptom in pairs]
        ranks, muted = [rank for rank, _ in pairs], np.zeros(len(pairs), np.bool_)
        for mute in self._mutes:
            muted |= mute.fits(cases) & mute.covers(times, offsets)[ranks]
        return {(pairs[index][0], pairs[index][1].column) for index in np.flatnonzero(muted)}

    def muted_silence(
        self, key_fields: tuple[str, ...], key: Key, times: Floats, offsets: Floats
    ) -> Flags:
        """At which of these times a silence of this key is."""
        muted = np.zeros(len(times), np.bool_)
        for mute in self._of_key(key_fields, key):
            muted |= mute.covers(times, offsets)
        return muted

    def _fitting_key(self, key_fields: tuple[str, ...], key: Key) -> list[_Mute]:
        fields = _with_labels(fields_of_key(key_fields, key))
        return [mute for mute in self._mutes if mute.fits([fields])[0]]


def fields_of_key(names: Sequence[str], key: Key) -> Line:
    """All that is known of a key's record when none has come."""
    if key is None or len(names) == 1:
        return {} if key is None else {names[0]: key}
    parts = (re.sub(r"\\(.)", r"\1", part) for part in _KEY_PART.findall(key))
    return dict(zip(names, parts, strict=False))


def _with_labels(record: Line) -> Line:
    """A key, a bucket or a recording has a series, but not its labels as fields."""
    series = record.get(SERIES)
    return label_values(series) | record if isinstance(series, str) else record


def _fields_of(symptom: Symptom) -> Line:
    direction = symptom.change if symptom.change in DIRECTIONS else None
    return {"@feature": symptom.feature, "@direction": direction}


def _field_of(record: Line, name: str) -> str | None:
    """As text. The name may be spelled as loosely as in other options."""
    if name not in record and (found := match_names([name], list(record))):
        name = list(record)[found[name]]
    value = record.get(name)
    return value if value is None or isinstance(value, str) else to_json(value).decode().strip('"')


def _overlap(bounds: Sequence[_Bound]) -> bool:
    """Whether some lower bound lies at or below some upper one, or one kind is missing."""
    lows = [bound.seconds for bound in bounds if ">" in bound.operator]
    highs = [bound.seconds for bound in bounds if "<" in bound.operator]
    return not (lows and highs) or min(lows) <= max(highs)


def _cover_all(mutes: list[_Mute]) -> bool:
    """Whether these, which each have one condition on the same thing, leave no value out."""
    conditions = [one for mute in mutes for one in mute.conditions]
    bounds = [bound for mute in mutes for bound in mute.bounds]
    for one in conditions:
        if one.operator in ORDERINGS:
            bounds.append(_Bound.of(one) or _Bound(one.operator, float(one.value), False, False))
    if len({bound.operator[0] for bound in bounds}) == 2:
        return _overlap(bounds)
    if bounds:
        return False
    field = conditions[0].field
    values = DIRECTIONS if field == "@direction" else ["\0", *(one.value for one in conditions)]
    return bool(np.any([m.fits([{field: value} for value in values]) for m in mutes], axis=0).all())
