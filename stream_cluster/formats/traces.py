"""Cut a log's lines into records by their content alone, never by when they arrive.

A line is a record as soon as it has come, so a crash is judged at once. Only the lines of a stack
trace after its first wait: they are one record, which ends at the next line of another kind.
"""

from abc import abstractmethod
from collections.abc import Generator, Iterable, Iterator, Sequence
from enum import IntEnum
from itertools import chain
from typing import Self

import numpy as np
import polars as pl
from crc32c import crc32c

from stream_cluster.common.arrays import Flags, Ints
from stream_cluster.formats.json_values import json_record
from stream_cluster.formats.lines import NO_LINES, LineBuffer, LineRecords

_NAME = "[A-Za-z_$][A-Za-z0-9_$]*"
_TRACE = (
    r"^(?:[ \t]|Caused by: |Traceback \(most recent call last\)|During handling of the above"
    r"|The above exception was|goroutine [0-9]+ \[|created by |[Ss]tack ?(?:back)?trace:|#[0-9]+ "
    rf"|--- End of |[\]}})][,;]?$|(?:{_NAME}\.)+{_NAME}(?:Exception|Error|Throwable)(?:: |$)"
    r"|[a-z][a-z0-9_./-]*\.[^ ]+\(.*\)$)"
)
_EXCEPTION = (
    rf"^(?:(?:{_NAME}\.)+{_NAME}|[A-Z][a-z]+[A-Z][A-Za-z]+|[A-Za-z]*(?:Error|Exception))(?:: |$)"
)

_MAX_JOINED_BYTES = 256 * 1024
_HEADING_LETTERS = 1000  # enough for the fields in front of a message


class Kind(IntEnum):
    HEADING = 0  # has the log's own fields, such as a time
    OPENING = 1  # has none, but is surely no part of a trace, as a line with a level is
    PLAIN = 2
    TRACE = 3
    EXCEPTION = 4  # a name such as KeyError, which ends a Python trace or starts another language's
    BLANK = 5  # inside its wrapping


def line_kinds(lines: pl.Series, heading: str, opening: str | None) -> Ints:
    patterns = {
        Kind.HEADING: heading,
        Kind.OPENING: opening,
        Kind.TRACE: _TRACE,
        Kind.EXCEPTION: _EXCEPTION,
    }
    kinds, rows = np.full(len(lines), Kind.PLAIN.value), np.arange(len(lines))
    for kind, pattern in patterns.items():
        if pattern and len(rows) and (found := lines.str.contains(pattern)).any():
            is_found = found.to_numpy()
            kinds[rows[is_found]] = kind
            lines, rows = lines.filter(~found), rows[~is_found]
    return kinds


