"""Batches of output lines, which can spell themselves as JSON Lines or as CSV."""

import io
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import orjson
import polars as pl

_FORMULA_START = r"^(\s*[=+\-@]|[\t\r])"
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"


class Lines(Protocol):
    def encode(self, *, csv: bool, first: bool) -> bytes:
        """Whole lines. If `first`, nothing precedes them, so a header is due."""


class Table(NamedTuple):
    """Lines held in columns. Each cell of `json_texts` is JSON already, and is spliced in."""

    columns: pl.DataFrame
    json_texts: pl.DataFrame

    def encode(self, *, csv: bool, first: bool) -> bytes:
        if csv:
            cells = [*self.columns, *map(_plain_text, self.json_texts)]
            return _csv(cells, header=first)
        if not self.json_texts.width:
            buffer = io.BytesIO()
            self.columns.write_ndjson(buffer)
            return buffer.getvalue()
        parts = [pl.struct(pl.all()).struct.json_encode().str.strip_suffix("}")]
        for column in self.json_texts:
            parts += [pl.lit(f",{orjson.dumps(column.name).decode()}:"), pl.lit(column)]
        return _joined(self.columns.select(pl.concat_str([*parts, pl.lit("}")])))


class Objects(NamedTuple):
    """A few lines, all with the same names. In CSV a nested value is a cell of JSON."""

    rows: Sequence[dict[str, Any]]

    def encode(self, *, csv: bool, first: bool) -> bytes:
        if not csv:
            return b"".join(_json(row) + b"\n" for row in self.rows)
        columns = (
            pl.Series(name, [_json(row[name]).decode() for row in self.rows])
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


def _json(value: object) -> bytes:
    return orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY)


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
