"""From what the user named to a source: a topic, a query, or anything that the readers open."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from stream_cluster.errors import UsageError
from stream_cluster.options import Options, is_kafka_address, is_prometheus_address, spelled
from stream_cluster.sources import Source, open_input

_ADDRESS = re.compile(r"\s*[\w+.-]+://")
_SHARED_WITH_QUERIES = ("from", "until_end")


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
    if any(map(is_prometheus_address, names)):
        return _open_query(names, options, decoder, stopped)
    for number, name in enumerate(names, 1):
        if isinstance(name, str) and _ADDRESS.match(name) and not is_kafka_address(name):
            raise UsageError(  # It may hold a password, so it is not shown.
                f"source {number} is an address of a kind that cannot be read. To send alerts to "
                "several addresses, give each a --notify of its own"
            )
    if not names_topic(given):
        _refuse_topic_options(options, decoder)
        return open_input(given, options.fields, options.reading)

    from stream_cluster.kafka import KafkaSource  # Runs on files start sooner without it.

    if len(names) > 1:
        raise UsageError("a topic must be the only source")
    if options.reading.sort:
        raise UsageError("--sort is for files: a topic's partitions are merged by time as it is")
    return KafkaSource(str(names[0]), options, decoder, stopped, finds_time=finds_time)


def _open_query(
    names: Sequence[object], options: Options, decoder: object, stopped: Callable[[], bool]
) -> Source:
    from stream_cluster.sources.prometheus.source import PrometheusSource

    if len(names) > 1:
        raise UsageError("a Prometheus address must be the only source, and in quotes in a shell")
    _refuse_topic_options(options, decoder, but=_SHARED_WITH_QUERIES)
    return PrometheusSource(str(names[0]), options.kafka, stopped)


def _refuse_topic_options(options: Options, decoder: object, but: Sequence[str] = ()) -> None:
    for option in options.kafka.source_options():
        if option not in but:
            also = " or prometheus://" if option in _SHARED_WITH_QUERIES else ""
            raise UsageError(f"{spelled(option)} is for a kafka://{also} source")
    if decoder:
        raise UsageError("a decoder is for the values of a kafka:// source")
