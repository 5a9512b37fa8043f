"""The survey: read ahead once, before the first verdict, and choose what was left open."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from stream_cluster.common.arrays import Floats
from stream_cluster.errors import UsageError
from stream_cluster.formats.records import Records
from stream_cluster.options.fields import Fields
from stream_cluster.schema.choices import Survey
from stream_cluster.schema.decoder import Decoder
from stream_cluster.schema.draft import Draft, Request
from stream_cluster.schema.events import Events
from stream_cluster.schema.features import scale_statistics
from stream_cluster.schema.sample import Sample, listed
from stream_cluster.sources.base import Source

SURVEY_RECORDS = 10_000
LIVE_EVENTS = 1_000  # waited for to scale a live source
_LIVE_TRIES = 50
_PATIENT_READS = 20  # about a second

log = logging.getLogger("stream_cluster")


def survey(
    source: Source,
    fields: Fields,
    *,
    entity: str | None = None,
    delete_when: str | None = None,
    in_order: bool = False,
    inherit: Survey | None = None,
    stopped: Callable[[], bool] = lambda: False,
) -> Survey | None:
    """Look at the records to come, without consuming them. None if there are none.

    `in_order` says that a window runs on time.
    `inherit` is the survey of a model that is carried over, whose features and scaling stay.
    """
    backlog = _backlog(source, SURVEY_RECORDS if source.rewindable else 1, stopped)
    if not backlog:
        return None
    request = Request(fields, entity, delete_when, inherit).replaying(backlog[0])
    draft = None
    if source.rewindable:
        try:
            draft = Draft(request, Sample(backlog))
        except UsageError:
            if source.finite or sum(map(len, backlog)) >= LIVE_EVENTS:
                raise
    draft = draft or _from_first_usable(source, request, stopped)
    if draft is None:
        return None
    chosen = draft.survey
    if request.inherit is None and fields.scale != "none":
        X = np.concatenate([batch.events.readings for batch in draft.decoded])
        if not len(X) or (len(X) < LIVE_EVENTS and not source.finite):
            X = _first_events(source, Decoder(chosen), stopped)
        if stopped() or not len(X):
            return None
        offsets, spreads = scale_statistics(X, fields.scale)
        chosen = replace(
            chosen, scale=fields.scale, offsets=(*offsets.tolist(),), spreads=(*spreads.tolist(),)
        )
    if in_order and chosen.time:
        _check_order([batch.events for batch in draft.decoded], chosen)
    draft.announce(chosen)
    return chosen


def look_ahead(source: Source, decoder: Decoder, limit: int) -> Iterator[Events]:
    """The events among the next `limit` records, as far as they are there. None is consumed."""
    for records in source.peek(limit):
        if not len(records):
            return
        yield decoder.decode(records).events


def _backlog(source: Source, limit: int, stopped: Callable[[], bool]) -> list[Records]:
    """The records that are there, after waiting for the first."""
    batches: list[Records] = []
    for idle_reads, records in enumerate(source.peek(limit)):
        if len(records):
            batches.append(records)
        elif batches or stopped():
            break
        elif idle_reads == _PATIENT_READS:
            log.info("Waiting for the first record.")
    return batches


def _from_first_usable(
    source: Source, request: Request, stopped: Callable[[], bool]
) -> Draft | None:
    """Survey a live source by one record, so that the choices do not depend on its pace."""
    seen: list[Records] = []
    problem, warned = "", False
    # At first just one record is asked for, so that a generator is not run further than needed.
    for limit in (1, LIVE_EVENTS if request.fields.where else _LIVE_TRIES):
        seen = []
        for records in source.peek(limit):
            for row in range(len(records)):
                try:
                    draft = Draft(request, Sample([records.slice(row, row + 1)]))
                except UsageError as error:
                    problem = problem or str(error)
                    continue
                if len(draft.decoded[0].events) and not draft.warnings:
                    return draft
            if len(records):
                seen.append(records)
            elif stopped():
                return None
            elif problem and not warned:
                log.warning("Waiting for a record that can be used. So far, %s", problem)
                warned = True
    return Draft(request, Sample(seen))


def _first_events(source: Source, decoder: Decoder, stopped: Callable[[], bool]) -> Floats:
    if not source.finite:
        log.info("Waiting for %s events, to measure the features for --scale.", f"{LIVE_EVENTS:,}")
    found = np.empty((0, len(decoder.survey.feature_names)))
    for records in source.peek(100 * LIVE_EVENTS):
        found = np.concatenate([found, decoder.decode(records).events.readings])
        if len(found) >= LIVE_EVENTS or stopped():
            break
    if not len(found) and not stopped():
        raise UsageError("--scale has nothing to measure: none of the first records is an event")
    return found[:LIVE_EVENTS]


def _check_order(batches: list[Events], chosen: Survey) -> None:
    """Small steps back are normal; an input that is newest first or shuffled is not."""
    times = np.concatenate([events.times for events in batches if events.times is not None])
    steps = np.diff(times)
    back, forward = np.count_nonzero(steps < 0), np.count_nonzero(steps > 0)
    reversed_ = back >= 2 and back > 2 * forward
    shuffled = False
    if len(times) >= 100 and 4 * back > forward and not chosen.key:
        ranks = np.argsort(np.argsort(times, kind="stable"))
        shuffled = np.corrcoef(ranks, np.arange(len(times)))[0, 1] < 0.3
    if reversed_ or shuffled:
        raise UsageError(
            f"{listed(chosen.time)} {'runs backwards' if reversed_ else 'is in no order'}, but a "
            "window or half-life in time needs the oldest events first; add --sort"
        )
