"""A client made of kafka-python."""

import logging
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from operator import attrgetter
from typing import Any

import numpy as np
from kafka import KafkaConsumer, KafkaProducer, OffsetAndMetadata, TopicPartition, errors
from kafka.consumer.fetcher import Fetcher

from stream_cluster.common.outage import ClientError, RefusedError
from stream_cluster.errors import UsageError
from stream_cluster.kafka.address import Address
from stream_cluster.kafka.client import (
    EARLIEST,
    LATEST,
    Fetched,
    FetchOptions,
    Offsets,
    OutOfRangeError,
    TopicDescription,
    TopicIdentity,
    schema_ids,
)
from stream_cluster.kafka.settings import Settings
from stream_cluster.options.groups import unknown_option

_POSITION_WAIT_MS = 10
_PROTOCOLS = {name.lower(): name for name in ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")}
_OFFSET, _TIMESTAMP = attrgetter("offset"), attrgetter("timestamp")
_KEY, _VALUE, _HEADERS = attrgetter("key"), attrgetter("value"), attrgetter("headers")
# These say less than any other cause.
_HANG_UP = re.compile("disconnected|reset|broken pipe|ConnectionError$", re.IGNORECASE)
_REFUSAL = re.compile(r"authentication|mechanism|certificate|_ssl\.c", re.IGNORECASE)


class _ConnectionLog(logging.Handler):
    """The library raises only a timeout. Why it could not connect is in its log."""

    cause = ""
    _is_refusal = False

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING and isinstance(record.args, tuple):
            for detail in record.args:
                if isinstance(detail, Exception) and type(detail) is not errors.KafkaTimeoutError:
                    is_news = not (self.cause and _HANG_UP.search(str(detail)))
                    if is_news and not self._is_refusal:
                        self.cause = str(detail)
                        self._is_refusal = isinstance(detail, errors.SaslAuthenticationFailedError)


class _PartitionRecords(Fetcher.PartitionRecords):  # type: ignore[misc]
    """The library fails on a transaction's marker that compaction has emptied."""

    def _contains_abort_marker(self, batch: Any) -> bool:
        try:
            return bool(super()._contains_abort_marker(batch))
        except StopIteration:
            return False


def _above_debug(record: logging.LogRecord) -> bool:
    return record.levelno > logging.DEBUG


class PythonClient:
    def __init__(self, address: Address, settings: Settings, group: str | None) -> None:
        self.address, self.settings, self._group = address, settings, group
        self._given = {name: _typed(name, text) for name, text in settings.values.items()}
        if "sasl_mechanism" in self._given:  # these log each request, the one that signs in too
            for name in ("kafka.net.connection", "kafka.protocol.parser"):
                logging.getLogger(name).addFilter(_above_debug)

    def admin(self) -> "_Admin":
        timeout = 2000 * self.settings.request_seconds
        return _Admin(self, self._consumer(group_id=self._group, request_timeout_ms=timeout))

    def reader(self, options: FetchOptions) -> "_Reader":
        consumer = self._consumer(
            fetch_max_wait_ms=options.wait_ms,
            # A poll sleeps this long if a fetch happens to complete just as the poll begins.
            retry_backoff_ms=5,
            # In a session, a fetch can go out for the idle partitions alone, and delay the others.
            enable_incremental_fetch_sessions=False,
        )
        consumer._fetcher.PartitionRecords = _PartitionRecords
        return _Reader(self, consumer, options)

    def writer(self) -> "_Writer":
        own = {
            "batch_size": min(2**18, self.settings.message_bytes),
            "max_block_ms": 1000 * self.settings.connect_seconds,
        }
        with self.failures():
            return _Writer(self, KafkaProducer(**self._config(KafkaProducer, own)))

    def named(self, partitions: Iterable[int]) -> list[Any]:
        return [TopicPartition(self.address.topic, partition) for partition in partitions]

    @contextmanager
    def failures(self) -> Iterator[None]:
        try:
            yield
        except (errors.OffsetOutOfRangeError, errors.LogTruncationError):
            raise OutOfRangeError("an offset is out of range") from None
        except errors.TopicAuthorizationFailedError:
            raise RefusedError("topic authorization failed") from None
        except (errors.KafkaConfigurationError, ValueError) as error:
            raise RefusedError(self.settings.without_secrets(str(error))) from None
        except (errors.KafkaError, OSError, RuntimeError) as error:
            cause = "no answer in time" if isinstance(error, errors.KafkaTimeoutError) else error
            raise ClientError(self.settings.without_secrets(str(cause))) from None

    def _consumer(self, **own: object) -> Any:
        own |= {
            "enable_auto_commit": False,
            "auto_offset_reset": "none",  # anything else skips lost events in silence
            "isolation_level": "read_committed",
        }
        consumer, connections = None, _ConnectionLog()
        logging.getLogger("kafka.net").addHandler(connections)
        try:
            with self.failures():
                consumer = KafkaConsumer(**self._config(KafkaConsumer, own))
                # With an api_version, the constructor leaves a bootstrap running that has no
                # deadline, and `consumer.bootstrap` would wait for it for ever.
                manager = consumer._manager
                bootstrap = manager.bootstrap_async(refresh=False)
                manager.run(manager.wait_for, bootstrap, 1000 * self.settings.connect_seconds)
        except ClientError as error:
            if consumer:
                consumer.close(autocommit=False, timeout_ms=0)
            cause = self.settings.without_secrets(connections.cause)
            if _HANG_UP.search(cause) and "sasl_mechanism" in self._given:
                # The library drops a refusal that arrives together with the end of the connection.
                cause = "the broker hung up, as it does when authentication fails"
            kind = RefusedError if _REFUSAL.search(cause) else type(error)
            raise kind(cause or str(error)) from None
        finally:
            logging.getLogger("kafka.net").removeHandler(connections)
        return consumer

    def _config(self, kind: Any, own: dict[str, Any]) -> dict[str, Any]:
        common = {
            "bootstrap_servers": list(self.address.brokers),
            "bootstrap_timeout_ms": 1000 * self.settings.connect_seconds,
            "client_id": "stream-cluster",
            "allow_auto_create_topics": False,
            "reconnect_backoff_max_ms": 1000,
            "metrics_enabled": False,
        }
        given = {name: value for name, value in self._given.items() if name in kind.DEFAULT_CONFIG}
        return common | own | given


class _Admin:
    def __init__(self, client: PythonClient, consumer: Any) -> None:
        self._client, self._consumer = client, consumer
        self._cluster, self._ms = consumer._cluster, 1000 * client.settings.request_seconds

    def describe(self) -> TopicDescription:
        topic = self._client.address.topic
        self._refresh()
        partitions = self._cluster.partitions_for_topic(topic) or ()
        leaders = {number: self._leader(number) for number in sorted(partitions)}
        topic_id = self._cluster.topic_id(topic)
        identity = TopicIdentity(self._cluster.cluster_id, topic_id and topic_id.hex)
        return TopicDescription(leaders, identity)

    def topics(self) -> Collection[str]:
        with self._client.failures():
            return list(self._consumer.topics())

    def offsets(self, partitions: Collection[int], when: int) -> Offsets:
        named, consumer = self._client.named(partitions), self._consumer
        # The library does not ask about a partition without a leader, and does not say so.
        with self._client.failures(), suppress(KeyError):
            if when in (EARLIEST, LATEST):
                ask = consumer.beginning_offsets if when == EARLIEST else consumer.end_offsets
                return {one.partition: at for one, at in ask(named, self._ms).items()}
            if self._have_leaders(partitions):
                found = consumer.offsets_for_times(dict.fromkeys(named, when), self._ms)
                if self._have_leaders(partitions):
                    return {one.partition: first.offset for one, first in found.items() if first}
        self._refresh()
        raise ClientError("a partition has no leader")

    def commit(self, offsets: Offsets) -> None:
        named = self._client.named(offsets)
        with self._client.failures():
            marks = {one: OffsetAndMetadata(offsets[one.partition], "", -1) for one in named}
            self._consumer.commit(marks, self._ms)

    def close(self) -> None:
        self._consumer.close(autocommit=False, timeout_ms=0)

    def _refresh(self) -> None:
        """The public calls answer from a cache, or wait without a deadline."""
        manager, cluster, topic = self._consumer._manager, self._cluster, self._client.address.topic
        # The topic is named only once it is known to exist, since that can create it.
        cluster.need_all_topic_metadata = not cluster.partitions_for_topic(topic)
        with self._client.failures():
            # A request that is under way is shared, and may not be for the topic.
            for _ in range(2 if cluster.metadata_refresh_in_progress else 1):
                manager.run(manager.wait_for, manager.call_soon(cluster.refresh_metadata), self._ms)
        if cluster.partitions_for_topic(topic):
            cluster.set_topics([topic])

    def _leader(self, partition: int) -> int:
        leader = self._cluster.leader_for_partition(*self._client.named([partition]))
        return -1 if leader is None else int(leader)

    def _have_leaders(self, partitions: Collection[int]) -> bool:
        return all(self._leader(partition) >= 0 for partition in partitions)


class _Reader:
    def __init__(self, client: PythonClient, consumer: Any, options: FetchOptions) -> None:
        self._client, self._consumer, self._options = client, consumer, options

    def assign(self, offsets: Offsets) -> None:
        named = self._client.named(offsets)
        self._consumer.assign(named)
        self._consumer.resume(*named)
        for one in named:
            self._consumer.seek(one, offsets[one.partition])

    def poll(self, seconds: float, most: int) -> list[Fetched]:
        with self._client.failures():
            polled = self._consumer.poll(1000 * seconds, most)
        return [
            Fetched(
                one.partition,
                np.fromiter(map(_OFFSET, records), np.int64, len(records)),
                np.fromiter(map(_TIMESTAMP, records), np.int64, len(records)),
                list(map(_KEY, records)) if self._options.with_keys else None,
                list(map(_VALUE, records)),
                schema_ids(list(map(_HEADERS, records))) if self._options.with_schema_ids else [],
            )
            for one, records in polled.items()
        ]

    def reached(self, partition: int) -> int:
        with self._client.failures():
            return self._consumer.position(*self._client.named([partition]), _POSITION_WAIT_MS) or 0

    def pause(self, partitions: Iterable[int]) -> None:
        self._consumer.pause(*self._client.named(partitions))

    def resume(self, partitions: Iterable[int]) -> None:
        self._consumer.resume(*self._client.named(partitions))

    def close(self) -> None:
        self._consumer.close(autocommit=False, timeout_ms=0)


class _Writer:
    def __init__(self, client: PythonClient, producer: Any) -> None:
        self._client, self._producer = client, producer

    def send(
        self, keys: Sequence[bytes | None], values: Sequence[bytes], partition: int | None
    ) -> "_Receipt":
        send, topic = self._producer.send, self._client.address.topic
        with self._client.failures():
            pairs = zip(keys, values, strict=True)
            futures = [send(topic, value, key, partition=partition) for key, value in pairs]
        return _Receipt(self._client, futures)

    def close(self) -> None:
        try:
            self._producer.close(timeout=1)
        except errors.KafkaTimeoutError:  # which leaves its thread sending for ever
            self._producer._sender.force_close()
            self._producer._closed = True


class _Receipt:
    """`flush` does not raise for a failed send, so each future is looked at."""

    def __init__(self, client: PythonClient, futures: list[Any]) -> None:
        self._client, self._futures = client, futures

    def is_confirmed(self) -> bool:
        while self._futures and self._futures[-1].is_done:
            if self._futures[-1].failed():
                with self._client.failures():
                    raise self._futures[-1].exception
            self._futures.pop()
        return not self._futures


def _typed(name: str, text: object) -> object:
    """A setting's text as the type that the library expects."""
    defaults = KafkaConsumer.DEFAULT_CONFIG | KafkaProducer.DEFAULT_CONFIG
    if name not in defaults:
        raise UsageError(f"--kafka-option: {unknown_option(name, sorted(defaults))}")
    if not isinstance(text, str):
        return text
    try:
        if name == "api_version":
            return tuple(map(int, text.split(".")))
        if name == "security_protocol":
            return _PROTOCOLS[text.lower()]
        if isinstance(defaults[name], bool):
            return {"false": False, "true": True}[text.lower()]
        if isinstance(defaults[name], int | float) or name.endswith("_bytes"):
            return -1 if text == "all" else int(text)
    except (KeyError, ValueError):
        raise UsageError(f"the Kafka option {name} cannot be {text!r}") from None
    return text
