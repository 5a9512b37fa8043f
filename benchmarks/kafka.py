"""Kafka in and --anomalies out, beside a bare consume loop on the same client and topic.

The broker is Apache Kafka, from `scripts/kafka`. It shares the machine, as does the producer.
"""

import io
import json
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path

import confluent_kafka
import fastavro
import numpy as np
import polars as pl
from kafka import KafkaConsumer, TopicPartition

from benchmarks.common import blobs, per_second, row, table
from stream_cluster import Engine, OnlineKMeans

sys.path.append(str(Path(__file__).parents[1] / "tests" / "kafka"))
from apache import ApacheCluster
from registry_server import Registry

CLIENTS = ("kafka-python", "confluent")
FEATURES = [f"f{index}" for index in range(8)]
PARTITIONS = 6
# After connecting, while the fields are still being checked; and after the warm-up.
PING_STRETCHES = [slice(120, 370), slice(520, 770)]
SECONDS_BETWEEN_PINGS = 0.017


@contextmanager
def broker() -> Iterator[ApacheCluster]:
    os.environ.setdefault("KAFKA_JVM_FLAGS", "-Xmx1g")  # with the optimising compiler
    with tempfile.TemporaryDirectory() as folder, closing(ApacheCluster(Path(folder))) as cluster:
        yield cluster


def run(options) -> None:
    with broker() as cluster:
        _backlogs(cluster, {2000: 1} if options.quick else {1000: 3, 1_024_000: 1})
        _avro(cluster, *((2000, 1) if options.quick else (512_000, 1)))
        table("Kafka, p99 on an idle topic", "client", "messages", "ours", "bare client")
        stretches = [slice(120, 130)] if options.quick else PING_STRETCHES
        for client in CLIENTS:
            delays = [
                _delays(way, client, cluster, stretches[-1].stop) for way in (_judged, _consumed)
            ]
            for part in stretches:
                p99s = (f"{1000 * np.percentile(own[part], 99):.1f} ms" for own in delays)
                row(client, f"{part.start + 1} to {part.stop}", *p99s)


def _backlogs(cluster: ApacheCluster, repeats_by_size: dict[int, int]) -> None:
    table("Kafka, events/s", "client", "events", "ours", "bare loop", "share")
    for events, repeats in repeats_by_size.items():
        with backlog(cluster, _events(events).to_struct().struct.json_encode()) as topic:
            for client in CLIENTS:
                _our_rate(client, cluster.url(topic), min(events, 1000))  # loads the kernels
                rates = [
                    (
                        _our_rate(client, cluster.url(topic), events),
                        _bare_rate(client, cluster.servers, topic, events),
                    )
                    for _ in range(repeats)
                ]
                ours, bare = np.median(rates, axis=0)
                row(client, f"{events:,}", per_second(ours), per_second(bare), f"{ours / bare:.0%}")


def _avro(cluster: ApacheCluster, events: int, repeats: int) -> None:
    """The same ten fields both ways."""
    table("Kafka, Avro beside JSON, events/s", "client", "Avro", "JSON", "share")
    frame = (
        _events(events)
        .with_row_index("id")
        .with_columns(host=pl.format("web-{}", pl.col("id") % 50))
    )
    types = dict.fromkeys(FEATURES, "double") | {"id": "long", "host": "string"}
    fields = [{"name": name, "type": kind} for name, kind in types.items()]
    schema = {"type": "record", "name": "Event", "fields": fields}
    parsed = fastavro.parse_schema(schema)

    def framed(record: dict) -> bytes:
        fastavro.schemaless_writer(payload := io.BytesIO(), parsed, record)
        return b"\0\0\0\0\1" + payload.getvalue()

    with (
        closing(Registry()) as registry,
        backlog(cluster, map(framed, frame.iter_rows(named=True))) as avro,
        backlog(cluster, frame.to_struct().struct.json_encode()) as text,
    ):
        registry.schemas.append({"schema": json.dumps(schema)})
        for client in CLIENTS:
            _our_rate(client, cluster.url(avro), 1000, schema_registry=registry.url)  # imports
            rates = [
                (
                    _our_rate(client, cluster.url(avro), events, schema_registry=registry.url),
                    _our_rate(client, cluster.url(text), events),
                )
                for _ in range(repeats)
            ]
            framed_rate, text_rate = np.median(rates, axis=0)
            share = f"{framed_rate / text_rate:.0%}"
            row(client, per_second(framed_rate), per_second(text_rate), share)


