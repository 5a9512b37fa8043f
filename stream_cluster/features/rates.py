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
from stream_cluster.snapshot import State

# What is kept of each counter of each key.
_VALUE, _TIME, _RATE = range(3)


class Rates(Stage):
    """A key's first reading has no rate. Over a reset or a doubtful time, the last stands."""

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
            times = np.empty(0) if events.times is None else np.array(events.times)
            trusted = times if events.trusted_times is None else np.array(events.trusted_times)
            rows, counters = self._table.rows_of(events), events.readings.take(columns, axis=1)
            if events.deletes is not None:
                counters[events.deletes] = np.nan
            _to_rates(self._table.rows, rows, counters, times, trusted)
            events.readings = events.readings.copy()
            events.readings[:, columns] = counters
        if self._table:
            self._table.drop(key for _, key in batch.dropped_keys)
        return (batch,)


@entry
def _to_rates(table: Matrix, rows: Ints, counters: Matrix, times: Floats, trusted: Floats) -> None:
    for event in range(len(counters)):
        for column in range(counters.shape[1]):
            value, last = counters[event, column], table[rows[event], 3 * column :]
            if math.isnan(value):
                continue
            elapsed = times[event] - last[_TIME] if len(times) else 1.0
            is_trusted = not len(times) or times[event] == trusted[event] or math.isnan(last[_RATE])
            if value >= last[_VALUE] and elapsed > 0 and is_trusted:
                last[_RATE] = min((value - last[_VALUE]) / elapsed, LARGEST_VALUE)
            # Readings of one moment are measured from the first of them, or some would not count.
            if elapsed != 0:
                last[_VALUE], last[_TIME] = value, times[event] if len(times) else 0.0
            counters[event, column] = last[_RATE]
