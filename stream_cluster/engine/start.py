"""How a run starts: from its own snapshot, from another model, or from nothing."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stream_cluster.engine.inheriting import inheriting
from stream_cluster.engine.recording import Recorded
from stream_cluster.engine.sampling import backlog_of, fit_ahead, in_time_order, infer_schema
from stream_cluster.engine.settings import (
    check_times_and_keys,
    fixed_settings,
    model_settings,
    refuse_changes,
    replay_warning,
    runs_on_time,
)
from stream_cluster.engine.stages.models import KeyedModel
from stream_cluster.engine.state import ResumePoint, RunState
from stream_cluster.errors import UsageError
from stream_cluster.formats.records import Records
from stream_cluster.models.base import Model
from stream_cluster.models.protocols import StoresPoints
from stream_cluster.options import Options
from stream_cluster.options.running import TOMBSTONE_FIELD
from stream_cluster.pipeline.columns import layout_of
from stream_cluster.schema import Schema
from stream_cluster.schema.inference import Inference
from stream_cluster.schema.request import Request
from stream_cluster.sources import Source
from stream_cluster.sources.sorting import ordered_as_at

log = logging.getLogger("stream_cluster")


@dataclass
class Start:
    model: Model
    defaults: dict[str, Any]  # a setting of `model` that equals one of these was not asked for
    options: Options
    source: Source  # `begin` and `resume` may put it in order of time
    stopped: Callable[[], bool]
    is_topic: bool = False

    def __post_init__(self) -> None:
        entities = self.options.entities
        is_place = self.model.settings().get("metric") == "haversine"
        deletes = f"{TOMBSTONE_FIELD}=true" if self.is_topic and entities.entity else None
        self.request = Request(
            self.options.fields,
            replace(self.model.needs, takes_gaps=self.model.needs.takes_gaps and not is_place),
            entities.entity,
            entities.delete_when or deletes,
            places=is_place,
        )

    def resume(self, state: RunState) -> RunState:
        """Carry on where the same command left off."""
        point, schema = state.resume_point, state.schema
        assert point is not None
        asked = fixed_settings(self.model, self.options)
        resolved = model_settings(state.models.model) | {"features": list(schema.terms)}
        resolved |= {"scale": "auto", "incomplete": asked["incomplete"] and schema.incomplete}
        refuse_changes(asked, point.asked, resolved, f"the state in {self.options.running.state}")
        self._check(state.models.model, schema)
        self.source = ordered_as_at(point.source, self.source)
        self.source.seek(point.source)
        self.source.commit(point.source)  # the last run may have died before it could
        if self.source.rewindable:
            log.info(f"Resuming after {state.tally.records:,} records.")
        else:
            log.warning(
                f"The model carries on after {state.tally.events:,} events. This input cannot be "
                "rewound: nothing in it is skipped, and events that came after the last snapshot "
                "are not in the model."
            )
        if state.models.is_trained:
            self._inherit(state, "the state")
        point.alert_rate = self._take_over(state.models, point.alert_rate)
        return state

    def begin(self, earlier: RunState | None, origin: object) -> RunState | None:
        """Look at the source, with the models of `earlier` if given. None if it has no record."""
        asked = fixed_settings(self.model, self.options)
        if earlier:
            stored = model_settings(earlier.models.model)
            refuse_changes(model_settings(self.model), stored, self.defaults, origin)
        elif self.model.next_id or (self.model.feature_names and not self.model.preprocessing):
            earlier = RunState.of_model(self.model)
        if earlier and earlier.schema.features:
            self._inherit(earlier, origin)
        elif self.options.running.freeze and not self.model.report().clusters:
            raise UsageError("--freeze needs a model that has learnt: name one with --start-from")

        backlog = backlog_of(self.source, self.stopped)
        recording = backlog[0].recording if backlog else None
        recorded = Recorded.of(recording) if recording else None
        if not backlog or not (state := self._first_state(backlog, recorded, earlier)):
            return None
        models = state.models
        if not (state.is_provisional or models.is_trained or models.fits):
            fit_ahead(state, self.source, self.options)
        if not models.keyed and None not in models.by_key:
            models.usual_fit = models.open(None).fit
        alert_rate = self._take_over(models, self.defaults.get("alert_rate", self.model.alert_rate))
        if recorded and (warning := replay_warning(recorded.model, models.model)):
            log.warning("%s", warning)
        position = self.source.position()
        first = position if self.options.running.two_pass else None
        state.resume_point = ResumePoint(asked, alert_rate, position, first)
        return state

    def _first_state(
        self, backlog: list[Records], recorded: Recorded | None, earlier: RunState | None
    ) -> RunState | None:
        self.request = recorded.completed(self.request) if recorded else self.request
        if recorded and self.request.inherited is not recorded.schema:
            recorded = None  # The options ask for other features, so this is no repeat of its run.
        if recorded and recorded.is_provisional:
            state = replace(self._new_state(recorded.schema, earlier), is_provisional=True)
        elif sampled := infer_schema(self.source, backlog, self.request, self.stopped):
            schema, model = (
                sampled.inference.schema,
                earlier.models.model if earlier else self.model,
            )
            needs_order = (
                model.needs.monitors or schema.is_derived or runs_on_time(model, self.options)
            )
            if (
                needs_order
                and not self.request.recorded
                and (ordered := in_time_order(self.source, sampled.inference, self.request))
            ):
                self.source, self.request = ordered
                return self._first_state(backlog_of(self.source, self.stopped), None, earlier)
            state = self._from_sample(*sampled, earlier)
        else:
            return None
        if recorded:
            recorded.hand_fits_to(state.models)
        return state

    def _from_sample(
        self, inference: Inference, provisional: bool, earlier: RunState | None
    ) -> RunState:
        schema = inference.schema
        if not provisional:
            has_gaps = any(np.isnan(part.events.readings).any() for part in inference.decoded)
            schema = replace(schema, has_gaps=has_gaps or schema.is_derived)
        state = self._new_state(schema, earlier)
        is_timed = runs_on_time(state.models.fitter.template, self.options)
        needs_order = schema.is_derived or is_timed
        if schema.time and (needs_order or self.model.needs.monitors):
            inference.check_order(required=needs_order)
        inference.announce()
        inference.warn()
        state.is_provisional, state.inferred_from = provisional, inference.records
        return state

    def _new_state(self, schema: Schema, earlier: RunState | None) -> RunState:
        models = earlier.models if earlier else None
        is_blank = not (models and any(own.model.next_id for own in models.by_key.values()))
        if models and not is_blank:
            if models.keyed != bool(schema.key):
                raise UsageError(
                    "--key needs a model for each key, and this one has learnt without it"
                )
            models.use_schema(schema)
            models.is_trained = True
        else:
            template = models.fitter.template if models else self.model.clone()
            template.alert_rate = self.model.alert_rate
            models = KeyedModel(template, schema)
        self._check(models.fitter.template, schema)
        state = RunState(schema, models)
        if earlier:
            state.examples = earlier.examples
        try:
            models.fitter.faults(schema)(np.ones((1, layout_of(schema).width)))
        except ValueError as error:
            raise UsageError(
                f"cannot use the features {', '.join(schema.terms)}: {error}"
            ) from None
        return state

    def _check(self, model: Model, schema: Schema) -> None:
        if schema.entity and not isinstance(model, StoresPoints):
            raise UsageError("this recording has entities, which only DBSCAN can replay")
        check_times_and_keys(
            model, self.options, has_time=bool(schema.time), has_key=bool(schema.key)
        )

    def _inherit(self, earlier: RunState, origin: object) -> None:
        is_timed = runs_on_time(earlier.models.fitter.template, self.options)
        self.request = inheriting(self.request, earlier.schema, origin, is_timed=is_timed)

    def _take_over(self, models: KeyedModel, rate_before: float) -> float:
        """Put the caller's model object in charge. Returns the alert rate that they asked for."""
        option = self.options.running.alert_rate
        rate = self.model.alert_rate if option is None else option
        others = self.model._mutable_attributes - {"alert_rate"}  # such as a sensitivity
        changes = {name: getattr(self.model, name) for name in others}
        if option is not None or rate != rate_before:
            changes["alert_rate"] = rate
        models.adopt(self.model)
        for name, value in changes.items():
            models.change(name, value)
        return rate
