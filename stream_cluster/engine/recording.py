"""What `--record` writes, from which a replay gets the same events and the same verdicts."""

from dataclasses import replace
from typing import Any, NamedTuple

import polars as pl

from stream_cluster.engine.fitting import Fit
from stream_cluster.engine.settings import verdict_settings
from stream_cluster.engine.stages.models import KeyedModel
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
from stream_cluster.pipeline.columns import layout_of
from stream_cluster.schema import Events, Key, Schema
from stream_cluster.schema.inference import name_parts
from stream_cluster.schema.request import Request
from stream_cluster.sinks import to_json
from stream_cluster.snapshot.version1 import upgrade_recording
from stream_cluster.snapshot.version2 import upgrade_schema


class Recorded(NamedTuple):
    """How the recorded run began."""

    schema: Schema
    usual_fit: Fit
    fits: dict[Key, Fit]
    is_provisional: bool
    model: dict[str, Any]  # its settings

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
        same_time = not given.time or folded(given.time) == folded(",".join(stored.time))
        incomplete = stored.incomplete if request.needs.takes_gaps else None
        fields = replace(
            given,
            time=given.time or ",".join(stored.time) or None,
            time_format=given.time_format or (stored.time_format if same_time else None),
            every=given.every or (f"{stored.every:f}s" if stored.every else None),
            key=given.key or stored.key,
            keep=given.keep or stored.keep,
            describe=given.describe or stored.describe,
            incomplete=given.incomplete or incomplete,  # type: ignore[arg-type]
            missing=given.missing or stored.missing,
            ignore=[name for name in given.ignore if name in stored.terms],
        )
        same_features = not given.features or name_parts(given.features) in (
            name_parts(stored.terms),
            name_parts([feature.field for feature in stored.features]),
        )
        is_same = same_features and given.scale in ("auto", stored.scale) and not fields.ignore
        return replace(
            request,
            fields=fields,
            entity=request.entity or stored.entity,
            delete_when=request.delete_when or "".join(stored.delete_when or ()) or None,
            inherited=request.inherited
            or (stored if is_same and stored.encoding == request.needs.encoding else None),
            recorded=stored,
        )

    def hand_fits_to(self, models: KeyedModel) -> None:
        """A setting that the recorded run chose holds only if this one leaves it open too."""
        template, first = models.fitter.template, models.fitter.first_fit()

        def adapted(fit: Fit) -> Fit:
            if not template._needs_tuning:
                return fit._replace(settings=first.settings)
            return first if template.clone(fit.settings)._needs_tuning else fit

        models.usual_fit = adapted(self.usual_fit)
        fits = {key: adapted(fit) for key, fit in self.fits.items()}
        models.fits = {key: fit for key, fit in fits.items() if fit.is_final}


def header_of(state: RunState) -> str:
    models = state.models
    fits = models.fits | {
        key: own.fit for key, own in models.by_key.grown.items() if own.fit.is_final
    }
    start = {
        "schema": state.schema.to_json(),
        "usual_fit": models.usual_fit.to_json(),
        "fits": [[key, fit.to_json()] for key, fit in fits.items()],
        "is_provisional": state.is_provisional,
    }
    return header_line(Recording(start, verdict_settings(models.model)))


def recorded_lines(schema: Schema, events: Events) -> pl.Series:
    """A line of JSON for each event, with the fields that the schema uses."""
    fields = {POSITION_FIELD: events.positions} | events.texts.to_dict()
    for feature, span in zip(schema.features, layout_of(schema).spans, strict=True):
        if feature.is_number_field:
            values = events.readings[:, span]
            fields[feature.field] = pl.Series(values if feature.length else values[:, 0])
    return pl.DataFrame(fields).to_struct().struct.json_encode()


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
