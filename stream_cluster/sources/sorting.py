"""A source's records in order of time. Their text waits on disk, not in memory."""

import mmap
from collections.abc import Iterator
from tempfile import TemporaryFile

import numpy as np
import polars as pl

from stream_cluster.common.arrays import Floats, Ints
from stream_cluster.formats.combined import Concatenated, Overlaid
from stream_cluster.formats.frames import FrameRecords
from stream_cluster.formats.json_records import JsonRecords
from stream_cluster.formats.json_values import json_record
from stream_cluster.formats.lines import LineBuffer, LineRecords
from stream_cluster.formats.records import BATCH_BYTES, Records, Wanted
from stream_cluster.formats.streams import spooling
from stream_cluster.options.fields import Fields
from stream_cluster.schema.inference import time_fields
from stream_cluster.schema.order import in_a_row
from stream_cluster.schema.sample import SAMPLE_RECORDS, Sample
from stream_cluster.schema.times import read_times, time_text
from stream_cluster.sources.base import Position, Source
from stream_cluster.sources.position import FilePosition
from stream_cluster.sources.resumable import (
    ChangedError,
    PlacedBatches,
    ResumableSource,
    counted,
    resumed,
)

_BATCH_RECORDS = 32_768
_SORTED_BY, _SIZE, _ROUNDS = "sorted_by", "sorted_records", "sorted_rounds"


def can_sort(source: Source) -> bool:
    is_unsorted = isinstance(source, ResumableSource) and not isinstance(source, SortedSource)
    return is_unsorted and source.rewindable and source.finite


def ordered_as_at(position: Position, source: Source) -> Source:
    """`source`, sorted if the run that saved this position chose to sort it."""
    if _SORTED_BY not in position or isinstance(source, SortedSource):
        return source
    if not can_sort(source):
        raise ChangedError
    time, time_format = position[_SORTED_BY]
    return SortedSource(source, Fields(time=time, time_format=time_format))


class SortedSource(ResumableSource):
    """Records keep their positions. Equal times keep their order.

    If the input has grown by records older than the last one read, what was read keeps its place
    as a round, and the rest is sorted after it.
    """

    def __init__(self, source: Source, fields: Fields) -> None:
        super().__init__()
        self.paths = source.paths
        self._source, self._fields = source, fields
        self._spool: _Spool | None = None
        self._sought = [0, 0]  # at the last `seek`: the size of the input, and the records read
        self._rounds: list[list[int]] = []  # the same, at the end of each

    def position(self) -> Position:
        position, (size, taken) = super().position(), self._sought
        if self._spool and position["taken"] > taken:
            size = len(self._spool.order)
        sorted_by = [self._fields.time, self._fields.time_format]
        return position | {_SORTED_BY: sorted_by, _SIZE: size, _ROUNDS: self._rounds}

    def seek(self, position: Position) -> None:
        taken: int = position.get("taken", 0)
        self._sought, self._rounds = [position.get(_SIZE, taken), taken], position.get(_ROUNDS, [])
        super().seek(position)

    def _open(self, position: FilePosition) -> PlacedBatches:
        if self._spool is None:
            if any(position.earlier) and isinstance(self._source, ResumableSource):
                self._source.seek(FilePosition(earlier=position.earlier).to_json())
            self._spool = _Spool(self._source, self._fields, is_plain=position.earlier.is_plain)
        try:
            batches = self._resumed(self._spool, position)
        except ChangedError:
            self._rounds = [*self._rounds, self._sought]
            batches = self._resumed(self._spool, position)
        yield None
        yield from batches

    def _resumed(self, spool: "_Spool", position: FilePosition) -> PlacedBatches:
        order = spool.order.copy()
        done = 0
        for size, taken in self._rounds:
            rest = order[done:].copy()
            places = np.flatnonzero(rest < size)[: taken - done]
            order[done:], done = np.append(rest[places], np.delete(rest, places)), taken
        batches = resumed(counted(spool.batches(order), position.rewound(), number=False), position)
        next(batches)
        return batches

    def close(self) -> None:
        super().close()
        self._source.close()
        self._spool = None


