"""Rows as parcels of Arrow data, so that Spark shuffles and converts parcels instead of rows.

Every type of column also comes back as it went in, which a pandas frame cannot promise.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from stream_cluster.common.arrays import Floats, Ints
from stream_cluster.features.clock import stream_times

# Spark hands Python up to 10,000 parcels at a time, whatever their size.
_PARCEL_BYTES = 32 * 2**10
_GATHERED_BYTES = 32 * 2**20  # of a partition, sorted by key at a time
_UNPACKED_BYTES = 4 * 2**20
_LATEST_SECONDS = 1e11  # that fit a timestamp of Spark's


def packed(table: pa.Table) -> dict[str, list[bytes]]:
    """A parcel is a `layout`, which is the Arrow schema, and `rows`, a batch without one."""
    rows = max(1, _PARCEL_BYTES * len(table) // max(table.nbytes, 1))
    batches = table.combine_chunks().to_batches(rows)
    layout = table.schema.serialize().to_pybytes()
    parcels = [batch.serialize().to_pybytes() for batch in batches]
    return {"layout": [layout] * len(parcels), "rows": parcels}


def unpacked(layout: bytes, parcels: Iterable[bytes]) -> pa.Table:
    schema = pa.ipc.read_schema(pa.py_buffer(layout))
    batches = [pa.ipc.read_record_batch(pa.py_buffer(parcel), schema) for parcel in parcels]
    return pa.Table.from_batches(batches, schema).combine_chunks()


def pack_by_key(
    batches: Iterable[pa.RecordBatch], keys: list[str], time: str | None
) -> Iterator[pa.RecordBatch]:
    """For `mapInArrow`: the keys, parcels, and the `seconds` that the stream has reached.

    Only a row without a parcel has `seconds`, since Spark drops rows that are behind its watermark.
    """
    for table in _gathered(batches):
        own = pl.DataFrame(table.select(keys)).with_row_index("row")
        members = own.group_by(keys).agg("row")["row"]
        by_key = table.take(members.explode().to_numpy())
        columns: dict[str, list[Any]] = {"layout": [], "rows": []}
        firsts, start = list[int](), 0
        for first, count in zip(members.list.first(), members.list.len(), strict=True):
            for name, cells in packed(by_key.slice(start, count)).items():
                columns[name] += cells
            firsts += [first] * (len(columns["rows"]) - len(firsts))
            start += count
        seconds: list[float | None] = [None] * (len(firsts) + 1)
        if time:
            owners = own.select(pl.col("row").first().over(keys).cast(pl.Int64)).to_series()
            seconds[-1] = _stream_time(table[time].to_numpy(), owners.to_numpy())
        parcels = table.select(keys).take([*firsts, 0])
        for name, cells in columns.items():
            parcels = parcels.append_column(name, pa.array([*cells, None], pa.binary()))
        yield from parcels.append_column("seconds", pa.array(seconds, pa.float64())).to_batches()


def unpack(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """For `mapInArrow`: the rows in parcels that share one layout."""
    step = _UNPACKED_BYTES // _PARCEL_BYTES
    for batch in batches:
        for start in range(0, len(batch), step):
            part = batch.slice(start, step)
            yield from unpacked(part["layout"][0].as_py(), part["rows"].to_pylist()).to_batches()


def _gathered(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    held, size = [], 0
    for batch in filter(len, batches):
        held.append(batch)
        if (size := size + batch.nbytes) >= _GATHERED_BYTES:
            yield pa.Table.from_batches(held).combine_chunks()
            held, size = [], 0
    if held:
        yield pa.Table.from_batches(held).combine_chunks()


def _stream_time(times: Floats, keys: Ints) -> float | None:
    """Where the stream's clock stands halfway through the rows, as a watermark cannot go back."""
    is_time = np.abs(times) < _LATEST_SECONDS
    times, keys = times[is_time], keys[is_time]
    if len(times) < 2:
        return None
    trusted = np.minimum(times, stream_times(times, keys))
    return float(np.quantile(trusted, 0.5, method="lower"))
