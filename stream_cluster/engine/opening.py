"""From what the user named to a source: a topic, or anything that the readers open."""

from collections.abc import Callable

from stream_cluster.errors import UsageError
from stream_cluster.kafka import KafkaSource, ValueDecoder
from stream_cluster.options import Options, is_kafka_address, spelled
from stream_cluster.sources import Source
from stream_cluster.sources.sorting import open_input


def open_given(
    given: object,
    options: Options,
    decoder: ValueDecoder | None = None,
    stopped: Callable[[], bool] = lambda: False,
) -> Source:
    names = given if isinstance(given, list | tuple) else [given]
    if not any(map(is_kafka_address, names)):
        for option in options.kafka.source_options():
            raise UsageError(f"{spelled(option)} is for a kafka:// source")
        if decoder:
            raise UsageError("a decoder is for the values of a kafka:// source")
        return open_input(given, options.fields, options.reading)

    if len(names) > 1:
        raise UsageError("a topic must be the only source")
    if options.reading.sort:
        raise UsageError("--sort is for files: a topic's partitions are merged by time as it is")
    return KafkaSource(str(names[0]), options, decoder, stopped)
