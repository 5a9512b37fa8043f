"""Records that are lines of text with one sample each: its series, its values and its time."""

from abc import abstractmethod
from collections.abc import Collection, Iterator, Sequence
from typing import Any, Self

import numpy as np
import polars as pl

from stream_cluster.common.arrays import Ints
from stream_cluster.formats.base import Head, TooEarlyError
from stream_cluster.formats.frames import columns_of
from stream_cluster.formats.framing import blank_rows, filled_lines
from stream_cluster.formats.lines import NO_LINES, Headings, LineBuffer, LineRecords
from stream_cluster.formats.records import Columns, Wanted
from stream_cluster.formats.samples import SERIES, each_distinct, series_fields
from stream_cluster.formats.traces import Kind

_COMMENT = r"^[ \t]*#"
_DECLARATION_BYTES = 1000  # since each sample gets a copy
_PLAUSIBLE_SECONDS = (1e9, 1e10)  # from 2001 to 2286


class SampleLines(LineRecords):
    """A line has a head, which spells its series, and then a tail. Comments are dropped."""

    misfit: str  # why a line that does not fit is rejected
    head: str  # patterns for the two parts
    tail: str

    def __init__(self) -> None:
        super().__init__(NO_LINES)
        self.parser = type(self)

    @staticmethod
    @abstractmethod
    def _series(head: str) -> str | None:
        """As `series_text` spells it."""

    @abstractmethod
    def _fields(
        self, series: pl.Series, tails: pl.Series, wanted: Collection[str]
    ) -> dict[str, pl.Series]:
        """The time, and at least the wanted values that there are."""

    @abstractmethod
    def _records(self, series: pl.Series, tails: pl.Series) -> list[dict[str, Any]]:
        """The time and the values of each line."""

    def kinds(self, lines: LineBuffer) -> tuple[Ints, LineBuffer | None]:
        kinds = np.zeros(len(lines), np.int64)
        if b"#" in lines.data:
            kinds[lines.text().str.contains(_COMMENT).to_numpy()] = Kind.BLANK
        return kinds, None

    def of_messages(self, messages: LineBuffer) -> tuple[Self, Ints]:
        """The samples in these, and how many each has. One with none counts as a bad one."""
        lines = LineBuffer(messages.data)
        owners = messages.rows_at(lines.edges[:-1])
        is_dropped = blank_rows(lines) | (self.kinds(lines)[0] == Kind.BLANK)
        counts = np.bincount(owners[~is_dropped], minlength=len(messages))
        is_dropped[np.searchsorted(owners, np.flatnonzero(counts == 0))] = False
        headings, above = _declarations(lines, None)
        headings[above < np.searchsorted(owners, owners)] = None  # It is in another message.
        kept = LineBuffer(lines.without(is_dropped).data.replace(b"\r\n", b"\n"))
        return self.with_lines(kept, headings[~is_dropped]), np.maximum(counts, 1)

    def read(self, blocks: Iterator[bytes]) -> Iterator[Self]:
        """Each record's heading is the last line above it that declares a type."""
        latest = None
        for lines in filled_lines(blocks):
            is_comment = self.kinds(lines)[0] == Kind.BLANK
            declared, _ = _declarations(lines, latest)
            latest = declared[-1] if len(lines) else latest
            yield self.with_lines(lines.without(is_comment), declared[~is_comment])

    def parsed(self, rows: Sequence[int]) -> list[dict[str, Any] | None]:
        chosen = self.taken(rows)
        series, tails, _ = chosen._cut()
        return [
            None if text is None else series_fields(text) | record
            for text, record in zip(series, chosen._records(series, tails), strict=True)
        ]

    def _columns(self, wanted: Wanted) -> Columns:
        series, tails, broken = self._cut()
        names = {*wanted.numbers, *wanted.texts}
        fields = {SERIES: series} | self._fields(series, tails, names)
        for name in names - {SERIES, "time"}:
            if name not in fields or fields[name].has_nulls():
                label = _label(series, name)
                if name not in fields:
                    fields[name] = label
                elif label.null_count() < len(label):
                    fields[name] = fields[name].cast(pl.String).fill_null(label)
        return columns_of(fields, wanted, len(self))._replace(broken=broken)

    def _cut(self) -> tuple[pl.Series, pl.Series, dict[int, str]]:
        """Each line's series and its tail. A line that does not fit has null, and a reason."""
        lines, broken = self.lines.readable()
        text = lines.first_lines.text().str.strip_chars(" \t")
        text = text.set(~text.str.contains(f"^{self.head}{self.tail}$"), None)
        tails = text.str.replace(f"^{self.head}", "")
        series = each_distinct(text.str.strip_suffix(tails), self._series)
        misfits = dict.fromkeys(series.is_null().arg_true().to_list(), self.misfit)
        return series, tails.str.strip_chars_start(" \t"), misfits | broken


def _declarations(lines: LineBuffer, earlier: bytes | None) -> tuple[Headings, Ints]:
    """For each line the last `# TYPE` line up to it, and that one's row, or -1."""
    rows = np.flatnonzero(lines.codes[lines.edges[:-1]] == ord("#"))
    comments = zip(rows.tolist(), lines.pick(rows), strict=True)
    types = {-1: earlier} | {
        row: line[:_DECLARATION_BYTES].decode(errors="replace").encode()
        for row, line in comments
        if line.startswith(b"# TYPE ")
    }
    rows = np.array(list(types))
    which = np.searchsorted(rows, np.arange(len(lines)), "right") - 1
    return np.array(list(types.values()), object)[which], rows[which]


def _label(series: pl.Series, name: str) -> pl.Series:
    return each_distinct(series, lambda text: series_fields(text).get(name))


def in_seconds(stamps: pl.Series, per_second: float) -> pl.Series:
    """No line states its unit. One in which the time is recent overrules the format's own."""
    counts = stamps.cast(pl.Float64, strict=False).to_numpy()
    units = np.full(len(counts), per_second)
    for unit in (1.0, 1e3, 1e6, 1e9):
        earliest, latest = (unit * seconds for seconds in _PLAUSIBLE_SECONDS)
        units[(earliest <= counts) & (counts < latest)] = unit
    return pl.Series(counts / units, nan_to_null=True)


def uncommented(head: Head) -> pl.Series:
    """The lines that can show the format. Raises TooEarlyError while only comments have come."""
    lines = head.text.filter(~head.text.str.contains(_COMMENT)).str.strip_chars(" \t")
    if not len(lines) and len(head.text) and not head.is_full:
        raise TooEarlyError
    return lines


def mostly(lines: pl.Series, pattern: str) -> bool:
    return 2 * lines.str.contains(f"^(?:{pattern})$").sum() > len(lines)
