"""Records that are JSON objects, one a line."""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import orjson
import polars as pl
from numpy.typing import NDArray

from stream_cluster.common.arrays import Floats, Ints
from stream_cluster.formats.frames import as_matrix
from stream_cluster.formats.json_numbers import other_numbers
from stream_cluster.formats.json_values import MAX_DEPTH, shallow
from stream_cluster.formats.lines import (
    COLOUR,
    LineBuffer,
    LineRecords,
    UnreadableError,
    fill_gaps,
)
from stream_cluster.formats.names import MESSAGE_NAME, key_paths, leaves, named_row
from stream_cluster.formats.numerals import is_numeral, read_numbers
from stream_cluster.formats.records import Columns, Wanted
from stream_cluster.formats.samples import SERIES, telegraf_series, with_telegraf_series
from stream_cluster.formats.traces import Kind, line_kinds

_FILLER = b"{}"
_LINES_IN_TRIAL = 128
_SURROGATES = re.compile(rb"\\\\|\\u[dD][89abAB]..\\u[dD][c-fC-F]..|(\\u[dD][89a-fA-F]..)")
_STRINGS_AND_CONSTANTS = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|(NaN|-?Infinity)')
# Polars takes these numbers only as strings: integers past 128 bits, and very long exponents.
_UNWIELDY = re.compile(rb"[0-9]{39}|[0-9][eE][+-]?[0-9]{9}")
_STRINGS_AND_UNWIELDY = re.compile(
    rb'"(?:[^"\\]++|\\.)*+"|(-?\d{39,}+(?![.eE])|-?[\d.]++[eE][+-]?\d{9,})|[-+.\deE]++'
)
_TIME_OR_ID = re.compile(r"(?i)((^|[._@])(t|ts|at|id)|time|stamp|date|(?-i:At|Id))$")

Schema = dict[str, Any]  # key -> polars type, or the schema of a nested object


class JsonRecords(LineRecords):
    """Build one from separate texts with `JsonRecords.of`.

    Plain text among the lines, such as a stack trace, is a further message of the record above it.
    """

    @classmethod
    def of(cls, texts: list[bytes]) -> "JsonRecords":
        joined = LineBuffer.of(texts)
        if np.count_nonzero(joined.codes == ord("\n")) > len(texts):
            joined = LineBuffer.of([text.replace(b"\n", b" ") for text in texts])
        return cls(joined)

    def kinds(self, lines: LineBuffer) -> tuple[Ints, LineBuffer | None]:
        firsts = lines.codes[lines.edges[:-1]]
        kinds, rows = np.zeros(len(lines), np.int64), np.flatnonzero(firsts != ord("{"))
        kinds[rows] = Kind.OPENING
        if len(rows := rows[firsts[rows] != ord("[")]):
            text = LineBuffer.of(lines.pick(rows)).text()
            kinds[rows] = line_kinds(text, heading=r"^[\s\x00\x1e\ufeff]*\{", opening=r"^\s*\[")
        return kinds, lines

    def parsed(self, rows: Sequence[int]) -> list[dict[str, Any] | None]:
        records = self._each(rows, lambda line: with_telegraf_series(_as_record(parse_json(line))))
        if self.headings is not None:
            for at, (_, record) in self.taken(rows)._messages().items():
                records[at] = record
        return records

    def other_numbers(self, known: Collection[str]) -> pl.DataFrame:
        return other_numbers(self.lines, known)

    def _messages(self) -> dict[int, tuple[str, dict[str, Any]]]:
        """The rows of plain text: the name of each one's message, and the record that it makes."""
        headings, messages = self.headed(), {}
        lines, broken = self.lines.readable() if headings else (self.lines, {})
        for (row, heading), line in zip(headings.items(), lines.pick(list(headings)), strict=True):
            fields = _lent_fields(heading) if row not in broken and not is_json(line) else {}
            if name := _message_name(fields):
                messages[row] = name, fields | {name: re.sub(COLOUR, "", line.decode())}
        return messages

    def _columns(self, wanted: Wanted) -> Columns:
        lines, broken = self.lines.readable(_FILLER)
        # To a run that does not read the message, such a line is no record.
        messages = self._messages().items()
        lines = lines.edited(
            {row: orjson.dumps(record) for row, (name, record) in messages if name in wanted.texts}
        )
        lines, more = lines.mended(_misshapen(lines), _as_object, _FILLER)
        broken |= more
        # One bad line fails all that polars is given. Those that orjson stops at are then mended
        # or set aside, and in the rare case that this is not enough, every line is tried.
        for suspects in (_invalid, lambda lines: range(len(lines))):
            with suppress(pl.exceptions.ComputeError):
                return _read_valid(lines, wanted, broken)
            lines, more = lines.mended(suspects(lines), _as_object, _FILLER)
            broken |= more
        return _read_valid(lines, wanted, broken)


def parse_json(text: bytes) -> Any:
    """The value, without what lies too deep to be written again. Raises UnreadableError."""
    value = _loaded(text)[0]
    may_be_deep = text.count(b"[") + text.count(b"{") > MAX_DEPTH
    if may_be_deep and np.cumsum(structure(text)[2]).max(initial=0) > MAX_DEPTH:
        return shallow(value)
    return value


def json_or_none(text: bytes) -> Any:
    with suppress(UnreadableError):
        return parse_json(text)
    return None


def is_json(text: bytes) -> bool:
    return json_or_none(text) is not None


