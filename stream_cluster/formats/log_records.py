"""Records that are lines of a log, which polars cuts into columns of text."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import polars as pl
from crc32c import crc32c

from stream_cluster.common.arrays import Ints
from stream_cluster.formats.frames import columns_of
from stream_cluster.formats.lines import COLOUR, NO_LINES, LineBuffer, LineRecords
from stream_cluster.formats.names import match_names
from stream_cluster.formats.numerals import is_numeral
from stream_cluster.formats.records import Columns, Wanted
from stream_cluster.formats.stamps import LEADING_TIME
from stream_cluster.formats.traces import line_kinds

# Text in double quotes, within which a backslash escapes.
QUOTED = r'[^"\\]*(?:\\.[^"\\]*)*'
_HEADING_BYTES = 1000  # enough for the fields in front of a message


class LogParser(ABC):
    misfit: str  # why a line that does not fit is rejected
    header: tuple[str, ...] = ()
    chosen_names: tuple[str, ...] = ()  # of fields that the user made, which may hold anything
    lends_fields = True  # whether a line without them takes those of its heading
    # Patterns for the kinds of line, in a log that may hold stack traces.
    heading: str | None = None
    opening: str | None = None

    @abstractmethod
    def fields(
        self, lines: pl.Series, wanted: Collection[str]
    ) -> tuple[dict[str, pl.Series], pl.Series]:
        """At least the wanted fields that there are, as text, and whether each line fits."""

    def other_numbers(self, lines: LineBuffer, known: Collection[str]) -> pl.DataFrame | None:
        """As `Records` has it, if each line names its own fields."""
        return None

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


class LogRecords(LineRecords):
    """A record's first line gives its fields, and any further lines join its `message`.

    A record with a heading is all message. It has the heading's other fields, but for the numbers.
    """

    parser: LogParser
    is_all_text = True

    def __init__(self, parser: LogParser) -> None:
        super().__init__(NO_LINES)
        self.parser, self.header = parser, parser.header

    def kinds(self, lines: LineBuffer) -> tuple[Ints, LineBuffer | None]:
        if self.parser.heading is None:
            return super().kinds(lines)
        kinds = line_kinds(lines.text(), self.parser.heading, self.parser.opening)
        return kinds, lines if self.parser.lends_fields else None

    def digest(self, before: int) -> int:
        return crc32c(self.lines.first_lines.data, before)

    def parsed(self, rows: Sequence[int]) -> list[dict[str, Any] | None]:
        chosen = self.taken(rows)
        lines, broken = chosen.lines.readable()
        text, headed = chosen._with_headings(lines)
        records = self.parser.records(text)
        for row, message in headed.items():
            if record := records[row]:
                texts = {n: v for n, v in record.items() if n == "time" or not is_numeral(v)}
                records[row] = texts | {"message": message}
        for row, more in _further_lines(lines).items():
            if (record := records[row]) and "message" in record:
                record["message"] += more
        return [None if row in broken else record for row, record in enumerate(records)]

    def other_numbers(self, known: Collection[str]) -> pl.DataFrame:
        if len(self) and (named := self.parser.other_numbers(self.lines, known)) is not None:
            return named
        return self._numbers_among(self.header or self.parser.chosen_names, known)

    def _columns(self, wanted: Wanted) -> Columns:
        lines, broken = self.lines.readable()
        names = [*wanted.numbers, *wanted.texts]
        text, headed = self._with_headings(lines)
        fields, fits = self.parser.fields(text, names)
        if "message" in fields and match_names(names, ["message"]):
            message = fields["message"]
            if headed:
                message = message.scatter(list(headed), list(headed.values()))
            if more := _further_lines(lines):
                longer = message.gather(list(more)) + pl.Series(list(more.values()))
                message = message.scatter(list(more), longer)
            fields["message"] = message
        columns = columns_of(fields, wanted, len(lines))
        columns.numbers[list(headed)] = np.nan
        misfits = dict.fromkeys((~fits).arg_true().to_list(), self.parser.misfit)
        return columns._replace(broken=misfits | broken)

    def _with_headings(self, lines: LineBuffer) -> tuple[pl.Series, dict[int, str]]:
        """The lines to take fields from, and the own lines of the rows where that is a heading."""
        text = lines.first_lines.text()
        if not (headings := self.headed()):
            return text, {}
        # A line with a time of its own is no part of another's entry, though it may not fit.
        rows = np.array(list(headings))
        rows = rows[~text.gather(rows).str.contains(LEADING_TIME).to_numpy()].tolist()
        own = text.gather(rows).str.replace_all(COLOUR, "").to_list()
        lent = [headings[row][:_HEADING_BYTES].decode(errors="replace") for row in rows]
        return text.scatter(rows, pl.Series(lent, dtype=pl.String)), dict(
            zip(rows, own, strict=True)
        )


def _further_lines(lines: LineBuffer) -> dict[int, str]:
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
