"""Parquet files, read a slice at a time."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from stream_cluster.errors import UsageError
from stream_cluster.formats.records import Records
from stream_cluster.formats.tables import FrameRecords

PARQUET_MAGIC = b"PAR1"

_BYTES_IN_BATCH = 64 * 2**20


def is_parquet(head: bytes) -> bool:
    return head.startswith(PARQUET_MAGIC) and not head[4:5].isalnum() and head[4:5] not in b",;\t"


def read_parquet(path: Path) -> Iterator[tuple[Records, float]]:
    """Batches, each with the share of the file that has been read."""
    try:
        with path.open("rb") as file:
            scan = pl.scan_parquet(file)
            height = scan.select(pl.len()).collect().item()
            row_bytes = scan.head(100).collect().estimated_size() / max(min(height, 100), 1)
            # Large steps, because each one decodes its first row group from the start.
            step = max(1000, int(_BYTES_IN_BATCH / max(row_bytes, 64)))
            for start in range(0, height, step):
                frame = scan.slice(start, step).collect()
                yield FrameRecords(frame), (start + frame.height) / height
    except pl.exceptions.PolarsError as error:
        raise UsageError(f"not a readable Parquet file ({str(error).splitlines()[0]})") from None
