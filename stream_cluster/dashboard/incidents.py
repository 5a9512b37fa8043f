"""The incidents of a whole run: those that are open, the latest and the worst.

A run that alerts has incident lines, and the log follows them. Any other run is spared the cost of
a line for each lone flag: there the log joins a key's flags until it has been quiet for a while.
"""

import heapq
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, fields
from datetime import datetime
from operator import attrgetter
from typing import Any

import numpy as np

from stream_cluster.alerts.sentences import addressed
from stream_cluster.common.arrays import Floats, Ints
from stream_cluster.dashboard.anomalies import BatchFlags, Flag, record_text, times_at
from stream_cluster.engine.key_model import KeyModel
from stream_cluster.pipeline import Batch, Line
from stream_cluster.schema import Events, Key
from stream_cluster.snapshot import State

QUIET_EVENTS = 50  # as `--quiet-for` has by default

_WORST = 200
_LATEST = 30
_LATEST_WITH_LINES = 200  # whose links may have been sent to someone
_SLACK = 50  # open incidents, between two looks for those that have gone quiet
_WEIGHT_OF_SILENCE = 100.0
_NO_RANKS = np.arange(0)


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
    silence: str | None = None  # the words on its latest

    def weight(self) -> tuple[float, int, str]:
        """The worst is long or far out, and of equals the later."""
        size = _WEIGHT_OF_SILENCE if self.score is None else self.flagged * self.score
        return size, self.start, self.id

    def line(self) -> Line:
        return {name: getattr(self, name) for name in _FIELDS} | {"cause": self.cause.line}


_FIELDS = [field.name for field in fields(Incident)]
_BY_START = attrgetter("start", "id")


class Shortlist:
    """The `size` incidents that rank highest of all that it was offered."""

    def __init__(self, size: int, rank: Callable[[Incident], tuple[Any, ...]]) -> None:
        self._size, self._rank = size, rank
        self._heap: list[tuple[tuple[Any, ...], int, Incident]] = []

    def __iter__(self) -> Iterator[Incident]:
        return (incident for _, _, incident in self._heap)

    @property
    def bar(self) -> float:
        """What an incident's rank must begin with, at least, for it to get in."""
        return self._heap[0][0][0] if len(self._heap) == self._size else 0.0

    def offer(self, incident: Incident) -> None:
        push = heapq.heappush if len(self._heap) < self._size else heapq.heappushpop
        push(self._heap, (self._rank(incident), id(incident), incident))


