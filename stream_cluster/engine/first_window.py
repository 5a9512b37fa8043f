"""The points that a window will hold when it is first full. DBSCAN's eps depends on them."""

import numpy as np

from stream_cluster.common.arrays import Ints
from stream_cluster.common.spans import Span
from stream_cluster.engine.inputs import Inputs

_MOST_RECORDS = 2_000_000
_MOST_VALUES = 50_000_000
_UNSETTLED = 2  # events, by whose end the clock has dealt with a wrong first time


def most_events(window: Span | None, width: int) -> int:
    """How many events to look at, at the most."""
    counted = int(window.length) if window and not window.timed else _MOST_RECORDS
    return min(counted, _MOST_RECORDS, _MOST_VALUES // width)


def events_within(window: Span | None, inputs: Inputs) -> int:
    """How many of a stream's first events come before any has left the window."""
    count = min(len(inputs.readings), most_events(window, inputs.readings.shape[1]))
    if not (window and window.timed and count > _UNSETTLED and inputs.times is not None):
        return count
    times = np.maximum.accumulate(inputs.times[_UNSETTLED:count])
    return _UNSETTLED + int(np.searchsorted(times, times[0] + window.length))


def first_window(window: Span | None, inputs: Inputs) -> Ints:
    """The indices of the events that are stored by then: of an entity, only its last."""
    count = events_within(window, inputs)
    if inputs.entities is None:
        return np.arange(count)
    lasts = np.sort(list({name: at for at, name in enumerate(inputs.entities[:count])}.values()))
    return lasts if inputs.deletes is None else lasts[~inputs.deletes[lasts]]
