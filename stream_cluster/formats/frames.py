"""Records that are already columns: frames, Parquet files and arrays."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import orjson
import polars as pl
from crc32c import crc32c

from stream_cluster.common.arrays import Floats, Ints
from stream_cluster.errors import UsageError
from stream_cluster.formats.json_values import json_bytes, json_record, json_text
from stream_cluster.formats.names import match_names, named_row, positional_names
from stream_cluster.formats.numerals import read_arrays, read_numbers
from stream_cluster.formats.records import Columns, Records, Wanted, absent_texts, row_numbers

_DAYS_OF_PYTHON = (-719_161, 2_932_895)  # since 1970: the years 1 to 9999, in any zone
_TICKS_IN_DAY = {"ms": 86_400_000, "us": 86_400_000_000}
_MONTHS_IN_PERIOD = {"Y": 12, "A": 12, "Q": 3, "M": 1}
_SECONDS_IN_PERIOD = {"h": 3600, "min": 60, "t": 60, "s": 1}
_MONTHS = "JAN FEB MAR APR MAY JUN JUL AUG SEP OCT NOV DEC"
_WEEKDAYS = "SUN MON TUE WED THU FRI SAT"


class FrameRecords(Records):
    def __init__(self, frame: pl.DataFrame) -> None:
        if any(isinstance(dtype, pl.BaseExtension) for dtype in frame.dtypes):
            frame = pl.DataFrame([_without_extension(column) for column in frame])
        self.frame = frame
        self.header = tuple(frame.columns)
        self.positions = row_numbers(frame.height)

    def _narrow(self, start: int, stop: int) -> None:
        self.frame = self.frame.slice(start, stop - start)

    def columns(self, wanted: Wanted) -> Columns:
        return columns_of(
            dict(_dotted(self.frame, [*wanted.numbers, *wanted.texts])), wanted, len(self)
        )

    def other_numbers(self, known: Collection[str]) -> pl.DataFrame:
        names = [
            name
            for name, column in _dotted(self.frame)
            if (column.dtype.is_numeric() or column.dtype in (pl.String, pl.Duration))
            and column.null_count() < len(column)
        ]
        return self._numbers_among(names, known)

    def texts(self, rows: Sequence[int]) -> list[str]:
        # Column by column, since a whole frame would wait its turn among Polars' threads.
        indices = pl.Series(list(rows), dtype=pl.get_index_type())
        chosen = [column[indices] for column in self.frame]
        return [json_record(record).decode() for record in _rows(chosen)]

    def parsed(self, rows: Sequence[int]) -> list[dict[str, Any] | None]:
        return [orjson.loads(text) for text in self.with_seconds().texts(rows)]

    def with_seconds(self) -> "FrameRecords":
        """With each duration as a number, since as text it would pass for a time of day."""
        if pl.Duration not in self.frame.dtypes:
            return self
        columns = [_seconds(one) if one.dtype == pl.Duration else one for one in self.frame]
        return FrameRecords(pl.DataFrame(columns))

    def sizes(self) -> Ints:
        sizes = np.zeros(len(self), np.int64)
        for _, column in _dotted(self.frame):
            sizes += _sizes(column)
        return sizes

    def digest(self, before: int) -> int:
        # Polars' own hashes change between releases, so each value is boiled down to a float.
        gist = [_gist(column) for _, column in _dotted(self.frame)]
        return _digest(np.column_stack(gist), before) if gist else before


class ArrayRecords(Records):
    """The rows of a matrix, with fields named x0, x1..."""

    def __init__(self, matrix: Floats) -> None:
        self.matrix = matrix
        self.positions = row_numbers(len(matrix))

    def _narrow(self, start: int, stop: int) -> None:
        self.matrix = self.matrix[start:stop]

    def columns(self, wanted: Wanted) -> Columns:
        names = positional_names(self.matrix.shape[1])
        if tuple(wanted.numbers) == names and wanted.width == len(names) and not wanted.texts:
            return Columns(np.array(self.matrix, np.float64, order="C"), {}, {})
        index = match_names([*wanted.numbers, *wanted.texts], names)
        frame = pl.DataFrame(
            {name: self.matrix[:, at] for name, at in index.items()} or {"": self.positions}
        )
        return FrameRecords(frame).columns(wanted)

    def other_numbers(self, known: Collection[str]) -> pl.DataFrame:
        return self._numbers_among(positional_names(self.matrix.shape[1]), known)

    def texts(self, rows: Sequence[int]) -> list[str]:
        return [json_bytes(record).decode() for record in self.parsed(rows)]

    def parsed(self, rows: Sequence[int]) -> list[dict[str, Any] | None]:
        chosen = self.matrix[list(rows)]
        values = np.where(np.isfinite(chosen), chosen, np.array(None))
        return [named_row(row) for row in values.tolist()]

    def sizes(self) -> Ints:
        return np.full(len(self), self.matrix[:1].nbytes)

    def digest(self, before: int) -> int:
        return _digest(self.matrix, before)


def columns_of(present: Mapping[str, pl.Series], wanted: Wanted, height: int) -> Columns:
    names, series = [*wanted.numbers, *wanted.texts], list(present.values())
    found = dict.fromkeys(names, absent_texts(height))
    found |= {
        name: series[at].alias("value") for name, at in match_names(names, list(present)).items()
    }
    texts = {name: _as_text(found[name]) for name in wanted.texts}
    return Columns(as_matrix(found, wanted, height), texts, {})


def as_matrix(found: Mapping[str, pl.Series], wanted: Wanted, height: int) -> Floats:
    """The wanted numbers of these columns, whatever their types, side by side."""
    if wanted.numbers and all(
        length is None and found[name].dtype == pl.Float64
        for name, length in wanted.numbers.items()
    ):
        frame = pl.DataFrame([found[name].alias(str(i)) for i, name in enumerate(wanted.numbers)])
        return frame.to_numpy(order="c", writable=True)
    matrix = np.empty((height, wanted.width))
    for name, span in wanted.spans().items():
        matrix[:, span] = _as_numbers(found[name], wanted.numbers[name])
    return matrix


def from_array(array: np.ndarray) -> Records:
    if array.dtype.names:
        # Polars has no unit of time that is coarser than a millisecond, but for the day.
        units = {np.dtype(f"{kind}8[{unit}]"): f"{kind}8[ms]" for kind in "Mm" for unit in "hms"}
        fields = [(name, array.dtype[name]) for name in array.dtype.names]
        types = [(name, units.get(dtype, dtype)) for name, dtype in fields]
        return FrameRecords(pl.DataFrame(array.astype(types)))
    if array.dtype.kind in "biuf":
        return ArrayRecords(array)
    columns = zip(positional_names(array.shape[1]), array.T, strict=True)
    return FrameRecords(
        pl.DataFrame({name: _json_texts(cells.tolist()) for name, cells in columns})
    )


def from_pandas(frame: Any) -> pl.DataFrame:
    """Column by column, which needs no pyarrow and copes with mixed objects."""
    if frame.index.names != [None] or frame.index.dtype.kind == "M":
        frame = frame.reset_index(allow_duplicates=True)
    if not frame.columns.is_unique:
        raise UsageError("this frame has two columns of the same name")
    columns = {}
    for name, column in frame.items():
        if str(column.dtype).startswith("period"):
            column = column.dt.to_timestamp()
        if column.dtype.kind == "M":
            zoned = column.dt.tz is not None
            times = pl.Series(
                (column.dt.tz_convert(None) if zoned else column).dt.as_unit("us").to_numpy()
            )
            columns[str(name)] = times.dt.replace_time_zone("UTC") if zoned else times
        elif isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
            columns[str(name)] = pl.Series(column.to_numpy(copy=True), nan_to_null=True)
        else:
            columns[str(name)] = _from_objects(column.astype(object).where(column.notna(), None))
    return pl.DataFrame(columns)


def _from_objects(column: Any) -> pl.Series:
    values = [value.tolist() if isinstance(value, np.ndarray) else value for value in column]
    with suppress(TypeError, ValueError, OverflowError, RecursionError, pl.exceptions.PolarsError):
        series = pl.Series(values)
        if series.dtype != pl.Object and not any(isinstance(value, list) for value in values):
            return series
    return _json_texts(values)


def _json_texts(values: list[Any]) -> pl.Series:
    return pl.Series(list(map(json_text, values)), dtype=pl.String)


def _rows(columns: list[pl.Series]) -> list[dict[str, Any]]:
    rows = zip(*map(_values, columns), strict=True)
    names = [column.name for column in columns]
    return [dict(zip(names, row, strict=True)) for row in rows]


def _values(column: pl.Series) -> list[Any]:
    """As Python's objects, with None for those that Python has none for."""
    if column.dtype == pl.Struct and column.struct.fields:
        rows = zip(_rows(column.struct.unnest().get_columns()), column.is_null(), strict=True)
        return [None if absent else row for row, absent in rows]
    try:
        return _within_calendar(column).to_list()
    except (ValueError, OverflowError, pl.exceptions.PanicException):
        if len(column) == 1:
            return [None]
        return [_values(column[at : at + 1])[0] for at in range(len(column))]


