"""From a client's fetches to messages in their final order, in bounded memory."""

import gc
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from stream_cluster.kafka.client import Fetched, Offsets, Reader
from stream_cluster.kafka.merge import PartitionBuffer, is_held_up, release
from stream_cluster.kafka.messages import Messages
from stream_cluster.kafka.time_field import TimeField
from stream_cluster.schema.surveying import SURVEY_RECORDS
from stream_cluster.sources.base import IDLE_WAIT

MOST_WAITING_BYTES = 128 * 2**20  # shared by the partitions that are ahead of the others
LEAST_SHARE_BYTES = 3 * 2**20  # more than one fetch, since to pause and resume is slow


class MergingReader:
    def __init__(
        self,
        reader: Reader,
        clock: TimeField | None,
        to_json: Callable[[list[bytes | None]], list[bytes]],
        *,
        with_keys: bool,
        until_end: bool,
    ) -> None:
        self._reader, self._clock, self._to_json = reader, clock, to_json
        self._with_keys, self._until_end = with_keys, until_end
        self.partitions: dict[int, PartitionBuffer] = {}
        self._untimed: list[Messages] = []
        self._paused: set[int] = set()
        self._assigned = False

    @property
    def is_behind(self) -> bool:
        return any(one.is_behind for one in self.partitions.values())

    @property
    def is_drained(self) -> bool:
        return not any(one.is_behind or one.count for one in self.partitions.values())

    def clear(self) -> None:
        self.partitions, self._untimed = {}, []

    def read_from(self, offsets: Offsets, ends: Offsets) -> None:
        """Add partitions, or move them on. What they have waiting stays."""
        for number, offset in offsets.items():
            self.partitions.setdefault(
                number, PartitionBuffer(offset, ends[number])
            ).fetched = offset
        self._assigned = False

    def pull(self, wanted: int) -> Messages | None:
        """The next messages, after a short wait at most. It aims at `wanted` from a backlog."""
        partitions, needed = self.partitions, self._needed()
        deadline = time.monotonic() + IDLE_WAIT
        patience = IDLE_WAIT
        while (count := self._poll(patience)) and self.is_behind and time.monotonic() < deadline:
            wanted -= count
            held_up = is_held_up(partitions, needed)
            if wanted <= 0 and not held_up:
                break
            patience = IDLE_WAIT if held_up else 0
        return None if is_held_up(partitions, needed) else self._release()

    def flush(self) -> Messages | None:
        """All that was fetched, without waiting for the rest of any backlog."""
        ends = {number: one.end for number, one in self.partitions.items()}
        for one in self.partitions.values():
            one.end = one.fetched
        messages = self._release()
        for number, end in ends.items():
            self.partitions[number].end = end
        return messages

    def _needed(self) -> int:
        """Messages to wait for from each backlog: more at first, to tell the time's format by."""
        is_learning = self._clock is not None and self._clock.format is None
        return max(2, SURVEY_RECORDS // len(self.partitions)) if is_learning else 2

    def _poll(self, seconds: float) -> int:
        """Poll once, and return the number of messages that came."""
        if not self._assigned:
            self._reader.assign({number: one.fetched for number, one in self.partitions.items()})
            self._assigned, self._paused = True, set()
        self._hold_back()
        with _no_garbage_collection():
            fetches = self._reader.poll(seconds, with_keys=self._with_keys)
        for fetched in fetches:
            self._add(fetched)
        # The last offsets of a compacted or transactional partition may hold no message.
        needed = self._needed()
        for number, one in self.partitions.items():
            if one.is_behind and one.count < needed:
                one.fetched = max(one.fetched, min(one.end, self._reader.reached(number)))
        return sum(len(fetched.offsets) for fetched in fetches)

    def _add(self, fetched: Fetched) -> None:
        one, count = self.partitions[fetched.partition], len(fetched.offsets)
        keys = fetched.keys
        messages = Messages(
            np.full(count, fetched.partition),
            fetched.offsets,
            fetched.timestamps,
            np.fromiter(keys, object, count) if keys else np.empty(count, object),
            np.fromiter(self._to_json(fetched.values), object, count),
            fetched.timestamps / 1000,
        )
        first, end = np.searchsorted(fetched.offsets, [one.fetched, one.end])
        messages = messages[first : end if self._until_end else count]
        if len(messages):
            one.add(messages)
            if self._clock:
                self._untimed.append(messages)
        if self._until_end and end < count:
            one.fetched = max(one.fetched, one.end)

    def _hold_back(self) -> None:
        """Pause partitions that are finished, or too far ahead until half of that has gone."""
        share = max(MOST_WAITING_BYTES / len(self.partitions), LEAST_SHARE_BYTES)
        needed = self._needed()
        paused = {
            number
            for number, one in self.partitions.items()
            if (self._until_end and not one.is_behind)
            or (one.count >= needed and one.size > (share / 2 if number in self._paused else share))
        }
        if paused != self._paused:
            self._reader.pause(paused - self._paused)
            self._reader.resume(self._paused - paused)
            self._paused = paused

    def _release(self) -> Messages | None:
        if self._clock and self._untimed:
            if self._clock.format is None:
                waiting = (one.waiting for _, one in sorted(self.partitions.items()) if one.count)
                self._clock.learn([Messages.joined(parts)[: self._needed()] for parts in waiting])
            times = self._clock.times(Messages.joined(self._untimed))
            for messages in self._untimed:
                messages.times[:], times = times[: len(messages)], times[len(messages) :]
            self._untimed = []
        return release(self.partitions)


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
