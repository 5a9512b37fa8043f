"""Records that are lines of text, held in one buffer."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl
from crc32c import crc32c
from numpy.typing import NDArray

from stream_cluster.common.arrays import Floats, Ints
from stream_cluster.formats.records import MAX_RECORD_BYTES, Columns, Records, Wanted, row_numbers

NEWLINE = ord("\n")
NOT_TEXT = "not valid text in this encoding; name the right one with --encoding"
TOO_LONG = f"longer than the limit of {MAX_RECORD_BYTES // 2**20} MiB for one record"
_SHOWN_OF_LONG = 1000


class Lines:
    """Line i is `data[edges[i]:edges[i + 1] - 1]`, and a newline follows each."""

    def __init__(self, buffer: bytes, bounds: Ints | None = None) -> None:
        if bounds is None:
            bounds = np.append(0, np.flatnonzero(np.frombuffer(buffer, np.uint8) == NEWLINE) + 1)
        self._buffer, self._bounds = buffer, bounds

    # A slice copies nothing until it is looked into, so small batches from a large block are cheap.
    @cached_property
    def data(self) -> bytes:
        return self._buffer[self._bounds[0] : self._bounds[-1]]

    @cached_property
    def edges(self) -> Ints:
        return self._bounds - int(self._bounds[0])

    @classmethod
    def of(cls, lines: Sequence[bytes]) -> Self:
        sizes = np.fromiter(map(len, lines), np.int64, len(lines))
        return cls(b"\n".join([*lines, b""]), np.append(0, np.cumsum(sizes + 1)))

    def __len__(self) -> int:
        return len(self._bounds) - 1

    @property
    def codes(self) -> NDArray[np.uint8]:
        return np.frombuffer(self.data, np.uint8)

    @property
    def sizes(self) -> Ints:
        return np.diff(self.edges) - 1

    def pick(self, rows: Sequence[int] | Ints) -> list[bytes]:
        rows = np.asarray(rows, np.int64)
        spans = zip(self.edges[rows].tolist(), self.edges[rows + 1].tolist(), strict=True)
        return [self.data[start : stop - 1] for start, stop in spans]

    def slice(self, start: int, stop: int) -> "Lines":
        return Lines(self._buffer, self._bounds[start : stop + 1])

    def edited(self, changes: Mapping[int, bytes | None]) -> "Lines":
        """With these rows replaced, or dropped for None. The work in Python is for them alone."""
        if not changes:
            return self
        view, sizes, done = memoryview(self.data), np.diff(self.edges), 0
        pieces: list[bytes | memoryview] = []
        for row, line in sorted(changes.items()):
            pieces += (view[done : self.edges[row]], b"" if line is None else line + b"\n")
            sizes[row] = len(pieces[-1])
            done = self.edges[row + 1]
        return Lines(b"".join([*pieces, view[done:]]), np.append(0, np.cumsum(sizes[sizes > 0])))

    def rows_at(self, offsets: Ints) -> Ints:
        return np.searchsorted(self.edges, offsets, side="right") - 1

    def not_utf8(self) -> Ints:
        if self.data.isascii():
            return np.empty(0, np.int64)
        # Each invalid byte comes back as a question mark.
        cleaned = self.data.decode(errors="surrogateescape").encode(errors="replace")
        return np.unique(
            self.rows_at(np.flatnonzero(np.frombuffer(cleaned, np.uint8) != self.codes))
        )


class UnreadableError(Exception):
    """A line is no record. The message is the reason given to the user."""


class LineRecords(Records):
    """Polars parses the regular lines in bulk; the few others are mended or refused one by one."""

    def __init__(self, lines: Lines) -> None:
        self.lines = lines
        self.positions = row_numbers(len(lines))

    def with_lines(self, lines: Lines) -> Self:
        """Other records of the same format."""
        other = copy(self)
        LineRecords.__init__(other, lines)
        return other

    def _narrow(self, start: int, stop: int) -> None:
        self.lines = self.lines.slice(start, stop)

    def digest(self, before: int) -> int:
        return crc32c(self.lines.data, before)

    def texts(self, rows: Sequence[int]) -> list[str]:
        return [
            (line[:_SHOWN_OF_LONG] + b"..." if len(line) > MAX_RECORD_BYTES else line).decode(
                errors="backslashreplace"
            )
            for line in self.lines.pick(rows)
        ]

    def parsed(self, rows: Sequence[int]) -> list[dict[str, Any] | None]:
        records: list[dict[str, Any] | None] = []
        for line in self.lines.pick(rows):
            try:
                records.append(self._record(_text(line)))
            except UnreadableError:
                records.append(None)
        return records

    def columns(self, wanted: Wanted) -> Columns:
        if not len(self):
            nothing = dict.fromkeys(wanted.texts, pl.Series(dtype=pl.String))
            return Columns(np.empty((0, wanted.width)), nothing, {})
        lines, broken = self._mended(self.lines, self._irregular(), wanted)
        return self._read(lines, wanted, broken)

    def is_whole(self, line: bytes) -> bool:
        """Whether this could be all of a record, rather than the start of one."""
        return self.with_lines(Lines.of([line])).parsed([0]) != [None]

    def _irregular(self) -> set[int]:
        rows = set(np.flatnonzero(self.lines.sizes > MAX_RECORD_BYTES).tolist())
        return rows.union(self.lines.not_utf8().tolist(), self._misshapen().tolist())

    def _mended(
        self, lines: Lines, rows: Iterable[int], wanted: Wanted
    ) -> tuple[Lines, dict[int, str]]:
        rows = list(rows)
        changes, broken = {}, {}
        for row, line in zip(rows, lines.pick(rows), strict=True):
            try:
                changes[row] = self._regular(_text(line), wanted).encode()
            except UnreadableError as reason:
                changes[row], broken[row] = self._filler(), str(reason)
        return lines.edited(changes), broken

    @abstractmethod
    def _misshapen(self) -> Ints:
        """Rows that polars must not be given as they are."""

    @abstractmethod
    def _regular(self, line: str, wanted: Wanted) -> str:
        """The line as polars can read it, or UnreadableError."""

    @abstractmethod
    def _record(self, line: str) -> dict[str, Any]:
        """The line's fields, or UnreadableError."""

    @abstractmethod
    def _filler(self) -> bytes:
        """A regular line without values, which holds the place of a broken one."""

    @abstractmethod
    def _read(self, lines: Lines, wanted: Wanted, broken: dict[int, str]) -> Columns: ...


def rows_with_gaps(numbers: Floats, broken: Iterable[int]) -> Ints:
    """Readable rows that lack a number, which may yet be there in an unusual spelling."""
    gaps = np.isnan(numbers)
    if not gaps.any():
        return np.empty(0, np.int64)
    gaps[list(broken)] = False
    return np.unique(np.flatnonzero(gaps) // numbers.shape[1])


def _text(line: bytes) -> str:
    if len(line) > MAX_RECORD_BYTES:
        raise UnreadableError(TOO_LONG)
    try:
        return line.decode()
    except UnicodeDecodeError:
        raise UnreadableError(NOT_TEXT) from None
