"""Cut a log's lines into records by their content alone, never by when they arrive.

A line is a record as soon as it has come, so a crash is judged at once. Only the lines of a stack
trace after its first wait: they are one record, which ends at the next line of another kind.
"""

from collections.abc import Iterable, Iterator
from enum import IntEnum

import numpy as np
import polars as pl

from stream_cluster.common.arrays import Flags, Ints
from stream_cluster.formats.lines import NO_LINES, Headings, LineBuffer, LineRecords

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

MAX_JOINED_BYTES = 256 * 1024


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


def cut_records(empty: LineRecords, batches: Iterable[LineBuffer]) -> Iterator[LineRecords]:
    """A batch of records in the format of `empty` for each batch of lines."""
    held, heading, before = NO_LINES, None, None
    for arrived in batches:
        if not len(arrived):
            yield empty.with_lines(NO_LINES)
            continue
        lines, kinds, lenders = classified(empty, held + arrived)
        if not len(lines):
            continue
        if not kinds.any():  # all are headings, as they mostly are
            yield empty.with_lines(lines)
            held, before = NO_LINES, Kind.HEADING.value
            heading = lenders.slice(len(lines) - 1, len(lines)).data[:-1] if lenders else None
            continue
        is_heading = kinds == Kind.HEADING
        starts, is_open = _starts(kinds == Kind.TRACE, lines.sizes, before)
        edges = np.flatnonzero(starts if is_open else np.append(starts, True))
        headings = _headings(lenders, is_heading, heading, edges[:-1]) if lenders else None
        yield empty.with_lines(LineBuffer(lines.data, lines.edges[edges]), headings)
        held = lines.slice(edges[-1], len(lines))
        if lenders and is_heading.any():
            [heading] = lenders.pick(np.flatnonzero(is_heading)[-1:])
        if before is not None or (kinds != Kind.TRACE).any():
            before = kinds[-1]
    if len(held):
        yield empty.with_lines(held.as_one(), np.array([heading], object))


def classified(empty: LineRecords, lines: LineBuffer) -> tuple[LineBuffer, Ints, LineBuffer | None]:
    """The lines that are not blank, and what `LineRecords.kinds` says of them."""
    kinds, lenders = empty.kinds(lines)
    if not (is_blank := kinds == Kind.BLANK.value).any():
        return lines, kinds, lenders
    return lines.without(is_blank), kinds[~is_blank], lenders and lenders.without(is_blank)


def _starts(is_trace: Flags, sizes: Ints, before: int | None) -> tuple[Flags, bool]:
    """The lines that start a record, and whether the last record may go on.

    `before` is the kind of the line above. It is None while every line so far has looked like a
    trace's, as those of an indented file do, and such lines are not joined.
    """
    has_begun = np.logical_or.accumulate(~is_trace) | (before is not None)
    waits = is_trace & has_begun & np.append(before == Kind.TRACE, is_trace[:-1])
    starts, joined = np.ones(len(is_trace), bool), 0
    for row in np.flatnonzero(waits).tolist():
        starts[row] = not (row and waits[row - 1]) or joined > MAX_JOINED_BYTES
        joined = sizes[row] if starts[row] else joined + sizes[row]
    return starts, bool(waits[-1])


def _headings(
    lines: LineBuffer, is_heading: Flags, earlier: bytes | None, rows: Ints
) -> Headings | None:
    """For each of these rows that is no heading itself, the last heading above it."""
    if earlier is None and not is_heading.any():
        return None
    above = np.maximum.accumulate(np.where(is_heading, np.arange(len(lines)), -1))[rows]
    is_headed = above != rows
    needed, which = np.unique(np.append(-1, above[is_headed]), return_inverse=True)
    headings = np.full(len(rows), None, object)
    headings[is_headed] = np.array([earlier, *lines.pick(needed[1:])], object)[which[1:]]
    return headings
