"""Lines that Docker, Compose or Kubernetes has wrapped around a program's own."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
from crc32c import crc32c

from stream_cluster.common.arrays import Flags, Ints
from stream_cluster.formats.base import Head
from stream_cluster.formats.combined import overlaid
from stream_cluster.formats.csv_layout import is_table
from stream_cluster.formats.frames import columns_of
from stream_cluster.formats.framing import blank_rows
from stream_cluster.formats.json_records import JsonRecords
from stream_cluster.formats.lines import COLOUR, LineBuffer, LineRecords
from stream_cluster.formats.records import MAX_RECORD_BYTES, NO_NUMBERS, Columns, Wanted
from stream_cluster.formats.stamps import ISO_TIME, LEVEL
from stream_cluster.formats.traces import Kind

# Nine decimals tell the runtime's time from one that the program wrote.
_STAMP = r"(?P<time>[0-9-]{10}T[0-9:]{8}\.[0-9]{9}(?:Z|[+-][0-9:]{5}))(?: |$)"


@dataclass(frozen=True)
class Wrapper:
    """`pattern` has groups for the program's `line` and for the fields that are added."""

    title: str
    pattern: str
    part: str | None = None  # a pattern for a piece of a long line, other than its last
    stderr: str = ""  # and one for a line of that stream

    def parts(self, lines: pl.Series) -> Flags:
        if self.part is None:
            return np.zeros(len(lines), bool)
        return lines.str.contains(self.part).to_numpy()

    def unwrap(self, lines: LineBuffer) -> pl.DataFrame:
        """The line is null where the wrapping is not there."""
        text = lines.text()
        groups = text.str.extract_groups(self.pattern).struct.unnest()
        return groups.with_columns(part=self.parts(text))

    def whole_lines(self, batches: Iterable[LineBuffer]) -> Iterator[LineBuffer]:
        """With the parts of a long line as one, where its last stands. Each stream has its own."""
        held: dict[bool, bytearray] = {}  # by whether the stream is stderr
        for lines in batches:
            if self.part and len(lines):
                text = lines.text()
                if (is_part := self.parts(text)).any() or held:
                    is_error = text.str.contains(self.stderr).to_numpy()
                    lines = lines.edited(_with_parts_joined(lines, is_part, is_error, held))
            yield lines
        yield LineBuffer.of([bytes(parts[:-1]) for _, parts in sorted(held.items())])

    def inner_head(self, head: Head) -> Head:
        inner = self.unwrap(LineBuffer.of(head.lines)).drop_nulls("line")
        return replace(head, data=_inner_text(inner), name="")


class _Docker(Wrapper):
    def unwrap(self, lines: LineBuffer) -> pl.DataFrame:
        texts = JsonRecords(lines).columns(Wanted({}, ["log", "time", "stream"])).texts
        log = texts.pop("log")
        line = log.str.strip_suffix("\n").str.strip_suffix("\r").str.replace_all("\n", " ")
        return pl.DataFrame(texts | {"line": line, "part": self.parts(lines.text())})


WRAPPERS = {
    "docker": _Docker(
        "Docker",
        r'^\{ ?"log": ?".*", ?"stream": ?"std[a-z]+",.*"time": ?"[^"]+" ?\}$',
        part=r'(?:[^n]|[^\\]n)", ?"stream": ?"std[a-z]+",.*\}$',
        stderr='", ?"stream": ?"stderr"',
    ),
    "cri": Wrapper(
        "Kubernetes",
        f"^(?P<time>{ISO_TIME}) (?P<stream>stdout|stderr) [FP](?: |$)(?P<line>.*)",
        part="^[^ ]+ std[a-z]+ P ",
        stderr="^[^ ]+ stderr ",
    ),
    "kubectl": Wrapper("kubectl", rf"^\[pod/(?P<pod>[^ \]]+)\](?: |$)(?:{_STAMP})?(?P<line>.*)"),
    "compose": Wrapper(
        "Compose",
        rf"^(?:{COLOUR})*(?P<service>[A-Za-z][A-Za-z0-9_.-]*) +\| ?(?:{COLOUR} ?)*"
        f"(?:{_STAMP})?(?P<line>.*)",
    ),
    "timestamps": Wrapper("a container", f"^{_STAMP}(?P<line>.*)"),
}


def find_wrapper(head: Head, has_fields: Callable[[Head], bool]) -> str:
    """`has_fields` says whether the lines inside are of a known format, other than plain text."""
    name = next((name for name, wrapper in WRAPPERS.items() if head.mostly(wrapper.pattern)), "")
    # A name and a bar, or a time, may as well start a table's row or a program's own line.
    doubtful = name in ("compose", "timestamps") and (head.mostly(f"^{LEVEL}") or is_table(head))
    return "" if doubtful and not has_fields(WRAPPERS[name].inner_head(head)) else name


