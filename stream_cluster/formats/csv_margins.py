"""The rows of a table that are no records: its header when it comes again, and totals below it."""

import codecs
import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from stream_cluster.common.arrays import Flags
from stream_cluster.formats.base import HEAD_LINES
from stream_cluster.formats.lines import NO_LINES, LineBuffer

_CLOCK = re.compile(rb"\d\d:\d\d:\d\d")  # which sar and mpstat put in front of a header
_TOTAL = re.compile(
    rb'(?i)[\s",;|]*((?:grand )?total[es]?|totaal|gesamt|sum|summe|average|mean)(?: \(.*?\))?:?'
    rb'"? *(?:[\t,;|]| [-\d])'
)
_MOST_TOTALS = 3

log = logging.getLogger("stream_cluster")


def without_margins(
    batches: Iterable[LineBuffer], above: list[bytes], counted: int
) -> Iterator[LineBuffer]:
    """`above` are the titles and the header. An earlier release has `counted` the first rows."""
    held, passed, labels = NO_LINES, 0, Counter[bytes]()
    for rows in batches:
        is_repeat = _repeats(rows, above[-HEAD_LINES:])
        is_repeat[: max(counted - passed, 0)] = False
        rows = rows.without(is_repeat)
        labels.update(map(_label, rows.pick(range(min(HEAD_LINES - passed, len(rows))))))
        rows, passed = held + rows, passed + len(rows)
        end = len(rows)
        for row in rows.pick(range(end - min(_MOST_TOTALS, end, passed - counted), end))[::-1]:
            if not (label := _label(row)) or labels[label] > 1:  # It is one of a column's values.
                break
            end -= 1
        held = rows.slice(end, len(rows))
        yield rows.slice(0, end) if len(held) else rows
    for row in held.pick(range(len(held))):
        log.info(
            "The row %r at the table's end is no record, and is left out.", _label(row).decode()
        )


def _label(row: bytes) -> bytes:
    return match[1] if (match := _TOTAL.match(row)) else b""


def _repeats(rows: LineBuffer, above: list[bytes]) -> Flags:
    """Of files that were joined, each may begin with a byte-order mark."""
    above = [mark + line for line in above if line for mark in (b"", codecs.BOM_UTF8)]
    # The length and last byte rule out nearly all rows.
    ends = rows.sizes * 256 + rows.codes[rows.edges[1:] - 2]
    found = np.isin(ends, [len(line) * 256 + line[-1] for line in above])
    shapes = {_CLOCK.sub(b"", line) for line in above}
    found[found] = [_CLOCK.sub(b"", row) in shapes for row in rows.pick(np.flatnonzero(found))]
    return found
