"""The stage that judges and learns: one model for each key, or a single one."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import compress, pairwise, repeat
from typing import Self, cast

import numpy as np

from stream_cluster.common.arrays import Floats, Ints
from stream_cluster.common.interrupts import uninterrupted
from stream_cluster.engine.fitting import Fit, Fitter
from stream_cluster.engine.inputs import Inputs, with_points
from stream_cluster.engine.key_model import KeyModel
from stream_cluster.engine.logs import Logs
from stream_cluster.engine.outcome import (
    Outcome,
    among_waiting,
    in_arrival_order,
    joined,
    no_verdicts,
)
from stream_cluster.engine.own_features import OwnFeatures
from stream_cluster.engine.roster import CopyOnWrite, Roster
from stream_cluster.engine.warm_up import WarmUp, event_bytes, packed
from stream_cluster.formats.samples import BUCKET, COUNTER, NAME, SERIES, TYPE
from stream_cluster.models.base import Model
from stream_cluster.models.clusterer import Clusterer
from stream_cluster.models.protocols import ChangesColumns, KnowsCounters
from stream_cluster.models.validation import read_only
from stream_cluster.pipeline import Batch, Stage
from stream_cluster.pipeline.columns import readings_in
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
        self._set_schema(template, schema)
        self.by_key = Roster(self.fitter, self._replay)
        self.usual_fit = self.fitter.first_fit()  # what a new key starts with...
        self.fits: dict[Key, Fit] = {}  # ...unless its events were read ahead
        self.logs = Logs()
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

    @property
    def terms(self) -> list[str]:
        """The schema's features, and any others that a key has."""
        fitters = dict.fromkeys([self.fitter, *self.by_key.fitters.values()])
        return list(dict.fromkeys(term for fitter in fitters for term in fitter.schema.terms))

    def fitter_of(self, key: Key) -> Fitter:
        """It has the key's own columns."""
        return self.by_key.fitter_of(key)

    @uninterrupted
    def process(self, batch: Batch) -> Iterable[Batch]:
        if len(batch.events):
            events, rows = batch.events, with_points(batch.schema, batch.events)
            outcome = self._judge_all(events) if rows is None else self._judge_only(events, rows)
            batch.verdicts, batch.causes = outcome.verdicts, outcome.causes
            batch.late, batch.has_clusters = outcome.late, self.has_clusters
            self.logs.judge(batch, self.by_key, self.fitter.template, frozen=self.frozen)
        if batch.dropped_keys and not self.frozen:
            self.logs.forget([key for _, key in batch.dropped_keys])
        for _, key in batch.dropped_keys:
            if key in self.by_key and not self.frozen:
                del self.by_key[key]
        return (batch,)

    def open(self, key: Key) -> KeyModel:
        self.by_key[key] = self._blank(self.fitter_of(key), self.fits.pop(key, self.usual_fit))
        return self.by_key[key]

    @contextmanager
    def learning_again(self, schema: Schema) -> Iterator[None]:
        """Start afresh with other features. The events inside have had their verdicts already."""
        before = self.by_key
        counts = {key: (own.events, own.anomalies) for key, own in before.grown.items()}
        announced = {key: own.announced_clusters() for key, own in before.grown.items()}
        counts |= {key: (count, 0) for key, count in before.young_counts().items()}
        self._set_schema(self.fitter.template, schema)
        self.by_key = Roster(self.fitter, self._replay)
        self.usual_fit = self.fitter.first_fit()
        self.logs = Logs()
        if None in before:
            self.open(None)
            self.adopt(before[None].model)
        yield
        for key, own in self.by_key.items():
            own.events, own.anomalies = counts.get(key, (0, 0))
            own.announced = announced.get(key, [])

    def use_schema(self, schema: Schema) -> None:
        """Go on with the same features, read from other fields or spelled another way."""
        before, own_features = self.fitter.layout.labels, self._own_features()
        self._set_schema(self.fitter.template, schema)
        self.by_key.usual = self.fitter
        renamed = dict(zip(before, self.fitter.layout.labels, strict=False))
        for labels, keys in own_features:
            self._give_features([renamed.get(label, label) for label in labels], keys)
        self._attach()

    def change_features(self, schema: Schema) -> None:
        """For a model that `ChangesColumns`. What the features that stay have learnt is kept."""
        before = {key: self.fitter_of(key) for key in self.by_key}
        self._set_schema(self.fitter.template, schema)
        self.by_key.usual, self.usual_fit = self.fitter, self.fitter.first_fit()
        after = {fitter: self._own.carried_over(fitter) for fitter in set(before.values())}
        for key, fitter in before.items():
            self.by_key.change_features(key, fitter, after[fitter])
        self.logs.attach(self.by_key)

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
            "logs": self.logs.snapshot(),
            "keys": list(self.by_key.grown),
            "own_features": self._own_features(),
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
        for labels, keys in saved["own_features"]:
            models._give_features(labels, keys)
        for key, own in zip(saved["keys"], saved["models"], strict=True):
            models.by_key[key] = KeyModel.restored(own, models.fitter_of(key), revive)
        models.logs = Logs(saved.get("logs"))
        models.by_key.restore_young(saved["young"])
        models._attach()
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

    def _set_schema(self, template: Model, schema: Schema) -> None:
        self.fitter = Fitter(template, schema)
        self._own = OwnFeatures(self.fitter)
        self.can_change_features = isinstance(template, ChangesColumns)
        self._knows_counters = isinstance(template, KnowsCounters)

    def _attach(self) -> None:
        for key, own in self.by_key.grown.items():
            own.use(self.fitter_of(key))
        self.logs.attach(self.by_key)

    def _own_features(self) -> list[tuple[list[str], list[Key]]]:
        """Each set of features but the usual one, with the keys that have it."""
        keys: dict[Fitter, list[Key]] = {}
        for key, fitter in self.by_key.fitters.items():
            keys.setdefault(fitter, []).append(key)
        return [(fitter.layout.labels, own) for fitter, own in keys.items()]

    def _give_features(self, labels: list[str], keys: list[Key]) -> None:
        self.by_key.fitters |= dict.fromkeys(keys, self._own.fitter(labels))

    def _blank(self, fitter: Fitter, usual_fit: Fit) -> KeyModel:
        return KeyModel.blank(fitter, usual_fit if fitter is self.fitter else fitter.first_fit())

    def _judge_all(self, events: Events) -> Outcome:
        groups = events.groups
        self._copies.secure(groups.keys)
        if self.can_change_features and not self._has_usual_features(events):
            return self._judge_by_own_features(events)
        order = groups.order if len(groups.keys) > 1 else None
        outcome = self._judge_alike(events, groups, order, Inputs.of(events, order))
        return outcome if order is None else in_arrival_order(outcome, order)

    def _has_usual_features(self, events: Events) -> bool:
        """Whether every key has all of the schema's from its first event here, and no other."""
        keys = events.groups.keys
        if events.others or not self.by_key.fitters.keys().isdisjoint(keys):
            return False
        return not np.isnan(events.readings.sum()) or all(map(self.by_key.__contains__, keys))

    def _judge_by_own_features(self, events: Events) -> Outcome:
        by_key, groups, nothing = self.by_key, events.groups, self._own.fitter(())
        firsts = events.readings[groups.order[groups.bounds[:-1]]]
        held = list(map(by_key.fitters.get, groups.keys, repeat(self.fitter)))
        # A new key whose first event has them all is spared gaining the schema's features.
        for index in np.flatnonzero(np.isnan(firsts).any(axis=1)).tolist():
            if not self.frozen and groups.keys[index] not in by_key:
                held[index] = nothing
        parts, outcomes = self._own.split(events, held, frozen=self.frozen), []
        events.layouts = np.empty(len(events), object)
        for fitter, groups in parts.items():
            for key in groups.keys:
                if (before := by_key.fitters.get(key, self.fitter)) is not fitter:
                    by_key.change_features(key, before, fitter)
            events.layouts[groups.order] = fitter.layout
            readings = readings_in(fitter.layout, self.fitter.schema, events, groups.order)
            inputs = Inputs.of(events, groups.order)._replace(readings=read_only(readings))
            outcomes.append(self._judge_alike(events, groups, groups.order, inputs))
        order = np.concatenate([groups.order for groups in parts.values()])
        return in_arrival_order(joined(outcomes), order)

    def _judge_alike(
        self, events: Events, groups: Groups, order: Ints | None, inputs: Inputs
    ) -> Outcome:
        """Of keys that have the same features. `inputs` and the outcome are in their `order`."""
        clock = events.times if events.key_clock is None else events.key_clock
        clock = clock if clock is None or order is None else clock[order]
        known, passing = [-1] * len(groups.keys), dict[Key, bytes]()
        may_wait = self.keyed and not self.frozen and events.entities is None
        may_wait &= events.documents is None and events.captions is None
        counters = self._counters(events, groups)
        if may_wait and not all(key in self.by_key.grown for key in groups.keys):
            known, passing = self._hold_young(groups, inputs, clock, counters)

        outcomes: list[Outcome] = []
        for index in (index for index, count in enumerate(known) if count < 0):
            key, start, stop = groups.keys[index], *groups.bounds[index : index + 2]
            time = None if clock is None else float(clock[stop - 1])
            if key in counters:
                cast(
                    KnowsCounters, (self.by_key.get(key) or self.open(key)).model
                )._expect_counters()
            outcomes += self._judge(key, inputs.part(start, stop), time)
            if key in passing:
                self.by_key.shrink(key, passing[key])
        is_whole = max(known) < 0
        return joined(outcomes) if is_whole else among_waiting(outcomes, groups, np.array(known))

    def _counters(self, events: Events, groups: Groups) -> set[Key]:
        """The keys whose samples are declared to be of a counter. A slow one never shows it."""
        schema = self.fitter.schema
        is_of_use = self._knows_counters and not (self.frozen or schema.is_derived)
        if not (is_of_use and {SERIES, NAME} & {*schema.key} and TYPE in events.texts):
            return set()
        types = events.texts[TYPE].gather(groups.order[groups.bounds[:-1]])
        return set(compress(groups.keys, types.is_in([COUNTER, BUCKET])))

    def _hold_young(
        self, groups: Groups, inputs: Inputs, clock: Floats | None, counters: set[Key]
    ) -> tuple[list[int], dict[Key, bytes]]:
        """Store the events of the keys that can wait for their models.

        Returns how many each had before, or -1 if it needs its model now; and all the events of
        those that need it only for this batch's labels.
        """
        grown, young = self.by_key.grown, self.by_key.young
        size = event_bytes(inputs.readings.shape[1])
        rows, held = packed(inputs, clock), len(self.by_key)
        most = size * min(self.fitter.template.warm_up, _MOST_YOUNG_EVENTS)
        urgent = self.fits.keys() | counters | self._keys_with_late_events(groups, inputs, clock)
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

    def _replay(self, events: bytes, fitter: Fitter) -> KeyModel:
        """Each feature joins at the event at which it would have joined a model."""
        warm_up = WarmUp(fitter.layout.width, events)
        steps = [(fitter, warm_up.first(len(warm_up)))]
        if self.can_change_features and np.isnan(steps[0][1].readings[0]).any():
            steps = self._own.steps(*steps[0])
        own = self._blank(steps[0][0], self.usual_fit)
        for step, inputs in steps:
            if step is not own.fitter:
                own.change_features(step)
            deque(own.learn(inputs), maxlen=0)
        if own.fitter is not fitter:
            own.change_features(fitter)
        own.events, own.time = len(warm_up), warm_up.latest_time
        return own

    def _judge(self, key: Key, inputs: Inputs, time: float | None) -> list[Outcome]:
        own = self.by_key.get(key)
        if own is None and self.frozen:
            self._warn_of_new_key(key)
            return [Outcome(self.fitter.template._judge_vectors(inputs.readings))]
        own = own or self.open(key)
        outcomes = list((own.judge if self.frozen else own.learn)(inputs))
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
