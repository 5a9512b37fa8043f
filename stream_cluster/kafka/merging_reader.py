"""From a client's fetches to records in their final order, in bounded memory."""

import gc
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np

from stream_cluster.features.clock import LOOKAHEAD
from stream_cluster.formats.records import BATCH_BYTES
from stream_cluster.kafka.client import (
    POLL_RECORDS,
    Offsets,
    OutOfRangeError,
    Reader,
)
from stream_cluster.kafka.merge import PartitionBuffer, release
from stream_cluster.kafka.messages import Messages
from stream_cluster.kafka.positions import Fingerprint, PartitionPosition, Positions
from stream_cluster.kafka.time_field import TimeField
from stream_cluster.kafka.values import ValueReader
from stream_cluster.schema.sample import SAMPLE_RECORDS
from stream_cluster.sources.base import IDLE_WAIT

MOST_WAITING_BYTES = 128 * 2**20  # shared by the partitions that are ahead of the others
LEAST_SHARE_BYTES = 3 * 2**20  # more than one fetch, since to pause and resume is slow
_FIRST_POLL_RECORDS = 16  # Later polls grow, as far as the messages prove to be small.


class DivergedError(OutOfRangeError):
    """A partition has another message where one was read."""

    def __init__(self, partition: int) -> None:
        self.partition = partition


@dataclass
class _Buffer(PartitionBuffer):
    """Messages wait in `undecoded` until they are decoded together, and join the merge."""

    start: PartitionPosition = PartitionPosition(0)  # noqa: RUF009 (it is a tuple)
    last: Fingerprint | None = None  # the message fetched last
    undecoded: list[Messages] = field(default_factory=list)
    undecoded_bytes: float = 0

    @property
    def held_bytes(self) -> float:
        return self.size + self.undecoded_bytes

    @property
    def held(self) -> int:
        return self.count + sum(map(len, self.undecoded))

    def position(self) -> PartitionPosition:
        """Where it stands, once it holds nothing."""
        records_read = self.start.records_read if self.fetched == self.start.offset else 0
        return PartitionPosition(self.fetched, records_read, self.last, self.time_before)


