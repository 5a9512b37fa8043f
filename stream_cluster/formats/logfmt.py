"""logfmt: lines of key=value, with quotes around a value that holds spaces."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import polars as pl

from stream_cluster.formats.base import Head, TextFormat
from stream_cluster.formats.log_records import QUOTED, LogParser, LogRecords
from stream_cluster.formats.names import match_names
from stream_cluster.formats.records import absent_texts

_KEY = r'[^ \t="]+'
_VALUE = rf'(?:"{QUOTED}"|[^ \t"][^ \t]*)?'
_ITEM = f"{_KEY}(?:={_VALUE})?"
_LINE = rf"^[ \t]*(?:{_KEY}[ \t]+)*{_KEY}={_VALUE}(?:[ \t]+{_ITEM})*[ \t]*$"
_PLAIN_PAIR = f"[A-Za-z_@][A-Za-z0-9_.@/-]*={_VALUE}"


@dataclass(frozen=True)
class _Parser(LogParser):
    misfit = "not a line of key=value pairs, or a quote is not closed"

    def fields(
        self, lines: pl.Series, wanted: Collection[str]
    ) -> tuple[dict[str, pl.Series], pl.Series]:
        pairs, fields = _pairs(lines), {}
        keys = pairs["key"].unique().sort().to_list()
        chosen = [keys[at] for at in match_names(list(wanted), keys).values()]
        for (key,), found in pairs.filter(pl.col("key").is_in(chosen)).group_by("key"):
            found = found.filter(pl.col("row").is_last_distinct())
            fields[str(key)] = absent_texts(len(lines)).scatter(found["row"], _text(found["value"]))
        return fields, lines.str.contains(_LINE)

    def records(self, lines: pl.Series) -> list[dict[str, Any] | None]:
        records: list[Any] = [{} if fits else None for fits in lines.str.contains(_LINE)]
        pairs = _pairs(lines)
        for row, key, value in zip(pairs["row"], pairs["key"], _text(pairs["value"]), strict=True):
            if records[row] is not None:
                records[row][key] = value
        return records


def _pairs(lines: pl.Series) -> pl.DataFrame:
    items = lines.str.extract_all(_ITEM).to_frame("item").with_row_index("row").explode("item")
    split = pl.col("item").str.splitn("=", 2).struct.rename_fields(["key", "value"])
    return items.drop_nulls().with_columns(split).unnest("item")


def _text(values: pl.Series) -> pl.Series:
    """A key on its own is true, and one with nothing after its sign has no value."""
    values = values.fill_null("true")
    quoted = values.str.starts_with('"')
    if quoted.any():
        text = values.zip_with(~quoted, values.str.strip_prefix('"').str.strip_suffix('"'))
        rows = (quoted & values.str.contains("\\", literal=True)).arg_true()
        escaped = values.gather(rows).str.json_path_match("$").fill_null(text.gather(rows))
        values = text.scatter(rows, escaped)
    return values.replace("", None)


def _fits(head: Head) -> bool:
    least = "+" if len(head.lines) < 3 else "*"  # one pair alone may be a table's sep=;
    return head.mostly(f"^{_PLAIN_PAIR}(?: +{_PLAIN_PAIR}){least}(?: +{_KEY})?$")


FORMAT = TextFormat(_fits, lambda reading: LogRecords(_Parser()))