def structure(data: bytes) -> tuple[Ints, NDArray[np.uint8], NDArray[np.int8]]:
    """The brackets and commas outside strings: their offsets, codes and effect on the depth."""
    if b"\\" in data:
        data = data.replace(b"\\\\", b"__").replace(b'\\"', b"__")
    marked = data.translate(bytes(code in b'"[]{},' for code in range(256)))
    offsets = np.flatnonzero(np.frombuffer(marked, bool))
    signs = np.frombuffer(data, np.uint8)[offsets]
    quotes = signs == ord('"')
    outside = np.flatnonzero(~(quotes | np.logical_xor.accumulate(quotes)))
    steps = np.zeros(256, np.int8)
    steps[list(b"[{")], steps[list(b"]}")] = 1, -1
    return offsets[outside], signs[outside], steps[signs[outside]]


def _loaded(text: bytes) -> tuple[Any, bytes]:
    """The value, and its text in standard JSON. Python's NaN and Infinity are read as null."""
    try:
        return orjson.loads(text), text
    except orjson.JSONDecodeError as error:
        reason = f"not valid JSON: {error.msg} at column {error.colno}"
    text = text.removeprefix(b"\xef\xbb\xbf").lstrip(b"\x1e").rstrip(b", \t")
    text = _SURROGATES.sub(lambda found: rb"\ufffd" if found[1] else found[0], text)
    if b"NaN" in text or b"Infinity" in text:
        text = _STRINGS_AND_CONSTANTS.sub(lambda found: b"null" if found[1] else found[0], text)
    try:
        return orjson.loads(text), text
    except orjson.JSONDecodeError:
        raise UnreadableError(reason) from None


def _as_record(value: Any) -> dict[str, Any]:
    if isinstance(value, list):
        return named_row(value)
    if not isinstance(value, dict):
        raise UnreadableError("not a JSON object")
    return value


def _lent_fields(heading: bytes) -> dict[str, Any]:
    """Its texts, times and ids, but no measurement."""
    record = json_or_none(heading)
    return {
        name: value
        for name, value in leaves(record if isinstance(record, dict) else {})
        if _TIME_OR_ID.search(name) or (isinstance(value, str) and not is_numeral(value))
    }


def _message_name(fields: dict[str, Any]) -> str | None:
    """The outermost text that is named as a message, or else the longest sentence."""
    words = {name: len(text.split()) for name, text in fields.items() if isinstance(text, str)}
    if named := [name for name in words if MESSAGE_NAME.search(name)]:
        return min(named, key=lambda name: name.count("."))
    return max((name for name in words if words[name] > 2), key=words.__getitem__, default=None)


def _as_object(line: bytes) -> bytes:
    """The line as polars can read it."""
    value, text = _loaded(line)
    if not isinstance(value, dict):
        text = orjson.dumps(_as_record(parse_json(text)))
    if _UNWIELDY.search(text):
        text = _STRINGS_AND_UNWIELDY.sub(
            lambda found: b'"%s"' % found[1] if found[1] else found[0], text
        )
    return text.strip().replace(b"\n", b" ")


def _misshapen(lines: LineBuffer) -> Ints:
    """Rows that polars would misread, rather than refuse."""
    codes, edges = lines.codes, lines.edges
    odd = (codes[edges[:-1]] != ord("{")) | (codes[edges[1:] - 2] != ord("}"))
    if b"\\" in lines.data and (b"\\ud" in lines.data or b"\\uD" in lines.data):
        halves = [found.start() for found in _SURROGATES.finditer(lines.data) if found[1]]
        odd[lines.rows_at(np.array(halves, np.int64))] = True
    return np.flatnonzero(odd)


def _invalid(lines: LineBuffer) -> list[int]:
    """The lines go to orjson in an array that is never closed, so that it builds no objects."""
    rows, start = set[int](), 0
    while start < len(lines):
        some = lines.slice(start, min(start + _LINES_IN_TRIAL, len(lines)))
        try:
            orjson.loads(b"[[" + some.data.replace(b"\n", b"],\n["))
        except orjson.JSONDecodeError as error:
            start += min(error.lineno, len(some))
            rows.add(start - 1)
            if error.lineno <= len(
                some
            ):  # A bracket that is left open shows only in the next line.
                rows.add(max(start - 2, 0))
    return sorted(rows)


def _read_valid(lines: LineBuffer, wanted: Wanted, broken: dict[int, str]) -> Columns:
    types: dict[str, Any] = {
        name: pl.Float64 if length is None else pl.List(pl.Float64)
        for name, length in wanted.numbers.items()
    }
    found = _read_with_series(lines, types | dict.fromkeys(wanted.texts, pl.String))
    numbers = as_matrix(found, wanted, len(lines))
    columns = Columns(numbers, {name: found[name] for name in wanted.texts}, broken)

    def spelled(lines: LineBuffer, names: list[str]) -> dict[str, Floats]:
        texts = _read_fields(lines, dict.fromkeys(names, pl.String))
        return {name: read_numbers(text, wanted.numbers[name]) for name, text in texts.items()}

    fill_gaps(columns, wanted.spans(), lines, spelled)
    return columns


def _read_with_series(lines: LineBuffer, types: Mapping[str, Any]) -> dict[str, pl.Series]:
    """Telegraf's samples do not spell out their series."""
    if SERIES not in types:
        return _read_fields(lines, types)
    found = _read_fields(lines, dict.fromkeys(["name", "tags"], pl.String) | dict(types))
    spelled = telegraf_series(*(found[name].cast(pl.String) for name in ("name", "tags")))
    return found | {SERIES: found[SERIES].cast(pl.String).fill_null(spelled)}


def _read_fields(lines: LineBuffer, types: Mapping[str, Any]) -> dict[str, pl.Series]:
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
