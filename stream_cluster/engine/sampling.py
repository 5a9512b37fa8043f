"""Looking at a source's first records, without taking them, to infer its schema and fits."""

import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from stream_cluster.engine.fitting import events_within, most_events
from stream_cluster.engine.inputs import Inputs, with_points
from stream_cluster.engine.preparing import feature_stages, time_stages
from stream_cluster.engine.state import RunState
from stream_cluster.errors import UsageError
from stream_cluster.features.scaling import FEWEST_EVENTS
from stream_cluster.formats.records import Records
from stream_cluster.options import Options
from stream_cluster.pipeline import Pipeline
from stream_cluster.schema import SAMPLE_RECORDS, Events, Key, Sample, name_list
from stream_cluster.schema.inference import Inference
from stream_cluster.schema.schema import Request
from stream_cluster.schema.series import keyed_by_series
from stream_cluster.sources import Source
from stream_cluster.sources.sorting import SortedSource, can_sort

log = logging.getLogger("stream_cluster")

_ENOUGH_BACKLOG = 1_000  # of a source that has no end, to count as a sample
_ENOUGH_FOR_A_KEY = 100
_LIVE_TRIES = 50
_PATIENT_READS = 20  # about a second
_MOST_BANNERS, _SECONDS_FOR_BANNERS = 3, 1.0


class Sampled(NamedTuple):
    inference: Inference
    is_provisional: bool


def backlog_of(source: Source, stopped: Callable[[], bool]) -> list[Records]:
    """The records that can be read ahead, after waiting for the first."""
    batches: list[Records] = []
    for idle_reads, records in enumerate(
        _peek(source, SAMPLE_RECORDS if source.rewindable else 1, stopped)
    ):
        if len(records):
            batches.append(records)
        elif batches:
            break
        elif idle_reads == _PATIENT_READS:
            log.info("Waiting for the first record.")
    return batches


def infer_schema(
    source: Source, backlog: list[Records], request: Request, stopped: Callable[[], bool]
) -> Sampled | None:
    """None if the run was stopped before any record could be used."""
    if source.finite or (source.rewindable and sum(map(len, backlog)) >= _ENOUGH_BACKLOG):
        inference = keyed_by_series(request, Inference(request, Sample(backlog)))
        inference.check_mostly_good()
        return Sampled(inference, is_provisional=False)
    first = _from_first_usable(source, request, stopped)
    return Sampled(first, is_provisional=True) if first else None


def in_time_order(
    source: Source, inference: Inference, request: Request
) -> tuple[Source, Request] | None:
    """The source sorted, if it is out of order and ends, and the request to go with it."""
    if not (can_sort(source) and (disorder := inference.disorder)):
        return None
    schema = inference.schema
    log.info("%s", f"Sorting the records by {name_list(schema.time)}, which {disorder}.")
    fields = replace(request.fields, time=",".join(schema.time), time_format=schema.time_format)
    return SortedSource(source, fields), replace(request, fields=fields, guessed=schema.guessed)


def fit_ahead(state: RunState, source: Source, options: Options) -> None:
    """Give the stream, and each key that has enough events, its final fit from the start."""
    models, fitter = state.models, state.models.fitter
    if models.usual_fit.is_final:
        return
    template, limit = fitter.template, SAMPLE_RECORDS
    if template._needs_tuning and not models.keyed:
        limit = max(limit, most_events(None, fitter.layout.width))
    elif state.schema.every:
        limit *= 100
    parts: dict[Key, list[Inputs]] = {}
    count, is_whole = 0, False
    for events in _events_ahead(state, source, options, limit):
        is_whole = events is None
        if events and (rows := with_points(state.schema, events)) is not None:
            events = events.take(rows)
        if events:
            inputs, count = Inputs.of(events, events.groups.order), count + len(events)
            for key, span in events.groups.spans():
                parts.setdefault(key, []).append(inputs.part(span.start, span.stop))
            if count >= SAMPLE_RECORDS and (
                models.keyed or not template._needs_tuning or _fills_window(state, parts[None])
            ):
                break
    for key, own in parts.items():
        inputs = Inputs.joined(own)
        if key is None:
            is_enough = len(inputs.readings) >= FEWEST_EVENTS or is_whole
        elif template._needs_tuning:
            is_enough = is_whole or fitter.has_seen_enough(inputs)
        else:
            is_enough = len(inputs.readings) >= (FEWEST_EVENTS if is_whole else _ENOUGH_FOR_A_KEY)
        if is_enough:
            models.fits[key] = fitter.fit(inputs, SAMPLE_RECORDS)._replace(is_final=True)
    if models.keyed and parts and not template._needs_tuning:
        # Until another key has events enough of its own, the whole stream's fit is the best guess.
        readings = np.concatenate([part.readings for own in parts.values() for part in own])
        models.usual_fit = fitter.fit(Inputs(readings), SAMPLE_RECORDS)


