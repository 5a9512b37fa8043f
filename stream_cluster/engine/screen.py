"""The last checks between the decoder and a model."""

from typing import NamedTuple

import numpy as np

from stream_cluster.common.arrays import Ints
from stream_cluster.engine.clocks import Clocks
from stream_cluster.models.base import Model
from stream_cluster.schema import Decoded, Events, Reject


class Screened(NamedTuple):
    events: Events
    rejects: list[Reject]  # in order of arrival
    stale_rows: Ints  # records whose time is more than a window or half-life behind


def screen(decoded: Decoded, model: Model, clocks: Clocks | None) -> Screened:
    """Set aside what the model would refuse, and times that are too far ahead."""
    events, rejects = without_bad_rows(decoded.events, model)
    stale_rows = events.rows[:0]
    if clocks and len(events):
        timing = clocks.advance(events)
        if model.horizon and model.horizon.timed:
            stale_rows = events.rows[timing.behind > model.horizon.length]
        events, too_far = _without(events, timing.too_far)
        rejects += too_far
    return Screened(events, sorted(decoded.rejects + rejects), stale_rows)


def without_bad_rows(events: Events, model: Model) -> tuple[Events, list[Reject]]:
    reasons = model.bad_rows(events.X) if len(events) else {}
    if events.deletes is not None:
        reasons = {index: why for index, why in reasons.items() if not events.deletes[index]}
    return _without(events, reasons)


def _without(events: Events, reasons: dict[int, str]) -> tuple[Events, list[Reject]]:
    if not reasons:
        return events, []
    return events.take(np.delete(np.arange(len(events)), list(reasons))), events.reject(reasons)
