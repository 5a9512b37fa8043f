"""The messages that wait for one receiver: which are folded into digests, and when each is due.

A line goes out at once and by itself, unless it is part of a storm, of a backlog, or of a queue
that is full. Nothing here reads a clock or sends anything.
"""

import math
from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import takewhile

from stream_cluster.alerts.digests import digest, is_digest, line_count
from stream_cluster.alerts.receivers import Message

MOST_WAITING = 200
MOST_IN_A_BACKLOG = 50  # lines from a source that has more to read, before they are folded
MOST_KEYS_IN_A_MINUTE = 5  # of event time; more are a storm

_MOST_KEYS_WITHOUT_TIMES = 50  # A minute of reading can cover hours of events.
_MOST_STORM_INCIDENTS = 100_000
_BACKLOG_HOLD_SECONDS = 10.0  # to see whether more lines follow
_FRESH_SECONDS = 300.0
_DIGEST_SECONDS = (2.0, 8.0, 30.0, 120.0, 300.0)  # that each in a series waits for more lines
_CALM_SECONDS = 600.0  # without a digest, which end a series


class Outbox:
    """Every `now` is in epoch seconds."""

    def __init__(self, unsent: Iterable[Message] = ()) -> None:
        self.messages = list(unsent)
        self.is_sending = False  # The first message is on its way, and must stay as it is.
        self._backlog = 0  # lines since the source last had nothing to read
        self._held_until = 0.0
        self._recent: dict[str | None, tuple[float, Message]] = {}  # by key, oldest first
        self._storm_incidents: set[str] = set()  # those still open
        self._digest_due = -math.inf
        self._digests_in_series = 0

    def __len__(self) -> int:
        """The lines that wait, whether folded or not."""
        return sum(map(line_count, self.messages))

    def add(self, lines: Sequence[Message], now: float) -> None:
        for line in lines:
            time = line["time"] and datetime.fromisoformat(line["time"]).timestamp()
            is_fresh = time is not None and abs(now - time) < _FRESH_SECONDS
            if not self.messages:
                self._held_until = 0 if is_fresh else now + _BACKLOG_HOLD_SECONDS
            self.messages.append(line)
            self._backlog += not is_fresh
            if stormy := self._lines_of_storm(line, time, now):
                self._fold(stormy, "many keys went wrong together", now)
            elif self._backlog > MOST_IN_A_BACKLOG and not is_fresh:
                self._fold(self._backlog, "a backlog is being read", now)
            if len(self.messages) > MOST_WAITING:
                self._fold(len(self.messages), "too many lines were waiting", now)

    def caught_up(self) -> None:
        """The source has nothing more to read for now."""
        self._backlog, self._held_until = 0, 0

    def due(self) -> float:
        """When the first message should go."""
        if not self.messages:
            return math.inf
        is_gathering = len(self.messages) == 1 and is_digest(self.messages[0])
        return max(self._held_until, self._digest_due if is_gathering else 0)

    def _lines_of_storm(self, line: Message, time: float | None, now: float) -> int:
        """How many of the latest messages belong to a storm."""
        most = _MOST_KEYS_WITHOUT_TIMES if time is None else MOST_KEYS_IN_A_MINUTE
        time = now if time is None else time
        self._recent.pop(line["key"], None)
        recent = [item for item in self._recent.items() if abs(time - item[1][0]) <= 60]
        self._recent = dict([*recent[-most:], (line["key"], (time, line))])

        is_known = line["incident"] in self._storm_incidents  # The end of a storm is no news.
        is_storm = len(self._recent) > most
        if len(self._storm_incidents) > _MOST_STORM_INCIDENTS:
            self._storm_incidents.clear()
        if is_storm:
            self._storm_incidents.update(
                seen["incident"]
                for _, seen in self._recent.values()
                if seen["status"] != "resolved"
            )
        if line["status"] == "resolved":
            self._storm_incidents.discard(line["incident"])
        if not is_storm:
            return int(is_known)

        def belongs(message: Message) -> bool:
            return not is_digest(message) and message["key"] in self._recent

        return sum(1 for _ in takewhile(belongs, reversed(self.messages)))

    def _fold(self, count: int, reason: str, now: float) -> None:
        """Fold the latest messages, into the digest just before them if there is one."""
        first = int(self.is_sending)
        start = max(first, len(self.messages) - count)
        if start > first and is_digest(self.messages[start - 1]):
            start -= 1
        chosen = self.messages[start:]
        if not any(map(is_digest, chosen)):
            if now - self._digest_due > _CALM_SECONDS:
                self._digests_in_series = 0
            step = min(self._digests_in_series, len(_DIGEST_SECONDS) - 1)
            self._digest_due = now + _DIGEST_SECONDS[step]
            self._digests_in_series += 1
        self.messages[start:] = [digest(chosen, reason)]
