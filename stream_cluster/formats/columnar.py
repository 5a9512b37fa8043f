"""Parquet, Arrow and NumPy files, read a slice at a time."""

import logging
import os
import re
from pathlib import Path

import numpy as np
import polars as pl

from stream_cluster.formats.arrow_stream import stream_frames
from stream_cluster.formats.base import BinaryFormat, FileBatches
from stream_cluster.formats.records import BATCH_BYTES
from stream_cluster.formats.refusals import read_as
from stream_cluster.formats.tables import FrameRecords, from_array
from stream_cluster.options.reading import Reading

_BYTES_IN_BATCH = 64 * 2**20
_FIRST_ROWS = 32  # that show how large a row is
_TOO_PRECISE = re.compile(r"Decimal\(precision=(39|[4-9]\d)")

log = logging.getLogger("stream_cluster")


def _read_parquet(path: Path, reading: Reading) -> FileBatches:
    with path.open("rb") as file, read_as("Parquet"):
        _allow_any_zone()
        yield from _slices(pl.scan_parquet(file))


def _read_arrow(path: Path, reading: Reading) -> FileBatches:
    with path.open("rb", buffering=0) as file, read_as("Arrow"):
        _allow_any_zone()
        is_file = file.read(6) == b"ARROW1"
        file.seek(0)
        if is_file:
            yield from _slices(pl.scan_ipc(file))
            return
        for frame in stream_frames(file):
            yield FrameRecords(frame), file.tell() / path.stat().st_size


def _allow_any_zone() -> None:
    """Without this, polars cannot open a file that has a zone such as +05:30 in any column."""
    os.environ.setdefault("POLARS_IGNORE_TIMEZONE_PARSE_ERROR", "1")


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
