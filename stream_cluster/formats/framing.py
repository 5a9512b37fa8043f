"""Cut a stream of bytes into records. Where the blocks happen to end never shows in the result.

Each function takes blocks and gives a `Lines` for each; an empty block means an idle source.
"""

import logging
import re
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from stream_cluster.common.arrays import Ints
from stream_cluster.errors import UsageError
from stream_cluster.formats.lines import NEWLINE, TOO_LONG, Lines
from stream_cluster.formats.records import MAX_RECORD_BYTES

MAX_LINES_IN_ROW = 1000
SPACE = b" \t\r\x1a\x00"  # a DOS file ends in 1A, and a log cut under its writer starts with zeros

log = logging.getLogger("stream_cluster")


def split_lines(blocks: Iterable[bytes]) -> Iterator[Lines]:
    """Whole lines without their CR; one that is too long keeps just enough to show that it is."""
    rest = b""
    for block in blocks:
        cut = block.rfind(b"\n") + 1
        if cut:
            yield _tidy(b"".join((rest, memoryview(block)[:cut])))
            rest = block[cut:]
        else:
            if len(rest) <= MAX_RECORD_BYTES + 1:
                rest += block
            if not block:
                yield Lines(b"")
    if rest:
        yield _tidy(rest + b"\n")


def _tidy(data: bytes) -> Lines:
    lines = Lines(data.replace(b"\r\n", b"\n") if b"\r" in data else data)
    long = np.flatnonzero(lines.sizes > MAX_RECORD_BYTES + 1).tolist()
    return lines.edited({row: lines.pick([row])[0][: MAX_RECORD_BYTES + 1] for row in long})


def without_blanks(lines: Lines, filling: bytes = SPACE) -> Lines:
    """Drop the lines that hold nothing but these bytes."""
    blank = np.zeros(256, bool)
    blank[[*filling, NEWLINE]] = True
    codes, starts, ends = lines.codes, lines.edges[:-1], lines.edges[1:] - 1
    rows = np.flatnonzero(blank[codes[starts]])
    rows = rows[blank[codes[np.minimum(starts[rows] + 1, ends[rows])]]]
    candidates = zip(rows.tolist(), lines.pick(rows), strict=True)
    return lines.edited({row: None for row, line in candidates if not line.strip(filling)})


def join_quoted(batches: Iterable[Lines], separator: str, width: int) -> Iterator[Lines]:
    """Join the lines of a CSV row that has newlines inside quotes.

    A quote that does not lead to a well-formed row spoils its own line only.
    """
    mark = re.escape(separator.encode())
    inside = rb'[^"]*+(?:""[^"]*+)*+'
    cell = rb'(?: *"%s"|(?! *")[^%s\n]*+)' % (inside, mark)
    whole = re.compile(rb"(?:%s%s){0,%d}+%s%s*\n" % (cell, mark, width - 1, cell, mark))
    unfinished = re.compile(rb'(?:%s%s){0,%d}+ *"%s\Z' % (cell, mark, width - 1, inside))

    def joined(lines: Lines, *, last: bool) -> tuple[Lines, bytes]:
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
                ready = Lines(lines.data[:start], lines.edges[: row + 1][keep[: row + 1]])
                return ready, lines.data[start:]
        return Lines(lines.data, lines.edges[keep]), b""

    held = b""
    for lines in batches:
        if len(lines):
            lines, held = joined(Lines(held + lines.data) if held else lines, last=False)
        yield lines
    if held:
        yield joined(Lines(held), last=True)[0]


def _with_odd_quotes(lines: Lines) -> Ints:
    if b'"' not in lines.data:
        return np.empty(0, np.int64)
    quotes = np.flatnonzero(lines.codes == ord('"'))
    return np.flatnonzero(np.diff(np.searchsorted(quotes, lines.edges)) & 1)


def split_documents(blocks: Iterable[bytes], *, in_array: bool) -> Iterator[Lines]:
    """The elements of a JSON array, or objects that follow each other, each put on one line."""
    rest, depth, level = b"", 0, int(in_array)
    for block in blocks:
        data = (rest + block).translate(bytes.maketrans(b"\r\n", b"  ")) if block else b""
        offsets, signs, steps = _structure(data)
        after = depth + np.cumsum(steps)
        if in_array:
            cuts = (after - steps <= 0) | (after <= 0) | ((after == level) & (signs == ord(",")))
        else:
            cuts = (after <= 0) & (steps <= 0)
        ends = offsets[cuts].tolist()
        if ends:
            # An array's own brackets and commas are dropped; an object keeps its closing brace.
            spans = zip([-1, *ends], ends, strict=False)
            elements = [data[start + 1 : end + 1 - level].strip() for start, end in spans]
            rest, depth = data[ends[-1] + 1 :], int(after[cuts][-1])
            yield Lines.of([element for element in elements if element not in (b"", b",")])
        elif block:
            rest = data
        else:
            yield Lines(b"")
        if len(rest) > MAX_RECORD_BYTES:
            raise UsageError(f"a JSON value is {TOO_LONG}, or a quote or bracket is not closed")
    if rest.strip(SPACE):
        log.warning("The JSON is not closed: its last %d bytes count as one record.", len(rest))
        yield Lines.of([rest.strip()])


def _structure(data: bytes) -> tuple[Ints, NDArray[np.uint8], NDArray[np.int8]]:
    """The brackets and commas outside strings: their offsets, codes and effect on the depth."""
    if b"\\" in data:
        data = data.replace(b"\\\\", b"__").replace(b'\\"', b"__")
    marked = data.translate(bytes(code in b'"[]{},' for code in range(256)))
    offsets = np.flatnonzero(np.frombuffer(marked, bool))
    signs = np.frombuffer(data, np.uint8)[offsets]
    quotes = signs == ord('"')
    outside = np.flatnonzero(~(quotes | np.logical_xor.accumulate(quotes)))
    steps = np.zeros(256, np.int8)
    steps[list(b"[{")], steps[list(b"]}")] = 1, -1
    return offsets[outside], signs[outside], steps[signs[outside]]
