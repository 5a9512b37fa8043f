"""Send the demo stream to a topic, at a steady rate."""

import signal
import sys
import time
from contextlib import closing

import cyclopts
import polars as pl

from stream_cluster.cli.demo_stream import demo_stream
from stream_cluster.kafka import KafkaSink
from stream_cluster.options import Kafka
from stream_cluster.sinks import Table

SENDS_PER_SECOND = 10


def produce(address: str, /, *, rate: int = 1000, events: int | None = None) -> None:
    """Send `rate` events a second to kafka://HOST:PORT/TOPIC, for ever unless `events` is given."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    sink = KafkaSink(address, Kafka())
    sink.resume(None)
    sink.open(replaying=False)
    with closing(sink):
        for frame in demo_stream(events):
            for part in frame.drop("time").iter_slices(max(1, rate // SENDS_PER_SECOND)):
                sink.write(Table(part, pl.DataFrame()))
                time.sleep(len(part) / rate)


if __name__ == "__main__":
    cyclopts.run(produce)