class IncidentLog:
    def __init__(self, saved: State | None) -> None:
        saved = saved or {"open": [], "resolved": [], "count": 0, "counts": [], "has_lines": False}
        self.open = {one.key: one for one in _restored(saved["open"])}
        self.count: int = saved["count"]
        self.counts = Counter[Key](dict(saved["counts"]))  # of the keys that are not forgotten
        self.lines_seen = 0
        self._has_lines: bool = saved["has_lines"]
        self._sweep_at = _SLACK
        self._minor: tuple[BatchFlags, Ints, Mapping[Key, int]] | None = None
        self._list_anew(_restored(saved["resolved"]))

    @property
    def resolved(self) -> list[Incident]:
        """The worst and the latest, in order of their start."""
        return sorted({*self._worst, *self._latest}, key=_BY_START)

    def snapshot(self) -> State:
        return {
            "open": [one.line() for one in sorted(self.open.values(), key=_BY_START)],
            "resolved": [one.line() for one in self.resolved],
            "count": self.count,
            "counts": list(self.counts.items()),
            "has_lines": self._has_lines,
        }

    def follow_lines(self, has_lines: bool) -> None:
        """What an earlier run found in the other way would never be resolved in this one."""
        if has_lines != self._has_lines:
            earlier = [*self.resolved, *self.open.values()]
            self.open, self._has_lines = {}, has_lines
            self._list_anew(earlier)

    def add(self, flags: BatchFlags, models: Mapping[Key, KeyModel]) -> None:
        if self._has_lines:
            self._add_lines(flags)
        elif flags.keys:
            totals = {key: models[key].events for key in set(flags.keys) if key in models}
            self._add_flags(flags, totals)
            if len(self.open) > self._sweep_at:
                self.settle(models)

    def absorb(self, other: "IncidentLog", before: int) -> None:
        """Take those of a run that has ended, counting its events on from `before`."""
        for one in (*other.resolved, *other.open.values()):
            one.id, one.start, one.end = f"{one.id}-{before}", one.start + before, one.end + before
            one.cause.line["events"] += before
            self._keep(one)
        self.count += other.count
        self.counts += other.counts

    def forget(self, key: Key) -> None:
        self.counts.pop(key, None)
        self._resolve(key)

    def settle(self, models: Mapping[Key, KeyModel]) -> None:
        """Bring the lists up to date, and resolve those that have gone quiet."""
        self._list_minor()
        for key, one in () if self._has_lines else list(self.open.items()):
            if key not in models or models[key].events - one.quiet_from >= QUIET_EVENTS:
                self._resolve(key)
        self._sweep_at = 2 * len(self.open) + _SLACK

    def _list_anew(self, resolved: Iterable[Incident]) -> None:
        self._worst = Shortlist(_WORST, Incident.weight)
        self._latest = Shortlist(_LATEST_WITH_LINES if self._has_lines else _LATEST, _BY_START)
        for incident in resolved:
            self._keep(incident)

    def _keep(self, incident: Incident) -> None:
        self._worst.offer(incident)
        self._latest.offer(incident)

    def _resolve(self, key: Key) -> None:
        if key in self.open:
            self._keep(self.open.pop(key))

    def _begin(self, incident: Incident) -> Incident:
        self._resolve(incident.key)
        self.open[incident.key] = incident
        self.count += 1
        self.counts[incident.key] += 1
        return incident

    def _add_flags(self, flags: BatchFlags, totals: Mapping[Key, int]) -> None:
        """A fast stream has many minor incidents in each batch, of which only the latest are ever
        listed. So they are counted at once, and made only if the next batch brings too few."""
        ranks, minor, count = np.arange(len(flags.rows)), _NO_RANKS, 0
        if flags.batch.events.keys is None and len(ranks) > _LATEST:
            scores = flags.batch.verdicts.scores[flags.rows]
            ranks, minor, count = _set_minor_aside(flags.rows, scores, self._worst.bar)
        if count < _LATEST:
            self._list_minor()
        else:  # These will displace all earlier ones, whose records then need no copying.
            self._latest = Shortlist(_LATEST, _BY_START)
        self._minor = (flags, minor, totals) if count else None
        self.count += count
        if count:
            self.counts[None] += count
        self._join(flags, ranks, totals)

    def _list_minor(self) -> None:
        if self._minor:
            aside = IncidentLog(None)
            aside._join(*self._minor)
            self._minor = None
            for incident in (*aside._latest, *aside.open.values()):
                self._latest.offer(incident)

    def _join(self, flags: BatchFlags, ranks: Ints, totals: Mapping[Key, int]) -> None:
        """`totals` has each key's count of events at the end of the batch."""
        events, rows = flags.batch.events, flags.rows[ranks]
        places, times = (flags.before + 1 + rows).tolist(), times_at(events, rows)
        scores, later = flags.batch.verdicts.scores[rows].tolist(), _later_events(events, rows)
        for rank, place, time, score, rest in zip(
            ranks.tolist(), places, times, scores, later, strict=True
        ):
            key = flags.keys[rank]
            one, count = self.open.get(key), totals[key] - rest if key in totals else 0
            if one is None or count - one.quiet_from > QUIET_EVENTS:
                one = Incident(f"e{place}", key, place, time, place, time, flags.at(rank), score)
                self._begin(one)
            elif score > (one.score or 0):
                one.score, one.cause = score, flags.at(rank)
            one.end, one.until, one.quiet_from = place, time, count
            one.flagged += 1

    def _add_lines(self, flags: BatchFlags) -> None:
        """A line has the count of flags up to its event. Later ones are counted here."""
        batch, rows, before = flags.batch, flags.rows, flags.before
        events, places = batch.events, _places(batch)
        for line in batch.incidents:
            self._add_line(line, before + places.get(line["position"], 0))
        scores, times = batch.verdicts.scores[rows].tolist(), times_at(events, rows)
        told = {
            line["key"]: line["position"] for line in batch.incidents if line["key"] in self.open
        }
        positions = events.positions[rows].to_list() if len(rows) else []
        for row, key, position, time, score in zip(
            rows.tolist(), flags.keys, positions, times, scores, strict=True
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
        elif line["record"]:
            one.cause = cause
        else:  # What was wrong before the silence is still the reason.
            one.silence = cause.line["text"]
            one.cause = one.cause if one.cause.line["features"] else cause


def _restored(lines: Iterable[Line]) -> Iterator[Incident]:
    for line in lines:
        stored: Line = line | {"cause": Flag(line["cause"])}
        yield Incident(**stored)


def _set_minor_aside(rows: Ints, scores: Floats, bar: float) -> tuple[Ints, Ints, int]:
    """Of one key's flags, the ranks of those that matter now; those of the incidents that weigh
    less than `bar`; and how many such there are.

    The first incident may have begun in an earlier batch, and the last may go on in a later one.
    """
    bounds = np.concatenate(
        [[0], (rows[1:] - rows[:-1] > QUIET_EVENTS).nonzero()[0] + 1, [len(rows)]]
    )
    lengths = bounds[1:] - bounds[:-1]
    is_minor = lengths * np.maximum.reduceat(scores, bounds[:-1]) < bar
    is_minor[0] = is_minor[-1] = False
    is_aside = is_minor.repeat(lengths)
    return (~is_aside).nonzero()[0], is_aside.nonzero()[0], int(np.count_nonzero(is_minor))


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
