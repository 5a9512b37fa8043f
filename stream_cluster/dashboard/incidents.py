"""The incidents of a whole run: those that are open, the latest and the worst.

A run that alerts has incident lines, and the log follows them. Any other run is spared the cost of
a line for each lone flag: there the log joins a key's flags until it has been quiet for a while.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from datetime import datetime
from operator import attrgetter
from typing import Any

import numpy as np

from stream_cluster.alerts.sentences import addressed
from stream_cluster.common.arrays import Floats, Ints
from stream_cluster.dashboard.anomalies import Flag, record_text
from stream_cluster.engine.key_model import KeyModel
from stream_cluster.pipeline import Batch, Line
from stream_cluster.schema import Events, Key
from stream_cluster.snapshot import State

QUIET_EVENTS = 50  # as `--quiet-for` has by default

_WORST = 200
_LATEST = 30
_LATEST_WITH_LINES = 200  # whose links may have been sent to someone
_SLACK = 50  # between two tidyings. Until then, a flag that will not be kept may cost a record.
_WEIGHT_OF_SILENCE = 100.0


@dataclass(slots=True, eq=False)
class Incident:
    """`start` and `end` count the stream's events, and `since` and `until` are their times."""

    id: str
    key: Key
    start: int
    since: float | None
    end: int
    until: float | None
    cause: Flag  # its worst event, or that of its last line that was bad news
    score: float | None = None  # the peak; a silence has none
    flagged: int = 0
    quiet_from: int = 0  # its key's count of events at its last flag

    def weight(self) -> tuple[float, int]:
        """The worst is long or far out, and of equals the later."""
        size = _WEIGHT_OF_SILENCE if self.score is None else self.flagged * self.score
        return size, self.start

    def line(self) -> Line:
        return {name: getattr(self, name) for name in _FIELDS} | {"cause": self.cause.line}


_FIELDS = [field.name for field in fields(Incident)]


