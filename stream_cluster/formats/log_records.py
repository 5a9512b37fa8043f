"""Records that are lines of a log, which polars cuts into columns of text."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from stream_cluster.common.arrays import Ints
from stream_cluster.formats.lines import LineBuffer, LineRecords
from stream_cluster.formats.names import match_names
from stream_cluster.formats.records import Columns, Wanted
from stream_cluster.formats.stamps import LEADING_TIME
from stream_cluster.formats.tables import columns_of
from stream_cluster.formats.traces import line_kinds

# Text in double quotes, within which a backslash escapes.
QUOTED = r'[^"\\]*(?:\\.[^"\\]*)*'


class LogParser(ABC):
    misfit: str  # why a line that does not fit is rejected
    header: tuple[str, ...] = ()
    opening: str | None = None  # a pattern for lines that start a record, if traces may follow one

    @abstractmethod
    def fields(
        self, lines: pl.Series, wanted: Collection[str]
    ) -> tuple[dict[str, pl.Series], pl.Series]:
        """At least the wanted fields that there are, as text, and whether each line fits."""

    def records(self, lines: pl.Series) -> list[dict[str, Any] | None]:
        """Each line's fields, without the absent ones; None for a line that does not fit."""
        fields, fits = self.fields(lines, self.header)
        rows = zip(*(column.to_list() for column in fields.values()), strict=True)
        return [
            {name: cell for name, cell in zip(fields, row, strict=True) if cell is not None}
            if fit
            else None
            for row, fit in zip(rows, fits, strict=True)
        ]


@dataclass(frozen=True)
class RegexParser(LogParser):
    """The named groups are the fields. Polars' expressions take linear time on any line."""

    pattern: str
    misfit: str
    opening: str | None = None

    def fields(
        self, lines: pl.Series, wanted: Collection[str]
    ) -> tuple[dict[str, pl.Series], pl.Series]:
        groups = lines.str.extract_groups(self.pattern).struct.unnest()
        fields = {group.name: group for group in groups if not group.name.isdecimal()}
        # A line fits if any group took part, and it may if none did.
        fits = groups.to_series().is_not_null()
        if not fits.all():
            fits = lines.str.contains(self.pattern)
        return self._tidied({name: without(text, "") for name, text in fields.items()}), fits

    def _tidied(self, fields: dict[str, pl.Series]) -> dict[str, pl.Series]:
        return fields


class LogRecords(LineRecords):
    """A record's first line gives its fields. Any further lines, a stack trace, join `message`."""

    parser: LogParser
    is_all_text = True

    def __init__(self, parser: LogParser) -> None:
        super().__init__(LineBuffer(b""))
        self.parser, self.header = parser, parser.header
        self.joins_lines = parser.opening is not None

    def kinds(self, lines: LineBuffer) -> Ints:
        return line_kinds(lines.text(), self.parser.opening or LEADING_TIME)

    def parsed(self, rows: Sequence[int]) -> list[dict[str, Any] | None]:
        lines, broken = LineBuffer.of(self.lines.pick(rows)).readable()
        records = self.parser.records(lines.first_lines.text())
        for row, trace in _traces(lines).items():
            if (record := records[row]) and "message" in record:
                record["message"] += trace
        return [None if row in broken else record for row, record in enumerate(records)]

    def _columns(self, wanted: Wanted) -> Columns:
        lines, broken = self.lines.readable()
        names = [*wanted.numbers, *wanted.texts]
        fields, fits = self.parser.fields(lines.first_lines.text(), names)
        if "message" in fields and match_names(names, ["message"]) and (traces := _traces(lines)):
            longer = fields["message"].gather(list(traces)) + pl.Series(list(traces.values()))
            fields["message"] = fields["message"].scatter(list(traces), longer)
        misfits = dict.fromkeys((~fits).arg_true().to_list(), self.parser.misfit)
        return columns_of(fields, wanted, len(lines))._replace(broken=misfits | broken)


def _traces(lines: LineBuffer) -> dict[int, str]:
    """What follows the first line, for the records that have more."""
    rows = np.flatnonzero(lines.first_lines.sizes != lines.sizes)
    records = zip(rows.tolist(), lines.pick(rows), strict=True)
    return {row: record[record.index(b"\n") :].decode() for row, record in records}


def without(text: pl.Series, *placeholders: str) -> pl.Series:
    """With null for each of these ways to write that there is no value."""
    for placeholder in placeholders:
        if (absent := text == placeholder).any():
            text = text.set(absent.fill_null(False), None)
    return text
