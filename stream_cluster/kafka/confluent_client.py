"""A client made of confluent-kafka."""

import struct
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import filterfalse, groupby
from operator import itemgetter
from typing import Any

import numpy as np
from confluent_kafka import (
    OFFSET_END,
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    Producer,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient

from stream_cluster.common.outage import ClientError, RefusedError
from stream_cluster.errors import UsageError
from stream_cluster.kafka.address import Address
from stream_cluster.kafka.client import (
    Fetched,
    FetchOptions,
    Offsets,
    OutOfRangeError,
    TopicDescription,
    TopicIdentity,
    schema_ids,
)
from stream_cluster.kafka.settings import LIBRDKAFKA_NAMES, Settings

_WAKING_SECONDS = 0.02
_ERROR_KINDS = {
    KafkaError._AUTO_OFFSET_RESET: OutOfRangeError,
    KafkaError._LOG_TRUNCATION: OutOfRangeError,
    KafkaError.OFFSET_OUT_OF_RANGE: OutOfRangeError,
    KafkaError.TOPIC_AUTHORIZATION_FAILED: RefusedError,
    KafkaError._AUTHENTICATION: RefusedError,
    KafkaError._SSL: RefusedError,
}
# The library retries these by itself, and a reader has no use for its group.
_PASSING = (
    KafkaError._TRANSPORT,
    KafkaError._TIMED_OUT,
    KafkaError._UNKNOWN_PARTITION,
    KafkaError.UNKNOWN_TOPIC_OR_PART,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
)


class ConfluentClient:
    def __init__(self, address: Address, settings: Settings, group: str | None) -> None:
        self.address, self.settings, self._group = address, settings, group
        given = dict(settings.values)
        given.pop("api_version", None)  # librdkafka always asks the broker
        if check := given.pop("ssl_check_hostname", None):
            algorithm = "none" if str(check).lower() == "false" else "https"
            given["ssl_endpoint_identification_algorithm"] = algorithm
        self._given = {_spelled(name): value for name, value in given.items()}

    def admin(self) -> "_Admin":
        return _Admin(self)

    def reader(self, options: FetchOptions) -> "_Reader":
        return _Reader(self, self.consumer({"fetch.wait.max.ms": options.wait_ms}), options)

    def writer(self) -> "_Writer":
        own = {
            "enable.idempotence": self._given.get("acks", "all") in ("all", "-1"),
            "partitioner": "murmur2_random",  # as Java and kafka-python, so keys stay together
            "linger.ms": 1,
            "message.timeout.ms": 120_000,
        }
        return _Writer(self, self.make(Producer, own))

    def consumer(self, more: dict[str, Any]) -> Any:
        own = {
            "group.id": self._group or "stream-cluster",
            "enable.auto.commit": False,
            "enable.auto.offset.store": False,
            "auto.offset.reset": "error",
            "isolation.level": "read_committed",
            "enable.partition.eof": True,
            "fetch.queue.backoff.ms": 10,
        }
        return self.make(Consumer, own | more)

    def named(self, offsets: Offsets) -> list[TopicPartition]:
        return [TopicPartition(self.address.topic, *pair) for pair in offsets.items()]

    def failure(self, error: Any) -> ClientError:
        kind = _ERROR_KINDS.get(error.code(), ClientError)
        return kind(self.settings.without_secrets(error.str()))

    def make(self, kind: Any, own: dict[str, Any]) -> Any:
        common = {
            "bootstrap.servers": self.address.servers,
            "client.id": "stream-cluster",
            "allow.auto.create.topics": False,
            "reconnect.backoff.max.ms": 1000,
            "log_level": 0,
        }
        try:
            return kind(common | own | self._given)
        except KafkaException as error:
            raise UsageError(f"--kafka-option: {self.failure(error.args[0])}") from None


class _Admin:
    def __init__(self, client: ConfluentClient) -> None:
        self._client = client
        self._cause: Any = None
        self._consumer = client.consumer({"error_cb": self._note})
        self._admin = client.make(AdminClient, {})  # only this kind of client gives a topic's id
        self._topic_id: str | None = None
        self._seconds = client.settings.request_seconds
        self._patience = client.settings.connect_seconds

    def describe(self) -> TopicDescription:
        name = self._client.address.topic
        with self._failures():
            cluster = self._consumer.list_topics(name, self._patience)
            partitions = cluster.topics[name].partitions
        if partitions and cluster.controller_id in cluster.brokers:
            with suppress(KafkaException):  # a topic can be read while the controller is away
                self._topic_id = self._ask_topic_id()
        self._patience = self._seconds
        leaders = {number: partition.leader for number, partition in partitions.items()}
        return TopicDescription(leaders, TopicIdentity(cluster.cluster_id, self._topic_id))

    def topics(self) -> Collection[str]:
        with self._failures():
            return list(self._consumer.list_topics(timeout=self._seconds).topics)

    def offsets(self, partitions: Collection[int], when: int) -> Offsets:
        asked = self._client.named(dict.fromkeys(partitions, when))
        with self._failures():
            found = _checked(self._consumer.offsets_for_times(asked, self._seconds))
        return {one.partition: one.offset for one in found if one.offset >= 0}

    def commit(self, offsets: Offsets) -> None:
        with self._failures():
            _checked(self._consumer.commit(offsets=self._client.named(offsets), asynchronous=False))

    def close(self) -> None:
        self._consumer.close()
        del self._admin  # it has no other way to be closed

    def _ask_topic_id(self) -> str | None:
        name = self._client.address.topic
        self._admin.poll(0)  # which renews a token
        asked = self._admin.describe_topics(TopicCollection([name]), request_timeout=self._seconds)
        id_ = asked[name].result().topic_id
        halves = id_.get_most_significant_bits(), id_.get_least_significant_bits()
        return struct.pack(">qq", *halves).hex() if any(halves) else None

    def _note(self, error: Any) -> None:
        """A broker hangs up after it has refused a sign-in, which says less."""
        is_mere_hang_up = self._cause is not None and error.code() == KafkaError._TRANSPORT
        if error.code() != KafkaError._ALL_BROKERS_DOWN and not is_mere_hang_up:
            self._cause = error

    @contextmanager
    def _failures(self) -> Iterator[None]:
        """A call only times out. Why it did comes through the error callback."""
        self._consumer.poll(0)
        self._cause = None
        try:
            yield
        except KafkaException as error:
            self._consumer.poll(0)
            raise self._client.failure(self._cause or error.args[0]) from None


class _Reader:
    def __init__(self, client: ConfluentClient, consumer: Any, options: FetchOptions) -> None:
        self._client, self._consumer, self._options = client, consumer, options
        self._reached: Offsets = {}
        self._failure: ClientError | None = None

    def assign(self, offsets: Offsets) -> None:
        self._reached, self._failure = {}, None
        self.resume(one.partition for one in self._consumer.assignment())
        self._consumer.assign(self._client.named(offsets))

    def poll(self, seconds: float, most: int) -> list[Fetched]:
        if self._failure:
            raise self._failure
        # `consume` waits for a full batch, so it is only ever asked to wait for one message.
        consume = self._consumer.consume
        try:
            messages = consume(most, 0)
            if not messages and seconds:
                messages = consume(1, seconds) + consume(most - 1, 0)
        except KafkaException as error:
            raise self._client.failure(error.args[0]) from None
        if notices := list(filter(Message.error, messages)):
            for notice in notices:
                self._note(notice)
            messages = list(filterfalse(Message.error, messages))
        runs = groupby(messages, Message.partition)
        return [_fetched(partition, list(run), self._options) for partition, run in runs]

    def reached(self, partition: int) -> int:
        return self._reached.get(partition, 0)

    def pause(self, partitions: Iterable[int]) -> None:
        self._consumer.pause(self._client.named(dict.fromkeys(partitions, 0)))

    def resume(self, partitions: Iterable[int]) -> None:
        if named := self._client.named(dict.fromkeys(partitions, OFFSET_END)):
            self._consumer.resume(named)
            # An idle connection sleeps for up to a second. Any request wakes it, answered or not.
            with suppress(KafkaException):
                self._consumer.offsets_for_times(named, _WAKING_SECONDS)

    def close(self) -> None:
        self._consumer.close()

    def _note(self, notice: Any) -> None:
        """A failure waits for the next poll, so that the messages beside it are not dropped."""
        error = notice.error()
        if error.code() == KafkaError._PARTITION_EOF:
            self._reached[notice.partition()] = notice.offset()
        elif error.code() not in _PASSING and not error.retriable():
            self._failure = self._client.failure(error)


class _Writer:
    def __init__(self, client: ConfluentClient, producer: Any) -> None:
        self._client, self._producer = client, producer

    def send(
        self, keys: Sequence[bytes | None], values: Sequence[bytes], partition: int | None
    ) -> "_Receipt":
        receipt = _Receipt(self._client, self._producer, len(values))
        produce, topic, note = self._producer.produce, self._client.address.topic, receipt.note
        partition = -1 if partition is None else partition
        try:
            for key, value in zip(keys, values, strict=True):
                produce(topic, value, key, partition, note)
        except KafkaException as error:
            raise self._client.failure(error.args[0]) from None
        except BufferError as error:
            raise ClientError(str(error)) from None
        return receipt

    def close(self) -> None:
        self._producer.purge()
        self._producer.close()


class _Receipt:
    def __init__(self, client: ConfluentClient, producer: Any, count: int) -> None:
        self._client, self._producer, self._missing = client, producer, count
        self._error: Any = None

    def note(self, error: Any, _: object) -> None:
        if error is None:
            self._missing -= 1
        else:
            self._error = error

    def is_confirmed(self) -> bool:
        try:
            self._producer.poll(0)
        except KafkaException as error:
            self._error = error.args[0]
        if self._error is not None:
            raise self._client.failure(self._error)
        return not self._missing


def _fetched(partition: Any, run: list[Any], options: FetchOptions) -> Fetched:
    """Each call on a message costs, so offsets are read one by one only if they have gaps."""
    first, last, count = run[0].offset(), run[-1].offset(), len(run)
    if last - first + 1 == count:
        offsets = np.arange(first, last + 1)
    else:
        offsets = np.fromiter(map(Message.offset, run), np.int64, count)
    return Fetched(
        partition,
        offsets,
        np.fromiter(map(itemgetter(1), map(Message.timestamp, run)), np.int64, count),
        list(map(Message.key, run)) if options.with_keys else None,
        list(map(Message.value, run)),
        schema_ids(list(map(Message.headers, run))) if options.with_schema_ids else [],
    )


def _spelled(name: str) -> str:
    """librdkafka parts words with dots, but for its callbacks and a few old names."""
    keeps_underscores = name.endswith("_cb") or name in ("log_level", "enabled_events")
    return name if keeps_underscores else LIBRDKAFKA_NAMES.get(name, name).replace("_", ".")


def _checked(answers: list[Any]) -> list[Any]:
    for one in answers:
        if one.error:
            raise KafkaException(one.error)
    return answers