def _within_calendar(column: pl.Series) -> pl.Series:
    """With null for a date that cannot be written, and with UTC for a zone that is an offset."""
    dtype, ticks = column.dtype, 1
    if isinstance(dtype, pl.Datetime):
        if (dtype.time_zone or "").startswith(("+", "-")):
            column = column.to_physical().cast(pl.Datetime(dtype.time_unit, "UTC"))
        ticks = _TICKS_IN_DAY.get(dtype.time_unit, 0)  # every count of nanoseconds is a date
    if not (ticks and isinstance(dtype, pl.Date | pl.Datetime)):
        return column
    first, last = _DAYS_OF_PYTHON
    inside = column.to_physical().is_between(first * ticks, last * ticks)
    return column if inside.all() else column.clone().scatter((~inside).arg_true(), None)


def _dotted(
    columns: Iterable[pl.Series], wanted: Sequence[str] = (), prefix: str = ""
) -> Iterator[tuple[str, pl.Series]]:
    """The columns, the fields of structs, and the `wanted` entries of maps."""
    for column in columns:
        inside = f"{prefix}{column.name}."
        yield inside[:-1], column.alias("value")
        if column.dtype == pl.Struct:
            yield from _dotted(column.struct.unnest(), wanted, inside)
        elif isinstance(column.dtype, pl.Map):
            paths = [name.removeprefix(inside) for name in wanted if name.startswith(inside)]
            keys = {key for path in paths for key in (path, path.partition(".")[0])}
            typed = {key: pl.lit(key).cast(column.dtype.key, strict=False) for key in keys}
            entries = [pl.first().map.get(own).alias(key) for key, own in typed.items()]
            yield from _dotted(column.to_frame().select(entries), wanted, inside)


