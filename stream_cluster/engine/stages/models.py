"""The stage that judges and learns: one model for each key, or a single one."""

import logging
from collections.abc import Callable, Iterable
from typing import Any, Self

import numpy as np

from stream_cluster.common.interrupts import uninterrupted
from stream_cluster.engine.fitting import Fit, Fitter
from stream_cluster.engine.inputs import Inputs
from stream_cluster.engine.key_model import KeyModel
from stream_cluster.engine.outcome import Outcome, in_arrival_order, joined, no_verdicts
from stream_cluster.models.base import Model
from stream_cluster.pipeline import Batch, Stage
from stream_cluster.schema import Key, Schema
from stream_cluster.snapshot import State

log = logging.getLogger("stream_cluster")


class KeyedModel(Stage):
    """`template` is a blank model with the settings that the user gave."""

    learns = True

    def __init__(self, template: Model, schema: Schema) -> None:
        self.fitter = Fitter(template, schema)
        self.by_key: dict[Key, KeyModel] = {}
        self.usual_fit = self.fitter.first_fit()  # what a new key starts with...
        self.fits: dict[Key, Fit] = {}  # ...unless its events were read ahead
        self.is_trained = False  # It learnt before this stream began, so its features are fixed.
        self.frozen = False
        self._counts: dict[Key, tuple[int, int]] | None = None  # while events are learnt again
        self._has_warned = False

    @property
    def keyed(self) -> bool:
        return bool(self.fitter.schema.key)

    @property
    def model(self) -> Model:
        """The stream's model. With keys, a blank one like theirs."""
        if None in self.by_key:
            return self.by_key[None].model
        return self.fitter.model(self.usual_fit)

    @uninterrupted
    def process(self, batch: Batch) -> Iterable[Batch]:
        if len(events := batch.events):
            groups = events.groups
            order = groups.order if len(groups.keys) > 1 else None
            inputs, outcomes = Inputs.of(events, order), list[Outcome]()
            lasts = groups.order[np.array(groups.bounds[1:]) - 1]
            clock = events.times if events.key_clock is None else events.key_clock
            times = [None] * len(lasts) if clock is None else clock[lasts].tolist()
            for (key, span), time in zip(groups.spans(), times, strict=True):
                outcomes += self._judge(key, inputs.part(span.start, span.stop), time)
            outcome = (
                joined(outcomes) if order is None else in_arrival_order(joined(outcomes), order)
            )
            batch.verdicts, batch.causes, batch.late = (
                outcome.verdicts,
                outcome.causes,
                outcome.late,
            )
        for _, key in () if self.frozen else batch.dropped_keys:
            self.by_key.pop(key, None)
        if batch.is_replay:  # Its verdicts go nowhere, so they are not counted.
            for key, own in self.by_key.items():
                own.events, own.anomalies = (self._counts or {}).get(key, (0, 0))
        return (batch,)

    def open(self, key: Key) -> KeyModel:
        fit = self.fits.pop(key, self.usual_fit)
        self.by_key[key] = KeyModel(self.fitter.model(fit), fit)
        return self.by_key[key]

    def reset(self, schema: Schema) -> None:
        self._counts = {key: (own.events, own.anomalies) for key, own in self.by_key.items()}
        only, self.by_key = self.by_key.get(None), {}
        self.fitter = Fitter(self.fitter.template, schema)
        self.usual_fit = self.fitter.first_fit()
        if only:
            self.open(None)
            self.adopt(only.model)

    def use_schema(self, schema: Schema) -> None:
        """Go on with the same features, read from other fields or spelled another way."""
        self.fitter = Fitter(self.fitter.template, schema)
        for own in self.by_key.values():
            self.fitter.attach(own.model, own.fit.scaling)

    def adopt(self, model: Model) -> None:
        """Carry on in the caller's own object, so that it shows what has been learnt."""
        if not self.keyed and model is not self.model:
            model.become(self.model)
            self.by_key[None].model = model

    def set_alert_rate(self, rate: float) -> None:
        self.change("alert_rate", rate)

    def change(self, setting: str, value: float) -> None:
        """Give every model, and those to come, a setting that may change at any time."""
        for model in (self.fitter.template, *(own.model for own in self.by_key.values())):
            setattr(model, setting, value)

    def snapshot(self) -> State:
        return {
            "template": self.fitter.template.to_state(),
            "usual_fit": self.usual_fit.to_json(),
            "fits": [[key, fit.to_json()] for key, fit in self.fits.items()],
            "is_trained": self.is_trained,
            "keys": list(self.by_key),
            "models": [own.snapshot() for own in self.by_key.values()],
        }

    @classmethod
    def restored(cls, saved: State, schema: Schema, revive: Callable[[State], Model]) -> Self:
        models = cls(revive(saved["template"]).clone(), schema)
        models.usual_fit, models.is_trained = Fit.from_json(saved["usual_fit"]), saved["is_trained"]
        models.fits = {key: Fit.from_json(fit) for key, fit in saved["fits"]}
        for key, own in zip(saved["keys"], saved["models"], strict=True):
            models.by_key[key] = KeyModel.restored(own, revive)
        models.use_schema(schema)
        return models

    def _judge(self, key: Key, inputs: Inputs, time: Any) -> list[Outcome]:
        own = self.by_key.get(key)
        if own is None and self.frozen:
            self._warn_of_new_key(key)
            return [Outcome(no_verdicts(len(inputs.readings)))]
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
