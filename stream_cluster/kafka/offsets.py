"""Where each partition is read from: on a first run, and on going back to a saved position."""

import logging

from stream_cluster.errors import RunError, UsageError
from stream_cluster.kafka.client import EARLIEST, LATEST, Offsets
from stream_cluster.kafka.monitor import TopicMonitor
from stream_cluster.options.kafka import Kafka

log = logging.getLogger("stream_cluster")


def first_offsets(monitor: TopicMonitor, ends: Offsets, options: Kafka) -> Offsets:
    when = options.start_time()
    if when is None:
        return dict(ends) if options.from_ == "latest" else monitor.offsets(ends, EARLIEST)
    found = monitor.offsets(ends, when)
    if not found:
        log.info("No message is as late as --from, so reading starts at the end of the topic.")
    return ends | found


def checked_offsets(monitor: TopicMonitor, topic: str, saved: Offsets, options: Kafka) -> Offsets:
    """Offsets to go on from. A partition that `saved` lacks is new, and is read from its start."""
    partitions = list(monitor.ends)
    firsts, ends = monitor.offsets(partitions, EARLIEST), monitor.offsets(partitions, LATEST)
    for partition, offset in saved.items():
        if partition not in monitor.leaders or offset > ends.get(partition, offset):
            raise UsageError(
                f"{topic}/{partition} was read up to offset {offset:,}, but the broker has less "
                "than that: the topic was made anew or cut short. To keep the model, pass its "
                "folder to --start-from, with a new --state"
            )
    gone = {
        n: first - saved[n] for n, first in sorted(firsts.items()) if saved.get(n, first) < first
    }
    if gone:
        where = ", ".join(f"{topic}/{n} offsets {saved[n]} to {firsts[n] - 1}" for n in gone)
        loss = f"{sum(gone.values()):,} events are gone: retention removed {where}, still unread"
        if not options.accept_loss:
            raise RunError(f"{loss}. To go on without them, run again with --accept-loss")
        log.warning(f"{loss}. Going on without them.")
    return {n: max(first, saved.get(n, first)) for n, first in firsts.items()}
