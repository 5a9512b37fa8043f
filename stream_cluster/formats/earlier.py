"""Reading an input as an earlier release did, so that its stored position still fits.

A position counts records, so only the input's own bytes can show where it stands today.
"""

from collections.abc import Generator, Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from stream_cluster.common.arrays import Ints
from stream_cluster.formats.lines import NO_LINES, LineBuffer, LineRecords
from stream_cluster.formats.traces import MAX_JOINED_BYTES, Kind, classified, cut_records


class Earlier(NamedTuple):
    """The default is an input that no earlier release has read."""

    # 0.2.0 took all text for CSV or bare JSON, and sorted durations as text. That holds for good,
    # since the state's fields are named so.
    is_plain: bool = False
    # So many first records were cut as in 0.3.0: a log's line together with its stack trace, and
    # JSON line by line.
    records: int = 0

    def after(self, records: int) -> "Earlier":
        return self._replace(records=max(self.records - records, 0))

    def cut(self, empty: LineRecords, batches: Iterable[LineBuffer]) -> Iterator[LineRecords]:
        """As `cut_records`. The last old record is cut anew, since its trace may be unread."""
        batches = iter(batches)
        if self.records > 1:
            rest = yield from _old_records(empty, batches, self.records - 1)
            batches = chain([rest], batches)
        yield from cut_records(empty, batches)


def _old_records(
    empty: LineRecords, batches: Iterator[LineBuffer], count: int
) -> Generator[LineRecords, None, LineBuffer]:
    """The first `count` records. Returns the lines left over."""
    held = NO_LINES
    for arrived in batches:
        lines, edges = held, [0]
        if len(arrived):
            lines, kinds, _ = classified(empty, held + arrived)
            joins = empty.is_all_text and kinds.any()
            starts = _old_starts(kinds, lines.sizes) if joins else list(range(len(lines)))
            edges = starts[: count + 1] or edges
        yield empty.with_lines(LineBuffer(lines.data, lines.edges[edges]))
        held, count = lines.slice(edges[-1], len(lines)), count - len(edges) + 1
        if not count:
            return held
    if len(held):
        yield empty.with_lines(held.as_one())
    return NO_LINES


def _old_starts(kinds: Ints, sizes: Ints) -> list[int]:
    """The rows that start a record where a trace belongs to the line above it."""
    starts, first, last, is_traced, joined = [], Kind.TRACE.value, Kind.TRACE.value, False, 0
    for row, (kind, size) in enumerate(zip(kinds.tolist(), sizes.tolist(), strict=True)):
        if kind <= Kind.OPENING or first == Kind.TRACE or joined > MAX_JOINED_BYTES:
            is_traced = False
        elif first <= Kind.OPENING:
            is_traced = is_traced or kind != Kind.PLAIN
        else:
            is_traced = kind == Kind.TRACE or (kind == Kind.EXCEPTION and last == Kind.TRACE)
        if not is_traced:
            starts.append(row)
            first, joined = kind, 0
        last, joined = kind, joined + size
    return starts
