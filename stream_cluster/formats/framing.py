"""Cut a stream of bytes into records. Where the blocks happen to end never shows in the result.

Each function takes blocks and gives a `LineBuffer` for each; an empty block means an idle source.
"""

import re
from collections.abc import Iterable, Iterator

import numpy as np

from stream_cluster.common.arrays import Flags, Ints
from stream_cluster.formats.lines import NEWLINE, SPACE, LineBuffer
from stream_cluster.formats.records import MAX_RECORD_BYTES
from stream_cluster.formats.streams import StoppedError

MAX_LINES_IN_ROW = 1000
_LINES_IN_BUFFER = 2**20


def split_lines(blocks: Iterable[bytes]) -> Iterator[LineBuffer]:
    """Whole lines without their CR; one that is too long keeps just enough to show that it is."""
    rest = b""
    try:
        for block in blocks:
            if cut := block.rfind(b"\n") + 1:
                yield from _tidy(b"".join((rest, memoryview(block)[:cut])))
                rest = block[cut:]
            elif block:
                rest = _shortened(rest + block, MAX_RECORD_BYTES + 2)
            else:
                yield LineBuffer(b"")
    except StoppedError:
        return
    if rest:
        yield from _tidy(rest + b"\n")


def filled_lines(blocks: Iterable[bytes]) -> Iterator[LineBuffer]:
    """The lines that are not blank."""
    return (lines.without(blank_rows(lines)) for lines in split_lines(blocks))


def _tidy(data: bytes) -> Iterator[LineBuffer]:
    data = data.replace(b"\r\n", b"\n") if b"\r" in data else data
    newlines = np.frombuffer(data, np.uint8) == NEWLINE
    if np.count_nonzero(newlines) > _LINES_IN_BUFFER:
        # An index of so many short lines would be far larger than they are.
        middle = data.rfind(b"\n", 0, len(data) // 2) + 1 or data.index(b"\n") + 1
        yield from _tidy(data[:middle])
        yield from _tidy(data[middle:])
        return
    lines = LineBuffer(data, np.append(0, np.flatnonzero(newlines) + 1))
    del newlines
    long = np.flatnonzero(lines.sizes > MAX_RECORD_BYTES + 1).tolist()
    yield lines.edited(
        {row: _shortened(lines.pick([row])[0], MAX_RECORD_BYTES + 1) for row in long}
    )


def _shortened(line: bytes, size: int) -> bytes:
    return line.lstrip(SPACE)[:size] if len(line) > size else line


def blank_rows(lines: LineBuffer, filling: bytes = SPACE) -> Flags:
    """The lines that hold nothing but these bytes."""
    is_filling = np.zeros(256, bool)
    is_filling[list(filling)] = True
    codes, starts = lines.codes, lines.edges[:-1]
    blank: Flags = lines.sizes == 0
    rows = np.flatnonzero(is_filling[codes[starts]])
    rows = rows[is_filling[codes[starts[rows] + 1]] | (codes[starts[rows] + 1] == NEWLINE)]
    blank[rows] = [not line.strip(filling) for line in lines.pick(rows)]
    return blank


def join_quoted(batches: Iterable[LineBuffer], separator: str, width: int) -> Iterator[LineBuffer]:
    """Join the lines of a CSV row that has newlines inside quotes.

    A quote that does not lead to a well-formed row spoils its own line only.
    """
    mark = re.escape(separator.encode())
    inside = rb'[^"]*+(?:""[^"]*+)*+'
    cell = rb'(?: *"%s"|(?! *")[^%s\n]*+)' % (inside, mark)
    whole = re.compile(rb"(?:%s%s){0,%d}+%s%s*\n" % (cell, mark, width - 1, cell, mark))
    unfinished = re.compile(rb'(?:%s%s){0,%d}+ *"%s\Z' % (cell, mark, width - 1, inside))

    def whole_rows(lines: LineBuffer, *, last: bool) -> tuple[LineBuffer, bytes]:
        keep, done = np.ones(len(lines) + 1, bool), 0
        for row in _with_odd_quotes(lines).tolist():
            start = int(lines.edges[row])
            if start < done:
                continue
            reach = int(lines.edges[min(row + MAX_LINES_IN_ROW, len(lines))])
            reach = min(reach, start + MAX_RECORD_BYTES)
            if match := whole.match(lines.data, start, reach):
                done = match.end()
                keep[row + 1 : np.searchsorted(lines.edges, done)] = False
            elif not last and reach == len(lines.data) and unfinished.match(lines.data, start):
                ready = LineBuffer(lines.data[:start], lines.edges[: row + 1][keep[: row + 1]])
                return ready, lines.data[start:]
        return LineBuffer(lines.data, lines.edges[keep]), b""

    held = b""
    for lines in batches:
        if len(lines):
            lines, held = whole_rows(LineBuffer(held + lines.data) if held else lines, last=False)
        yield lines
    if held:
        yield whole_rows(LineBuffer(held), last=True)[0]


def _with_odd_quotes(lines: LineBuffer) -> Ints:
    if b'"' not in lines.data:
        return np.empty(0, np.int64)
    quotes = np.flatnonzero(lines.codes == ord('"'))
    return np.flatnonzero(np.diff(np.searchsorted(quotes, lines.edges)) & 1)