class IncidentLog:
    def __init__(self, saved: State | None) -> None:
        saved = saved or {"open": [], "resolved": [], "count": 0, "counts": [], "has_lines": False}
        self.open = {one.key: one for one in _restored(saved["open"])}
        self.resolved = list(_restored(saved["resolved"]))
        self.count: int = saved["count"]
        self.counts = Counter[Key](dict(saved["counts"]))  # of the keys that are not forgotten
        self.lines_seen = 0
        self._has_lines: bool = saved["has_lines"]
        self._sweep_at, self._prune_at = _SLACK, _SLACK
        self._bar = 0.0  # the weight of the least of the worst, once there are enough

    def snapshot(self) -> State:
        return {
            "open": [one.line() for one in sorted(self.open.values(), key=attrgetter("start"))],
            "resolved": [one.line() for one in self.resolved],
            "count": self.count,
            "counts": list(self.counts.items()),
            "has_lines": self._has_lines,
        }

    def follow_lines(self, has_lines: bool) -> None:
        """What an earlier run found in the other way would never be resolved in this one."""
        if has_lines != self._has_lines:
            self.resolved += self.open.values()
            self.open, self._has_lines = {}, has_lines

    def add(
        self,
        batch: Batch,
        flags: Sequence[Flag],
        keys: Sequence[Key],
        before: int,
        models: Mapping[Key, KeyModel],
    ) -> None:
        """`flags` and `keys` are those of its anomalies, and `before` the events before it."""
        rows = np.flatnonzero(batch.verdicts.anomalies)
        if self._has_lines:
            self._add_lines(batch, rows, keys, before)
        else:
            self._join_flags(batch, rows, flags, keys, before, models)
        if len(self.open) > self._sweep_at:
            self.tidy(models)
        elif len(self.resolved) > self._prune_at:
            self._prune()

    def absorb(self, other: "IncidentLog", before: int) -> None:
        """Take those of a run that has ended, counting its events on from `before`."""
        for one in (*other.resolved, *other.open.values()):
            one.id, one.start, one.end = f"{one.id}-{before}", one.start + before, one.end + before
            one.cause.line["events"] += before
            self.resolved.append(one)
        self.count += other.count
        self.counts += other.counts
        self._prune()

    def forget(self, key: Key) -> None:
        self.counts.pop(key, None)
        self._resolve(key)

    def tidy(self, models: Mapping[Key, KeyModel]) -> None:
        """Resolve those that have gone quiet, and keep no more than is listed."""
        for key, one in () if self._has_lines else list(self.open.items()):
            if key not in models or models[key].events - one.quiet_from >= QUIET_EVENTS:
                self._resolve(key)
        self._sweep_at = 2 * len(self.open) + _SLACK
        self._prune()

    def _resolve(self, key: Key) -> None:
        if key in self.open:
            self.resolved.append(self.open.pop(key))

    def _prune(self) -> None:
        by_start = sorted(self.resolved, key=attrgetter("start", "id"))
        heaviest = sorted(by_start, key=Incident.weight)[-_WORST:]
        worst, latest = set(heaviest), _LATEST_WITH_LINES if self._has_lines else _LATEST
        self.resolved = [one for one in by_start[:-latest] if one in worst] + by_start[-latest:]
        self._bar = heaviest[0].weight()[0] if len(heaviest) == _WORST else 0.0
        self._prune_at = len(self.resolved) + _SLACK

    def _begin(self, incident: Incident) -> Incident:
        self._resolve(incident.key)
        self.open[incident.key] = incident
        self.count += 1
        self.counts[incident.key] += 1
        return incident

    def _join_flags(
        self,
        batch: Batch,
        rows: Ints,
        flags: Sequence[Flag],
        keys: Sequence[Key],
        before: int,
        models: Mapping[Key, KeyModel],
    ) -> None:
        if not len(rows):
            return
        if batch.events.keys is None:
            chosen = _worth_keeping(rows, batch.verdicts.scores[rows], self._bar)
            self.count += len(rows) - len(chosen)
            self.counts[None] += len(rows) - len(chosen)
            rows, keys = rows[chosen], keys[: len(chosen)]
            flags = [flags[index] for index in chosen.tolist()]
        places, times = (before + rows + 1).tolist(), _times(batch.events, rows)
        scores, later = batch.verdicts.scores[rows].tolist(), _later_events(batch.events, rows)
        totals = {key: models[key].events if key in models else None for key in set(keys)}
        for flag, key, place, time, score, rest in zip(
            flags, keys, places, times, scores, later, strict=True
        ):
            one, total = self.open.get(key), totals[key]
            count = 0 if total is None else total - rest
            if one is None or count - one.quiet_from > QUIET_EVENTS:
                one = self._begin(Incident(f"e{place}", key, place, time, place, time, flag, score))
            elif score > (one.score or 0):
                one.score, one.cause = score, flag
            one.end, one.until, one.quiet_from = place, time, count
            one.flagged += 1

    def _add_lines(self, batch: Batch, rows: Ints, keys: Sequence[Key], before: int) -> None:
        """A line has the count of flags up to its event. Later ones are counted here."""
        events, places = batch.events, _places(batch)
        for line in batch.incidents:
            self._add_line(line, before + places.get(line["position"], 0))
        scores, times = batch.verdicts.scores[rows].tolist(), _times(events, rows)
        told = {
            line["key"]: line["position"] for line in batch.incidents if line["key"] in self.open
        }
        positions = events.positions[rows].to_list() if len(rows) else []
        for row, key, position, time, score in zip(
            rows.tolist(), keys, positions, times, scores, strict=True
        ):
            one = self.open.get(key)
            if one and before + row + 1 > one.end and told.get(key) != position:
                one.end, one.until, one.score = before + row + 1, time, max(one.score or 0, score)
                one.flagged += 1

    def _add_line(self, line: Line, place: int) -> None:
        key, self.lines_seen = line["key"], self.lines_seen + 1
        time = line["time"] and datetime.fromisoformat(line["time"]).timestamp()
        cause = Flag(
            {name: line[name] for name in ("position", "key", "score")}
            # A line on a silence has no record, and the features of an earlier flag.
            | {"features": line["features"] if line["record"] else []}
            | {"events": place, "time": time, "record": record_text(line["record"])}
            | {"text": line["text"].removeprefix(addressed(key, ""))}
        )
        one = self.open.get(key)
        if one is None or one.id != line["incident"]:
            one = self._begin(Incident(line["incident"], key, place, time, place, time, cause))
        one.end, one.until, one.score, one.flagged = place, time, line["score"], line["events"]
        if line["status"] == "resolved":
            self._resolve(key)
        else:
            one.cause = cause


def _restored(lines: Iterable[Line]) -> Iterator[Incident]:
    for line in lines:
        stored: Line = line | {"cause": Flag(line["cause"])}
        yield Incident(**stored)


def _worth_keeping(rows: Ints, scores: Floats, bar: float) -> Ints:
    """Of one key's flags, all but the lone ones that are neither among the worst nor the latest."""
    is_apart = np.diff(rows) > QUIET_EVENTS
    is_minor = np.zeros(len(rows), np.bool_)
    is_minor[1:-1] = is_apart[:-1] & is_apart[1:] & (scores[1:-1] < bar)
    is_minor[np.flatnonzero(is_minor)[-_LATEST:]] = False
    return np.flatnonzero(~is_minor)


def _times(events: Events, rows: Ints) -> list[Any]:
    times = events.times if events.trusted_times is None else events.trusted_times
    return [None] * len(rows) if times is None else times[rows].tolist()


def _places(batch: Batch) -> dict[int | str, int]:
    """How many of the batch's events have come, at each position that has an incident line."""
    if not (batch.incidents and len(batch.events)):
        return {}
    positions, wanted = batch.events.positions, [line["position"] for line in batch.incidents]
    rows = positions.is_in(wanted).arg_true()
    return dict(zip(positions[rows].to_list(), (rows + 1).to_list(), strict=True))


def _later_events(events: Events, rows: Ints) -> list[int]:
    """For each of these events, how many more its key has in the batch."""
    if events.keys is None:
        return list((len(events) - 1 - rows).tolist())
    order, bounds = events.groups.order, np.array(events.groups.bounds)
    is_chosen = np.zeros(len(events), np.bool_)
    is_chosen[rows] = True
    places = np.flatnonzero(is_chosen[order])
    later = bounds[bounds.searchsorted(places, "right")] - 1 - places
    return list(later[order[places].argsort()].tolist())