def _events(count: int) -> pl.DataFrame:
    return pl.DataFrame(blobs(count, len(FEATURES), 16, box=20).round(4), FEATURES, orient="row")


@contextmanager
def backlog(cluster: ApacheCluster, values) -> Iterator[str]:
    topic = cluster.topic(PARTITIONS)
    config = {"queue.buffering.max.messages": 0, "linger.ms": 500, "enable.idempotence": True}
    producer = confluent_kafka.Producer({"bootstrap.servers": cluster.servers} | config)
    for index, value in enumerate(values):
        producer.produce(topic, value, partition=index % PARTITIONS)
    producer.flush()
    yield topic
    cluster.delete(topic)


def _engine(client: str, **options: object) -> Engine:
    return Engine(OnlineKMeans(16), features=FEATURES, kafka_client=client, **options)


def _our_rate(client: str, url: str, events: int, **options: object) -> float:
    """Both rates include connecting and closing."""
    with tempfile.TemporaryDirectory() as folder:
        anomalies = Path(folder, "anomalies.jsonl")
        engine = _engine(client, until_end=True, limit=events, anomalies=anomalies, **options)
        began = time.perf_counter()
        assert engine.run(url).events == events
        return events / (time.perf_counter() - began)


def _bare_rate(client: str, servers: str, topic: str, events: int) -> float:
    began, left = time.perf_counter(), events
    with closing(_bare_batches(client, servers, topic, 5000, wait_ms=10)) as batches:
        while left:
            left -= len(next(batches))
    return events / (time.perf_counter() - began)


def _bare_batches(client: str, servers: str, topic: str, size: int, wait_ms: int) -> Iterator[list]:
    """Messages, with the client's settings tuned as the engine's are."""
    if client == "confluent":
        config = {"bootstrap.servers": servers, "group.id": "bare", "enable.auto.commit": False}
        config |= {"fetch.wait.max.ms": wait_ms, "fetch.queue.backoff.ms": 10}
        with closing(confluent_kafka.Consumer(config)) as consumer:
            consumer.assign(
                [confluent_kafka.TopicPartition(topic, n, 0) for n in range(PARTITIONS)]
            )
            while True:
                yield consumer.consume(size, 0.01)
    config = {"fetch_max_wait_ms": wait_ms, "metrics_enabled": False}
    with closing(KafkaConsumer(bootstrap_servers=servers, **config)) as consumer:
        consumer.assign([TopicPartition(topic, n) for n in range(PARTITIONS)])
        consumer.seek_to_beginning()
        while True:
            yield from consumer.poll(100, size).values()


def _delays(sending_times, client: str, cluster: ApacheCluster, count: int) -> list[float]:
    topic = cluster.topic(PARTITIONS)
    sender = multiprocessing.get_context("spawn").Process(
        target=_ping, args=(cluster.servers, topic, count), daemon=True
    )
    sender.start()
    with closing(sending_times(client, cluster.servers, topic)) as times:
        delays = [time.time() - sent for sent in islice(times, count)]
    sender.join()
    return delays


def _ping(servers: str, topic: str, count: int) -> None:
    """Send single events, whose key is the time of sending."""
    producer = confluent_kafka.Producer({"bootstrap.servers": servers, "linger.ms": 0})
    for index, value in enumerate(_events(count).to_struct().struct.json_encode()):
        time.sleep(SECONDS_BETWEEN_PINGS)
        producer.produce(topic, value, repr(time.time()), index % 2)
        producer.flush()


def _judged(client: str, servers: str, topic: str) -> Iterator[float]:
    with closing(_engine(client, keep="@key").stream(f"kafka://{servers}/{topic}")) as verdicts:
        yield from (float(verdict.fields["@key"]) for verdict in verdicts)


def _consumed(client: str, servers: str, topic: str) -> Iterator[float]:
    with closing(_bare_batches(client, servers, topic, 1, wait_ms=500)) as batches:
        for batch in batches:
            yield from (float(one.key() if client == "confluent" else one.key) for one in batch)
