"""What the tests do with any cluster, and librdkafka's mock one. `apache.py` has the real one."""

import ctypes
import json
import socket
import struct
import time
import uuid
from functools import cache
from pathlib import Path

import confluent_kafka
from confluent_kafka import Consumer, Producer, TopicPartition
from crc32c import crc32c
from kafka.record.default_records import DefaultRecordBatchBuilder

# The protocol's numbers for these requests.
PRODUCE, FETCH, LIST_OFFSETS, OFFSET_COMMIT = 0, 1, 2, 8
_POINTERS = ctypes.POINTER(ctypes.c_void_p)


class Cluster:
    """What any broker can do. The tests' own clients are independent of the product's seam."""

    options = ()
    keeping_order = ("enable.idempotence", True)

    def __init__(self, servers):
        self.servers = servers
        self._config = {"bootstrap.servers": servers, "log_level": 0}

    def url(self, topic):
        return f"kafka://{self.servers}/{topic}"

    def topic(self, partitions=3, **settings):
        name = f"test-{uuid.uuid4().hex[:12]}"
        self.create(name, partitions, **settings)
        return name

    def topics(self):
        return set(Producer(self._config).list_topics(timeout=10).topics)

    def produce(self, topic, messages, **config):
        """Each message is a dict of `produce` arguments. A dict as its value is sent as JSON."""
        own = dict([("batch.num.messages", 200), self.keeping_order])
        producer, errors = Producer(self._config | own | config), []
        producer.list_topics(topic, 10)
        for message in messages:
            value = message["value"]
            value = json.dumps(value) if isinstance(value, dict) else value
            noted = {"value": value, "on_delivery": lambda error, _: errors.append(error)}
            producer.produce(topic, **message | noted)
        assert producer.flush(90) == 0
        assert not any(errors)

    def consume(self, topic):
        """All the messages there are, partition by partition."""
        consumer = self._consumer("tests", {"enable.partition.eof": True})
        left = set(consumer.list_topics(topic, 10).topics[topic].partitions)
        consumer.assign([TopicPartition(topic, partition, 0) for partition in left])
        messages = []
        while left:
            message = consumer.poll(90)
            if message.error():
                left.discard(message.partition())
            else:
                messages.append(message)
        consumer.close()
        return sorted(messages, key=lambda message: message.partition())

    def committed(self, group, topic, partitions):
        consumer = self._consumer(group, {})
        found = consumer.committed([TopicPartition(topic, n) for n in range(partitions)], 10)
        consumer.close()
        return [one.offset if one.offset >= 0 else None for one in found]

    def close(self):
        pass

    def _consumer(self, group, config):
        own = {"group.id": group, "enable.auto.commit": False, "fetch.wait.max.ms": 10}
        return Consumer(self._config | own | config)


@cache
def _librdkafka():
    site = Path(confluent_kafka.__file__).parent.parent
    found = [
        *site.glob("confluent_kafka.libs/librdkafka*"),
        *site.glob("confluent_kafka/.dylibs/librdkafka*"),
    ]
    library = ctypes.CDLL(str(found[0]))
    for name in ("conf_new", "new", "mock_cluster_new", "mock_get_requests"):
        getattr(library, f"rd_kafka_{name}").restype = ctypes.c_void_p
    library.rd_kafka_mock_cluster_bootstraps.restype = ctypes.c_char_p
    return library