def _without_extension(column: pl.Series) -> pl.Series:
    """A pandas period becomes the time at which it begins."""
    stored, dtype = column.ext.storage(), column.dtype
    if not (isinstance(dtype, pl.BaseExtension) and dtype.ext_name() == "pandas.period"):
        return stored
    unit, _, end = orjson.loads(dtype.ext_metadata() or "")["freq"].partition("-")
    if unit in _MONTHS_IN_PERIOD:
        months = pl.first() * _MONTHS_IN_PERIOD[unit] + _MONTHS.index(end or "DEC") // 4 - 11
        start = pl.date(1970 + months // 12, months % 12 + 1, 1).alias(column.name)
        return stored.to_frame().select(start).to_series()
    if unit in ("W", "D"):
        return (stored * 7 - 10 + _WEEKDAYS.index(end) // 4 if end else stored).cast(pl.Date)
    seconds = _SECONDS_IN_PERIOD.get(unit.lower())
    return (stored * seconds * 1000).cast(pl.Datetime("ms")) if seconds else stored


def _as_numbers(column: pl.Series, length: int | None) -> Floats:
    if length is None and (column.dtype.is_numeric() or column.dtype == pl.Boolean):
        return column.cast(pl.Float64).to_numpy().reshape(-1, 1)
    if length is not None and _holds_arrays(column):
        return read_arrays(column.cast(pl.List(pl.Float64)), length)
    return read_numbers(_as_text(column), length)


def _holds_arrays(column: pl.Series) -> bool:
    return isinstance(column.dtype, pl.List | pl.Array) and column.dtype.inner.is_numeric()


def _as_text(column: pl.Series) -> pl.Series:
    if column.dtype == pl.String:
        return column
    if column.dtype.is_nested() or column.dtype in (pl.Object, pl.Binary):
        return _json_texts(_values(column))
    if column.dtype == pl.Duration:
        column = _seconds(column)
    if column.dtype.is_temporal():
        return _within_calendar(column).dt.to_string("iso:strict")
    if column.dtype.is_float():
        # As JSON numbers are read, so that 7 is one key whether its column holds ints or floats.
        return column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    return column.cast(pl.String)


def _seconds(durations: pl.Series) -> pl.Series:
    return durations.dt.total_microseconds() / 1e6


def _sizes(column: pl.Series) -> Ints | int:
    if column.dtype in (pl.String, pl.Binary):
        sizes = column.cast(pl.Binary).bin.size()
    elif column.dtype == pl.List:
        sizes = column.list.len() * 8
    else:
        return 8 * (column.dtype.size if isinstance(column.dtype, pl.Array) else 1)
    return sizes.fill_null(0).to_numpy()


def _gist(column: pl.Series) -> Floats:
    if _holds_arrays(column):
        column = column.cast(pl.List(pl.Float64)).list.first()
    elif column.dtype in (pl.String, pl.Categorical, pl.Enum):
        column = column.cast(pl.String).str.len_bytes()
    elif column.dtype.is_temporal():
        column = column.to_physical()
    elif not column.dtype.is_numeric() and column.dtype != pl.Boolean:
        column = column.is_null()
    return column.cast(pl.Float64).to_numpy()


def _digest(matrix: Floats, before: int) -> int:
    return crc32c(np.ascontiguousarray(matrix, np.float64).ravel().view(np.uint8).data, before)