class TracedRecords(LineRecords):
    """Records of a log that may hold stack traces, and other lines without its fields."""

    # For each record that lacks the log's fields, the last line above it that has them.
    headings: pl.Series | None = None

    @abstractmethod
    def kinds(self, lines: LineBuffer) -> tuple[Ints, pl.Series | None]:
        """Each line's `Kind`, and the lines' text if others can take their fields from it."""

    def with_lines(self, lines: LineBuffer, headings: pl.Series | None = None) -> Self:
        other = super().with_lines(lines)
        other.headings = headings
        return other

    def taken(self, rows: Sequence[int]) -> Self:
        headings = None if self.headings is None else self.headings.gather(list(rows))
        return self.with_lines(LineBuffer.of(self.lines.pick(rows)), headings)

    def headed_as_json(self) -> dict[int, bytes]:
        """The rows that need their headings, in a form that stands alone."""
        rows = [] if self.headings is None else self.headings.is_not_null().arg_true().to_list()
        records = zip(rows, self.parsed(rows) if rows else [], strict=True)
        return {row: json_record(record) for row, record in records if record}

    def _narrow(self, start: int, stop: int) -> None:
        super()._narrow(start, stop)
        if self.headings is not None:
            self.headings = self.headings[start:stop]

    def digest(self, before: int) -> int:
        return crc32c(self.lines.first_lines.data, before)

    def cut(self, batches: Iterable[LineBuffer], whole_entries: int) -> Iterator[Self]:
        batches = iter(batches)
        if whole_entries > 1:
            # The last of them is cut anew, since its trace may not have been read.
            rest = yield from self._entries(batches, whole_entries - 1)
            batches = chain([rest], batches)
        held, heading, before = NO_LINES, None, None
        for arrived in batches:
            if not len(arrived):
                yield self.with_lines(NO_LINES)
                continue
            lines, kinds, text = self._classified(held + arrived)
            if not len(lines):
                continue
            starts, is_open = _starts(kinds == Kind.TRACE, lines.sizes, before)
            edges = np.flatnonzero(starts if is_open else np.append(starts, True))
            headings = None
            if text is not None:
                headings, heading = _headings(text, kinds == Kind.HEADING, heading, edges[:-1])
            yield self.with_lines(LineBuffer(lines.data, lines.edges[edges]), headings)
            held = lines.slice(edges[-1], len(lines))
            if before is not None or (kinds != Kind.TRACE).any():
                before = kinds[-1]
        if len(held):
            yield self.with_lines(held.as_one(), pl.Series([heading], dtype=pl.String))

    def _classified(self, lines: LineBuffer) -> tuple[LineBuffer, Ints, pl.Series | None]:
        kinds, text = self.kinds(lines)
        if not (is_blank := kinds == Kind.BLANK).any():
            return lines, kinds, text
        return (
            lines.without(is_blank),
            kinds[~is_blank],
            text if text is None else text.filter(~is_blank),
        )

    def _entries(
        self, batches: Iterator[LineBuffer], count: int
    ) -> Generator[Self, None, LineBuffer]:
        """`count` records that each have their trace joined on. Returns the lines left over."""
        held = NO_LINES
        for arrived in batches:
            lines, edges = held, [0]
            if len(arrived):
                lines, kinds, _ = self._classified(held + arrived)
                edges = _entry_starts(kinds, lines.sizes)[: count + 1] or edges
            yield self.with_lines(LineBuffer(lines.data, lines.edges[edges]))
            held, count = lines.slice(edges[-1], len(lines)), count - len(edges) + 1
            if not count:
                return held
        if len(held):
            yield self.with_lines(held.as_one())
        return NO_LINES


def _starts(is_trace: Flags, sizes: Ints, before: int | None) -> tuple[Flags, bool]:
    """The lines that start a record, and whether the last record may go on.

    `before` is the kind of the line above. It is None while every line so far has looked like a
    trace's, as those of an indented file do, and such lines are not joined.
    """
    has_begun = np.logical_or.accumulate(~is_trace) | (before is not None)
    waits = is_trace & has_begun & np.append(before == Kind.TRACE, is_trace[:-1])
    starts, joined = np.ones(len(is_trace), bool), 0
    for row in np.flatnonzero(waits).tolist():
        starts[row] = not (row and waits[row - 1]) or joined > _MAX_JOINED_BYTES
        joined = sizes[row] if starts[row] else joined + sizes[row]
    return starts, bool(waits[-1])


def _headings(
    text: pl.Series, is_heading: Flags, earlier: str | None, rows: Ints
) -> tuple[pl.Series | None, str | None]:
    """The heading above each of these rows that is none itself, and the last heading so far."""
    if is_heading.all():
        return None, text[-1][:_HEADING_LETTERS]
    if earlier is None and not is_heading.any():
        return None, None
    own = text.filter(is_heading).str.head(_HEADING_LETTERS)
    known = pl.concat([pl.Series(own.name, [earlier], pl.String), own])
    above = known.gather(np.cumsum(is_heading)[rows])
    return above.scatter(np.flatnonzero(is_heading[rows]), None), known[-1]


def _entry_starts(kinds: Ints, sizes: Ints) -> list[int]:
    """The rows that start a record where a trace belongs to the line above it."""
    starts, first, last, is_traced, joined = [], Kind.TRACE.value, Kind.TRACE.value, False, 0
    for row, (kind, size) in enumerate(zip(kinds.tolist(), sizes.tolist(), strict=True)):
        if kind <= Kind.OPENING or first == Kind.TRACE or joined > _MAX_JOINED_BYTES:
            is_traced = False
        elif first <= Kind.OPENING:
            is_traced = is_traced or kind != Kind.PLAIN
        else:
            is_traced = kind == Kind.TRACE or (kind == Kind.EXCEPTION and last == Kind.TRACE)
        if not is_traced:
            starts.append(row)
            first, joined = kind, 0
        last, joined = kind, joined + size
    return starts
