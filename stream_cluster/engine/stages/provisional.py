"""A live source's schema, which its first records may still change.

Verdicts do not wait for a sample. The first records are kept, and the schema is inferred again as
they come. If its features change, the `learners` start afresh from the kept records.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import orjson
import polars as pl

from stream_cluster.engine.advice import advise
from stream_cluster.engine.state import RunState
from stream_cluster.errors import UsageError
from stream_cluster.formats.json_records import JsonRecords
from stream_cluster.formats.names import leaves
from stream_cluster.formats.numerals import is_numeral
from stream_cluster.formats.recordings import SCHEMA_FIELD
from stream_cluster.formats.records import BATCH_BYTES, Records, Wanted
from stream_cluster.pipeline import Batch, Pipeline, Stage
from stream_cluster.schema import Sample, Schema
from stream_cluster.schema.conditions import matches
from stream_cluster.schema.inference import Inference
from stream_cluster.schema.sample import PROVISIONAL_RECORDS
from stream_cluster.schema.schema import Request
from stream_cluster.sinks import to_json
from stream_cluster.snapshot import State
from stream_cluster.snapshot.version2 import upgrade_schema

_CHECKED_AT = (8, 32, 128)  # records; also at each new field or type, and at the last
_MOST_SURPRISES = 16  # for records whose names are ever new


class ProvisionalSchema(Stage):
    name = "provisional"

    def __init__(self, state: RunState, request: Request, learners: Sequence[Stage]) -> None:
        if state.is_provisional and "features" not in state.schema.guessed:  # It stays as strict.
            fills = state.schema.incomplete == "fill"
            fields = replace(request.fields, incomplete="fill" if fills else "reject")
            request = replace(request, fields=fields)
        self._state, self._request, self._learners = state, request, learners

    def restore(self, saved: State | None) -> None:
        saved = saved or {}
        self._lines: list[str] = list(saved.get("lines", ()))
        self._positions: list[int | str] = list(saved.get("positions", ()))
        self._header: tuple[str, ...] = tuple(saved.get("header", ()))
        self._bytes: int = saved.get("bytes", 0)
        self._shapes = {(name, kind) for name, kind in saved.get("shapes", ())}
        self._surprises = saved.get("surprises", 0)

    def snapshot(self) -> State:
        if not self._lines:
            return {}
        self._erase_deleted(len(self._lines))
        return {
            "lines": list(self._lines),
            "positions": list(self._positions),
            "header": self._header,
            "bytes": self._bytes,
            "shapes": sorted(self._shapes),
            "surprises": self._surprises,
        }

    def process(self, batch: Batch) -> Iterator[Batch]:
        state, records, done = self._state, batch.events.records, 0
        if not batch.rows or (batch.schema is state.schema and not state.is_provisional):
            yield batch
            return
        # The batch was read under a schema that may not hold for all of it.
        room = PROVISIONAL_RECORDS - len(self._lines) if state.is_provisional else 0
        self._header = records.header
        for row, record in enumerate(records.parsed(range(min(len(records), room)))):
            self._lines.append(to_json(record).decode())
            self._positions.append(records.positions[row])
            self._bytes += 0 if records.recording else len(self._lines[-1])
            is_last = len(self._lines) >= PROVISIONAL_RECORDS or self._bytes >= BATCH_BYTES
            is_due = self._is_surprise(record or {}) or is_last or len(self._lines) in _CHECKED_AT
            if records.recording:  # It says where the live run's schema changed.
                is_due = SCHEMA_FIELD in (record or {})
            if is_due and (records.recording or len(self._lines) > state.inferred_from):
                yield from self._pass_on(batch, done, row)
                done = row
                self._revise(records.slice(row, row + 1), is_last=is_last)
            if is_last:
                yield from self._pass_on(batch, done, row + 1)
                done, state.is_provisional = row + 1, False
                self.restore(None)
                break
        yield from self._pass_on(batch, done, len(records))

    def flush(self) -> Iterable[Batch]:
        """The source has ended before its schema was final."""
        if self._lines and (inference := self._infer([self._kept(len(self._lines))])):
            advise(inference)
        return ()

    def _pass_on(self, batch: Batch, start: int, stop: int) -> Iterator[Batch]:
        if start < stop:
            piece = self._state.extractor.extract(batch.events.records.slice(start, stop))
            lag = batch.progress.lag
            progress = batch.progress._replace(
                lag=lag if lag is None else lag + len(batch.rows) - stop
            )
            yield replace(piece, progress=progress, is_caught_up=batch.is_caught_up)

    def _kept(self, count: int) -> Records:
        records = JsonRecords.of([line.encode() for line in self._lines[:count]])
        records.positions, records.header = (
            pl.Series("position", self._positions[:count]),
            self._header,
        )
        return records

    def _erase_deleted(self, count: int) -> None:
        """Blank the records of the entities that the first `count` records delete."""
        entity, condition = self._state.schema.entity, self._state.schema.delete_when
        if entity and condition and count:
            texts = self._kept(count).columns(Wanted({}, [entity, condition.field])).texts
            names, deletes = texts[entity].to_list(), np.flatnonzero(matches(texts, [condition]))
            deleted_at = {names[row]: row for row in deletes.tolist()}
            for row, name in enumerate(names):
                if row <= deleted_at.get(name, -1):
                    self._lines[row] = "null"

    def _is_surprise(self, record: dict[str, object]) -> bool:
        shapes = {(name, _kind(value)) for name, value in leaves(record) if value not in (None, "")}
        if shapes <= self._shapes or self._surprises >= _MOST_SURPRISES:
            return False
        self._shapes |= shapes
        self._surprises += 1
        return True

    def _revise(self, latest: Records, *, is_last: bool) -> None:
        """Take the schema that the kept records and the latest lead to, or the recorded one."""
        state, before, count = self._state, self._state.schema, len(self._lines) - 1
        self._erase_deleted(count)
        if latest.recording:
            recorded = orjson.loads(self._lines[-1])[SCHEMA_FIELD]
            schema = Schema.from_json(upgrade_schema(recorded))
        elif inference := self._infer([self._kept(count), latest]):
            schema = replace(inference.schema, has_gaps=False)
            if (schema.terms, schema.time) != (before.terms, before.time):
                inference.announce()
            if is_last:
                advise(inference)
        else:
            return
        if schema == before:
            return
        state.schema = schema
        is_alike = (schema.features, schema.time) == (before.features, before.time)
        is_alike &= schema.unwatched == before.unwatched
        if is_alike or state.models.is_trained:
            state.models.use_schema(schema)
            return
        state.examples.restore(None)
        with state.models.learning_again(schema):
            Pipeline(self._learners, saved={}).process(state.extractor.extract(self._kept(count)))

    def _infer(self, parts: list[Records]) -> Inference | None:
        try:
            inference = Inference(self._request, Sample(parts))
            if len(self._lines) == 2 and inference.decoded[-1].rejects:
                # Of two records with little in common, the first is likelier to be a banner.
                inference = Inference(self._request, Sample(parts[-1:]))
        except UsageError:
            return None
        is_keyed_alike = bool(inference.schema.key) == bool(self._state.schema.key)
        return inference if inference.events and is_keyed_alike else None


def _kind(value: object) -> str:
    if isinstance(value, str):
        return "numeral" if is_numeral(value) else "text"
    return "number" if type(value) in (int, float) else type(value).__name__
