"""One order for the records of many partitions: by time, then partition, then offset.

Always taking the earliest of the partitions' next records comes to the same as sorting by the
running maximum of each partition's times. That order does not depend on the sizes of fetches, nor
on restarts.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from stream_cluster.common.arrays import Floats
from stream_cluster.features.clock import LOOKAHEAD, borne_out
from stream_cluster.kafka.messages import Messages


@dataclass
class PartitionBuffer:
    """What has been fetched of one partition, and waits for its turn."""

    fetched: int  # the offset after those fetched
    end: int  # the end of its backlog, as last heard
    time_before: float = math.nan  # of the record before those that wait
    waiting: list[Messages] = field(default_factory=list)
    count: int = 0
    size: float = 0  # roughly, in bytes

    @property
    def is_behind(self) -> bool:
        return self.fetched < self.end

    def add(self, messages: Messages) -> None:
        self.waiting.append(messages)
        self.count += len(messages)
        self.size += messages.size()

    def take(self, count: int) -> Messages:
        messages = Messages.joined(self.waiting)
        self.waiting = [messages[count:]] if count < self.count else []
        self.size *= 1 - count / self.count
        self.count -= count
        self.time_before = float(messages.times[count - 1])
        return messages[:count]

    def ranks(self) -> Floats:
        """The place in time of each waiting record, as far as it is certain."""
        times = np.concatenate([messages.times for messages in self.waiting])
        ranks = np.maximum.accumulate(borne_out(times, self.time_before))
        return ranks[:-LOOKAHEAD] if self.is_behind else ranks


def is_held_up(partitions: Mapping[int, PartitionBuffer]) -> bool:
    """Whether a partition has a backlog, too little of which has come to give it a place."""
    return any(one.is_behind and one.count <= LOOKAHEAD for one in partitions.values())


def release(partitions: Mapping[int, PartitionBuffer]) -> Messages | None:
    """In order, the records that no backlog still to be fetched could come before."""
    if is_held_up(partitions):
        return None
    ranks = {number: one.ranks() for number, one in sorted(partitions.items()) if one.count}
    frontiers = [(own[-1], number) for number, own in ranks.items() if partitions[number].is_behind]
    if frontiers:
        time, slowest = min(frontiers)
        for number, own in ranks.items():
            side: Literal["left", "right"] = "right" if number <= slowest else "left"
            ranks[number] = own[: np.searchsorted(own, time, side)]
    parts = [partitions[number].take(len(own)) for number, own in ranks.items() if len(own)]
    if len(parts) <= 1:
        return parts[0] if parts else None
    return Messages.joined(parts)[np.argsort(np.concatenate([*ranks.values()]), kind="stable")]
