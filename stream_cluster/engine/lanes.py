"""The models of a run: one for each key, or a single one."""

import logging
import time
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from stream_cluster.common.arrays import Flags, Floats, Ints
from stream_cluster.common.spans import Span
from stream_cluster.engine.grouping import Groups, Key, group_rows
from stream_cluster.engine.lane import Lane, Outcome
from stream_cluster.errors import UsageError
from stream_cluster.models.base import Model
from stream_cluster.models.loading import from_state
from stream_cluster.models.results import Verdicts
from stream_cluster.schema import Events
from stream_cluster.snapshot import State

MAX_KEYS = 50_000

log = logging.getLogger("stream_cluster")


class _Inputs(NamedTuple):
    """The columns that the models need, which are all that is worth sorting by key."""

    X: Floats
    times: Floats | None
    entities: pl.Series | None
    deletes: Flags | None

    @classmethod
    def of(cls, events: Events, rows: Ints) -> "_Inputs":
        return cls(
            events.X.take(rows, axis=0),
            None if events.times is None else events.times[rows],
            None if events.entities is None else events.entities[rows],
            None if events.deletes is None else events.deletes[rows],
        )


class Lanes:
    """Routes events to their key's model. With keys, `model` only gives the settings."""

    def __init__(self, model: Model, *, keyed: bool) -> None:
        self.model = model
        self.keyed = keyed
        self.by_key: dict[Key, Lane] = {} if keyed else {None: Lane(model)}
        self.frozen = False
        self._forget_after: Span | None = None
        self._now = -np.inf  # on the clock of `forget_after`
        self._oldest_sighting = -np.inf  # or earlier
        self._met_unlearnt_key = False

    def count(self) -> int:
        return len(self.by_key)

    def process(self, events: Events) -> Outcome:
        """Judge, and unless frozen learn, at least one event. Verdicts are in the same order."""
        if events.keys is None:
            whole = _Inputs(events.X, events.times, events.entities, events.deletes)
            return _joined(list(self._feed(self.by_key[None], whole, slice(0, len(events)))))
        groups = group_rows(events.keys, len(events))
        clock = self._tick(events)[groups.order] if self._forget_after else None
        self._check_key_count(groups, clock)
        grouped = _Inputs.of(events, groups.order)
        outcomes: list[Outcome] = []
        for key, span in groups.spans():
            for lane, part in self._lives(key, span, clock):
                outcomes += self._feed(lane, grouped, part)
        self._forget_silent_keys()
        return _in_arrival_order(_joined(outcomes), groups.order)

    def _feed(self, lane: Lane, events: _Inputs, span: slice) -> Iterator[Outcome]:
        for part in _stretches(events, span):
            X = events.X[part]
            times = None if events.times is None else events.times[part]
            entities = [] if events.entities is None else events.entities[part].to_list()
            if events.deletes is not None and events.deletes[part.start]:
                yield lane.remove(entities, frozen=self.frozen)
            elif self.frozen:
                yield lane.judge(X)
            else:
                yield lane.learn(X, times, entities)

    def _lives(self, key: Key, span: slice, clock: Floats | None) -> Iterator[tuple[Lane, slice]]:
        """A key's events with their lane. After a long silence the key starts afresh."""
        if clock is None:
            yield self.by_key.get(key) or self._open_lane(key), span
            return
        assert self._forget_after is not None
        silences = np.flatnonzero(np.diff(clock[span]) > self._forget_after.length)
        for start, stop in pairwise([span.start, *(span.start + silences + 1), span.stop]):
            lane = self.by_key.get(key)
            if lane is None or self._is_silent(lane.last_seen, clock[start]):
                lane = self._open_lane(key)
            lane.last_seen = float(clock[stop - 1])
            yield lane, slice(start, stop)
        if self._is_silent(clock[span.stop - 1], self._now):
            del self.by_key[key]

    def _open_lane(self, key: Key) -> Lane:
        if self.frozen and not self._met_unlearnt_key:
            self._met_unlearnt_key = True
            log.warning(
                f"No model has learnt the key {key!r}, and none learns now. Its events, and those "
                "of any other new key, get no score and are never flagged."
            )
        lane = self.by_key[key] = Lane(self.model.clone())
        lane.model.alert_rate = self.model.alert_rate
        lane.model.feature_names = self.model.feature_names
        return lane

    def _tick(self, events: Events) -> Floats:
        """The stream's clock at each event: its count, its latest time, or else the wall's."""
        assert self._forget_after is not None
        first_use = self._now == -np.inf
        clock: Floats
        if not self._forget_after.timed:
            clock = max(self._now, 0.0) + np.arange(1, len(events) + 1, dtype=np.float64)
        else:
            times = np.full(len(events), time.time()) if events.times is None else events.times
            clock = np.maximum(self._now, np.maximum.accumulate(times))
        if first_use:
            for lane in self.by_key.values():
                lane.last_seen = float(clock[0])
        self._now = float(clock[-1])
        return clock

    def _is_silent(self, last_seen: float | None, now: float) -> bool:
        if self._forget_after is None or last_seen is None:
            return False
        return now - last_seen > self._forget_after.length

    def _forget_silent_keys(self) -> None:
        if self._is_silent(self._oldest_sighting, self._now):
            self.by_key = {
                key: lane
                for key, lane in self.by_key.items()
                if not self._is_silent(lane.last_seen, self._now)
            }
            sightings = (lane.last_seen or 0.0 for lane in self.by_key.values())
            self._oldest_sighting = min(sightings, default=self._now)

    def _check_key_count(self, groups: Groups, clock: Floats | None) -> None:
        if len(self.by_key) + len(groups.keys) <= MAX_KEYS:
            return
        last_seen = {key: lane.last_seen for key, lane in self.by_key.items()}
        for key, span in groups.spans():
            last_seen[key] = None if clock is None else clock[span.stop - 1]
        if sum(not self._is_silent(seen, self._now) for seen in last_seen.values()) > MAX_KEYS:
            raise UsageError(
                f"--key has more than {MAX_KEYS:,} values, which is the limit. Choose a field "
                "with fewer, or drop idle ones with --forget-keys-after"
            )

    def forget_keys_after(self, silence: Span | None) -> None:
        """If this is a change, every key counts as seen at the next event."""
        if silence != self._forget_after:
            self._forget_after = silence
            self._now = self._oldest_sighting = -np.inf

    def adopt(self, model: Model) -> None:
        """Carry on in the caller's own object, so that it shows what has been learnt."""
        if model is not self.model:
            model.__dict__ = self.model.__dict__
            self.model = model
        if not self.keyed:
            self.by_key[None].model = model

    def clear_counts(self) -> None:
        """Make the reports count only the verdicts to come."""
        for lane in self.by_key.values():
            own = lane.model.report()
            lane.extra_events, lane.extra_anomalies = -own.events, -own.anomalies

    def set_alert_rate(self, rate: float) -> None:
        for model in (self.model, *(lane.model for lane in self.by_key.values())):
            model.alert_rate = rate

    def to_state(self) -> State:
        """Without keys the model is at the top, where `load` looks for it."""
        if not self.keyed:
            return self.by_key[None].to_state()
        return {
            "template": self.model.to_state(),
            "keys": list(self.by_key),
            "lanes": [lane.to_state() for lane in self.by_key.values()],
            "forget_after": self._forget_after,
            "now": None if self._now == -np.inf else self._now,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        if "template" not in state:
            lane = Lane.from_state(state)
            lanes = cls(lane.model, keyed=False)
            lanes.by_key[None] = lane
            return lanes
        lanes = cls(from_state(state["template"]), keyed=True)
        lanes.by_key = dict(zip(state["keys"], map(Lane.from_state, state["lanes"]), strict=True))
        if state["now"] is not None:
            lanes._forget_after, lanes._now = Span(*state["forget_after"]), state["now"]
        return lanes


def _stretches(events: _Inputs, span: slice) -> list[slice]:
    """`span`, cut wherever delete events begin or end."""
    if events.deletes is None:
        return [span]
    turns = span.start + 1 + np.flatnonzero(np.diff(events.deletes[span]))
    return [slice(*ends) for ends in pairwise([span.start, *turns.tolist(), span.stop])]


def _joined(outcomes: list[Outcome]) -> Outcome:
    if len(outcomes) == 1:
        return outcomes[0]
    parts = [outcome.verdicts for outcome in outcomes]
    causes: list[int] = []
    start = 0
    for outcome in outcomes:
        causes += [start + cause for cause in outcome.causes]
        start += len(outcome.verdicts)
    verdicts = Verdicts(
        ids=np.concatenate([part.ids for part in parts]),
        labels=np.concatenate([part.labels for part in parts]),
        scores=np.concatenate([part.scores for part in parts]),
        anomalies=np.concatenate([part.anomalies for part in parts]),
        thresholds=np.concatenate([part.thresholds for part in parts]),
        changes=[change for part in parts for change in part.changes],
        explanations=[why for part in parts for why in part.explanations],
    )
    return Outcome(verdicts, causes, sum(outcome.late for outcome in outcomes))


def _in_arrival_order(grouped: Outcome, order: Ints) -> Outcome:
    """Undo the grouping, in which the verdict at `i` belongs to event `order[i]`."""
    back = np.empty_like(order)
    back[order] = np.arange(len(order))
    found = grouped.verdicts
    causes = order[list(grouped.causes)]
    by_cause = np.argsort(causes, kind="stable")
    verdicts = Verdicts(
        ids=found.ids[back],
        labels=found.labels[back],
        scores=found.scores[back],
        anomalies=found.anomalies[back],
        thresholds=found.thresholds[back],
        changes=[found.changes[i] for i in by_cause],
        explanations=[found.explanations[i] for i in np.argsort(order[found.anomalies])],
    )
    return Outcome(verdicts, causes[by_cause].tolist(), grouped.late)
