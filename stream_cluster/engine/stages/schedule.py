"""When reports are due."""

import math
import time
from collections.abc import Callable, Iterator

import numpy as np

from stream_cluster.common.spans import Span
from stream_cluster.engine.state import RunState
from stream_cluster.pipeline import Batch, Stage
from stream_cluster.snapshot import State

_SHORTEST_STEP = 20
_LONGEST_STEP = 1_000_000
_EVENTS_PER_KEY_REPORTED = 100


class ReportSchedule(Stage):
    """Ends a batch where a report is due, going by the events alone, if `is_wanted` there."""

    name = "schedule"

    def __init__(self, every: Span | None, state: RunState, is_wanted: Callable[[int], bool]):
        self._every, self._state, self._is_wanted = every, state, is_wanted
        self._last_on_wall = time.monotonic()

    def restore(self, saved: State | None) -> None:
        stored = saved and saved["every"] and Span(*saved["every"])
        # The count of events at which the next report is due, or the latest period's number.
        self._mark: float | None = saved["mark"] if saved and stored == self._every else None

    def snapshot(self) -> State:
        return {"every": self._every, "mark": self._mark}

    def process(self, batch: Batch) -> Iterator[Batch]:
        if self._every is None or not self._every.timed:
            yield from self._by_count(batch)
        elif batch.schema.time:
            yield from self._by_event_time(batch, self._every.length)
        else:
            if time.monotonic() - self._last_on_wall >= self._every.length:
                self._last_on_wall, batch.report_due = time.monotonic(), True
            yield batch

    def _by_count(self, batch: Batch) -> Iterator[Batch]:
        before = self._state.tally.events
        if self._mark is None or self._mark <= before:
            self._mark = self._next_count(before)
        while (mark := int(self._mark)) <= before + len(batch.events):
            if self._is_wanted(mark):
                count = mark - before
                piece, batch = batch.split(count, int(batch.events.rows[count - 1]) + 1)
                piece.report_due, before = True, mark
                yield piece
            self._mark = self._next_count(mark)
        yield batch

    def _next_count(self, count: int) -> int:
        if self._every is not None:
            step = int(self._every.length)
        else:
            # 45 reports for each tenfold growth, so that any length of stream gives a curve.
            step = 10 ** int(math.log10(max(count, 1))) // 5
            step = min(max(step, _SHORTEST_STEP), _LONGEST_STEP)
            count += _EVENTS_PER_KEY_REPORTED * max(len(self._state.models.by_key) - 1, 0)
        return (count // step + 1) * step

    def _by_event_time(self, batch: Batch, length: float) -> Iterator[Batch]:
        if batch.events.stream_clock is not None and len(batch.events):
            periods, before, done = batch.events.stream_clock // length, self._state.tally.events, 0
            steps = np.diff(periods, prepend=np.nan if self._mark is None else self._mark)
            self._mark = float(periods[-1])
            for index in np.flatnonzero(steps > 0).tolist():
                if self._is_wanted(before + index):
                    row = int(batch.events.rows[index - done])
                    piece, batch = batch.split(index - done, row, dropped_by=row)
                    piece.report_due, done = True, index
                    yield piece
        yield batch
