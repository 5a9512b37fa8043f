"""What `--record` writes, from which a replay gets the same events and the same verdicts."""

import logging
from dataclasses import replace
from typing import NamedTuple

import polars as pl

from stream_cluster.engine.fitting import Fit
from stream_cluster.engine.reconciling import Settings, model_settings, reconcile, reconcile_fields
from stream_cluster.engine.stages.models import Models
from stream_cluster.engine.state import RunState
from stream_cluster.errors import UsageError
from stream_cluster.formats.names import folded
from stream_cluster.formats.recordings import (
    DAMAGED_HEADER,
    POSITION_FIELD,
    SCHEMA_FIELD,
    header_line,
)
from stream_cluster.formats.records import Recording
from stream_cluster.models.base import Model
from stream_cluster.pipeline.columns import layout_of
from stream_cluster.pipeline.lines import with_others
from stream_cluster.schema import Events, Key, Schema
from stream_cluster.schema.schema import Request
from stream_cluster.sinks import to_json
from stream_cluster.snapshot.version1 import upgrade_recording
from stream_cluster.snapshot.version2 import upgrade_schema

log = logging.getLogger("stream_cluster")

_REPEATED_FIELDS = (
    "time",
    "time_format",
    "every",
    "key",
    "keep",
    "describe",
    "profile",
    "incomplete",
    "missing",
)


class Recorded(NamedTuple):
    """How the recorded run began."""

    schema: Schema
    usual_fit: Fit
    fits: dict[Key, Fit]
    is_provisional: bool
    model: Settings

    @classmethod
    def of(cls, recording: Recording) -> "Recorded":
        try:
            start = upgrade_recording(recording.survey)
            return cls(
                Schema.from_json(upgrade_schema(start["schema"])),
                Fit.from_json(start["usual_fit"]),
                {key: Fit.from_json(fit) for key, fit in start["fits"]},
                start["is_provisional"],
                recording.model,
            )
        except (KeyError, TypeError, ValueError):
            raise UsageError(DAMAGED_HEADER) from None

    def completed(self, request: Request) -> Request:
        """With the recording's choices wherever the user made none."""
        given, stored = request.fields, self.schema
        taken = reconcile_fields(stored, given, *_REPEATED_FIELDS).taken
        if given.time and folded(given.time) != folded(",".join(stored.time)):
            taken.pop("time_format", None)
        if not request.needs.takes_gaps:
            taken.pop("incomplete", None)
        fields = replace(
            given, **taken, ignore=[one for one in given.ignore if one in stored.terms]
        )
        is_same = not (
            fields.ignore or reconcile_fields(stored, given, "features", "scale").conflicts
        )
        return replace(
            request,
            fields=fields,
            entity=request.entity or stored.entity,
            delete_when=request.delete_when or "".join(stored.delete_when or ()) or None,
            inherited=request.inherited
            or (stored if is_same and stored.encoding == request.needs.encoding else None),
            recorded=stored,
        )

    def hand_fits_to(self, models: Models) -> None:
        """A setting that the recorded run chose holds only if this one leaves it open too."""
        template, first = models.fitter.template, models.fitter.first_fit()

        def adapted(fit: Fit) -> Fit:
            if not template._needs_tuning:
                return fit._replace(settings=first.settings)
            return first if template.clone(fit.settings)._needs_tuning else fit

        models.usual_fit = adapted(self.usual_fit)
        fits = {key: adapted(fit) for key, fit in self.fits.items()}
        models.fits = {key: fit for key, fit in fits.items() if fit.is_final}

    def warn_of_other_settings(self, model: Model) -> None:
        """If `model` is of the recorded kind, but would not give the recorded verdicts."""
        conflicts = reconcile(self.model, _verdict_settings(model)).conflicts
        if conflicts and self.model.get("model") == type(model).__name__:
            stored = ", ".join(conflict.as_stored() for conflict in conflicts)
            log.warning(
                "%s", f"The live run had {stored}. This one has not, so its verdicts may differ."
            )


def _verdict_settings(model: Model) -> Settings:
    """Those that a replay must repeat. Starting centres are not worth a recording's space."""
    settings = model_settings(model, mutable=True)
    return {name: value for name, value in settings.items() if name not in ("init", "random_state")}


def header_of(state: RunState) -> str:
    models = state.models
    fits = models.fits | {
        key: own.fit
        for key, own in models.by_key.grown.items()
        if own.fit.is_final and own.fitter is models.fitter
    }
    start = {
        "schema": state.schema.to_json(),
        "usual_fit": models.usual_fit.to_json(),
        "fits": [[key, fit.to_json()] for key, fit in fits.items()],
        "is_provisional": state.is_provisional,
    }
    return header_line(Recording(start, _verdict_settings(models.model)))


def recorded_lines(schema: Schema, events: Events) -> pl.Series:
    """A line of JSON for each event, with the fields that the schema uses."""
    fields = {POSITION_FIELD: events.positions} | events.texts.to_dict()
    for feature, span in zip(schema.features, layout_of(schema).spans, strict=True):
        if feature.is_number_field:
            values = events.readings[:, span]
            fields[feature.field] = pl.Series(values if feature.length else values[:, 0])
    return with_others(pl.DataFrame(fields).to_struct().struct.json_encode(), events)


def whole_lines(events: Events, revised: Schema | None) -> pl.Series:
    """While the schema may change, any field may yet be needed. The first line has a change."""
    records = events.records.parsed(events.rows.tolist())
    lines = [
        {POSITION_FIELD: at} | (record or {})
        for at, record in zip(events.positions, records, strict=True)
    ]
    if revised:
        lines[0][SCHEMA_FIELD] = revised.to_json()
    return pl.Series([to_json(line).decode() for line in lines])
