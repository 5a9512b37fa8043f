"""Which lines of a log belong to the line above, as those of a stack trace do."""

from enum import IntEnum

import numpy as np
import polars as pl

from stream_cluster.common.arrays import Ints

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


class Kind(IntEnum):
    PLAIN = 0
    OPENING = 1  # surely starts a record, as a line with a time does
    TRACE = 2
    EXCEPTION = 3  # a name such as KeyError, which ends a Python trace or starts another language's
    BLANK = 4  # inside its wrapping


def line_kinds(lines: pl.Series, opening: str) -> Ints:
    kinds = np.full(len(lines), Kind.OPENING.value)
    rows = (~lines.str.contains(opening)).arg_true()
    if len(rows):
        others = lines.gather(rows)
        found = [others.str.contains(pattern).to_numpy() for pattern in (_TRACE, _EXCEPTION)]
        kinds[rows.to_numpy()] = np.select(found, [Kind.TRACE, Kind.EXCEPTION], Kind.PLAIN)
    return kinds


class TraceFinder:
    """Its answer for a line depends on that line and earlier ones, never on later ones."""

    def __init__(self) -> None:
        self._first = Kind.TRACE.value  # the kind of the current record's first line
        self._last = Kind.PLAIN.value
        self._traced = False
        self._size = 0

    def starts(self, kinds: Ints, sizes: Ints) -> Ints:
        """The rows that start a record."""
        if len(kinds) and kinds.max() <= Kind.OPENING and not self._traced:
            self._first = self._last = int(kinds[-1])
            self._size = int(sizes[-1])
            return np.arange(len(kinds))
        lines = enumerate(zip(kinds.tolist(), sizes.tolist(), strict=True))
        return np.array([row for row, line in lines if not self._continues(*line)], np.int64)

    def _continues(self, kind: int, size: int) -> bool:
        if kind != Kind.OPENING and self._is_trace(kind):
            self._traced = True
        else:
            self._first, self._last, self._traced, self._size = kind, kind, False, size
            return False
        self._last, self._size = kind, self._size + size
        return True

    def _is_trace(self, kind: int) -> bool:
        if self._first == Kind.TRACE or self._size > _MAX_JOINED_BYTES:
            return False
        if self._first == Kind.OPENING:
            # Once a trace has begun, it runs to the next line that surely starts a record.
            return self._traced or kind != Kind.PLAIN
        return kind == Kind.TRACE or (kind == Kind.EXCEPTION and self._last == Kind.TRACE)
