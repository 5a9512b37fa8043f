"""What a format must provide, and what it is given."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import polars as pl

from stream_cluster.formats.earlier import Earlier
from stream_cluster.formats.lines import LineBuffer, LineRecords
from stream_cluster.formats.records import MAX_RECORD_BYTES, Dialect, Records
from stream_cluster.options.reading import Reading

HEAD_LINES = 200
HEAD_BYTES = 256 * 1024  # fewer lines are looked at if they are very wide
_FEW_LINES = 5

# None stands for a source that is idle.
Batches = Iterator[Records | None]

# Each batch comes with the share of the file that has been read.
FileBatches = Iterator[tuple[Records, float]]


class TooEarlyError(Exception):
    """The format cannot be told until more of the input has come."""


@dataclass(frozen=True)
class Head:
    """The start of a text input, from which its format is told."""

    data: bytes
    reading: Reading
    ended: bool  # whether this is all of the input
    name: str = ""  # of the file

    @cached_property
    def lines(self) -> list[bytes]:
        """The first whole lines that are not blank."""
        end = len(self.data) if self.ended else self.data.rfind(b"\n") + 1
        lines, size = [], 0
        for match in islice(re.compile(rb"\S[^\n]*").finditer(self.data, 0, end), HEAD_LINES):
            start = self.data.rfind(b"\n", 0, match.start()) + 1
            lines.append(self.data[start : match.end()].rstrip(b"\r"))
            size += len(lines[-1])
            if size > HEAD_BYTES and len(lines) >= 5:
                break
        return lines

    @cached_property
    def text(self) -> pl.Series:
        return LineBuffer.of(self.lines).text()

    @property
    def is_full(self) -> bool:
        """Whether more input could not change what is told from the lines."""
        return self.ended or len(self.lines) == HEAD_LINES or len(self.data) > MAX_RECORD_BYTES

    def is_named(self, *suffixes: str) -> bool:
        return not set(suffixes).isdisjoint(Path(self.name.lower()).suffixes[-2:])

    def mostly(self, pattern: str, misses: float = 0.5) -> bool:
        """Whether over half of the lines match, and under this share do not once one has.

        Indented lines may be stack traces, and abstain.
        """
        voters = self.text.filter(~self.text.str.contains("^[ \t]")).str.strip_chars_end()
        fits = voters.str.contains(pattern).to_list()
        after = fits[fits.index(True) :] if 2 * sum(fits) > len(fits) else []
        return bool(after) and after.count(False) < max(misses * len(after), _FEW_LINES)


class Known(NamedTuple):
    """What is known of an input before it is read."""

    name: str = ""
    header: tuple[str, ...] = ()  # of the input before it
    dialect: Dialect | None = None  # if it has been read before
    earlier: Earlier = Earlier()
    is_member: bool = False  # of a zip archive


class TextFormat(NamedTuple):
    """One of `records` and `read` is enough."""

    fits: Callable[[Head], bool]
    # An empty batch, if each line stands alone. Containers and topics can then carry the format.
    records: Callable[[Reading], LineRecords] | None = None
    # From blocks of UTF-8, if the format needs more than that.
    read: Callable[[Iterator[bytes], Reading, Known], Batches] | None = None
    # What the two above will find in `Reading.records`.
    locate: Callable[[Head], str] = lambda head: ""


class BinaryFormat(NamedTuple):
    signature: bytes  # a pattern for the first bytes
    read: Callable[[Path, Reading], FileBatches]
