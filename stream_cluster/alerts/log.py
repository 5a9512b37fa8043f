"""What a run with a state or a dashboard remembers: its latest flags, and past incidents."""

import heapq
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Iterator
from itertools import chain
from operator import attrgetter
from typing import Any

from stream_cluster.alerts.flags import Flag
from stream_cluster.alerts.incident import Incident
from stream_cluster.pipeline import Line
from stream_cluster.schema import Key
from stream_cluster.snapshot import State

_LATEST_FLAGS = 50  # of one key, and again of all together
_MOST_KEYS = 1000
_MOST_FLAGS = 3000  # shared evenly between the keys
_WORST = 200
_LATEST, _LATEST_WITH_LINES = 30, 200  # A line's link may have been sent to someone.
_BY_START = attrgetter("start", "id")


class _Shortlist:
    """The `size` incidents that rank highest of all that it was offered."""

    def __init__(self, size: int, rank: Callable[[Incident], tuple[Any, ...]]) -> None:
        self._size, self._rank = size, rank
        self._heap: list[tuple[tuple[Any, ...], int, Incident]] = []

    def __iter__(self) -> Iterator[Incident]:
        return (incident for _, _, incident in self._heap)

    def offer(self, incident: Incident) -> None:
        push = heapq.heappush if len(self._heap) < self._size else heapq.heappushpop
        push(self._heap, (self._rank(incident), id(incident), incident))


class Log:
    def __init__(self, saved: State | None, *, has_lines: bool) -> None:
        saved = saved or {}
        self.count: int = saved.get("count", 0)  # of incidents
        self.counts = Counter[Key](dict(saved.get("counts", ())))  # of keys that are not forgotten
        self._worst = _Shortlist(_WORST, Incident.weight)
        self._latest = _Shortlist(_LATEST_WITH_LINES if has_lines else _LATEST, _BY_START)
        for incident in saved.get("resolved", ()):
            self.add_resolved(Incident.restored(incident))
        self._flags = deque(map(Flag.restored, saved.get("latest", ())), _LATEST_FLAGS)
        self.by_key: OrderedDict[Key, deque[Flag]] = OrderedDict()  # the last flagged comes last
        self._allowance = _LATEST_FLAGS
        for line in saved.get("by_key", ()):
            self._file(line["key"], Flag.restored(line))

    def snapshot(self) -> State:
        return {
            "count": self.count,
            "counts": list(self.counts.items()),
            "resolved": [incident.snapshot() for incident in self.resolved],
            "latest": self.flags_of(None),
            "by_key": [line for key in self.by_key for line in self.flags_of(key)],
        }

    @property
    def resolved(self) -> list[Incident]:
        """The worst and the latest, in order of their start."""
        return sorted({*self._worst, *self._latest}, key=_BY_START)

    def flags_of(self, key: Key) -> list[Line]:
        """Oldest first. With None, those of the whole stream."""
        return [flag.line for flag in (self._flags if key is None else self.by_key.get(key, ()))]

    def all_flags(self) -> Iterator[Flag]:
        incidents = map(Incident.flags, chain(self._worst, self._latest))
        return chain(self._flags, *self.by_key.values(), *incidents)

    def add_flag(self, key: Key, flag: Flag) -> None:
        self._flags.append(flag)
        if key is not None:
            self._file(key, flag)

    def add_open(self, key: Key) -> None:
        self.count += 1
        self.counts[key] += 1

    def add_resolved(self, incident: Incident) -> None:
        self._worst.offer(incident)
        self._latest.offer(incident)

    def forget(self, key: Key) -> None:
        self.counts.pop(key, None)
        self.by_key.pop(key, None)

    def _file(self, key: Key, flag: Flag) -> None:
        if key not in self.by_key:
            if len(self.by_key) == _MOST_KEYS:
                self.by_key.popitem(last=False)
            self.by_key[key] = deque(maxlen=self._allowance)
            if (share := _MOST_FLAGS // len(self.by_key)) < self._allowance:
                self._allowance = share
                self.by_key = OrderedDict((k, deque(own, share)) for k, own in self.by_key.items())
        self.by_key[key].append(flag)
        self.by_key.move_to_end(key)


def joined_logs(parts: list[tuple[State, int]]) -> State:
    """Of runs that have ended, each with its count of events, as if one followed another."""
    joined: State = {"count": 0, "resolved": [], "latest": [], "by_key": []}
    counts, before = Counter[Key](), 0
    for saved, events in parts:
        log = saved["log"]
        for one in (*log["resolved"], *(one for one in saved["open"] if one["lines"])):
            moved = {"start": one["start"] + before, "end": one["end"] + before}
            moved["worst"] = one["worst"] | {"events": one["worst"]["events"] + before}
            joined["resolved"].append(one | moved | {"id": f"{one['id']}-{before}"})
        for name in ("count", "latest", "by_key"):
            joined[name] += log[name]
        counts.update(dict(log["counts"]))
        before += events
    for name in ("latest", "by_key"):
        joined[name].sort(key=lambda line: line["time"] or 0)
    return Log(joined | {"counts": counts.items()}, has_lines=True).snapshot()
