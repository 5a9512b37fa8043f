"""Records that are lines of text, held in one buffer."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from copy import copy
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl
from crc32c import crc32c
from numpy.typing import NDArray

from stream_cluster.common.arrays import Flags, Floats, Ints
from stream_cluster.formats.records import MAX_RECORD_BYTES, Columns, Records, Wanted, row_numbers

NEWLINE = ord("\n")
NOT_TEXT = "not valid text in this encoding; name the right one with --encoding"
TOO_LONG = f"longer than the limit of {MAX_RECORD_BYTES // 2**20} MiB for one record"
SPACE = b" \t\r\x1a\x00"  # a DOS file ends in 1A, and a log cut under its writer starts with zeros
COLOUR = r"\x1b\[[0-9;]*[A-Za-z]"  # a terminal's escape sequence
_SHOWN_OF_LONG = 1000

Headings = NDArray[np.object_]  # of bytes or None


class LineBuffer:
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

    def __add__(self, later: "LineBuffer") -> "LineBuffer":
        if not len(self):
            return later
        edges = np.append(self.edges, later.edges[1:] + len(self.data))
        return LineBuffer(self.data + later.data, edges)

    def as_one(self) -> "LineBuffer":
        return LineBuffer(self.data, self.edges[[0, -1]])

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

    def slice(self, start: int, stop: int) -> "LineBuffer":
        return LineBuffer(self._buffer, self._bounds[start : stop + 1])

    def edited(self, changes: Mapping[int, bytes | None]) -> "LineBuffer":
        """With these rows replaced, or dropped for None. The work in Python is for them alone."""
        if not changes:
            return self
        view, sizes, done = memoryview(self.data), np.diff(self.edges), 0
        pieces: list[bytes | memoryview] = []
        for row, line in sorted(changes.items()):
            pieces += (view[done : self.edges[row]], b"" if line is None else line + b"\n")
            sizes[row] = len(pieces[-1])
            done = self.edges[row + 1]
        return LineBuffer(
            b"".join([*pieces, view[done:]]), np.append(0, np.cumsum(sizes[sizes > 0]))
        )

    def without(self, dropped: Flags) -> "LineBuffer":
        if not dropped.any():
            return self
        runs = self.edges[np.flatnonzero(np.diff(np.concatenate([[True], dropped, [True]])))]
        data = b"".join([self.data[start:stop] for start, stop in runs.reshape(-1, 2).tolist()])
        return LineBuffer(data, np.append(0, np.cumsum(np.diff(self.edges)[~dropped])))

    @cached_property
    def first_lines(self) -> "LineBuffer":
        """Each line up to any newline inside it."""
        if np.count_nonzero(self.codes == NEWLINE) == len(self):
            return self.slice(0, len(self))
        parts = LineBuffer(self.data)
        return parts.without(~np.isin(parts.edges[:-1], self.edges))

    def text(self) -> pl.Series:
        """For lines with no newline inside. Bytes that are not UTF-8 are replaced."""
        data = self.data if self.data.isascii() else self.data.decode(errors="replace").encode()
        # The empty line keeps polars from taking odd first bytes for a compression mark.
        return pl.read_lines(b"\n" + data).to_series()[1:].rechunk()

    def readable(self, filler: bytes = b"") -> tuple["LineBuffer", dict[int, str]]:
        """With a filler for each line that is too long or is not text, and the reasons."""
        broken = dict.fromkeys(self._not_utf8().tolist(), NOT_TEXT)
        broken |= dict.fromkeys(np.flatnonzero(self.sizes > MAX_RECORD_BYTES).tolist(), TOO_LONG)
        return self.edited(dict.fromkeys(broken, filler)), broken

    def mended(
        self, rows: Sequence[int] | Ints, mend: Callable[[bytes], bytes], filler: bytes
    ) -> tuple["LineBuffer", dict[int, str]]:
        """With these rows rewritten, or filled in where `mend` raises UnreadableError, and why."""
        changes, broken = {}, {}
        for row, line in zip(map(int, rows), self.pick(rows), strict=True):
            try:
                changes[row] = mend(line)
            except UnreadableError as reason:
                changes[row], broken[row] = filler, str(reason)
        return self.edited(changes), broken

    def rows_at(self, offsets: Ints) -> Ints:
        return np.searchsorted(self.edges, offsets, side="right") - 1

    def _not_utf8(self) -> Ints:
        if self.data.isascii():
            return np.empty(0, np.int64)
        # Each invalid byte comes back as a question mark.
        cleaned = self.data.decode(errors="surrogateescape").encode(errors="replace")
        return np.unique(
            self.rows_at(np.flatnonzero(np.frombuffer(cleaned, np.uint8) != self.codes))
        )


NO_LINES = LineBuffer(b"")


class UnreadableError(Exception):
    """A line is no record. The message is the reason given to the user."""


class LineRecords(Records):
    """Records that keep their text until they are asked for fields."""

    parser: Hashable = None  # equal for batches whose lines are read alike

    def __init__(self, lines: LineBuffer, headings: Headings | None = None) -> None:
        self.lines = lines
        # For each record that lacks the format's fields, the last line above it that has them.
        self.headings = headings
        self.positions = row_numbers(len(lines))

    def with_lines(self, lines: LineBuffer, headings: Headings | None = None) -> Self:
        """Other records of the same format."""
        other = copy(self)
        LineRecords.__init__(other, lines, headings)
        return other

    def taken(self, rows: Sequence[int]) -> Self:
        headings = None if self.headings is None else self.headings[list(rows)]
        return self.with_lines(LineBuffer.of(self.lines.pick(rows)), headings)

    def headed(self) -> dict[int, bytes]:
        """The rows that have a heading, each with it."""
        if self.headings is None:
            return {}
        return {row: self.headings[row] for row in np.flatnonzero(self.headings).tolist()}

    def kinds(self, lines: LineBuffer) -> tuple[Ints, LineBuffer | None]:
        """Each line's `Kind`, and the lines as headings, if others may take fields from them."""
        return np.zeros(len(lines), np.int64), None

    def _narrow(self, start: int, stop: int) -> None:
        self.lines = self.lines.slice(start, stop)
        if self.headings is not None:
            self.headings = self.headings[start:stop]

    def sizes(self) -> Ints:
        return self.lines.sizes

    def digest(self, before: int) -> int:
        return crc32c(self.lines.data, before)

    def texts(self, rows: Sequence[int]) -> list[str]:
        return [
            (line[:_SHOWN_OF_LONG] + b"..." if len(line) > MAX_RECORD_BYTES else line).decode(
                errors="backslashreplace"
            )
            for line in self.lines.pick(rows)
        ]

    def columns(self, wanted: Wanted) -> Columns:
        if not len(self):
            nothing = dict.fromkeys(wanted.texts, pl.Series(dtype=pl.String))
            return Columns(np.empty((0, wanted.width)), nothing, {})
        return self._columns(wanted)

    def _each(
        self, rows: Sequence[int], parse: Callable[[bytes], dict[str, Any]]
    ) -> list[dict[str, Any] | None]:
        records: list[dict[str, Any] | None] = []
        for line in self.lines.pick(rows):
            try:
                records.append(parse(line) if len(line) <= MAX_RECORD_BYTES else None)
            except (UnreadableError, UnicodeDecodeError):
                records.append(None)
        return records

    @abstractmethod
    def _columns(self, wanted: Wanted) -> Columns:
        """Of at least one record."""


def fill_gaps(
    columns: Columns,
    spans: Mapping[str, slice],
    lines: LineBuffer,
    read: Callable[[LineBuffer, list[str]], dict[str, Floats]],
) -> None:
    """Polars leaves a gap for a number in an unusual spelling. `read` takes a second look."""
    numbers = columns.numbers
    if not (gaps := np.isnan(numbers)).any():
        return
    gaps[list(columns.broken)] = False
    rows = np.unique(np.flatnonzero(gaps) // numbers.shape[1])
    gaps = gaps[rows]
    if names := [name for name, span in spans.items() if gaps[:, span].any()]:
        again = lines if len(rows) == len(lines) else LineBuffer.of(lines.pick(rows))
        for name, spelled in read(again, names).items():
            span = spans[name]
            numbers[rows, span] = np.where(gaps[:, span], spelled, numbers[rows, span])
