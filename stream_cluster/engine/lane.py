"""One model, with what the engine keeps beside it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self, cast

import numpy as np

from stream_cluster.common.arrays import Flags, Floats, Ints
from stream_cluster.models.base import Model
from stream_cluster.models.dbscan import IncrementalDBSCAN
from stream_cluster.models.loading import from_state
from stream_cluster.models.results import Change, Report, Verdicts
from stream_cluster.snapshot import State

_FEWEST_ENTITIES_TO_PRUNE = 1024


@dataclass
class Outcome:
    """Verdicts on consecutive events, with the index among them of each change's cause."""

    verdicts: Verdicts
    causes: Sequence[int]
    late: int = 0


@dataclass
class Lane:
    """The model of one key, or of the whole stream."""

    model: Model
    # What must be added to the model's own counts to give the verdicts that were handed out.
    extra_events: int = 0
    extra_anomalies: int = 0
    last_seen: float | None = None  # on the clock of `--forget-keys-after`
    point_of: dict[str, int] = field(default_factory=dict)  # entity -> id of its latest point
    _prune_at: int = _FEWEST_ENTITIES_TO_PRUNE

    def learn(self, X: Floats, times: Floats | None, entities: list[str]) -> Outcome:
        """With entities, each event takes the place of its entity's last point."""
        first, late = self.model.next_id, self.model.late
        if entities:
            verdicts = self._dbscan.update(X, times=times, replaces=self._move(entities))
        else:
            verdicts = self.model.update(X, times=times)
        if len(self.point_of) > self._prune_at:
            self._prune_entities()
        causes = [change.event - first for change in verdicts.changes]
        return Outcome(verdicts, causes, self.model.late - late)

    def judge(self, X: Floats) -> Outcome:
        verdicts = self.model.judge(X)
        self.extra_events += len(X)
        self.extra_anomalies += len(verdicts.explanations)
        return Outcome(verdicts, ())

    def remove(self, entities: list[str], *, frozen: bool) -> Outcome:
        """Delete the points of these entities. Such an event has no cluster and no score."""
        changes: list[Change] = []
        causes: list[int] = []
        for index, entity in enumerate(() if frozen else entities):
            point = np.array([self.point_of.pop(entity, -1)])
            if point[0] >= 0 and self._dbscan.stored(point)[0]:
                changes += self._dbscan.delete(point)
                causes += [index] * (len(changes) - len(causes))
        count = len(entities)
        self.extra_events += count
        none: Ints = np.full(count, -1)
        unscored = np.full(count, np.nan)
        unflagged: Flags = np.zeros(count, bool)
        return Outcome(Verdicts(none, none, unscored, unflagged, unscored, changes, ()), causes)

    def report(self) -> Report:
        own = self.model.report()
        events, anomalies = own.events + self.extra_events, own.anomalies + self.extra_anomalies
        return replace(own, events=events, anomalies=anomalies)

    def to_state(self) -> State:
        self._prune_entities()
        return {
            "model": self.model.to_state(),
            "extra": [self.extra_events, self.extra_anomalies],
            "last_seen": self.last_seen,
            "entities": list(self.point_of),
            "points": list(self.point_of.values()),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Also takes what `Model.save` wrote, which has the model alone."""
        events, anomalies = state.get("extra", (0, 0))
        point_of = dict(zip(state.get("entities", ()), state.get("points", ()), strict=True))
        return cls(from_state(state["model"]), events, anomalies, state.get("last_seen"), point_of)

    @property
    def _dbscan(self) -> IncrementalDBSCAN:
        return cast(IncrementalDBSCAN, self.model)

    def _move(self, entities: list[str]) -> Ints:
        """Give the coming events' ids to these entities, and return the ids that they had."""
        replaced = []
        for point, entity in enumerate(entities, self.model.next_id):
            replaced.append(self.point_of.get(entity, -1))
            self.point_of[entity] = point
        return np.array(replaced, np.int64)

    def _prune_entities(self) -> None:
        """Forget the entities whose points have left the window."""
        if self.point_of:
            stored = self._dbscan.stored(np.fromiter(self.point_of.values(), np.int64))
            pairs = zip(self.point_of.items(), stored.tolist(), strict=True)
            self.point_of = {entity: point for (entity, point), kept in pairs if kept}
            self._prune_at = max(_FEWEST_ENTITIES_TO_PRUNE, 2 * len(self.point_of))
