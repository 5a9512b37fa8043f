"""Event time: keeping absurd times away from the models, which trust what they are given."""

from datetime import timedelta
from typing import NamedTuple

import numpy as np

from stream_cluster.common.arrays import Floats
from stream_cluster.common.spans import Span
from stream_cluster.engine.grouping import Key, group_rows
from stream_cluster.schema import Events

_THIRTY_DAYS = 30 * 86_400.0
_FIRST_STRETCH = 64


def default_max_gap(horizon: Span | None) -> float:
    return max(_THIRTY_DAYS, 100 * horizon.length if horizon and horizon.timed else 0)


class Timing(NamedTuple):
    too_far: dict[int, str]  # index -> reason
    behind: Floats  # for each event, the seconds by which it trails the latest time


class Clocks:
    """The latest time seen, for each key or for the stream as a whole."""

    def __init__(self, max_gap: float, *, per_key: bool, latest: dict[Key, float]) -> None:
        self.max_gap = max_gap
        self._per_key = per_key
        self.latest = latest

    def advance(self, events: Events) -> Timing:
        """Move on with these events, except for those that are too far ahead."""
        assert events.times is not None
        ahead = np.empty(len(events))
        groups = group_rows(events.keys if self._per_key else None, len(events))
        for key, span in groups.spans():
            rows = groups.order[span]
            times = events.times[rows]
            ahead[rows], self.latest[key] = self._leads(times, self.latest.get(key, times[0]))
        too_far = {
            index: f"its time is {spoken(ahead[index])} ahead of the latest, "
            f"and --max-gap is {spoken(self.max_gap)}"
            for index in np.flatnonzero(ahead > self.max_gap).tolist()
        }
        return Timing(too_far, -ahead)

    def _leads(self, times: Floats, latest: float) -> tuple[Floats, float]:
        """How far each time is ahead of the latest accepted before it, and the last such."""
        leads = np.empty(len(times))
        start, stretch = 0, len(times)
        while start < len(times):
            part = times[start : start + stretch]
            before = np.maximum.accumulate(np.concatenate(([latest], part)))
            leads[start : start + stretch] = lead = part - before[:-1]
            jumps = np.flatnonzero(lead > self.max_gap)
            if len(jumps):
                # A refused time does not move the clock: go again from just after it, in short
                # stretches at first, so that many refusals do not cost a pass each.
                start, stretch, latest = start + jumps[0] + 1, _FIRST_STRETCH, before[jumps[0]]
            else:
                start, stretch, latest = start + stretch, 2 * stretch, before[-1]
        return leads, float(latest)


def spoken(seconds: float) -> str:
    """A duration for a message: `45s`, `2:00:00` or `30 days`."""
    if seconds < 60:
        return f"{seconds:.3g}s"
    return (
        f"{seconds / 86_400:,.0f} days" if seconds >= 172_800 else str(timedelta(0, int(seconds)))
    )
