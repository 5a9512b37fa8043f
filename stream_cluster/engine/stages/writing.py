"""The stages that write lines: the recording, and the verdicts with what goes with them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from stream_cluster.common.arrays import Ints
from stream_cluster.engine.outputs import Outputs
from stream_cluster.engine.recording import header_of, recorded_lines, whole_lines
from stream_cluster.engine.state import RunState
from stream_cluster.pipeline import Batch, Stage
from stream_cluster.pipeline.lines import verdict_table
from stream_cluster.schema import Events, Schema
from stream_cluster.sinks import Keyed, Lines, Sink, Table, Text
from stream_cluster.snapshot import State

_WORTH_A_THREAD = 10_000  # verdicts, which are then written while the next are judged


class Recorder(Stage):
    """It comes before rates and buckets, so that a replay works them out again."""

    name = "recorder"

    def __init__(self, state: RunState, sink: Sink) -> None:
        self._state, self._sink, self._header = state, sink, header_of(state)

    def restore(self, saved: State | None) -> None:
        stored = saved and saved["schema"]
        self._schema = Schema.from_json(stored) if stored else self._state.schema

    def snapshot(self) -> State:
        return {"schema": self._schema.to_json() if self._state.is_provisional else None}

    def process(self, batch: Batch) -> Iterable[Batch]:
        if len(batch.events):
            if self._state.is_provisional:
                revised = None if batch.schema == self._schema else batch.schema
                lines, self._schema = whole_lines(batch.events, revised), batch.schema
            else:
                lines = recorded_lines(batch.schema, batch.events)
            keys = partial(message_keys, batch.events)
            self._sink.write(Keyed(Text(self._header, lines), keys))
        return (batch,)


class ChangeWriter(Stage):
    def __init__(self, outputs: Outputs) -> None:
        self._outputs = outputs

    def process(self, batch: Batch) -> Iterable[Batch]:
        if "changes" in self._outputs.sinks:
            keys = partial(message_keys, batch.events, batch.causes)
            self._outputs.write("changes", batch.change_lines, keys)
        return (batch,)


class VerdictWriter(Stage):
    """Writes the rejects, the verdicts, the anomalies and the incidents."""

    def __init__(self, outputs: Outputs) -> None:
        self._outputs = outputs

    def process(self, batch: Batch) -> Iterable[Batch]:
        outputs, events = self._outputs, batch.events
        if batch.rejects:
            lines = [
                {"position": one.position, "reason": one.reason, "text": one.text}
                for one in batch.rejects
            ]
            rows = np.array([reject.row for reject in batch.rejects], np.int64)
            outputs.write("rejects", lines, partial(events.records.message_keys, rows))
        if len(events) and "output" in outputs.sinks:
            outputs.write_verdicts(partial(_verdicts, batch), aside=len(events) >= _WORTH_A_THREAD)
        if batch.verdicts.explanations and "anomalies" in outputs.sinks:
            keys = partial(message_keys, events, np.flatnonzero(batch.verdicts.anomalies))
            outputs.write("anomalies", batch.anomaly_lines, keys)
        # In a topic the lines of one incident must share a partition, to stay in order.
        outputs.write(
            "incidents",
            batch.incidents,
            lambda: [(line["key"] or "").encode() for line in batch.incidents],
        )
        return (batch,)


def message_keys(events: Events, chosen: Sequence[int] | Ints | None = None) -> list[bytes | None]:
    """An event's key in its topic, or else its --key, or else its entity."""
    events = events if chosen is None else events.take(np.array(chosen, np.int64))
    keys: list[bytes | None] = [None] * len(events)
    if events.bucket_sizes is None:
        keys = events.records.message_keys(events.rows)
    named = events.entities if events.keys is None else events.keys
    if named is None:
        return keys
    return [name.encode() if key is None else key for key, name in zip(keys, named, strict=True)]


def _verdicts(batch: Batch) -> Lines:
    table = verdict_table(batch.schema, batch.events, batch.verdicts, labelled=batch.has_clusters)
    return Keyed(
        _WithFixedColumns(table, batch.schema.has_gaps), partial(message_keys, batch.events)
    )


@dataclass(frozen=True)
class _WithFixedColumns:
    """A CSV file cannot gain a column, so it has `missing` throughout or not at all."""

    table: Table
    has_gaps: bool

    def encode(self, *, csv: bool, first: bool) -> bytes:
        missing = self.table.sparse
        if csv and not self.has_gaps:
            missing = None
        elif csv and missing is None:
            missing = pl.Series("missing", [None] * len(self.table.columns), pl.List(pl.String))
        return replace(self.table, sparse=missing).encode(csv=csv, first=first)
