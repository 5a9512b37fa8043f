"""Where each partition is read from: on a first run, and on going back to a saved position."""

import logging
import math
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple, Self

from crc32c import crc32c

from stream_cluster.errors import RunError, UsageError
from stream_cluster.kafka.client import EARLIEST, LATEST, Offsets, TopicIdentity
from stream_cluster.kafka.messages import Messages
from stream_cluster.kafka.monitor import TopicMonitor
from stream_cluster.options.kafka import Kafka

log = logging.getLogger("stream_cluster")


class Fingerprint(NamedTuple):
    """A message that was read. Another one at its offset shows that the log was replaced."""

    offset: int
    timestamp: int
    checksum: int

    @classmethod
    def of(cls, messages: Messages, row: int) -> Self:
        checksum = crc32c(messages.originals[row] or b"")
        return cls(int(messages.offsets[row]), int(messages.timestamps[row]), checksum)


class PartitionPosition(NamedTuple):
    offset: int  # of the first message that has records still to be read
    records_read: int = 0  # of that message
    last: Fingerprint | None = None
    last_time: float = math.nan

    @classmethod
    def after(cls, messages: Messages, row: int) -> Self:
        last = Fingerprint.of(messages, row)
        read, time = int(messages.indexes[row]) + 1, float(messages.times[row])
        if read < messages.counts[row]:
            return cls(last.offset, read, last, time)
        return cls(last.offset + 1, 0, last, time)


Positions = dict[int, PartitionPosition]  # by partition


def positions_as_json(positions: Positions) -> dict[str, Any]:
    ordered = sorted(positions.items())
    return {
        "offsets": [[number, at.offset] for number, at in ordered],
        "last": [
            [number, at.records_read, list(at.last), repr(at.last_time)]
            for number, at in ordered
            if at.last
        ],
    }


def positions_from_json(saved: Mapping[str, Any]) -> Positions:
    positions = {number: PartitionPosition(offset) for number, offset in saved["offsets"]}
    for number, read, last, time in saved["last"]:
        offset = positions[number].offset
        positions[number] = PartitionPosition(offset, read, Fingerprint(*last), float(time))
    return positions


def first_positions(monitor: TopicMonitor, ends: Offsets, options: Kafka) -> Positions:
    offsets, when = ends, options.start_time()
    if when is not None:
        if not (found := monitor.offsets(offsets, when)):
            log.info("No message is as late as --from, so reading starts at the end of the topic.")
        offsets = offsets | found
    elif options.from_ != "latest":
        offsets = monitor.offsets(offsets, EARLIEST)
    return {number: PartitionPosition(offset) for number, offset in offsets.items()}


def checked_positions(
    monitor: TopicMonitor,
    saved: Positions,
    identity: TopicIdentity,
    *,
    accept_loss: bool,
    diverged: Collection[int] = (),
) -> Positions:
    """Positions to go on from, in the topic as it is now, of which `identity` was the id.

    `diverged` partitions no longer have the message that was last read. A partition that `saved`
    lacks is new, and is read from its start.
    """
    monitor.refresh()
    topic, ends = monitor.address.topic, monitor.ends
    firsts = monitor.offsets(ends, EARLIEST)
    positions = {n: saved.get(n, PartitionPosition(first)) for n, first in firsts.items()}

    moved = identity.cluster_differs(monitor.identity)
    made_anew = not moved and identity.differs(monitor.identity)
    shorter = [n for n, at in saved.items() if at.offset > ends.get(n, at.offset)]
    shorter += saved.keys() - monitor.leaders.keys()
    if moved or made_anew or shorter or diverged:
        number = min([*shorter, *diverged], default=0)
        if moved:
            change = f"{topic} was read from another cluster, whose offsets do not hold here"
        elif made_anew:
            change = f"the topic {topic} was deleted and made anew since it was read"
        else:
            change = (
                f"{topic}/{number} was read up to offset {saved[number].offset:,}, but the broker "
                "no longer has what was read: the topic was made anew or cut short"
            )
        if not accept_loss:
            raise UsageError(
                f"{change}. To go on with it, run again with --accept-loss; or pass the state's "
                "folder to --start-from, with a new --state"
            )
        whence = "its start" if made_anew else "the time of the last message read"
        log.warning(f"Events may be lost or repeated: {change}. Going on from {whence}.")
        for n in positions.keys() & (saved if moved or made_anew else {*shorter, *diverged}):
            last = None if made_anew else saved[n].last
            positions[n] = PartitionPosition(_offset_after(monitor, n, last) if last else firsts[n])

    gone = {n: first - positions[n].offset for n, first in sorted(firsts.items())}
    if gone := {n: count for n, count in gone.items() if count > 0}:
        spans = (f"{topic}/{n} offsets {positions[n].offset} to {firsts[n] - 1}" for n in gone)
        loss = (
            f"{sum(gone.values()):,} events are gone: retention removed {', '.join(spans)}, "
            "still unread"
        )
        if not accept_loss:
            raise RunError(f"{loss}. To go on without them, run again with --accept-loss")
        log.warning(f"{loss}. Going on without them.")
    for n, at in positions.items():
        if n in gone:
            positions[n] = PartitionPosition(firsts[n])
        elif at.last and at.last.offset < firsts[n]:
            positions[n] = at._replace(last=None)
    return positions


def _offset_after(monitor: TopicMonitor, partition: int, last: Fingerprint) -> int:
    later = monitor.offsets([partition], last.timestamp + 1)
    return (later or monitor.offsets([partition], LATEST))[partition]
