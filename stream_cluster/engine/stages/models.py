"""The stage that judges and learns: one model for each key, or a single one."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any, Self

import numpy as np

from stream_cluster.common.arrays import Floats, Ints
from stream_cluster.common.interrupts import uninterrupted
from stream_cluster.engine.fitting import Fit, Fitter
from stream_cluster.engine.inputs import Inputs, with_points
from stream_cluster.engine.key_model import KeyModel
from stream_cluster.engine.outcome import (
    Outcome,
    among_waiting,
    in_arrival_order,
    joined,
    no_verdicts,
)
from stream_cluster.engine.roster import CopyOnWrite, Roster
from stream_cluster.engine.warm_up import WarmUp, packed
from stream_cluster.models.base import Model
from stream_cluster.models.clusterer import Clusterer
from stream_cluster.pipeline import Batch, Stage
from stream_cluster.schema import Events, Key, Schema
from stream_cluster.schema.events import Groups
from stream_cluster.snapshot import State

log = logging.getLogger("stream_cluster")

_MOST_YOUNG_EVENTS = 128
_FIRST_KEYS = 100  # get their models at once, for the summary and the dashboard's history
_FIRST_LABELLED_KEYS = 20_000  # Beyond them, a young key's model is built anew for each batch.


class Models(Stage):
    """`template` is a blank model with the settings that the user gave."""

    def __init__(self, template: Model, schema: Schema) -> None:
        self.fitter = Fitter(template, schema)
        self.by_key = Roster(self.fitter.layout.width, self._replay)
        self.usual_fit = self.fitter.first_fit()  # what a new key starts with...
        self.fits: dict[Key, Fit] = {}  # ...unless its events were read ahead
        self.is_trained = False  # It learnt before this stream began, so its features are fixed.
        self.frozen = False
        self.gives_labels = True  # If not, a young key's events get no cluster and no changes.
        self._copies = CopyOnWrite({})  # of the snapshot that is being written
        self._has_warned = False

    @property
    def keyed(self) -> bool:
        return bool(self.fitter.schema.key)

    @property
    def has_clusters(self) -> bool:
        return isinstance(self.fitter.template, Clusterer)

    @property
    def model(self) -> Model:
        """The stream's model. With keys, a blank one like theirs."""
        if None in self.by_key:
            return self.by_key[None].model
        return self.fitter.model(self.usual_fit)

    def fitter_of(self, key: Key) -> Fitter:
        """It has the key's own columns."""
        return self.fitter

    @uninterrupted
    def process(self, batch: Batch) -> Iterable[Batch]:
        if len(batch.events):
            events, rows = batch.events, with_points(batch.schema, batch.events)
            outcome = self._judge_all(events) if rows is None else self._judge_only(events, rows)
            batch.verdicts, batch.causes = outcome.verdicts, outcome.causes
            batch.late, batch.has_clusters = outcome.late, self.has_clusters
        for _, key in batch.dropped_keys:
            if key in self.by_key and not self.frozen:
                del self.by_key[key]
        return (batch,)

    def open(self, key: Key) -> KeyModel:
        fit = self.fits.pop(key, self.usual_fit)
        self.by_key[key] = KeyModel(self.fitter.model(fit), fit)
        return self.by_key[key]

    @contextmanager
    def learning_again(self, schema: Schema) -> Iterator[None]:
        """Start afresh with other features. The events inside have had their verdicts already."""
        before = self.by_key
        counts = {key: (own.events, own.anomalies) for key, own in before.grown.items()}
        announced = {key: own.announced_clusters() for key, own in before.grown.items()}
        for key, count in zip(before.young, before.young_counts(), strict=True):
            counts[key] = count, 0
        self.fitter = Fitter(self.fitter.template, schema)
        self.by_key = Roster(self.fitter.layout.width, self._replay)
        self.usual_fit = self.fitter.first_fit()
        if None in before:
            self.open(None)
            self.adopt(before[None].model)
        yield
        for key, own in self.by_key.items():
            own.events, own.anomalies = counts.get(key, (0, 0))
            own.announced = announced.get(key, [])

    def use_schema(self, schema: Schema) -> None:
        """Go on with the same features, read from other fields or spelled another way."""
        self.fitter = Fitter(self.fitter.template, schema)
        for own in self.by_key.grown.values():
            self.fitter.attach(own.model, own.fit.scaling)

    def adopt(self, model: Model) -> None:
        """Carry on in the caller's own object, so that it shows what has been learnt."""
        if not self.keyed and model is not self.model:
            model._become(self.model)
            self.by_key[None].model = model

    def change(self, setting: str, value: float) -> None:
        """Give every model, and those to come, a setting that may change at any time."""
        for model in (self.fitter.template, *(own.model for own in self.by_key.grown.values())):
            setattr(model, setting, value)

    def snapshot(self, *, lazily: bool = False) -> State:
        """If `lazily`, its large parts are functions, for `snapshot.write` to call later."""
        head = {
            "template": self.fitter.template.to_state(),
            "usual_fit": self.usual_fit.to_json(),
            "fits": [[key, fit.to_json()] for key, fit in self.fits.items()],
            "is_trained": self.is_trained,
            "keys": list(self.by_key.grown),
        }
        young, grown = self.by_key.snapshot_young(), self.by_key.grown
        if not (lazily and self.keyed):
            return head | {"models": [own.snapshot() for own in grown.values()], "young": young()}
        self._copies = CopyOnWrite(grown)
        return head | {"models": self._copies.parts, "young": young}

    @classmethod
    def restored(cls, saved: State, schema: Schema, revive: Callable[[State], Model]) -> Self:
        models = cls(revive(saved["template"]).clone(), schema)
        models.usual_fit, models.is_trained = Fit.from_json(saved["usual_fit"]), saved["is_trained"]
        models.fits = {key: Fit.from_json(fit) for key, fit in saved["fits"]}
        for key, own in zip(saved["keys"], saved["models"], strict=True):
            models.by_key[key] = KeyModel.restored(own, revive)
        models.by_key.restore_young(saved["young"])
        models.use_schema(schema)
        return models

    def _judge_only(self, events: Events, rows: Ints) -> Outcome:
        """The other events are counted, but get no cluster and no score."""
        outcomes = [self._judge_all(events.take(rows))] if len(rows) else []
        others = np.delete(np.arange(len(events)), rows)
        groups = events.take(others).groups
        self._copies.secure(groups.keys)
        for key, span in groups.spans():
            if key in self.by_key or not self.frozen:
                (self.by_key.get(key) or self.open(key)).events += span.stop - span.start
        outcomes.append(Outcome(no_verdicts(len(others))))
        return in_arrival_order(joined(outcomes), np.append(rows, others))

    def _judge_all(self, events: Events) -> Outcome:
        groups = events.groups
        self._copies.secure(groups.keys)
        order = groups.order if len(groups.keys) > 1 else slice(None)
        inputs = Inputs.of(events, groups.order if len(groups.keys) > 1 else None)
        clock = events.times if events.key_clock is None else events.key_clock
        clock = None if clock is None else clock[order]
        known, passing = [-1] * len(groups.keys), dict[Key, bytes]()
        may_wait = self.keyed and not self.frozen and events.entities is None
        may_wait &= events.documents is None and events.captions is None
        if may_wait and not all(key in self.by_key.grown for key in groups.keys):
            known, passing = self._hold_young(groups, inputs, clock)

        outcomes: list[Outcome] = []
        for index in (index for index, count in enumerate(known) if count < 0):
            key, start, stop = groups.keys[index], *groups.bounds[index : index + 2]
            time = None if clock is None else float(clock[stop - 1])
            outcomes += self._judge(key, inputs.part(start, stop), time)
            if key in passing:
                self.by_key.shrink(key, passing[key])
        is_whole = max(known) < 0
        outcome = joined(outcomes) if is_whole else among_waiting(outcomes, groups, np.array(known))
        return in_arrival_order(outcome, groups.order) if len(groups.keys) > 1 else outcome

    def _hold_young(
        self, groups: Groups, inputs: Inputs, clock: Floats | None
    ) -> tuple[list[int], dict[Key, bytes]]:
        """Store the events of the keys that can wait for their models.

        Returns how many each had before, or -1 if it needs its model now; and all the events of
        those that need it only for this batch's labels.
        """
        grown, young, size = self.by_key.grown, self.by_key.young, self.by_key.event_bytes
        rows, held = packed(inputs, clock), len(self.by_key)
        most = size * min(self.fitter.template.warm_up, _MOST_YOUNG_EVENTS)
        urgent = self.fits.keys() | self._keys_with_late_events(groups, inputs, clock)
        known, passing = [], {}
        for key, (start, stop) in zip(groups.keys, pairwise(groups.bounds), strict=True):
            count = -1
            if key not in grown:
                before = young.get(key, b"")
                held += not before
                after = before + rows[size * start : size * stop]
                is_first = held <= (_FIRST_LABELLED_KEYS if self.gives_labels else _FIRST_KEYS)
                stays_young = not is_first and len(after) <= most and key not in urgent
                if stays_young and self.gives_labels:
                    passing[key] = after
                elif stays_young:
                    young[key], count = after, len(before) // size
            known.append(count)
        return known, passing

    def _keys_with_late_events(
        self, groups: Groups, inputs: Inputs, clock: Floats | None
    ) -> set[Key]:
        """Only a model can tell whether an event missed its window, and that is counted at once."""
        horizon = self.fitter.template.horizon
        if not (horizon and horizon.timed) or clock is None or inputs.times is None:
            return set()
        behind = np.flatnonzero(clock - inputs.times >= horizon.length / 2)
        return {groups.keys[index - 1] for index in np.searchsorted(groups.bounds, behind, "right")}

    def _replay(self, warm_up: WarmUp) -> KeyModel:
        own = KeyModel(self.fitter.model(self.usual_fit), self.usual_fit, len(warm_up))
        deque(own.learn(warm_up.first(len(warm_up)), self.fitter), maxlen=0)
        own.time = warm_up.latest_time
        return own

    def _judge(self, key: Key, inputs: Inputs, time: Any) -> list[Outcome]:
        own = self.by_key.get(key)
        if own is None and self.frozen:
            self._warn_of_new_key(key)
            return [Outcome(self.fitter.template._judge_vectors(inputs.readings))]
        own = own or self.open(key)
        outcomes = list((own.judge if self.frozen else own.learn)(inputs, self.fitter))
        own.events, own.time = own.events + len(inputs.readings), time
        for outcome in outcomes:
            own.anomalies += len(outcome.verdicts.explanations)
        return outcomes

    def _warn_of_new_key(self, key: Key) -> None:
        if not self._has_warned:
            self._has_warned = True
            log.warning(
                f"No model has learnt the key {key!r}, and none learns now. Its events, and those "
                "of any other new key, get no score and are never flagged."
            )
