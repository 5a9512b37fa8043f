"""When reports are due."""

import math
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from stream_cluster.common.spans import Span
from stream_cluster.engine.clocks import default_max_gap
from stream_cluster.schema import Events

_SHORTEST_STEP = 20
_LONGEST_STEP = 1_000_000
_EVENTS_PER_KEY_REPORTED = 100


class Cut(NamedTuple):
    """A place in a batch where a report is due: after this many events, and this many records."""

    events: int
    records: int


class ReportSchedule:
    """Finds the places for reports by the events alone, so that batch sizes do not move them.

    `mark` is the event count at which the next report is due, or the latest period's number.
    """

    def __init__(self, every: Span | None, *, has_times: bool, mark: float | None) -> None:
        self._every = every
        self._has_times = has_times
        self._last_on_wall = time.monotonic()
        self.mark = mark

    def cuts(self, events: Events, before: int, keys: Callable[[], int]) -> Iterator[Cut]:
        """The cuts in a batch that follows `before` events. Judge up to each before the next."""
        if self._every is None or not self._every.timed:
            return self._counted_cuts(events, before, keys)
        return self._timed_cuts(events, self._every)

    def due_on_wall(self) -> bool:
        """Without event times, a duration runs on the wall clock. True once a period."""
        if self._has_times or self._every is None or not self._every.timed:
            return False
        if time.monotonic() - self._last_on_wall < self._every.length:
            return False
        self._last_on_wall = time.monotonic()
        return True

    def _counted_cuts(self, events: Events, before: int, keys: Callable[[], int]) -> Iterator[Cut]:
        if self.mark is None or self.mark <= before:
            self.mark = self._next_count(before, keys())
        while (stop := int(self.mark) - before) <= len(events):
            yield Cut(stop, int(events.rows[stop - 1]) + 1)
            self.mark = self._next_count(before + stop, keys())

    def _next_count(self, count: int, keys: int) -> int:
        if self._every is not None:
            step = int(self._every.length)
        else:
            # 45 reports for each tenfold growth, so that any length of stream gives a curve.
            step = 10 ** int(math.log10(max(count, 1))) // 5
            step = min(max(step, _SHORTEST_STEP), _LONGEST_STEP)
            count += _EVENTS_PER_KEY_REPORTED * max(keys - 1, 0)
        return (count // step + 1) * step

    def _timed_cuts(self, events: Events, every: Span) -> Iterator[Cut]:
        if events.times is None:
            return
        periods = events.times // every.length
        wild = default_max_gap(every) / every.length
        for index in np.flatnonzero(np.diff(periods, prepend=np.nan)).tolist():
            period = float(periods[index])
            if self.mark is None or period < self.mark - wild:
                self.mark = period  # one absurd time must not hold back all later reports
            elif period > self.mark:
                self.mark = period
                yield Cut(index, int(events.rows[index]))