class WrappedRecords(LineRecords):
    """The program's fields, and the wrapper's where the program has none of that name."""

    def __init__(self, wrapper: Wrapper, inner: LineRecords, *, outer_first: bool) -> None:
        super().__init__(LineBuffer(b""))
        self._wrapper, self._inner, self._outer_first = wrapper, inner, outer_first
        self.parser, self.is_all_text = (wrapper, inner.parser), inner.is_all_text
        self._unwrapped: tuple[LineBuffer, LineRecords] | None = None  # when columns were read

    def kinds(self, lines: LineBuffer) -> tuple[Ints, LineBuffer | None]:
        inner, _, broken = self.with_lines(lines)._layers()
        kinds, lenders = inner.kinds(inner.lines)
        kinds[blank_rows(inner.lines)] = Kind.BLANK
        kinds[list(broken)] = Kind.OPENING
        return kinds, lenders

    def digest(self, before: int) -> int:
        return crc32c(self.lines.first_lines.data, before)

    def parsed(self, rows: Sequence[int]) -> list[dict[str, Any] | None]:
        inner, outer, broken = self.taken(rows)._layers()
        records = inner.parsed(range(len(inner)))
        for row, fields in enumerate(outer.iter_rows(named=True)):
            if row in broken or (record := records[row]) is None:
                records[row] = None
                continue
            for name, value in fields.items():
                if value is not None and (self._outer_first or record.get(name) is None):
                    record[name] = value
        return records

    def other_numbers(self, known: Collection[str]) -> pl.DataFrame:
        if self._unwrapped and self._unwrapped[0] is self.lines:
            return self._unwrapped[1].other_numbers(known)
        return self._layers()[0].other_numbers(known) if len(self) else NO_NUMBERS

    def _columns(self, wanted: Wanted) -> Columns:
        inner, outer, broken = self._layers()
        self._unwrapped = self.lines, inner
        own, added = inner.columns(wanted), columns_of(outer.to_dict(), wanted, len(self))
        both = overlaid(added, own) if self._outer_first else overlaid(own, added)
        return both._replace(broken=own.broken | broken)

    def _layers(self) -> tuple[LineRecords, pl.DataFrame, dict[int, str]]:
        """The program's records, the wrapper's fields, and the rows that have no wrapping."""
        records, broken = self.lines.readable()
        lines = LineBuffer(records.data)
        firsts = np.searchsorted(lines.edges, records.edges)
        outer = self._wrapper.unwrap(lines)
        bare = outer["line"].gather(firsts[:-1]).is_null().arg_true().to_list()
        broken = dict.fromkeys(bare, f"not a line as {self._wrapper.title} writes them") | broken
        unfinished = outer["part"].clone().scatter(firsts[1:] - 1, False)
        inner = LineBuffer(_inner_text(outer.with_columns(part=unfinished)))
        whole_before = np.append(0, np.cumsum(~unfinished.to_numpy()))
        own_lines = LineBuffer(inner.data, inner.edges[whole_before[firsts]])
        own = self._inner.with_lines(own_lines, self.headings)
        return own, outer.drop("line", "part")[firsts[:-1]], broken


def _with_parts_joined(
    lines: LineBuffer, is_part: Flags, is_error: Flags, held: dict[bool, bytearray]
) -> dict[int, bytes | None]:
    """The changes to these lines. `held` has each stream's unfinished line, before and after."""
    changes: dict[int, bytes | None] = {}
    for stream in (False, True):
        rows = np.flatnonzero(is_error == stream)
        follows_part = np.append(stream in held, is_part[rows])[:-1]
        rows = rows[is_part[rows] | follows_part]
        for row, line in zip(rows.tolist(), lines.pick(rows), strict=True):
            parts = held.setdefault(stream, bytearray())
            parts += line + b"\n"
            goes_on = is_part[row] and len(parts) <= MAX_RECORD_BYTES + 1
            changes[row] = None if goes_on else bytes(held.pop(stream)[:-1])
    return changes


def _inner_text(outer: pl.DataFrame) -> bytes:
    """The program's lines, each with the newline that ends it, which a part lacks."""
    ending = pl.when("part").then(pl.lit("")).otherwise(pl.lit("\n"))
    lines = outer.select(pl.col("line").fill_null("") + ending).to_series()
    text: bytes = lines.str.join("").cast(pl.Binary).item()
    return text
