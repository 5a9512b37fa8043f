"""One key's flags and silences, grouped into incidents."""

import hashlib
import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from stream_cluster.alerts.silence import Notice
from stream_cluster.common.arrays import Floats, Ints
from stream_cluster.common.spans import Span
from stream_cluster.schema import Key

_MUCH_WORSE = 4  # times as far beyond the threshold as at the last line
_CLEARLY = 2  # times the threshold, for one more feature to be worth a line
_MOST_BLAMED = 5


@dataclass
class Incident:
    id: str
    events: int = 0  # flagged so far
    score: float | None = None  # the peak
    told: float = 0.0  # the score over the threshold at the last line
    blamed: list[int] = field(default_factory=list)  # the columns that have had a line
    features: list[dict[str, Any]] = field(default_factory=list)  # of the last such line
    is_silent: bool = False
    # What is left of the quiet spell that resolves it: events, or times on the two clocks.
    events_left: int = 0
    own_end: float = -math.inf
    stream_end: float = -math.inf


class Flag(NamedTuple):
    event: int
    score: float
    excess: float  # the score over the threshold
    column: int  # the most to blame


class Forgetting(NamedTuple):
    """The run forgets the key before this event."""

    event: int


Cause = Flag | Notice | Forgetting


class Update(NamedTuple):
    """A line to be written. `cause` is None when the key has been quiet for long enough."""

    event: int
    key: Key
    status: str
    incident: Incident
    cause: Cause | None
    events: int
    score: float | None


class Clocks(NamedTuple):
    """A batch's columns for one key. The stream's clock never goes back within it."""

    before: int  # events of earlier batches
    events: Ints  # the indices of the key's own
    own: Floats
    stream: Floats


class Grouper:
    """Takes one key through one batch. `incident` is the open one, before and after."""

    def __init__(self, key: Key, incident: Incident | None, quiet: Span, clocks: Clocks) -> None:
        self.incident, self.updates = incident, list[Update]()
        self._key, self._quiet, self._clocks = key, quiet, clocks
        self._counted = 0  # the key's events before the quiet spell

    def add(self, cause: Cause) -> None:
        """In order of event, and a notice before the flag of the same one."""
        # A flag that comes when the time is up is too late to keep an incident open.
        self._resolve_before(cause.event + (self._quiet.timed and isinstance(cause, Flag)))
        if isinstance(cause, Flag):
            self._flag(cause)
        elif isinstance(cause, Forgetting):
            if self.incident:
                self._resolve(cause.event, cause)
        elif not cause.is_over:
            self._tell(cause).is_silent = True
        elif self.incident and self.incident.is_silent:
            self.incident.is_silent = False
            if self._end_of_quiet() <= cause.event:
                self._resolve(cause.event, cause)

    def finish(self) -> None:
        self._resolve_before(len(self._clocks.stream))
        if self.incident:
            self.incident.events_left -= len(self._clocks.events) - self._counted

    def _flag(self, flag: Flag) -> None:
        incident, clocks = self.incident, self._clocks
        is_news = (
            incident is None
            or flag.excess >= _MUCH_WORSE * incident.told
            or (
                flag.excess >= _CLEARLY
                and flag.column not in incident.blamed
                and len(incident.blamed) < _MOST_BLAMED
            )
        )
        if incident is None or is_news:
            incident = self._tell(flag)
            incident.told = max(incident.told, flag.excess)
            incident.blamed += [flag.column] * (flag.column not in incident.blamed)
        else:
            _count(incident, flag)
        self._counted = int(clocks.events.searchsorted(flag.event)) + 1
        if self._quiet.timed:
            incident.own_end = float(clocks.own[flag.event]) + self._quiet.length
            incident.stream_end = float(clocks.stream[flag.event]) + self._quiet.length
        else:
            incident.events_left = int(self._quiet.length)

    def _tell(self, cause: Flag | Notice) -> Incident:
        status = "worse" if self.incident else "open"
        incident = self.incident = self.incident or Incident(self._new_id(cause))
        if isinstance(cause, Flag):
            _count(incident, cause)
        self._note(cause.event, status, incident, cause)
        return incident

    def _resolve_before(self, event: int) -> None:
        if self.incident and not self.incident.is_silent and (end := self._end_of_quiet()) < event:
            self._resolve(int(max(end, 0)), None)

    def _resolve(self, event: int, cause: Cause | None) -> None:
        assert self.incident is not None
        self._note(event, "resolved", self.incident, cause)
        self.incident = None

    def _end_of_quiet(self) -> float:
        """The event that completes the quiet spell, or infinity if that is in a later batch."""
        assert self.incident is not None
        incident, (_, events, own, stream) = self.incident, self._clocks
        if not self._quiet.timed:
            place = self._counted + incident.events_left - 1
            return -1 if place < 0 else float(events[place]) if place < len(events) else math.inf
        later = events[self._counted :]
        by_own = later[np.searchsorted(own[later], incident.own_end) :][:1]
        by_stream = int(stream.searchsorted(incident.stream_end))
        return float(min([by_stream if by_stream < len(stream) else math.inf, *by_own]))

    def _note(self, event: int, status: str, incident: Incident, cause: Cause | None) -> None:
        update = Update(event, self._key, status, incident, cause, incident.events, incident.score)
        self.updates.append(update)

    def _new_id(self, cause: Flag | Notice) -> str:
        """A replay gives the same id again, but another run over other events does not."""
        origin = self._key, self._clocks.before + cause.event, tuple(cause)[1:]
        return hashlib.blake2b(repr(origin).encode(), digest_size=6).hexdigest()


def _count(incident: Incident, flag: Flag) -> None:
    incident.events += 1
    incident.score = flag.score if incident.score is None else max(incident.score, flag.score)
