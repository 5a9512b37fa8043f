"""logfmt: lines of key=value, with quotes around a value that holds spaces."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import polars as pl

from stream_cluster.formats.base import Head, TextFormat
from stream_cluster.formats.lines import LineBuffer
from stream_cluster.formats.log_records import QUOTED, LogParser, LogRecords, without
from stream_cluster.formats.names import MESSAGE_NAME
from stream_cluster.formats.numerals import read_numbers
from stream_cluster.formats.records import NO_NUMBERS, absent_texts, number_table

_KEY = r'[^ \t="]+'
_VALUE = rf'(?:"{QUOTED}"|[^ \t"][^ \t]*)?'
_ITEM = f"{_KEY}(?:={_VALUE})?"
_LINE = rf"^[ \t]*(?:{_KEY}[ \t]+)*{_KEY}={_VALUE}(?:[ \t]+{_ITEM})*[ \t]*$"
_PLAIN_PAIR = f"[A-Za-z_@][A-Za-z0-9_.@/-]*={_VALUE}"
_NO_NUMERAL = rf'{_KEY}(?:=(?:""|"(?:[^-0-9"\\]|\\.){QUOTED}"|[^-0-9 \t"][^ \t]*)?)?'
_FEW_KEYS = 50


@dataclass(frozen=True)
class _Parser(LogParser):
    misfit = "not a line of key=value pairs, or a quote is not closed"

    def fields(
        self, lines: pl.Series, wanted: Collection[str]
    ) -> tuple[dict[str, pl.Series], pl.Series]:
        fields = {}
        keys = "|".join(map(pl.escape_regex, wanted)) if len(wanted) <= _FEW_KEYS else _KEY
        pairs = _pairs(lines, keys).filter(pl.col("key").is_in(list(wanted)))
        for (key,), found in pairs.group_by("key"):
            if found["row"].diff().eq(0).any():
                found = found.filter(pl.col("row").is_last_distinct())
            fields[str(key)] = absent_texts(len(lines)).scatter(found["row"], _text(found["value"]))
        fits = lines.str.contains(_LINE)
        if not fits.all() and (name := next(filter(MESSAGE_NAME.search, wanted), None)):
            # Any other line, such as a panic, is all message.
            fields = {key: values.set(~fits, None) for key, values in fields.items()}
            fields[name] = fields.get(name, absent_texts(len(lines))).zip_with(fits, lines)
            fits = lines != ""
        return fields, fits

    def other_numbers(self, lines: LineBuffer, known: Collection[str]) -> pl.DataFrame:
        text = lines.first_lines.text()
        # Matching a line is much quicker than taking it apart.
        keys = [f"{pl.escape_regex(key)}={_VALUE}" for key in sorted(known)[:_FEW_KEYS]]
        is_plain = text.str.contains(
            rf"^[ \t]*(?:(?:{'|'.join([*keys, _NO_NUMERAL])})(?:[ \t]+|$))*$"
        )
        if not len(rows := (~is_plain).arg_true()):
            return NO_NUMBERS
        pairs = _pairs(text.gather(rows), _KEY).filter(
            ~pl.col("key").is_in(list(known)), pl.col("value").str.contains('^"?[-0-9]')
        )
        values = read_numbers(_text(pairs["value"]))[:, 0]
        return number_table(rows.gather(pairs["row"]), pairs["key"], values)

    def records(self, lines: pl.Series) -> list[dict[str, Any] | None]:
        records: list[Any] = [{} if fits else None for fits in lines.str.contains(_LINE)]
        pairs = _pairs(lines, _KEY)
        for row, key, value in zip(pairs["row"], pairs["key"], _text(pairs["value"]), strict=True):
            if records[row] is not None:
                records[row][key] = value
        return records


def _pairs(lines: pl.Series, keys: str) -> pl.DataFrame:
    """The pairs whose keys match. Other quoted values are matched too, so as to pass over them."""
    found = lines.str.extract_all(rf'(?:^|[ \t])(?:{keys})={_VALUE}|="{QUOTED}"')
    items = found.to_frame("item").with_row_index("row").explode("item").drop_nulls()
    split = pl.col("item").str.strip_chars_start(" \t").str.splitn("=", 2)
    pairs = items.with_columns(split.struct.rename_fields(["key", "value"])).unnest("item")
    return pairs.filter(pl.col("key") != "")


def _text(values: pl.Series) -> pl.Series:
    quoted = values.str.starts_with('"')
    if quoted.any():
        text = values.zip_with(~quoted, values.str.strip_prefix('"').str.strip_suffix('"'))
        rows = (quoted & values.str.contains("\\", literal=True)).arg_true()
        escaped = values.gather(rows).str.json_path_match("$").fill_null(text.gather(rows))
        values = text.scatter(rows, escaped)
    return without(values, "")


def _fits(head: Head) -> bool:
    least = "+" if len(head.lines) < 3 else "*"  # one pair alone may be a table's sep=;
    return head.mostly(f"^{_PLAIN_PAIR}(?: +{_PLAIN_PAIR}){least}(?: +{_KEY})?$")


FORMAT = TextFormat(_fits, lambda reading: LogRecords(_Parser()))
