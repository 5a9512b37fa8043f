"""A live source's schema, which its first records may still change.

Verdicts do not wait for a sample. The first records are kept, and the schema is inferred again as
they come. If its features change, the `learners` start afresh from the kept records.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import polars as pl

from stream_cluster.engine.state import RunState
from stream_cluster.errors import UsageError
from stream_cluster.formats.json_records import JsonRecords
from stream_cluster.formats.names import leaves
from stream_cluster.formats.numerals import is_numeral
from stream_cluster.formats.recordings import SCHEMA_FIELD
from stream_cluster.formats.records import Records
from stream_cluster.pipeline import Batch, Pipeline, Stage
from stream_cluster.schema import Sample, Schema
from stream_cluster.schema.inference import Inference
from stream_cluster.schema.request import Request
from stream_cluster.sinks import to_json
from stream_cluster.snapshot import State
from stream_cluster.snapshot.version2 import upgrade_schema

PROVISIONAL_RECORDS = 500  # as many as a model's warm-up, in which no event has a score

_CHECKED_AT = (8, 32, 128, PROVISIONAL_RECORDS)  # records; also at each new field or type
_MOST_PIECES = 4
_MOST_SURPRISES = 16  # for records whose names are ever new


class ProvisionalSchema(Stage):
    name = "provisional"

    def __init__(self, state: RunState, request: Request, learners: Sequence[Stage]) -> None:
        self._state, self._request, self._learners = state, request, learners

    def restore(self, saved: State | None) -> None:
        saved = saved or {}
        self._lines: list[str] = list(saved.get("lines", ()))
        self._positions: list[int | str] = list(saved.get("positions", ()))
        self._kept: list[Records] = []
        if self._lines:
            self._gather(len(self._lines), tuple(saved["header"]))
        self._shapes = {(name, kind) for name, kind in saved.get("shapes", ())}
        self._surprises = saved.get("surprises", 0)

    def snapshot(self) -> State:
        if not self._lines:
            return {}
        return {
            "lines": list(self._lines),
            "positions": list(self._positions),
            "header": self._kept[-1].header,
            "shapes": sorted(self._shapes),
            "surprises": self._surprises,
        }

    def process(self, batch: Batch) -> Iterator[Batch]:
        state, records, done = self._state, batch.events.records, 0
        if not batch.rows or (batch.schema is state.schema and not state.is_provisional):
            yield batch
            return
        # The batch was read under a schema that may not hold for all of it.
        watched = min(len(records), PROVISIONAL_RECORDS - len(self._lines)) * state.is_provisional
        for row, record in enumerate(records.parsed(range(watched))):
            self._lines.append(to_json(record).decode())
            self._positions.append(records.positions[row])
            is_due = self._is_surprise(record or {}) or len(self._lines) in _CHECKED_AT
            recorded = record.get(SCHEMA_FIELD) if record and records.recording else None
            if recorded or (
                is_due and not records.recording and len(self._lines) > state.inferred_from
            ):
                yield from self._pass_on(batch, done, row)
                done = row
                latest = records.slice(row, row + 1)
                self._revise(recorded and Schema.from_json(upgrade_schema(recorded)), latest)
        yield from self._pass_on(batch, done, watched)
        if len(self._lines) >= PROVISIONAL_RECORDS:
            state.is_provisional = False
            self.restore(None)
        yield from self._pass_on(batch, watched, len(records))

    def _pass_on(self, batch: Batch, start: int, stop: int) -> Iterator[Batch]:
        if start < stop:
            records, lag = batch.events.records.slice(start, stop), batch.progress.lag
            if self._state.is_provisional:
                self._kept.append(records)
            if len(self._kept) > _MOST_PIECES:
                self._gather(sum(map(len, self._kept)), records.header)
            progress = batch.progress._replace(
                lag=lag if lag is None else lag + len(batch.rows) - stop
            )
            piece = self._state.extractor.extract(records)
            yield replace(piece, progress=progress, is_caught_up=batch.is_caught_up)

    def _gather(self, count: int, header: tuple[str, ...]) -> None:
        """Keep the first records as one piece, since inference pays for each piece."""
        self._kept = [self._as_records(count)]
        self._kept[0].header = header

    def _as_records(self, count: int) -> Records:
        records = JsonRecords.of([line.encode() for line in self._lines[:count]])
        records.positions = pl.Series("position", self._positions[:count])
        return records

    def _is_surprise(self, record: dict[str, object]) -> bool:
        shapes = {(name, _kind(value)) for name, value in leaves(record) if value not in (None, "")}
        if shapes <= self._shapes or self._surprises >= _MOST_SURPRISES:
            return False
        self._shapes |= shapes
        self._surprises += 1
        return True

    def _revise(self, recorded: Schema | None, latest: Records) -> None:
        """Take the schema that the kept records and the latest lead to, or the recorded one."""
        state, before = self._state, self._state.schema
        assert before is not None
        inference = None if recorded else self._infer(latest)
        schema = recorded or (inference and replace(inference.schema, has_gaps=False))
        if inference and len(self._lines) == PROVISIONAL_RECORDS:
            inference.warn()
        if not schema or schema == before:
            return
        state.schema = schema
        if inference and (schema.terms, schema.time) != (before.terms, before.time):
            inference.announce()
        if (schema.features, schema.time) == (
            before.features,
            before.time,
        ) or state.models.is_trained:
            state.models.use_schema(schema)
            return
        kept = self._as_records(len(self._lines) - 1)
        state.examples.clear()
        with state.models.learning_again(schema):
            Pipeline(self._learners, saved={}).process(state.extractor.extract(kept))

    def _infer(self, latest: Records) -> Inference | None:
        try:
            inference = Inference(self._request, Sample([*self._kept, latest]))
            if len(self._lines) == 2 and inference.decoded[-1].rejects:
                # Of two records with little in common, the first is likelier to be a banner.
                inference = Inference(self._request, Sample([latest]))
        except UsageError:
            return None
        return inference if inference.events else None


def _kind(value: object) -> str:
    if isinstance(value, str):
        return "numeral" if is_numeral(value) else "text"
    return "number" if type(value) in (int, float) else type(value).__name__
