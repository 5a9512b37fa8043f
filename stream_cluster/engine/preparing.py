"""The stages before the models. A run has them, and so does a look ahead at its first events."""

import math

from stream_cluster.engine.settings import span_of
from stream_cluster.engine.stages.event_time import Calendar, KeyClocks, StreamClock
from stream_cluster.engine.stages.keys import Keys
from stream_cluster.engine.stages.local_time import ClockChanges, LocalTime
from stream_cluster.engine.stages.models import Models
from stream_cluster.features.buckets import Buckets
from stream_cluster.features.clock import Horizons
from stream_cluster.features.new_fields import NewFields
from stream_cluster.features.rates import Rates
from stream_cluster.options import Options
from stream_cluster.pipeline import Stage
from stream_cluster.schema import Schema


def time_stages(models: Models, options: Options) -> list[Stage]:
    schema, horizons = models.fitter.schema, _horizons(models, options)
    stages: list[Stage] = [Calendar(), LocalTime(options.fields.timezone), StreamClock(horizons)]
    if schema.unwatched is not None:
        stages.append(NewFields(announces=not models.frozen))
    # A frozen run learns nothing of a new key, and remembers one only for its rates or buckets.
    if schema.key and (schema.is_derived or not models.frozen):
        forget_after, most = span_of(options.fields.forget_keys_after), options.fields.max_keys
        stages += [Keys(forget_after, most, models.by_key), KeyClocks(horizons)]
    if models.fitter.template.needs.monitors and not models.frozen:
        stages.append(ClockChanges(models))
    return stages


def feature_stages(schema: Schema, *, live: bool) -> list[Stage]:
    return [Rates(), Buckets(schema, live=live)] if schema.every else [Rates()]


def _horizons(models: Models, options: Options) -> Horizons:
    every, max_gap = models.fitter.schema.every, span_of(options.fields.max_gap)
    spans = [models.fitter.template.horizon, span_of(options.fields.forget_keys_after)]
    lengths = [span.length for span in spans if span and span.timed] + ([every] if every else [])
    # The schedule of reports must not change a verdict, so it counts only where nothing else does.
    reports = span_of(options.running.report_every)
    if (
        not lengths
        and reports
        and reports.timed
        and not (models.fitter.template.needs.monitors or models.fitter.schema.is_derived)
    ):
        lengths = [reports.length]
    # However sparse the records, a wrong time would close the buckets of those that follow.
    longest = math.inf if every else max(lengths, default=math.inf)
    return Horizons(
        float(min(lengths, default=0)), float(longest), max_gap.length if max_gap else math.inf
    )
