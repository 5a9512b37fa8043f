"""Records that are JSON objects, one a line."""

import json
import re
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
import orjson
import polars as pl

from stream_cluster.common.arrays import Ints
from stream_cluster.formats.lines import LineRecords, Lines, UnreadableError, rows_with_gaps
from stream_cluster.formats.names import key_paths, named_row
from stream_cluster.formats.numerals import read_numbers
from stream_cluster.formats.records import Columns, Wanted
from stream_cluster.formats.tables import as_matrix

_SURROGATE = re.compile(r"(?<=\\u)[dD](?=[89a-fA-F])")
_SCREENED_DEPTH = 3  # deeper records are checked one by one, when a batch needs checking

Schema = dict[str, Any]  # key -> polars type, or the schema of a nested object


class JsonRecords(LineRecords):
    """Build one from separate texts with `JsonRecords.of`."""

    @classmethod
    def of(cls, texts: list[bytes]) -> "JsonRecords":
        joined = Lines.of(texts)
        if np.count_nonzero(joined.codes == ord("\n")) > len(texts):
            joined = Lines.of([text.replace(b"\n", b" ") for text in texts])
        return cls(joined)

    def _misshapen(self) -> Ints:
        codes, edges = self.lines.codes, self.lines.edges
        return np.flatnonzero((codes[edges[:-1]] != ord("{")) | (codes[edges[1:] - 2] != ord("}")))

    def _filler(self) -> bytes:
        return b"{}"

    def _record(self, line: str) -> dict[str, Any]:
        return _parse(line)[0]

    def _regular(self, line: str, wanted: Wanted) -> str:
        record, standard = _parse(line)
        return line.strip() if standard else orjson.dumps(record).decode()

    def _read(self, lines: Lines, wanted: Wanted, broken: dict[int, str]) -> Columns:
        try:
            return _read_valid(lines, wanted, broken)
        except pl.exceptions.ComputeError:
            # One bad line fails the whole call, so find the doubtful ones in one more pass.
            texts = pl.Series([lines.data]).cast(pl.String).str.split("\n").explode()[:-1]
            doubtful = (~texts.str.contains(_surely_valid())).arg_true()
            lines, more = self._mended(lines, doubtful.to_list(), wanted)
        try:
            return _read_valid(lines, wanted, broken | more)
        except pl.exceptions.ComputeError:
            refused = _refused_by_polars(lines, 0, len(lines))
            more |= dict.fromkeys(refused, "not valid JSON: a bad escape or number, or too deep")
            return _read_valid(lines.edited(dict.fromkeys(refused, b"{}")), wanted, broken | more)


def _parse(line: str) -> tuple[dict[str, Any], bool]:
    """The record, and whether the line is a standard JSON object as it stands."""
    standard = True
    try:
        value = orjson.loads(line)
    except orjson.JSONDecodeError as error:
        bare = line.lstrip("\ufeff").rstrip(", \t")
        try:
            # Polars lets half a surrogate pair pass, so that must not count against a line here.
            value = _loads_leniently(_SURROGATE.sub("0", bare))
        except (ValueError, RecursionError, TypeError):
            raise UnreadableError(f"not valid JSON: {error.msg} at column {error.colno}") from None
        standard = bare == line and "NaN" not in line and "Infinity" not in line
    if isinstance(value, list):
        return named_row(value), False
    if not isinstance(value, dict):
        raise UnreadableError("not a JSON object")
    return value, standard


def _loads_leniently(line: str) -> Any:
    """Python writes NaN and Infinity into JSON; they are read as null."""
    if "NaN" in line or "Infinity" in line:
        return orjson.loads(orjson.dumps(json.loads(line)))
    return orjson.loads(line)


@cache
def _surely_valid() -> str:
    """A pattern that only valid JSON objects match, though not all of them do."""
    text = r'"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*"'
    number = r"-?(?:0|[1-9][0-9]{0,18})(?:\.[0-9]+)?(?:[eE][+-]?[0-9]{1,2})?"
    value = scalar = f"(?:{text}|{number}|true|false|null)"
    for _ in range(_SCREENED_DEPTH):
        member = f"{text} *: *{value} *"
        record = rf"\{{ *(?:{member}(?:, *{member})*)?\}}"
        value = rf"(?:{scalar}|{record}|\[ *(?:{value} *(?:, *{value} *)*)?\])"
    return f"^{record}$"


def _refused_by_polars(lines: Lines, start: int, stop: int) -> list[int]:
    """The last resort, for lines on which the two JSON parsers disagree."""
    try:
        pl.read_ndjson(lines.slice(start, stop).data, schema={"": pl.String}, ignore_errors=True)
    except pl.exceptions.ComputeError:
        if stop - start == 1:
            return [start]
        middle = (start + stop) // 2
        return _refused_by_polars(lines, start, middle) + _refused_by_polars(lines, middle, stop)
    return []


def _read_valid(lines: Lines, wanted: Wanted, broken: dict[int, str]) -> Columns:
    types: dict[str, Any] = {
        name: pl.Float64 if length is None else pl.List(pl.Float64)
        for name, length in wanted.numbers.items()
    }
    found = _read_fields(lines, types | dict.fromkeys(wanted.texts, pl.String))
    numbers = as_matrix(found, wanted, len(lines))
    rows = rows_with_gaps(numbers, broken)
    if len(rows):
        # Numbers written as strings came out as null above.
        spans = {
            name: span
            for name, span in wanted.spans().items()
            if np.isnan(numbers[rows, span]).any()
        }
        again = lines if len(rows) == len(lines) else Lines.of(lines.pick(rows))
        for name, text in _read_fields(again, dict.fromkeys(spans, pl.String)).items():
            known = numbers[rows, spans[name]]
            spelled = read_numbers(text, wanted.numbers[name])
            numbers[rows, spans[name]] = np.where(np.isnan(known), spelled, known)
    return Columns(numbers, {name: found[name] for name in wanted.texts}, broken)


def _read_fields(lines: Lines, types: Mapping[str, Any]) -> dict[str, pl.Series]:
    """One polars call, unless an object is wanted both whole and by its parts."""
    passes: list[tuple[Schema, list[tuple[str, tuple[str, ...]]]]] = []
    for name, dtype in (types or {"": pl.String}).items():
        for path in key_paths(name):
            for schema, placed in passes:
                if _place(schema, path, dtype):
                    placed.append((name, path))
                    break
            else:
                passes.append(({}, [(name, path)]))
                _place(passes[-1][0], path, dtype)
    found: dict[str, pl.Series] = {}
    for schema, placed in passes:
        frame = pl.read_ndjson(lines.data, schema=_polars_schema(schema), ignore_errors=True)
        for name, (top, *steps) in placed:
            column = frame.get_column(top)
            for step in steps:
                column = next(inner for inner in column.struct.unnest() if inner.name == step)
            # Polars takes a name such as ^a$ for a pattern.
            column, earlier = column.alias("value"), found.get(name)
            if earlier is not None and earlier.null_count() < len(earlier):
                column = earlier.zip_with(earlier.is_not_null(), column)
            found[name] = column
    return found


def _place(schema: Schema, path: tuple[str, ...], dtype: Any) -> bool:
    for step in path[:-1]:
        schema = schema.setdefault(step, {})
        if not isinstance(schema, dict):
            return False
    return schema.setdefault(path[-1], dtype) is dtype


def _polars_schema(schema: Schema) -> dict[str, Any]:
    return {
        key: pl.Struct(_polars_schema(inner)) if isinstance(inner, dict) else inner
        for key, inner in schema.items()
    }
