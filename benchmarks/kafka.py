"""Kafka in and --anomalies out, beside a bare consume loop on the same client and topic.

The broker is librdkafka's mock cluster. It runs in a process of its own, with the producer.
"""

import multiprocessing
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice
from multiprocessing.connection import Connection
from pathlib import Path

import confluent_kafka
import numpy as np
import polars as pl
from kafka import KafkaConsumer, TopicPartition

from benchmarks.common import per_second, row, table
from stream_cluster import Engine, OnlineKMeans
from stream_cluster.kafka.client import FETCH_WAIT_MS
from tests.kafka.brokers import MockCluster

CLIENTS = ("kafka-python", "confluent")
FEATURES = [f"f{index}" for index in range(8)]
EVENTS_PER_PARTITION = 32_000  # the mock keeps only 5 MiB of each
WARM_UP_PINGS = 120  # enough to cover connecting
SECONDS_BETWEEN_PINGS = 0.017


def run(options) -> None:
    table("Kafka, events/s", "client", "events", "ours", "bare loop", "share")
    sizes = {2000: 1} if options.quick else {1000: 3, 1_024_000: 5, 10_240_000: 1}
    for events, repeats in sizes.items():
        with _broker(events) as (_, servers, partitions):
            for client in CLIENTS:
                _our_rate(client, servers, min(events, 1000))  # loads the kernels
                rates = [
                    (
                        _our_rate(client, servers, events),
                        _bare_rate(client, servers, partitions, events),
                    )
                    for _ in range(repeats)
                ]
                ours, bare = np.median(rates, axis=0)
                row(client, f"{events:,}", per_second(ours), per_second(bare), f"{ours / bare:.0%}")

    table("Kafka, p99 on an idle topic", "client", "ours", "bare client")
    pings = 10 if options.quick else 500
    with _broker(1000) as (broker, servers, _):
        for client in CLIENTS:
            p99s = (_p99(times, client, servers, broker, pings) for times in (_judged, _consumed))
            row(client, *(f"{p99:.1f} ms" for p99 in p99s))


@contextmanager
def _broker(events: int) -> Iterator[tuple[Connection, str, int]]:
    """Its line for orders, its address, and the partitions of its backlog."""
    partitions = max(2, events // EVENTS_PER_PARTITION)
    context = multiprocessing.get_context("spawn")
    broker, far_end = context.Pipe()
    process = context.Process(target=_serve, args=(far_end, events, partitions), daemon=True)
    process.start()
    try:
        yield broker, broker.recv(), partitions
    finally:
        process.terminate()
        process.join()


def _serve(orders: Connection, events: int, partitions: int) -> None:
    """Hold a backlog. On each order, send single events whose key is the time of sending."""
    random, cluster = np.random.default_rng(0), MockCluster()
    centers = random.uniform(-20, 20, (16, len(FEATURES)))
    X = centers[random.integers(0, 16, events)] + random.normal(size=(events, len(FEATURES)))
    values = pl.DataFrame(X.round(4), FEATURES, orient="row").to_struct().struct.json_encode()
    cluster.create("backlog", partitions)
    producer = confluent_kafka.Producer(
        {"bootstrap.servers": cluster.servers, "queue.buffering.max.messages": 0, "linger.ms": 500}
    )
    for index, value in enumerate(values):
        producer.produce("backlog", value, partition=index % partitions)
    producer.flush()
    orders.send(cluster.servers)

    producer = confluent_kafka.Producer({"bootstrap.servers": cluster.servers, "linger.ms": 0})
    while count := orders.recv():
        orders.send(topic := cluster.topic(2))
        for index, value in enumerate(values[:count]):
            time.sleep(SECONDS_BETWEEN_PINGS)
            producer.produce(topic, value, repr(time.time()), index % 2)
            producer.flush()


def _engine(client: str, **options: object) -> Engine:
    kafka = {"kafka_client": client, "kafka_option": MockCluster.options}
    return Engine(OnlineKMeans(16), features=FEATURES, **kafka, **options)


def _our_rate(client: str, servers: str, events: int) -> float:
    """Both rates include connecting and closing."""
    with tempfile.TemporaryDirectory() as folder:
        anomalies = Path(folder, "anomalies.jsonl")
        engine = _engine(client, until_end=True, limit=events, anomalies=anomalies)
        began = time.perf_counter()
        assert engine.run(f"kafka://{servers}/backlog").events == events
        return events / (time.perf_counter() - began)


def _bare_rate(client: str, servers: str, partitions: int, events: int) -> float:
    began, left = time.perf_counter(), events
    with closing(_bare_batches(client, servers, "backlog", partitions, 5000)) as batches:
        while left:
            left -= len(next(batches))
    return events / (time.perf_counter() - began)


def _bare_batches(
    client: str, servers: str, topic: str, partitions: int, size: int
) -> Iterator[list]:
    """Messages, with the client's settings tuned as the engine's are."""
    if client == "confluent":
        config = {"bootstrap.servers": servers, "group.id": "bare", "enable.auto.commit": False}
        config |= {"fetch.wait.max.ms": FETCH_WAIT_MS, "fetch.queue.backoff.ms": 10}
        with closing(confluent_kafka.Consumer(config)) as consumer:
            consumer.assign(
                [confluent_kafka.TopicPartition(topic, n, 0) for n in range(partitions)]
            )
            while True:
                yield consumer.consume(size, 0.01)
    config = {"api_version": (2, 3), "fetch_max_wait_ms": FETCH_WAIT_MS, "metrics_enabled": False}
    with closing(KafkaConsumer(bootstrap_servers=servers, **config)) as consumer:
        consumer.assign([TopicPartition(topic, n) for n in range(partitions)])
        consumer.seek_to_beginning()
        while True:
            yield from consumer.poll(100, size).values()


def _p99(sending_times, client: str, servers: str, broker: Connection, pings: int) -> float:
    broker.send(WARM_UP_PINGS + pings)
    with closing(sending_times(client, servers, broker.recv())) as times:
        delays = [time.time() - sent for sent in islice(times, WARM_UP_PINGS + pings)]
    return 1000 * np.percentile(delays[WARM_UP_PINGS:], 99)


def _judged(client: str, servers: str, topic: str) -> Iterator[float]:
    with closing(_engine(client, keep="@key").stream(f"kafka://{servers}/{topic}")) as verdicts:
        yield from (float(verdict.fields["@key"]) for verdict in verdicts)


def _consumed(client: str, servers: str, topic: str) -> Iterator[float]:
    with closing(_bare_batches(client, servers, topic, 2, 1)) as batches:
        for batch in batches:
            yield from (float(one.key() if client == "confluent" else one.key) for one in batch)
