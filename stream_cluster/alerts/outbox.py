"""The lines that wait for one receiver: which are folded into digests, and when each is due.

Nothing here reads a clock or sends anything. Every `now` is in epoch seconds.
"""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from datetime import datetime
from itertools import takewhile
from typing import Any, NamedTuple

from stream_cluster.options.running import EVERY_ENTITY

Message = dict[str, Any]  # an incident line, or a digest of them

MOST_WAITING = 200
MOST_IN_A_BACKLOG = 50  # lines from a source that has more to read, before they are folded
MOST_KEYS_IN_A_MINUTE = 5  # of event time; more are a storm
MOST_WAITING_FOR_A_PAGER = 10_000
ERASED = "the record was erased"

_MOST_KEYS_WITHOUT_TIMES = 50  # A minute of reading can cover hours of events.
_MOST_STORM_INCIDENTS = 100_000
_BACKLOG_HOLD_SECONDS = 10.0  # to see whether more lines follow
_FRESH_SECONDS = 300.0
_DIGEST_SECONDS = (2.0, 8.0, 30.0, 120.0, 300.0)  # that each in a series waits for more lines
_CALM_SECONDS = 600.0  # without a digest, which end a series
_MOST_LISTED, _MOST_QUOTED, _LONGEST_QUOTE = 1000, 5, 200
_VERBS = {"worse": "got worse", "open": "opened", "resolved": "resolved"}  # in order of quoting


class Situation(NamedTuple):
    """What a receiver may need to know of the run that it joins."""

    key_fields: Sequence[str] = ()
    open_lines: Sequence[Message] = ()  # the latest line of each open incident
    is_catching_up: bool = False  # on a topic or a followed file, with what came before the start


class Outbox:
    """Every line goes by itself and at once, as a pager needs to open and close each incident."""

    def __init__(self) -> None:
        self.messages: list[Message] = []
        self._on_its_way = 0  # of the first messages, which must stay as they are
        self._most = MOST_WAITING_FOR_A_PAGER

    def join(self, unsent: Sequence[Message], situation: Situation, now: float) -> None:
        """Before any line is added."""
        self.messages += unsent

    def unsent(self) -> list[Message]:
        return list(self.messages)

    def add(self, lines: Sequence[Message], now: float, *, caught_up: bool) -> None:
        """`caught_up` says that the source has nothing more to read for now."""
        self.messages += lines
        if len(self.messages) > self._most:
            self._fold_unseen_incidents()

    def due(self, now: float, *, is_draining: bool) -> float:
        """When the next message should go."""
        return now if self.messages else math.inf

    def take(self, now: float, *, is_draining: bool) -> Message:
        self._on_its_way = 1
        return self.messages[0]

    def delivered(self, now: float) -> None:
        del self.messages[: self._on_its_way]
        self._on_its_way = 0

    def failed(self, *, for_its_content: bool) -> None:
        self._on_its_way = 0

    def erase(self, entities: Collection[str]) -> None:
        self.messages[:] = [without(message, entities) for message in self.messages]

    def _fold_unseen_incidents(self) -> None:
        """Those that have both opened and ended while they waited leave nothing to close."""
        first, waiting = self.messages[: self._on_its_way], self.messages[self._on_its_way :]
        opened = {one["incident"] for one in waiting if one["status"] == "open"}
        unseen = opened & {one["incident"] for one in waiting if one["status"] == "resolved"}
        unseen |= {one["incident"] for one in waiting if is_digest(one)}
        if folded := [one for one in waiting if one["incident"] in unseen]:
            kept = [one for one in waiting if one["incident"] not in unseen]
            self.messages = [*first, *kept, digest(folded, "too many lines were waiting")]
        self._most = max(MOST_WAITING_FOR_A_PAGER, 2 * len(self.messages))