class MergingReader:
    def __init__(
        self,
        reader: Reader,
        values: ValueReader,
        time_field: TimeField | None,
        *,
        until_end: bool,
    ) -> None:
        self._reader, self._values, self._time_field = reader, values, time_field
        self._until_end = until_end
        self.partitions: dict[int, _Buffer] = {}
        self._paused: set[int] = set()
        self._poll_records = _FIRST_POLL_RECORDS
        self._assigned = self._has_sampled = self._is_waiting_to_decode = False

    @property
    def is_behind(self) -> bool:
        return any(one.is_behind for one in self.partitions.values())

    @property
    def is_drained(self) -> bool:
        return not any(one.is_behind or one.held for one in self.partitions.values())

    def clear(self) -> None:
        self.partitions, self._has_sampled = {}, False

    def read_from(self, positions: Positions, ends: Offsets) -> None:
        """Add partitions, or begin them again."""
        for number, at in positions.items():
            end = ends[number]
            self.partitions[number] = _Buffer(at.offset, end, at.last_time, start=at, last=at.last)
        self._assigned = False

    def pull(self, wanted: int) -> Messages | None:
        """The next records, after a short wait at most. It aims at `wanted` from a backlog."""
        if self._is_waiting_to_decode:
            time.sleep(IDLE_WAIT)
            return self._release()
        deadline = time.monotonic() + IDLE_WAIT
        patience = IDLE_WAIT
        while (count := self._poll(patience)) and self.is_behind and time.monotonic() < deadline:
            wanted -= count
            held_up = self._is_held_up()
            if wanted <= 0 and not held_up:
                break
            patience = IDLE_WAIT if held_up else 0
        return None if self._is_held_up() else self._release()

    def flush(self) -> Messages | None:
        """All that was fetched, without waiting for the rest of any backlog."""
        ends = {number: one.end for number, one in self.partitions.items()}
        for one in self.partitions.values():
            one.end = one.fetched
        messages = self._release()
        for number, end in ends.items():
            self.partitions[number].end = end
        return messages

    @property
    def _share(self) -> float:
        """The bytes that may wait of each partition."""
        return max(MOST_WAITING_BYTES / len(self.partitions), LEAST_SHARE_BYTES)

    def _has_enough(self, one: _Buffer) -> bool:
        """Whether the merge can go on. At first a partition must fill its part of a sample."""
        if one.held <= LOOKAHEAD:
            return False
        is_told = self._values.is_settled and (not self._time_field or self._time_field.is_settled)
        has_sample = one.held >= SAMPLE_RECORDS // len(self.partitions)
        return is_told or self._has_sampled or has_sample or one.held_bytes >= self._share / 2

    def _is_held_up(self) -> bool:
        return any(one.is_behind and not self._has_enough(one) for one in self.partitions.values())

    def _poll(self, seconds: float) -> int:
        """Poll once, and return the number of messages that came."""
        if not self._assigned:
            # The last message is fetched again, to see that it is still the same.
            buffers = self.partitions.items()
            self._reader.assign({n: b.last.offset if b.last else b.fetched for n, b in buffers})
            self._assigned, self._paused = True, set()
        self._hold_back()
        try:
            with _no_garbage_collection():
                fetches = self._reader.poll(seconds, self._poll_records)
            polled = [Messages.of(fetched) for fetched in fetches]
            for messages in polled:
                self._add(messages)
        except OutOfRangeError:
            self._assigned = False
            raise
        # The last offsets of a compacted or transactional partition may hold no message.
        for number, one in self.partitions.items():
            if one.is_behind and not self._has_enough(one):
                one.fetched = max(one.fetched, min(one.end, self._reader.reached(number)))
        if count := sum(map(len, polled)):
            fitting = BATCH_BYTES * count // sum(messages.size() for messages in polled)
            self._poll_records = max(1, min(fitting, 8 * self._poll_records, POLL_RECORDS))
        return count

    def _add(self, messages: Messages) -> None:
        partition = int(messages.partitions[0])
        one = self.partitions[partition]
        if one.last and messages.offsets[0] <= one.last.offset:
            for row in np.flatnonzero(messages.offsets == one.last.offset).tolist():
                if Fingerprint.of(messages, row) != one.last:
                    raise DivergedError(partition)
        first, end = np.searchsorted(messages.offsets, [one.fetched, one.end])
        has_passed_end = self._until_end and end < len(messages)
        messages = messages[first : end if self._until_end else None]
        if len(messages):
            one.undecoded.append(messages)
            one.undecoded_bytes += messages.size()
            one.last = Fingerprint.of(messages, -1)
            one.fetched = one.last.offset + 1
        if has_passed_end:
            one.fetched = max(one.fetched, one.end)

    def _hold_back(self) -> None:
        """Pause partitions that are too far ahead, until half of that has gone.

        While there is a backlog, also pause those that have none. A broker holds a fetch for idle
        partitions open, and the others would wait behind it.
        """
        share, buffers = self._share, self.partitions.items()
        paused = {
            number
            for number, one in buffers
            if self._has_enough(one)
            and one.held_bytes > (share / 2 if number in self._paused else share)
        }
        has_backlog = any(one.end - one.fetched > POLL_RECORDS for _, one in buffers)
        if self._until_end or paused or has_backlog:
            paused |= {number for number, one in buffers if not one.is_behind}
        if paused != self._paused:
            self._reader.pause(paused - self._paused)
            self._reader.resume(self._paused - paused)
            self._paused = paused

    def _release(self) -> Messages | None:
        parts = [part for _, one in sorted(self.partitions.items()) for part in one.undecoded]
        if parts:
            decoded = self._values.decoded(Messages.joined(parts))
            self._is_waiting_to_decode = decoded is None
            if decoded is None:
                return None
            self._buffer(self._as_timed_records(decoded))
        return release(self.partitions)

    def _as_timed_records(self, messages: Messages) -> Messages:
        if not self._values.is_settled:
            self._values.settle(self._sample(messages))
        messages = self._values.split(messages)
        if time_field := self._time_field:
            if not time_field.is_settled:
                time_field.settle(self._sample(messages))
            messages = replace(messages, times=time_field.times(messages))
        self._has_sampled = True
        return messages

    def _sample(self, messages: Messages) -> Messages:
        """The first rows of each partition, taken in turn, whatever else has been fetched."""
        firsts = np.searchsorted(messages.partitions, messages.partitions)
        ranks, starts = np.arange(len(messages)) - firsts, messages.sizes.cumsum() - messages.sizes
        is_early = ranks < max(1, SAMPLE_RECORDS // len(self.partitions))
        rows = np.flatnonzero(is_early & (starts - starts[firsts] < self._share / 2))
        return messages[rows[np.argsort(ranks[rows], kind="stable")]]

    def _buffer(self, records: Messages) -> None:
        for number, one in self.partitions.items():
            if one.undecoded:
                first, end = np.searchsorted(records.partitions, [number, number + 1])
                if records.offsets[first] == one.start.offset:
                    first += min(one.start.records_read, records.counts[first])
                if first < end:
                    one.add(records[first:end])
                one.undecoded, one.undecoded_bytes = [], 0


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """A poll makes an object for each message and frees them all. Collecting would find nothing."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
