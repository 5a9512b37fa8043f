"""`rate(field)`: a counter's increase, for each second or else for each event."""

import math
from collections.abc import Iterable

import numpy as np

from stream_cluster.common.arrays import Floats, Ints, Matrix
from stream_cluster.compiled import entry
from stream_cluster.models.metrics import LARGEST_VALUE
from stream_cluster.pipeline import Batch, Stage
from stream_cluster.pipeline.columns import layout_of
from stream_cluster.pipeline.key_table import KeyTable
from stream_cluster.schema import Events
from stream_cluster.snapshot import State

# What is kept of each counter of each key.
_VALUE, _TIME, _RATE = range(3)


class Rates(Stage):
    """A key's first reading has no rate. Over a reset or a doubted time, the last stands."""

    name = "rates"

    def restore(self, saved: State | None) -> None:
        self._table = KeyTable(np.full(saved["rows"].shape[1], np.nan), saved) if saved else None

    def snapshot(self) -> State:
        return self._table.snapshot() if self._table else {}

    def process(self, batch: Batch) -> Iterable[Batch]:
        events = batch.events
        if len(events) and any(feature.rate for feature in batch.schema.features):
            pairs = zip(batch.schema.features, layout_of(batch.schema).spans, strict=True)
            columns = np.concatenate([np.r_[span] for feature, span in pairs if feature.rate])
            self._table = self._table or KeyTable(np.full(3 * len(columns), np.nan), None)
            rows, counters = self._table.rows_of(events), events.readings.take(columns, axis=1)
            if events.deletes is not None:
                counters[events.deletes] = np.nan
            _to_rates(self._table.rows, rows, counters, *_times(events))
            events.readings = events.readings.copy()
            events.readings[:, columns] = counters
        if self._table:
            self._table.drop(key for _, key in batch.dropped_keys)
        return (batch,)


def _times(events: Events) -> tuple[Floats, Floats, Floats]:
    """Each event's time, its clock and the clock's corrections. What it lacks is empty."""
    times = np.empty(0) if events.times is None else np.array(events.times)
    clock = times if events.key_clock is None else np.array(events.key_clock)
    return times, clock, np.empty(0) if events.corrections is None else np.array(events.corrections)


@entry
def _to_rates(
    table: Matrix, rows: Ints, counters: Matrix, times: Floats, clock: Floats, corrections: Floats
) -> None:
    for event in range(len(counters)):
        time, now = (times[event], clock[event]) if len(times) else (0.0, 0.0)
        if time > now:
            time = math.nan  # until the clock bears it out
        for column in range(counters.shape[1]):
            value, last = counters[event, column], table[rows[event], 3 * column :]
            if len(corrections) and math.isnan(last[_TIME]):
                last[_TIME] = corrections[event]
            if math.isnan(value):
                continue
            elapsed = time - last[_TIME] if len(times) else 1.0
            # Readings of one moment are measured from the first of them, or some would not count.
            if elapsed != 0 and not time < now:
                if value >= last[_VALUE] and elapsed > 0:
                    last[_RATE] = min((value - last[_VALUE]) / elapsed, LARGEST_VALUE)
                last[_VALUE], last[_TIME] = value, time
            counters[event, column] = last[_RATE]