class DigestOutbox(Outbox):
    """For people to read: the lines of a storm, of a backlog or of a full queue are folded."""

    def __init__(self) -> None:
        super().__init__()
        self._backlog = 0  # lines since the source last had nothing to read
        self._held_until = 0.0
        self._recent: dict[str | None, tuple[float, Message]] = {}  # by key, oldest first
        self._storm_incidents: set[str] = set()  # those still open
        self._digest_due = -math.inf
        self._digests_in_series = 0

    def add(self, lines: Sequence[Message], now: float, *, caught_up: bool) -> None:
        for line in lines:
            is_old = not is_fresh(line, now)
            if not self.messages:
                self._held_until = now + _BACKLOG_HOLD_SECONDS if is_old else 0
            self.messages.append(line)
            self._backlog += is_old
            if stormy := self._lines_of_storm(line, now):
                self._fold(stormy, "many keys went wrong together", now)
            elif is_old and self._backlog > MOST_IN_A_BACKLOG:
                self._fold(self._backlog, "a backlog is being read", now)
            if len(self.messages) > MOST_WAITING:
                self._fold(len(self.messages), "too many lines were waiting", now)
        if caught_up:
            self._backlog, self._held_until = 0, 0

    def due(self, now: float, *, is_draining: bool) -> float:
        if is_draining or not self.messages:
            return super().due(now, is_draining=is_draining)
        is_gathering = len(self.messages) == 1 and is_digest(self.messages[0])
        return max(self._held_until, self._digest_due if is_gathering else 0)

    def failed(self, *, for_its_content: bool) -> None:
        super().failed(for_its_content=for_its_content)
        if for_its_content and not is_digest(self.messages[0]):
            # Without its record it may pass, and so not block the lines behind it.
            self.messages[0] = digest(self.messages[:1], "the whole line was refused")

    def _lines_of_storm(self, line: Message, now: float) -> int:
        """How many of the latest messages belong to a storm."""
        time = time_of(line)
        most = _MOST_KEYS_WITHOUT_TIMES if time is None else MOST_KEYS_IN_A_MINUTE
        time = now if time is None else time
        self._recent.pop(line["key"], None)
        recent = [(key, seen) for key, seen in self._recent.items() if abs(time - seen[0]) <= 60]
        self._recent = dict([*recent[-most:], (line["key"], (time, line))])

        # The end of a storm is no news.
        is_ending = line["status"] == "resolved" and line["incident"] in self._storm_incidents
        is_storm = len(self._recent) > most
        if len(self._storm_incidents) > _MOST_STORM_INCIDENTS:
            self._storm_incidents.clear()
        if is_storm:
            lines = (seen for _, seen in self._recent.values() if seen["status"] != "resolved")
            self._storm_incidents.update(seen["incident"] for seen in lines)
        if is_ending:
            self._storm_incidents.discard(line["incident"])
        if not is_storm:
            return 1 if is_ending else 0

        def belongs(message: Message) -> bool:
            return not is_digest(message) and message["key"] in self._recent

        return sum(1 for _ in takewhile(belongs, reversed(self.messages)))

    def _fold(self, count: int, reason: str, now: float) -> None:
        """Fold the latest messages, into the digest just before them if there is one."""
        start = max(self._on_its_way, len(self.messages) - count)
        if start > self._on_its_way and is_digest(self.messages[start - 1]):
            start -= 1
        chosen = self.messages[start:]
        if not any(map(is_digest, chosen)):
            if now - self._digest_due > _CALM_SECONDS:
                self._digests_in_series = 0
            step = min(self._digests_in_series, len(_DIGEST_SECONDS) - 1)
            self._digest_due = now + _DIGEST_SECONDS[step]
            self._digests_in_series += 1
        self.messages[start:] = [digest(chosen, reason)]


def is_digest(message: Message) -> bool:
    return bool(message["status"] == "digest")


def is_fresh(line: Message, now: float) -> bool:
    time = time_of(line)
    return time is not None and abs(now - time) < _FRESH_SECONDS


def line_count(messages: Sequence[Message]) -> int:
    return sum(sum(one["counts"].values()) if is_digest(one) else 1 for one in messages)


def digest(messages: Sequence[Message], reason: str) -> Message:
    """Fold lines and earlier digests, in order. Its size is bounded, however many they are."""
    counts: Counter[str] = Counter()
    lines: list[Message] = []
    for message in messages:
        counts.update(message["counts"] if is_digest(message) else [message["status"]])
        own = message["lines"] if is_digest(message) else [_brief(message)]
        lines += own[: _MOST_LISTED - len(lines)]
    tally = ", ".join(f"{counts[name]:,} {verb}" for name, verb in _VERBS.items() if counts[name])
    quotes = [line["text"] for status in _VERBS for line in lines if line["status"] == status]
    quotes = quotes[:_MOST_QUOTED]
    if rest := counts.total() - len(quotes):
        quotes.append(f"and {rest:,} more")
    folded = {
        "incident": f"digest of {lines[0]['incident']}",
        "status": "digest",
        "position": messages[-1]["position"],
        "time": messages[-1]["time"],
        "key": None,
        "counts": dict(counts),
        "lines": lines,
        "text": f"Digest of incidents, because {reason}: {tally}. {'; '.join(quotes)}",
    }
    if link := messages[-1].get("link"):
        folded["link"] = link.partition("#")[0]
    return folded


def _brief(line: Message) -> Message:
    brief = {name: line[name] for name in ("incident", "status", "entities") if name in line}
    key = line["key"] and line["key"][:_LONGEST_QUOTE]
    return brief | {"key": key, "text": line["text"][:_LONGEST_QUOTE]}


def without(message: Message, entities: Collection[str]) -> Message:
    """The message, less all that it says of events if any was of one of these entities."""
    if is_digest(message):
        lines = [without(line, entities) for line in message["lines"]]
        is_same = lines == message["lines"]
        return message if is_same else digest([message | {"lines": lines}], "many lines came")
    own = message.get("entities", ())
    if not any(entity in entities or EVERY_ENTITY in entities for entity in own):
        return message
    blanks: Message = {"entities": [], "features": [], "news": [], "record": None, "text": ERASED}
    return {name: blanks.get(name, value) for name, value in message.items()}


def time_of(line: Message) -> float | None:
    """None also for a time without a year or a date."""
    try:
        return datetime.fromisoformat(line["time"] or "").timestamp()
    except ValueError:
        return None
