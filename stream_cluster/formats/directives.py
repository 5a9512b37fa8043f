"""Zeek and W3C logs, whose columns are named by a directive such as `#Fields: date time`."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from stream_cluster.errors import UsageError
from stream_cluster.formats.base import Batches, Head, Known, TextFormat, TooEarlyError
from stream_cluster.formats.framing import filled_lines
from stream_cluster.formats.log_records import LogParser, LogRecords, without
from stream_cluster.formats.names import distinct_names, match_names
from stream_cluster.formats.records import MAX_FIELDS
from stream_cluster.options.reading import Reading

# Zeek's own separator follows the word.
_FIELDS = re.compile(rb"#fields([^:\w]).+|#Fields: *\S.*")
_W3C_CELL = r'"(?:[^"]|"")*"|[^ \t]+'


@dataclass(frozen=True)
class _Parser(LogParser):
    header: tuple[str, ...] = ()
    separator: str | None = None  # None in W3C, where any blanks separate and quotes protect

    @classmethod
    def of(cls, directive: str) -> "_Parser":
        if directive.startswith("#Fields:"):
            names, separator = directive[8:].split(), None
        else:
            names, separator = directive[8:].split(directive[7]), directive[7]
        if len(names) > MAX_FIELDS:
            raise UsageError(f"{len(names):,} fields are past the limit of {MAX_FIELDS:,}")
        return cls(distinct_names(names, len(names)), separator)

    @property
    def misfit(self) -> str:  # type: ignore[override]
        return f"not a row of the {len(self.header)} cells that the fields line names"

    def fields(
        self, lines: pl.Series, wanted: Collection[str]
    ) -> tuple[dict[str, pl.Series], pl.Series]:
        cells = (
            lines.str.split(self.separator) if self.separator else lines.str.extract_all(_W3C_CELL)
        )
        fields = {}
        for at in match_names(list(wanted), self.header).values():
            text = cells.list.get(at, null_on_oob=True)
            if not self.separator and (quoted := text.str.starts_with('"')).any():
                bare = text.str.strip_prefix('"').str.strip_suffix('"').str.replace_all('""', '"')
                text = bare.zip_with(quoted.fill_null(False), text)
            fields[self.header[at]] = without(text, "-", "(empty)", "")
        return fields, (cells.list.len() == len(self.header)) & ~lines.str.starts_with("#")


def _records(reading: Reading) -> LogRecords:
    return LogRecords(_Parser.of(reading.records or ""))


def _read(blocks: Iterator[bytes], reading: Reading, known: Known) -> Batches:
    """Directives are no records. A server that restarts may name other fields from there on."""
    empty = _records(reading)
    for lines in filled_lines(blocks):
        rows = np.flatnonzero(lines.codes[lines.edges[:-1]] == ord("#")).tolist()
        start = 0
        for row, directive in zip([*rows, len(lines)], [*lines.pick(rows), b""], strict=True):
            if row > start:
                yield empty.with_lines(lines.slice(start, row))
            if _FIELDS.fullmatch(directive):
                empty = LogRecords(_Parser.of(directive.decode(errors="replace")))
            start = row + 1
        if not len(lines):
            yield None


def _fields_line(head: Head) -> str:
    for line in head.lines:
        if _FIELDS.fullmatch(line):
            return line.decode(errors="replace")
    if not head.is_full:
        raise TooEarlyError
    raise UsageError("there is no #fields line to name the columns; try --format csv")


def _format(directive: bytes) -> TextFormat:
    def fits(head: Head) -> bool:
        top = next((at for at, line in enumerate(head.lines) if line[:1] != b"#"), None)
        return any(re.match(directive, line) for line in head.lines[:top])

    return TextFormat(fits, _records, _read, _fields_line)


ZEEK = _format(rb"#fields[\t,|;]")
W3C = _format(rb"#Fields:[^,]*$")
