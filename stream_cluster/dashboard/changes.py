"""The births, merges, splits, moves and deaths of one model's clusters, in bounded space."""

from collections import defaultdict, deque
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from stream_cluster.snapshot import State

_LATEST = 200
_OF_A_CLUSTER = 20


class Milestone(NamedTuple):
    """A change to a cluster. `events` are the whole stream's, and `time` is the key's own."""

    events: int
    time: float | None
    kind: str
    cluster: int
    others: list[int]


@dataclass(slots=True)
class Life:
    """The first change of a living cluster, and its latest."""

    changes: list[Milestone] = field(default_factory=list)
    count: int = 0

    def add(self, change: Milestone) -> None:
        self.changes.append(change)
        self.count += 1
        if len(self.changes) > _OF_A_CLUSTER:
            del self.changes[1]


class ChangeHistory:
    """If it `is_whole`, it began with the model's first event."""

    def __init__(self, *, is_whole: bool = False) -> None:
        self.is_whole = is_whole
        self.latest: deque[Milestone] = deque(maxlen=_LATEST)
        self.count = 0
        self.lives: defaultdict[int, Life] = defaultdict(Life)

    def add(self, change: Milestone) -> None:
        self.latest.append(change)
        self.count += 1
        self.lives[change.cluster].add(change)
        if change.kind == "died":
            del self.lives[change.cluster]
        for other in change.others:
            if change.kind == "split":
                self.lives[other].add(change)
            else:
                self.lives.pop(other, None)

    def to_state(self) -> State:
        return {
            "changes": list(self.latest),
            "change_count": self.count,
            "lives": [[id_, list(life.changes), life.count] for id_, life in self.lives.items()],
            "is_whole": self.is_whole,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        history = cls(is_whole=state["is_whole"])
        history.latest.extend(Milestone(*change) for change in state["changes"])
        history.count = state["change_count"]
        for id_, changes, count in state["lives"]:
            history.lives[id_] = Life([Milestone(*change) for change in changes], count)
        return history
