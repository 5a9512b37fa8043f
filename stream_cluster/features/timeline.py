"""One key's open buckets, and the order in which they and the empty ones between them close."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple, Self

from stream_cluster.common.arrays import Floats
from stream_cluster.features.aggregates import Aggregates, Sketch, Sums
from stream_cluster.schema import Key

LONGEST_GAP = 10_000  # buckets. A longer one is an interruption, and is not filled.

Texts = tuple[str | None, ...]


@dataclass(eq=False, slots=True)
class Bucket:
    index: int  # its start, in lengths of a bucket since 1970
    totals: Floats
    sketches: list[Sketch]
    opened_in: int  # the bucket that the stream's clock was in
    size: int = 0  # in records
    position: int | str = -1  # of its last record...
    texts: Texts = ()  # ...and that one's key and kept fields
    judged: int = 0  # the records that it had when it was judged early, on a quiet live stream
    others: Sums = field(default_factory=dict)
    closed_at: int | None = None  # an event of the present batch


class Empty(NamedTuple):
    """A run of buckets without records."""

    first: int
    length: int


@dataclass(eq=False, slots=True)
class Timeline:
    key: Key
    texts: Texts  # the key's fields, for its empty buckets
    open: dict[int, Bucket] = field(default_factory=dict)
    next: int | None = None  # Records of buckets before this one are late.
    last_filled: int = 0
    filled: int = 0  # buckets with records so far
    records: int = 0
    lag: int = 0  # the buckets by which the key's time trails the stream's
    last_opened_in: int = 0  # of the last filled bucket
    was_put_back: bool = False  # Its model has yet to hear of that.
    doubted: tuple[int, str] | None = None  # a bucket, and its one record, whose time is in doubt

    def snapshot(self) -> list[Any]:
        buckets = [
            [
                *(one.index, one.totals, [sketch.snapshot() for sketch in one.sketches]),
                *(
                    one.opened_in,
                    one.size,
                    one.position,
                    one.texts,
                    one.judged,
                    deepcopy(one.others),
                ),
            ]
            for one in self.open.values()
        ]
        return [
            self.key,
            self.texts,
            buckets,
            *(getattr(self, one.name) for one in fields(self)[3:]),
        ]

    @classmethod
    def restored(
        cls, saved: list[Any], aggregates: Aggregates, texts_of: Callable[[Any], Texts]
    ) -> Self:
        key, texts, buckets, *rest, doubted = saved
        timeline = cls(key, texts_of(texts), {}, *rest)
        timeline.doubted = doubted and tuple(doubted)
        for stored in buckets:
            bucket = timeline.open[stored[0]] = Bucket(*deepcopy(stored))
            bucket.sketches, bucket.texts = aggregates.sketches(stored[2]), texts_of(bucket.texts)
        return timeline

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

    def close(self, before: float, stream: int, slack: float) -> Iterator[Bucket | Empty]:
        """The open buckets before an index, and the empty ones that lead up to each.

        `stream` is the bucket that the stream's clock is in, which may trail by `slack`.
        """
        for index in sorted(index for index in self.open if index < before):
            if self.next is not None and self.next < index and self._paused(index, stream, slack):
                yield Empty(self.next, index - self.next)
            self.next, self.last_filled, self.filled = index + 1, index, self.filled + 1
            self.last_opened_in = self.open[index].opened_in
            if self.doubted and self.doubted[0] == index:
                self.doubted = None
            yield self.open.pop(index)

    def _paused(self, until: int, stream: int, slack: float) -> bool:
        """If the stream went on, but through little of the gap, it was the clock that jumped."""
        gap, passed = until - self.last_filled, stream - self.last_opened_in
        is_backlog = passed <= 1 and until <= stream
        return gap <= LONGEST_GAP and (is_backlog or passed + slack >= gap / 2)

    def missed(self, before: float, stream: int) -> Iterator[Empty]:
        """The empty buckets after its last record, as far as the stream has gone on since."""
        end = int(min(before, self._last_expected, self.last_filled + stream - self.last_opened_in))
        if self.next is not None and end > self.next:
            yield Empty(self.next, end - self.next)
            self.next = end

    def forerunners(self) -> dict[Bucket, Bucket]:
        """For each bucket that more records might have joined, the last whole one before it."""
        trusted = [index for index in self.open if not self.doubted or index != self.doubted[0]]
        present = max(trusted, default=0)
        if not trusted or present - 1 not in self.open:
            return {}
        return {one: self.open[present - 1] for one in self.open.values() if one.index >= present}
