"""How a run starts: from its own snapshot, from another model, or from nothing."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from stream_cluster.engine.advice import advise
from stream_cluster.engine.changing_fields import change_kept_fields, change_schema, changed_schema
from stream_cluster.engine.folder import read_state
from stream_cluster.engine.reconciling import (
    Settings,
    fixed_settings,
    model_settings,
    reconcile,
    reconcile_fields,
)
from stream_cluster.engine.recording import Recorded
from stream_cluster.engine.sampling import backlog_of, fit_ahead, in_time_order, infer_schema
from stream_cluster.engine.settings import check_schema, runs_on_time
from stream_cluster.engine.stages.models import Models
from stream_cluster.engine.state import ResumePoint, RunState
from stream_cluster.errors import UsageError
from stream_cluster.formats.records import Records
from stream_cluster.models.base import Model
from stream_cluster.options import Options
from stream_cluster.options.running import TOMBSTONE_FIELD
from stream_cluster.pipeline.columns import layout_of
from stream_cluster.schema import Schema
from stream_cluster.schema.features import are_positional
from stream_cluster.schema.inference import Inference
from stream_cluster.schema.schema import Request
from stream_cluster.sources import Source
from stream_cluster.sources.sorting import ordered_as_at

log = logging.getLogger("stream_cluster")


@dataclass
class Start:
    model: Model
    defaults: Settings  # a setting of `model` that equals one of these was not asked for
    options: Options
    source: Source  # `state` may put it in order of time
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

    def state(self, saved: RunState | None, last_run: RunState | None) -> RunState | None:
        """`saved` is what the state folder holds. None if the source has no record."""
        running = self.options.running
        if saved and saved.resume_point:
            return self._resume(saved, saved.resume_point)
        if saved:  # A merged state has models, but has read nothing yet.
            return self._begin(saved, f"the state in {running.state}")
        if last_run is None and running.start_from is not None:
            return self._begin(read_state(running.start_from, self.model), running.start_from)
        return self._begin(last_run if last_run and last_run.models.keyed else None, "the model")

    def _resume(self, state: RunState, point: ResumePoint) -> RunState:
        """Carry on where the same command left off."""
        schema, asked = state.schema, fixed_settings(self.model, self.options)
        # A command may spell out what the first one left to be chosen.
        chosen = model_settings(state.models.model) | {"features": list(schema.terms)}
        chosen |= {"scale": "auto", "incomplete": asked["incomplete"] and schema.incomplete}
        chosen |= {"keep": asked["keep"]}  # It shapes the lines, but no model.
        # A recording has the features on its first line, which would no longer be true.
        may_change = state.models.can_change_features and not self.options.writing.record
        choice = {name: asked[name] for name in ("features", "ignore") if may_change}
        # An option that is newer than the state counts as left out.
        stored = fixed_settings(self.model, Options()) | point.asked
        origin = f"the state in {self.options.running.state}"
        reconcile(stored, asked, chosen | choice).refuse_conflicts(origin)
        check_schema(schema, state.models.model, self.options)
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
        if choice != {name: stored[name] for name in choice} and (
            changed := changed_schema(schema, stored, asked, self._schema_ahead)
        ):
            change_schema(state, changed)
            point.asked |= choice
        if state.models.is_trained:
            self._inherit(state, "the state")
        if point.asked["keep"] != asked["keep"]:
            point.asked["keep"] = asked["keep"]
            change_kept_fields(state, self.request, self.source)
        point.alert_rate = self._take_over(state.models, point.alert_rate)
        return state

    def _begin(self, earlier: RunState | None, origin: object) -> RunState | None:
        """Look at the source, with the models of `earlier` if given. None if it has no record."""
        asked = fixed_settings(self.model, self.options)
        if earlier:
            stored = model_settings(earlier.models.model)
            reconcile(stored, model_settings(self.model), self.defaults).refuse_conflicts(origin)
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
        alert_rate = self._take_over(models, self.defaults.get("alert_rate"))
        if recorded:
            recorded.warn_of_other_settings(models.model)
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
            schema = sampled.inference.schema
            model = earlier.models.model if earlier else self.model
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
            has_gaps = any(
                np.isnan(part.events.readings).any() or part.events.others
                for part in inference.decoded
            )
            schema = replace(schema, has_gaps=has_gaps or schema.is_derived)
        state = self._new_state(schema, earlier)
        is_timed = runs_on_time(state.models.fitter.template, self.options)
        needs_order = schema.is_derived or is_timed
        if schema.time and (needs_order or self.model.needs.monitors):
            inference.check_order(required=needs_order)
        inference.announce()
        advise(inference)
        state.is_provisional, state.inferred_from = provisional, inference.records
        return state

    def _new_state(self, schema: Schema, earlier: RunState | None) -> RunState:
        models = earlier.models if earlier else None
        if models and any(own.model.next_id for own in models.by_key.values()):
            if models.keyed != bool(schema.key):
                raise UsageError(
                    "--key needs a model for each key, and this one has learnt without it"
                )
            models.use_schema(schema)
            models.is_trained = True
            for own in models.by_key.grown.values():
                own.totals = None  # They were of another input.
        else:
            template = models.fitter.template if models else self.model._for_a_run()
            models = Models(template, schema)
        check_schema(schema, models.fitter.template, self.options)
        state = RunState(schema, models)
        if earlier:
            state.examples = earlier.examples
            if earlier.schema.profile != schema.profile:
                state.examples.forget_profiles()
        try:
            models.fitter.faults(schema)(np.ones((1, layout_of(schema).width)))
        except ValueError as error:
            raise UsageError(
                f"cannot use the features {', '.join(schema.terms)}: {error}"
            ) from None
        return state

    def _inherit(self, earlier: RunState, origin: object) -> None:
        """Take on what a model that has learnt depends on."""
        schema, fields, needs = earlier.schema, self.request.fields, self.request.needs
        fixed = ["scale", "every"]
        if not are_positional(schema.features):  # Those may be given names.
            fixed.insert(0, "features")
        reconcile_fields(schema, fields, *fixed).refuse_conflicts(origin)
        inherited = ["every", "key", "missing"]
        is_timed = runs_on_time(earlier.models.fitter.template, self.options)
        if is_timed or schema.is_derived or needs.finds_time:
            inherited.append("time")
        self.request = replace(
            self.request,
            fields=replace(fields, **reconcile_fields(schema, fields, *inherited).taken),
            needs=replace(needs, takes_gaps=needs.takes_gaps and schema.incomplete == "fill"),
            inherited=schema,
        )

    def _schema_ahead(self) -> Schema | None:
        """What the options make of the records to come, if any do."""
        backlog = backlog_of(self.source, self.stopped)
        sampled = backlog and infer_schema(self.source, backlog, self.request, self.stopped)
        return sampled.inference.schema if sampled else None

    def _take_over(self, models: Models, rate_before: float | None) -> float | None:
        """Put the caller's model object in charge. Returns the alert rate that they asked for."""
        changes = {name: getattr(self.model, name) for name in self.model._mutable_attributes}
        if (rate := self.options.running.alert_rate) is not None:
            changes["alert_rate"] = rate
        elif (rate := changes.get("alert_rate")) == rate_before:
            changes.pop("alert_rate", None)  # The stored one stands.
        models.adopt(self.model)
        for name, value in changes.items():
            models.change(name, value)
        return rate
