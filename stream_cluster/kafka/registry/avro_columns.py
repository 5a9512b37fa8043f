"""Avro payloads of a flat schema, read a field at a time across a whole batch.

Flat means numbers, text, enums, times, decimals and arrays of floats, each perhaps optional, in
records that may nest. The libraries that read Avro by columns take a block of records as one
stream, so one damaged message spoils the others, or hangs them. Here each has its own cursor.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream_cluster.common.arrays import Flags, Ints
from stream_cluster.kafka.envelopes import DELETED_FIELD

_MOST_DEPTH = 6
_EXACT_SCALES = range(23)  # A float holds these powers of ten exactly.
_FIRST_SECOND, _LAST_SECOND = -62_135_596_800, 253_402_300_799  # of the years 1 to 9999


class _Cursors:
    """A place in each payload. A read moves those of the rows in `present`."""

    def __init__(self, values: Sequence[bytes], prefix_bytes: int) -> None:
        sizes = np.fromiter(map(len, values), np.int64, len(values))
        self.data = b"".join([*values, bytes(16)])
        self.ends = np.cumsum(sizes)
        self.at = self.ends - sizes + prefix_bytes
        self.is_sound = np.ones(len(values), np.bool_)

    def require(self, condition: Flags, present: Flags) -> None:
        self.is_sound &= condition | ~present

    def advance(self, sizes: Ints | int, present: Flags) -> None:
        self.at += sizes * present

    def peek(self, dtype: str, places: Ints | None = None) -> NDArray[Any]:
        """What starts at each cursor. One that has strayed reads junk, and fails at the end."""
        count = len(self.data) - np.dtype(dtype).itemsize + 1
        at_each_byte = np.ndarray(count, dtype, self.data, strides=(1,))
        return at_each_byte[np.minimum(self.at if places is None else places, count - 1)]

    def long(self, present: Flags) -> Ints:
        """A zigzag number, seven bits to the byte."""
        bits, is_open = np.zeros(len(present), np.uint64), present.copy()
        for shift in range(0, 70, 7):
            byte = self.peek("u1") * is_open
            bits |= (byte & 0x7F).astype(np.uint64) << np.uint64(shift)
            self.at += is_open
            is_open = byte > 0x7F
            if not is_open.any():
                break
        self.require(~is_open & ((byte <= 1) | (shift < 63)), present)
        return (bits >> np.uint64(1)).view(np.int64) ^ -(bits & np.uint64(1)).view(np.int64)

    def length(self, present: Flags, item_bytes: int = 1) -> Ints:
        """A count of items that must fit in what is left of the payload."""
        count = self.long(present)
        self.require((count >= 0) & (count <= (self.ends - self.at) // item_bytes), present)
        return count * self.is_sound


_Reader = Callable[[_Cursors, Flags], pl.Series]


class FlatSchema:
    def __init__(self, reader: _Reader) -> None:
        self._reader = reader

    def read(self, values: Sequence[bytes], prefix_bytes: int) -> tuple[pl.DataFrame, Flags]:
        """A row for each value, and which of the rows could be read."""
        cursors = _Cursors(values, prefix_bytes)
        frame = self._reader(cursors, np.ones(len(values), np.bool_)).struct.unnest()
        return frame, cursors.is_sound & (cursors.at == cursors.ends)


def flat_schema(schema: Any, named: Mapping[str, Any]) -> FlatSchema | None:
    """None if the schema is not flat, or if its messages may be deletes."""
    if not isinstance(schema, dict) or schema["type"] != "record":
        return None
    names = {field["name"] for field in schema["fields"]}
    if DELETED_FIELD in names or ("op" in names and names & {"after", "before"}):
        return None
    try:
        return FlatSchema(_reader(schema, named, 0))
    except NotImplementedError:
        return None


def _reader(schema: Any, named: Mapping[str, Any], depth: int) -> _Reader:
    if depth > _MOST_DEPTH:
        raise NotImplementedError
    inner = partial(_reader, named=named, depth=depth + 1)
    match {"type": schema} if isinstance(schema, str) and schema not in named else schema:
        case str(name):
            return _reader(named[name], named, depth)
        case ["null", other] | [other, "null"]:
            return partial(_optional, inner(other), schema.index(other))
        case {"type": "long", "meaning": "timestamp-millis" | "local-timestamp-millis"}:
            return partial(_time, pl.Datetime("ms", "UTC"), 1e3)
        case {"type": "long", "meaning": "timestamp-micros" | "local-timestamp-micros"}:
            return partial(_time, pl.Datetime("us", "UTC"), 1e6)
        case {"type": "int", "meaning": "date"}:
            return partial(_time, pl.Date(), 1 / 86_400)
        case {"type": "bytes", "meaning": "decimal"} if schema.get("scale", 0) in _EXACT_SCALES:
            return partial(_decimal, schema.get("scale", 0))
        case {"meaning": meaning} if meaning != "uuid":
            raise NotImplementedError
        case {"type": "record", "fields": [_, *_] as fields}:
            return partial(_record, {field["name"]: inner(field["type"]) for field in fields})
        case {"type": "string"}:
            return _string
        case {"type": "int" | "long"}:
            return lambda cursors, present: pl.Series(cursors.long(present))
        case {"type": "float" | "double" as name}:
            return partial(_number, _FLOATS[name])
        case {"type": "boolean"}:
            return lambda cursors, present: _number("u1", cursors, present) != 0
        case {"type": "enum", "symbols": [_, *_] as symbols}:
            return partial(_enum, pl.Series(symbols))
        case {"type": "array", "items": "float" | "double" as name}:
            return partial(_array, _FLOATS[name])
    raise NotImplementedError


_FLOATS = {"float": "<f4", "double": "<f8"}


def _record(fields: Mapping[str, _Reader], cursors: _Cursors, present: Flags) -> pl.Series:
    return pl.DataFrame({name: read(cursors, present) for name, read in fields.items()}).to_struct()


def _optional(read: _Reader, branch: int, cursors: _Cursors, present: Flags) -> pl.Series:
    chosen = cursors.long(present)
    cursors.require((chosen == 0) | (chosen == 1), present)
    has_value = present & (chosen == branch)
    column = read(cursors, has_value)
    return column if has_value.all() else column.zip_with(pl.Series(has_value), column.clear(1))


def _number(dtype: str, cursors: _Cursors, present: Flags) -> pl.Series:
    numbers = cursors.peek(dtype)
    cursors.advance(numbers.itemsize, present)
    return pl.Series(numbers).cast(pl.Float64)


def _time(dtype: pl.DataType, per_second: float, cursors: _Cursors, present: Flags) -> pl.Series:
    ticks = cursors.long(present)
    seconds = ticks / per_second
    beyond = np.flatnonzero((seconds < _FIRST_SECOND) | (seconds > _LAST_SECOND))
    return pl.Series(ticks).scatter(beyond, None).cast(dtype)


def _decimal(scale: int, cursors: _Cursors, present: Flags) -> pl.Series:
    """Only digits that a float holds exactly are read here."""
    size = cursors.length(present)
    digits = cursors.peek(">i8") >> (64 - 8 * np.clip(size, 1, 8))
    cursors.require((size >= 1) & (size <= 8) & (digits > -(10**15)) & (digits < 10**15), present)
    cursors.advance(size, present)
    return pl.Series(digits / 10.0**scale)


def _enum(symbols: pl.Series, cursors: _Cursors, present: Flags) -> pl.Series:
    index = cursors.long(present)
    cursors.require((index >= 0) & (index < len(symbols)), present)
    return symbols.gather(index * cursors.is_sound)


def _string(cursors: _Cursors, present: Flags) -> pl.Series:
    size = cursors.length(present)
    spans = pl.DataFrame({"start": cursors.at * cursors.is_sound, "size": size})
    raw = spans.select(pl.lit(cursors.data).bin.slice(pl.col("start"), pl.col("size"))).to_series()
    cursors.advance(size, present)
    try:
        return raw.cast(pl.String)
    except pl.exceptions.ComputeError:
        texts = [text.decode(errors="replace") for text in raw]
        cursors.require(
            np.array([text.encode() for text in texts], object) == raw.to_numpy(), present
        )
        return pl.Series(texts, dtype=pl.String)


def _array(dtype: str, cursors: _Cursors, present: Flags) -> pl.Series:
    """Only an array in one block, as the usual serializers write it."""
    item_bytes = np.dtype(dtype).itemsize
    count = cursors.length(present, item_bytes)
    starts = np.cumsum(count) - count
    places = (
        np.repeat(cursors.at - starts * item_bytes, count) + np.arange(count.sum()) * item_bytes
    )
    items = pl.Series(cursors.peek(dtype, places)).cast(pl.Float64)
    cursors.advance(count * item_bytes, present)
    cursors.require(cursors.long(present & (count > 0)) == 0, present)
    spans = pl.DataFrame({"start": starts, "count": count})
    all_items = pl.lit(items.implode()).first()
    return spans.select(all_items.list.slice(pl.col("start"), pl.col("count"))).to_series()