class _Spool:
    """Every record as a line in a temporary file, and the order in which to read them back.

    For `is_plain`, see `Earlier`.
    """

    def __init__(self, source: Source, fields: Fields, *, is_plain: bool) -> None:
        self._formats: list[LineRecords] = []
        self.order = np.empty(0, np.int64)
        sample = Sample(source.peek(SAMPLE_RECORDS))
        if not len(sample):
            return
        names, time_format = time_fields(sample, fields)
        times, sizes, formats, positions = [], [], [], []
        with spooling("--sort"), TemporaryFile() as file:
            while (records := source.read(_BATCH_RECORDS)) is not None:
                if not len(records):
                    continue
                texts = records.columns(Wanted({}, names)).texts
                times.append(
                    read_times(time_text([texts[name] for name in names]), time_format or "")
                )
                positions.append(records.positions)
                if isinstance(records, FrameRecords) and not is_plain:
                    records = records.with_seconds()
                lines = _as_lines(records)
                text, format_ids = (
                    lines.lines,
                    np.full(len(lines), self._format_of(lines), np.int32),
                )
                if headed := _headed_as_json(lines):
                    text = text.edited(headed)
                    format_ids[list(headed)] = self._format_of(JsonRecords.of([]))
                file.write(text.data)
                sizes.append(np.diff(text.edges))
                formats.append(format_ids)
            file.flush()
            self._text = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self._edges = np.append(0, np.cumsum(np.concatenate(sizes)))
        self._format_ids, self._positions = np.concatenate(formats), pl.concat(positions).rechunk()
        self.order = _order_of(np.concatenate(times), time_format)

    def batches(self, order: Ints) -> Iterator[tuple[Records, float]]:
        start = 0
        while start < len(order):
            rows = order[start : start + _BATCH_RECORDS]
            filled = np.cumsum(self._edges[rows + 1] - self._edges[rows])
            rows = rows[: np.searchsorted(filled, BATCH_BYTES) + 1]
            format_ids = self._format_ids[rows]
            parts = [self._read(id_, rows[format_ids == id_]) for id_ in np.unique(format_ids)]
            records: Records = parts[0]
            if len(self._formats) > 1:
                records = Concatenated(parts, np.argsort(np.argsort(format_ids, kind="stable")))
                records.header = self._formats[0].header
            records.positions = self._positions.gather(rows)
            start += len(rows)
            yield records, start / len(order)

    def _read(self, format_id: int, rows: Ints) -> LineRecords:
        spans = zip(self._edges[rows].tolist(), self._edges[rows + 1].tolist(), strict=True)
        lines = LineBuffer.of([self._text[first : last - 1] for first, last in spans])
        return self._formats[format_id].with_lines(lines)

    def _format_of(self, records: LineRecords) -> int:
        parsers = [known.parser for known in self._formats]
        if records.parser not in parsers:
            self._formats.append(records.with_lines(LineBuffer(b"")))
        return [*parsers, records.parser].index(records.parser)


def _as_lines(records: Records) -> LineRecords:
    if isinstance(records, LineRecords):
        return records
    rows = range(len(records))
    if not isinstance(records, Overlaid):
        return JsonRecords.of([text.encode() for text in records.texts(rows)])
    pairs = zip(records.parsed(rows), records.texts(rows), strict=True)
    return JsonRecords.of(
        [json_record(record) if record else text.encode() for record, text in pairs]
    )


def _headed_as_json(records: LineRecords) -> dict[int, bytes]:
    """The rows that need their headings, in a form that stands alone."""
    rows = list(records.headed())
    parsed = zip(rows, records.parsed(rows) if rows else [], strict=True)
    return {row: json_record(record) for row, record in parsed if record}


def _order_of(times: Floats, time_format: str | None) -> Ints:
    """A record without a time stays beside the one before it, to be rejected there."""
    known = ~np.isnan(times)
    times[known] = in_a_row(times[known], time_format)
    filled = pl.Series(times, nan_to_null=True).forward_fill().fill_null(-np.inf)
    return np.argsort(filled.to_numpy(), kind="stable")