def _fills_window(state: RunState, parts: list[Inputs]) -> bool:
    window, count = state.models.fitter.template.horizon, sum(len(one.readings) for one in parts)
    if window is None or not window.timed:
        return count >= most_events(window, parts[0].readings.shape[1])
    ends = Inputs.joined([parts[0], parts[-1]][: len(parts)])
    return events_within(window, ends) < len(ends.readings)


def _events_ahead(
    state: RunState, source: Source, options: Options, limit: int
) -> Iterator[Events | None]:
    """The events of the next records, as the models will get them. Then None, if that is all."""
    stages = [*time_stages(state.models, options), *feature_stages(state.schema, live=False)]
    pipeline, extractor, count = Pipeline(stages, {}), state.extractor, 0
    for records in source.peek(limit):
        if not len(records):
            return
        count, step = count + len(records), min(extractor.most_records, SAMPLE_RECORDS)
        for start in range(0, len(records), step):
            batches = pipeline.results(extractor.extract(records.slice(start, start + step)))
            yield from (batch.events for batch in batches if len(batch.events))
    if count < limit:
        yield from (batch.events for batch in pipeline.flushed() if len(batch.events))
        yield None


def _peek(source: Source, limit: int, stopped: Callable[[], bool]) -> Iterator[Records]:
    """After a stop, only what the source has already taken in."""
    for records in source.peek(limit):
        if not len(records) and stopped():
            if source.rewindable:
                return
            source.stop()
        yield records


def _from_first_usable(
    source: Source, request: Request, stopped: Callable[[], bool]
) -> Inference | None:
    """Goes record by record, so that the result does not depend on the source's pace."""
    problem, warned, began = "", False, time.monotonic()
    seen: list[Records] = []
    banner: Inference | None = None  # A record of nothing but text may be one.
    # At first just one record is asked for, so that a generator is not run further than needed.
    for limit in (1, _ENOUGH_BACKLOG if request.fields.where else _LIVE_TRIES):
        seen, count = [], 0
        for records in _peek(source, limit, stopped):
            for row in range(len(records)):
                count += 1
                try:
                    inference = Inference(request, Sample([records.slice(row, row + 1)]))
                    inference.check_mostly_good()
                except UsageError as error:
                    problem = problem or str(error)
                    continue
                inference.records = count
                if inference.events and not inference.warnings:
                    if request.fields.features or not _is_only_text(inference):
                        return inference
                    banner = banner or inference
                if banner and count >= _MOST_BANNERS:
                    return banner
            if len(records):
                seen.append(records)
            elif banner and time.monotonic() - began > _SECONDS_FOR_BANNERS:
                return banner
            elif problem and not warned:
                log.warning("Waiting for a record that can be used. So far, %s", problem)
                warned = True
    if banner or stopped():
        return banner
    inference = Inference(request, Sample(seen))
    inference.check_mostly_good()
    return inference


def _is_only_text(inference: Inference) -> bool:
    return all(feature.kind != "number" for feature in inference.schema.features)
