"""From what the user named to a source: a topic, or anything that the readers open."""

import re
from collections.abc import Callable
from typing import Any

from stream_cluster.errors import UsageError
from stream_cluster.options import Options, is_kafka_address, spelled
from stream_cluster.sources import Source, open_input

_ADDRESS = re.compile(r"\s*[\w+.-]+://")


def names_topic(given: object) -> bool:
    return any(map(is_kafka_address, given if isinstance(given, list | tuple) else [given]))


def open_given(
    given: object,
    options: Options,
    decoder: Callable[[bytes], Any] | None = None,
    stopped: Callable[[], bool] = lambda: False,
    *,
    finds_time: bool = False,
) -> Source:
    names = given if isinstance(given, list | tuple) else [given]
    for number, name in enumerate(names, 1):
        if isinstance(name, str) and _ADDRESS.match(name) and not is_kafka_address(name):
            raise UsageError(  # It may hold a password, so it is not shown.
                f"source {number} is an address of a kind that cannot be read. To send alerts to "
                "several addresses, give each a --notify of its own"
            )
    if not names_topic(given):
        for option in options.kafka.source_options():
            raise UsageError(f"{spelled(option)} is for a kafka:// source")
        if decoder:
            raise UsageError("a decoder is for the values of a kafka:// source")
        return open_input(given, options.fields, options.reading)

    from stream_cluster.kafka import KafkaSource  # Runs on files start sooner without it.

    if len(names) > 1:
        raise UsageError("a topic must be the only source")
    if options.reading.sort:
        raise UsageError("--sort is for files: a topic's partitions are merged by time as it is")
    return KafkaSource(str(names[0]), options, decoder, stopped, finds_time=finds_time)
