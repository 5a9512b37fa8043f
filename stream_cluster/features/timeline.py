"""One key's open buckets, and the order in which they and the empty ones between them close."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from stream_cluster.common.arrays import Floats
from stream_cluster.features.aggregates import Sketch
from stream_cluster.schema import Key

LONGEST_GAP = 10_000  # buckets. A longer one is an interruption, and is not filled.


@dataclass(eq=False, slots=True)
class Bucket:
    index: int  # its start, in lengths of a bucket since 1970
    totals: Floats
    sketches: list[Sketch]
    size: int = 0  # in records
    position: int | str = -1  # of its last record...
    texts: tuple[str | None, ...] = ()  # ...and that one's key and kept fields
    closed_at: int | None = None  # an event of the present batch


class Empty(NamedTuple):
    """A run of buckets without records."""

    first: int
    length: int


@dataclass(eq=False, slots=True)
class Timeline:
    key: Key
    texts: tuple[str | None, ...]  # the key's fields, for its empty buckets
    open: dict[int, Bucket] = field(default_factory=dict)
    next: int | None = None  # Records of buckets before this one are late.
    last_filled: int = 0
    filled: int = 0  # buckets with records so far
    lag: int = 0  # the buckets by which the key's time trails the stream's
    now: int = 0  # the bucket that its clock was in, when one last opened
    doubted: tuple[int, str] | None = None  # a bucket, and its one record, whose time is in doubt

    @property
    def is_active(self) -> bool:
        """Whether time alone can close any more of its buckets."""
        return bool(self.open) or (self.next is not None and self.next < self._last_expected)

    @property
    def _last_expected(self) -> int:
        """A silent key gets empty buckets for as long as it had been heard from, and no longer.

        So a host that goes down is seen at once, and a visitor who came once costs nothing.
        """
        return self.last_filled + min(self.filled, LONGEST_GAP)

    def is_late(self, index: int) -> bool:
        return self.next is not None and index < self.next

    def has_closed_after(self, index: int) -> bool:
        return self.is_late(index + 1)

    def close(self, before: float, *, expecting: bool) -> Iterator[Bucket | Empty]:
        """The buckets before an index. If `expecting`, also empty ones after the last record."""
        for index in sorted(index for index in self.open if index < before):
            is_doubted = self.doubted is not None and self.doubted[0] == index
            # A bucket ahead of the clock, which later records did not reach, is a wild record's.
            reach = min(index if is_doubted else self.now, self.last_filled + LONGEST_GAP)
            if self.next is not None and self.next < index <= reach:
                yield Empty(self.next, index - self.next)
            self.next, self.last_filled, self.filled = index + 1, index, self.filled + 1
            if is_doubted:
                self.doubted = None
            yield self.open.pop(index)
        if expecting and self.next is not None:
            end = int(min(before, self._last_expected))
            if end > self.next:
                yield Empty(self.next, end - self.next)
                self.next = end
