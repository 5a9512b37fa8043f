"""`--timezone`, and the offsets that records carry: days and weeks go by the local clock."""

from collections.abc import Iterable, Iterator

import numpy as np

from stream_cluster.common.arrays import Floats
from stream_cluster.engine.stages.models import Models
from stream_cluster.pipeline import Batch, Stage
from stream_cluster.pipeline.key_table import KeyTable
from stream_cluster.schema.times import time_text
from stream_cluster.schema.zones import instants_of, offsets_in, written_offsets
from stream_cluster.snapshot import State

_HOUR, _WEEK = 3600.0, 7 * 86_400.0


class LocalTime(Stage):
    """Gives each event its offset, and reads a time that names no zone as one in `zone`."""

    name = "local_time"

    def __init__(self, zone: str | None) -> None:
        self._zone = zone

    def restore(self, saved: State | None) -> None:
        self._latest: float = saved["latest"] if saved else -np.inf

    def snapshot(self) -> State:
        return {"latest": self._latest}

    def process(self, batch: Batch) -> Iterable[Batch]:
        events, schema, batch.zone = batch.events, batch.schema, self._zone
        if events.times is None or schema.time_format is None or not len(events):
            return (batch,)
        written = None
        if "%" in schema.time_format:
            text = time_text([events.texts[name] for name in schema.time])
            written = written_offsets(text, events.times, schema.time_format)
        elif self._zone and schema.time_format != "excel":  # A count since 1970 is no local time.
            written = np.zeros(len(events))
        if self._zone is None:
            events.offsets = None if written is None else np.nan_to_num(written)
            return (batch,)
        is_local = np.ones(len(events), np.bool_) if written is None else np.isnan(written)
        first, last = (
            np.where(is_local, one, events.times) for one in instants_of(self._zone, events.times)
        )
        events.times = self._chosen(first, last)
        events.offsets = offsets_in(self._zone, events.times)
        return (batch,)

    def _chosen(self, first: Floats, last: Floats) -> Floats:
        """Of an hour that comes twice, a time is the one nearer to the time before it."""
        for event in np.flatnonzero(first != last).tolist():
            before = first[event - 1] if event else self._latest
            if abs(last[event] - before) < abs(first[event] - before):
                first[event] = last[event]
        self._latest = float(first[-1])
        return first


class ClockChanges(Stage):
    """Tells a key's model when its clocks go forward or back.

    They move by an hour at most, and seldom. Other changes of offset are a mix of zones.
    """

    name = "clock_changes"

    def __init__(self, models: Models) -> None:
        self._models = models

    def restore(self, saved: State | None) -> None:
        self._keys = KeyTable(np.array([np.nan, -np.inf]), saved)  # the offset, and since when

    def snapshot(self) -> State:
        return self._keys.snapshot()

    def process(self, batch: Batch) -> Iterator[Batch]:
        dropped = [key for _, key in batch.dropped_keys]
        while (change := self._next_change(batch)) is not None:
            piece, batch = batch.split(change, int(batch.events.rows[change]))
            yield piece
            events = batch.events
            assert events.offsets is not None and events.key_clock is not None
            key = None if events.keys is None else events.keys[0]
            row = self._keys.rows[self._keys.row_of(key)]
            if own := self._models.by_key.grown.get(key):
                own.model._move_clocks(float(events.offsets[0] - row[0]))
            row[:] = events.offsets[0], events.key_clock[0]
        self._keys.drop(dropped)
        yield batch

    def _next_change(self, batch: Batch) -> int | None:
        events = batch.events
        if events.offsets is None or events.key_clock is None or not len(events):
            return None
        rows, table = self._keys.rows_of(events), self._keys.rows
        new = np.flatnonzero(np.isnan(table[rows, 0]))[::-1]  # so that a key's first comes last
        table[rows[new], 0] = events.offsets[new]
        moves = np.abs(events.offsets - table[rows, 0])
        is_change = (moves > 0) & (moves <= _HOUR) & (events.key_clock > table[rows, 1] + _WEEK)
        return int(is_change.argmax()) if is_change.any() else None
