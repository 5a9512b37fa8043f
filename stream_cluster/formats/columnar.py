"""Parquet, Arrow and NumPy files, read a slice at a time."""

import logging
import os
import re
from collections.abc import Iterator
from pathlib import Path
from struct import unpack_from
from typing import BinaryIO

import numpy as np
import polars as pl

from stream_cluster.errors import UsageError
from stream_cluster.formats.base import BinaryFormat, FileBatches
from stream_cluster.formats.frames import FrameRecords, from_array
from stream_cluster.formats.records import BATCH_BYTES
from stream_cluster.formats.refusals import read_as
from stream_cluster.options.reading import Reading

_BYTES_IN_BATCH = 64 * 2**20
_FIRST_ROWS = 32  # that show how large a row is
# Without this, polars cannot open a file that has a zone such as +05:30 in any column.
_ANY_ZONE = "POLARS_IGNORE_TIMEZONE_PARSE_ERROR"
_TOO_PRECISE = re.compile(r"Decimal\(precision=(39|[4-9]\d)")

log = logging.getLogger("stream_cluster")

_MARK = b"\xff\xff\xff\xff"  # before each message's length, but for those of Arrow before 0.15
_END = _MARK + bytes(4)
_RECORD_BATCH = 3  # the type of such a message


def _read_parquet(path: Path, reading: Reading) -> FileBatches:
    with path.open("rb") as file, read_as("Parquet"):
        os.environ.setdefault(_ANY_ZONE, "1")
        yield from _slices(pl.scan_parquet(file))


def _read_arrow(path: Path, reading: Reading) -> FileBatches:
    with path.open("rb", buffering=0) as file, read_as("Arrow"):
        os.environ.setdefault(_ANY_ZONE, "1")
        is_file = file.read(6) == b"ARROW1"
        file.seek(0)
        if is_file:
            yield from _slices(pl.scan_ipc(file))
            return
        for frame in _stream_frames(file):
            yield FrameRecords(frame), file.tell() / path.stat().st_size


def _slices(scan: pl.LazyFrame) -> FileBatches:
    for name, dtype in scan.collect_schema().items():
        if _TOO_PRECISE.search(str(dtype)):
            log.info("The column %r is not read: its decimals have over 38 digits.", name)
            scan = scan.drop(pl.selectors.matches(f"^{pl.escape_regex(name)}$"))
    height = scan.select(pl.len()).collect().item()
    start, frame = 0, scan.head(_FIRST_ROWS).collect()
    while start < height:
        # Large steps, because each one decodes its first row group from the start.
        row_bytes = max(int(frame.estimated_size()) // frame.height, 64)
        frame = scan.slice(start, max(_BYTES_IN_BATCH // row_bytes, 1)).collect()
        start += frame.height
        yield FrameRecords(frame), start / height


def _stream_frames(file: BinaryIO) -> Iterator[pl.DataFrame]:
    """Arrow's stream format, a few messages at a time. Polars would read all of them at once.

    Each frame is read as a stream of its own, with the schema and dictionaries in front.
    """
    front: dict[int | None, bytes] = {}  # the schema, and then each dictionary by its id
    batches, growth = bytearray(), float(BATCH_BYTES)

    def frame() -> pl.DataFrame:
        return pl.read_ipc_stream(b"".join([*front.values(), batches, _END]))

    for message, metadata in _messages(file):
        root = unpack_from("<I", metadata)[0]
        is_batch = _value(metadata, root, 1, "B") == _RECORD_BATCH
        if is_batch:
            batches += message
        # Batches may be compressed, so they are expected to grow as much as the last ones did.
        if batches and (not is_batch or len(batches) * growth >= BATCH_BYTES):
            yield (last := frame())
            batches, growth = bytearray(), max(last.estimated_size() / len(batches), 1)
        if not front:
            front[None] = message
        elif not is_batch:
            header = _place(metadata, root, 2) + _value(metadata, root, 2, "I")
            number, is_delta = _value(metadata, header, 0, "q"), _value(metadata, header, 2, "B")
            front[number] = front[number] + message if is_delta else message
    if batches:
        yield frame()


def _messages(file: BinaryIO) -> Iterator[tuple[bytes, bytes]]:
    """Each whole message, and its metadata. The mark at the end is optional."""

    def read(size: int) -> bytes:
        if len(data := file.read(size)) < size:
            raise UsageError("the Arrow stream is cut short")
        return data

    while length := file.read(4):
        length = read(4) if length == _MARK else length
        if not (metadata := read(unpack_from("<i", length)[0])):
            return
        body = read(_value(metadata, unpack_from("<I", metadata)[0], 3, "q"))
        yield b"".join([_MARK, length, metadata, body]), metadata


def _place(flatbuffer: bytes, table: int, field: int) -> int:
    """Where a field of this table lies, or 0 if it has its default."""
    index = table - unpack_from("<i", flatbuffer, table)[0]
    if 4 + 2 * field >= unpack_from("<H", flatbuffer, index)[0]:
        return 0
    offset: int = unpack_from("<H", flatbuffer, index + 4 + 2 * field)[0]
    return table + offset if offset else 0


def _value(flatbuffer: bytes, table: int, field: int, code: str) -> int:
    place = _place(flatbuffer, table, field)
    return int(unpack_from(f"<{code}", flatbuffer, place)[0]) if place else 0


def _read_npy(path: Path, reading: Reading) -> FileBatches:
    with read_as("NumPy"):
        array = np.atleast_1d(np.load(path, mmap_mode="r", allow_pickle=False))
        step = max(BATCH_BYTES // max(array[:1].nbytes, 1), 1)
        for start in range(0, len(array) if array.size else 0, step):
            rows = np.array(array[start : start + step], array.dtype.newbyteorder("="), order="C")
            rows = rows if rows.dtype.names else rows.reshape(len(rows), -1)
            yield from_array(rows), (start + len(rows)) / len(array)


PARQUET = BinaryFormat(rb"PAR1[^0-9A-Za-z,;\t]", _read_parquet)
ARROW = BinaryFormat(rb"ARROW1\0|\xff\xff\xff\xff", _read_arrow)
NPY = BinaryFormat(rb"\x93NUMPY", _read_npy)
