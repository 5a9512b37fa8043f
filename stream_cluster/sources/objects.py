"""Python objects as a source: dicts, rows, arrays, frames and river's (x, y) pairs."""

import dataclasses
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import groupby
from typing import Any

import numpy as np
import polars as pl

from stream_cluster.formats.frames import ArrayRecords, FrameRecords, from_array, from_pandas
from stream_cluster.formats.json_records import JsonRecords
from stream_cluster.formats.json_values import json_record
from stream_cluster.formats.names import TEXT_FIELD, named_row
from stream_cluster.formats.records import Records, in_batches
from stream_cluster.sources.background import Background
from stream_cluster.sources.position import FilePosition
from stream_cluster.sources.resumable import PlacedBatches, ResumableSource, counted, resumed

_ITEMS_IN_BATCH = 16_384
_CELLS_IN_BATCH = 2**20

# A single record travels as a line of JSON, so that it is read just as it would be from a file.
Piece = bytes | np.ndarray | Records


class CollectionSource(ResumableSource):
    """A list, array or frame: all there, and the same each time it is read."""

    def __init__(self, items: Any) -> None:
        super().__init__()
        self._items = items

    def _open(self, position: FilePosition) -> PlacedBatches:
        return resumed(counted(self._batches(), position.rewound()), position)

    def _batches(self) -> Iterator[tuple[Records, float]]:
        total = len(self._items)
        if is_frame_or_matrix(self._items):
            table = _table(self._items)
            step = max(_CELLS_IN_BATCH // max(np.prod(self._items.shape[1:], dtype=int), 1), 1)
            for start in range(0, total, step):
                yield table.slice(start, start + step), min(start + step, total) / total
            return
        done = 0
        for pieces in in_batches(map(_piece, self._items), _ITEMS_IN_BATCH, _size):
            done += len(pieces)
            yield from ((records, done / total) for records in _gathered(pieces))


class IteratorSource(ResumableSource):
    """A generator or other one-way iterable, which may take its time between items."""

    rewindable = False
    finite = False

    def __init__(self, items: Iterable[Any]) -> None:
        super().__init__()
        self._items = items

    def _open(self, position: FilePosition) -> PlacedBatches:
        yield None
        yield from counted(((records, None) for records in self._batches()), position)

    def _batches(self) -> Iterator[Records | None]:
        pieces = map(_piece, self._items)
        if hasattr(self._items, "fetchmany"):
            # A database cursor may refuse other threads, and does not keep its reader waiting.
            while not self._stopped and (
                taken := next(in_batches(pieces, self._demand, _size), None)
            ):
                yield from _gathered(taken)
            return
        background = Background(pieces, _count, _size, lambda: self._stopped)
        try:
            while (arrived := background.take(self._demand)) is not None:
                yield from _gathered(arrived) if arrived else [None]
        finally:
            background.close()


def open_objects(items: Any) -> ResumableSource:
    if isinstance(items, pl.LazyFrame):
        items = items.collect()
    if is_frame_or_matrix(items) or isinstance(items, Collection):
        return CollectionSource(items)
    return IteratorSource(items)


def with_texts_as_records(items: Any) -> Any:
    """For a model of text, the strings in a list, column or iterator are texts, not file names."""
    is_sequence = isinstance(items, Iterable) and not isinstance(items, str | bytes | Mapping)
    if not is_sequence or is_frame_or_matrix(items) or hasattr(items, "fetchmany"):
        return items
    records = (
        {TEXT_FIELD: item.rstrip("\r\n")} if isinstance(item, str) else item for item in items
    )
    return list(records) if isinstance(items, Collection) else records


def is_frame_or_matrix(value: object) -> bool:
    return (
        isinstance(value, pl.DataFrame)
        or getattr(value, "ndim", None) == 2
        or (isinstance(value, np.ndarray) and value.dtype.names is not None)
    )


def _table(table: Any) -> Records:
    if isinstance(table, pl.DataFrame):
        return FrameRecords(table)
    if hasattr(table, "iloc"):
        return FrameRecords(from_pandas(table))
    array = np.asarray(table.toarray() if hasattr(table, "toarray") else table)
    if array.dtype.names or array.dtype.kind in "biuf":
        return from_array(array)
    return JsonRecords.of([_line(row) for row in array])


def _piece(item: Any) -> Piece:
    if type(item) is dict:
        return json_record(item)
    if type(item) is tuple and len(item) == 2 and _holds_values(item[0]):
        item = item[0]  # river's (x, y)
    if type(item) in (list, tuple):
        return json_record(named_row(item))
    if isinstance(item, np.ndarray) and item.dtype.kind in "biuf" and item.ndim <= 2:
        # Copied, since a generator may fill the same array again.
        return np.array(item, np.float64, ndmin=2)
    return _table(item) if is_frame_or_matrix(item) else _line(item)


def _holds_values(value: object) -> bool:
    if type(value) is float:
        return False
    return isinstance(value, Mapping | list | tuple | np.ndarray) or is_frame_or_matrix(value)


def _line(item: Any) -> bytes:
    if isinstance(item, str | bytes):
        return (item.encode(errors="surrogatepass") if isinstance(item, str) else item).strip()
    if hasattr(item, "_asdict"):
        item = item._asdict()
    elif hasattr(item, "keys"):
        item = dict(item)
    elif hasattr(item, "tolist"):
        item = item.tolist()
    elif isinstance(item, pl.Series):
        item = item.to_list()
    if isinstance(item, list | tuple):
        item = named_row(item)
    elif isinstance(item, int | float):
        item = named_row([item])
    elif not isinstance(item, dict) and not dataclasses.is_dataclass(item):
        item = repr(item)
    return json_record(item)


def _count(piece: Piece) -> int:
    return 1 if type(piece) is bytes else len(piece)


def _size(piece: Piece) -> int:
    if isinstance(piece, bytes):
        return len(piece)
    return piece.nbytes if isinstance(piece, np.ndarray) else int(piece.sizes().sum())


def _gathered(pieces: list[Any]) -> Iterator[Records]:
    """Neighbours of one kind as one batch."""
    for kind, group in groupby(pieces, type):
        if kind is bytes:
            yield JsonRecords.of(list(group))
        elif kind is np.ndarray:
            for _, alike in groupby(group, lambda matrix: matrix.shape[1]):
                yield ArrayRecords(np.concatenate(list(alike)))
        else:
            yield from group
