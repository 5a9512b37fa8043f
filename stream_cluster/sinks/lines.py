"""Batches of output lines, which can spell themselves as JSON Lines or as CSV."""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import orjson
import polars as pl

_FORMULA_START = r"^(\s*[=+\-@]|[\t\r])"
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_LEVELS_KEPT = 100  # of a record too deep for orjson; few readers of JSON take many more


class Lines(Protocol):
    def encode(self, *, csv: bool, first: bool) -> bytes:
        """Whole lines. If `first`, nothing precedes them, so a header is due."""


@dataclass(frozen=True)
class Table:
    """Lines held in columns. Each cell of `json_texts` is JSON already, and is spliced in.

    `sparse` holds lists of text. It comes last, and a JSON line leaves it out where it is null.
    """

    columns: pl.DataFrame
    json_texts: pl.DataFrame
    sparse: pl.Series | None = None

    def encode(self, *, csv: bool, first: bool) -> bytes:
        sparse = [] if self.sparse is None else [_json_lists(self.sparse)]
        if csv:
            own = (_json_lists(one) if one.dtype == pl.List else one for one in self.columns)
            cells = [*own, *map(_plain_text, self.json_texts), *sparse]
            return _csv(cells, header=first)
        spliced = [column for column in (*self.json_texts, *sparse) if column.count()]
        if not spliced:
            buffer = io.BytesIO()
            self.columns.write_ndjson(buffer)
            return buffer.getvalue()
        parts = [pl.struct(pl.all()).struct.json_encode().str.strip_suffix("}")]
        parts += [f",{to_json(column.name).decode()}:" + pl.lit(column) for column in spliced]
        return _joined(self.columns.select(pl.concat_str([*parts, pl.lit("}")], ignore_nulls=True)))


class Objects(NamedTuple):
    """A few lines, all with the same names. In CSV a nested value is a cell of JSON."""

    rows: Sequence[dict[str, Any]]

    def encode(self, *, csv: bool, first: bool) -> bytes:
        if not csv:
            return b"".join(to_json(row) + b"\n" for row in self.rows)
        columns = (
            pl.Series(name, [to_json(row.get(name)).decode() for row in self.rows])
            for name in self.rows[0]
        )
        return _csv([_plain_text(column) for column in columns], header=first)


class Text(NamedTuple):
    """Finished lines, under a header line."""

    header: str
    lines: pl.Series

    def encode(self, *, csv: bool, first: bool) -> bytes:
        header = f"{self.header}\n".encode() if first else b""
        return header + _joined(self.lines.to_frame())


class Keyed(NamedTuple):
    """Lines with a message key for each, which only a topic asks for."""

    lines: Lines
    keys: Callable[[], list[bytes | None]]

    def encode(self, *, csv: bool, first: bool) -> bytes:
        return self.lines.encode(csv=csv, first=first)


def to_json(value: object) -> bytes:
    """Never fails on a user's record: what JSON libraries cannot take is made tame first."""
    try:
        return orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY)
    except orjson.JSONEncodeError:
        return orjson.dumps(_tamed(value, _LEVELS_KEPT), str, orjson.OPT_SERIALIZE_NUMPY)


def _tamed(value: object, levels: int) -> object:
    if isinstance(value, dict | list | tuple) and not levels:
        return "(nested too deeply)"
    if isinstance(value, dict):
        return {_tamed(str(name), 0): _tamed(item, levels - 1) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_tamed(item, levels - 1) for item in value]
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    return orjson.Fragment(str(value)) if type(value) is int else value


def _json_lists(lists: pl.Series) -> pl.Series:
    """Each list as JSON. A null stays null."""
    if not lists.count():
        return pl.repeat(None, len(lists), dtype=pl.String, eager=True).alias(lists.name)
    wrapped = pl.struct(_=pl.first()).struct.json_encode()
    text = wrapped.str.strip_prefix('{"_":').str.strip_suffix("}")
    cells = lists.to_frame().select(pl.when(pl.first().is_not_null()).then(text))
    return cells.to_series().alias(lists.name)


def _joined(lines: pl.DataFrame) -> bytes:
    buffer = io.BytesIO()
    lines.write_csv(buffer, include_header=False, quote_style="never")
    return buffer.getvalue()


def _plain_text(json_texts: pl.Series) -> pl.Series:
    """JSON strings lose their quotes and escapes, and null becomes an empty cell."""
    cell = pl.first()
    strings = pl.when(cell.str.starts_with('"')).then(cell).str.json_decode(pl.String)
    plain = pl.coalesce(strings, pl.when(cell != "null").then(cell))
    return json_texts.to_frame().select(plain).to_series().alias(json_texts.name)


def _csv(columns: list[pl.Series], *, header: bool) -> bytes:
    names = _defused(pl.Series([column.name for column in columns]))
    cells = [_defused(column) if column.dtype == pl.String else column for column in columns]
    buffer = io.BytesIO()
    pl.DataFrame(dict(zip(names, cells, strict=True))).write_csv(buffer, include_header=header)
    return buffer.getvalue()


def _defused(texts: pl.Series) -> pl.Series:
    """An apostrophe in front keeps a spreadsheet from running a text as a formula."""
    cell = pl.first()
    formula = cell.str.contains(_FORMULA_START) & ~cell.str.contains(_NUMBER)
    return texts.to_frame().select(pl.when(formula).then("'" + cell).otherwise(cell)).to_series()