class MockCluster(Cluster):
    """It speaks the real protocol over loopback TCP, and fails on demand."""

    # Unlike a broker, it sits out a fetch's whole wait even if a message comes.
    options = ("api_version=2.3", "fetch_max_wait_ms=10")
    keeping_order = ("max.in.flight", 1)  # An idempotent producer takes half a second to start.

    def __init__(self, brokers=1):
        library, error = _librdkafka(), ctypes.create_string_buffer(512)
        config = ctypes.c_void_p(library.rd_kafka_conf_new())
        library.rd_kafka_conf_set(config, b"log_level", b"0", error, 512)
        self._owner = ctypes.c_void_p(library.rd_kafka_new(0, config, error, 512))
        self._handle = ctypes.c_void_p(library.rd_kafka_mock_cluster_new(self._owner, brokers))
        super().__init__(self.call("cluster_bootstraps").decode())

    def call(self, name, *arguments):
        encoded = [one.encode() if isinstance(one, str) else one for one in arguments]
        return getattr(_librdkafka(), f"rd_kafka_mock_{name}")(self._handle, *encoded)

    def create(self, name, partitions):
        assert self.call("topic_create", name, partitions, 1) == 0

    def widen(self, name, partitions):
        """The mock cannot add partitions, but to a client this is the same for an empty topic."""
        self.call("topic_delete", name)
        self.create(name, partitions)

    def delete(self, name):
        self.call("topic_delete", name)

    def count_requests(self, kind):
        """Since `start_request_tracking` was called."""
        count = ctypes.c_size_t()
        requests = ctypes.cast(self.call("get_requests", ctypes.byref(count)), _POINTERS)
        api_key = _librdkafka().rd_kafka_mock_request_api_key
        api_key.restype = ctypes.c_int16
        return sum(api_key(ctypes.c_void_p(one)) == kind for one in requests[: count.value])

    def fail(self, request, *codes):
        errors = (ctypes.c_int * len(codes))(*codes)
        self.call("push_request_errors_array", request, ctypes.c_size_t(len(codes)), errors)

    def fail_partition(self, topic, partition, request, code):
        self.call(
            "partition_push_request_errors", topic, partition, request, ctypes.c_size_t(1), code
        )

    def delete_records(self, topic, partition, before):
        assert (
            self.call("partition_delete_records", topic, partition, ctypes.c_int64(before), None)
            == 0
        )

    def append_commit_marker(self, topic, partition, *, emptied=False):
        """As a broker does when a transaction ends: it takes an offset, and is no message.

        Compaction later empties it, and leaves the batch.
        """
        builder = DefaultRecordBatchBuilder(2, 0, False, 7, 0, 0, 2**20)
        builder.append(0, 1, struct.pack(">hh", 0, 1), struct.pack(">hi", 0, 0), [])
        batch = bytearray(builder.build())
        if emptied:
            batch = batch[:8] + struct.pack(">i", 49) + batch[12:57] + bytes(4)
        batch[22] |= 0x20  # the attribute of a control batch
        batch[17:21] = struct.pack(">I", crc32c(bytes(batch[21:])))
        request = struct.pack(">hhihhhiih", PRODUCE, 3, 1, -1, -1, 1, 1000, 1, len(topic))
        request += topic.encode() + struct.pack(">iii", 1, partition, len(batch)) + batch
        host, port = self.servers.split(":")
        with socket.create_connection((host, int(port)), 10) as connection:
            connection.sendall(struct.pack(">i", len(request)) + request)
            assert connection.recv(1000)

    def close(self):
        self.call("cluster_destroy")
        _librdkafka().rd_kafka_destroy(self._owner)


def points(count, partitions=3, first=0):
    """Messages with two far-apart clusters, one a second, dealt out to the partitions in turn."""
    return [
        {
            "partition": n % partitions,
            "timestamp": 1_700_000_000_000 + 1000 * n,
            "key": f"key-{n}",
            "value": {"x": 1000 * (n % 2) + n * 37 % 101 / 100, "y": n * 53 % 103 / 100},
        }
        for n in range(first, first + count)
    ]


def positions(topic, count, partitions=3):
    """Those of `points`, in the order of their times."""
    return [f"{topic}/{n % partitions}/{n // partitions}" for n in range(count)]


def lines(path):
    """The whole lines of a file that may still be growing."""
    text = path.read_text() if path.exists() else ""
    return [json.loads(line) for line in text.split("\n")[:-1]]


def eventually(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it did not come to pass"
        time.sleep(0.01)
