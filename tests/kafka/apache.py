"""Apache Kafka itself, started by `scripts/kafka`, with every listener on loopback."""

import random
import socket
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path

from brokers import Cluster, eventually
from confluent_kafka import KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic, OffsetSpec

SCRIPT = Path(__file__).parents[2] / "scripts" / "kafka"

_QUICK = {
    "log.retention.ms": -1,  # the tests' messages have old timestamps
    "log.retention.check.interval.ms": 200,
    "log.initial.task.delay.ms": 100,
    "log.cleaner.backoff.ms": 200,
    "log.index.size.max.bytes": 65_536,
    "broker.heartbeat.interval.ms": 300,
    "broker.session.timeout.ms": 20_000,  # a busy machine must not pass for a dead broker
    "auto.leader.rebalance.enable": "false",
    "unclean.leader.election.interval.ms": 500,
}


def free_ports(count):
    """Consecutive ones, below those that the system hands to clients."""
    while True:
        first = random.SystemRandom().randrange(15_000, 30_000)
        with suppress(OSError), ExitStack() as stack:
            for port in range(first, first + count):
                stack.enter_context(socket.create_server(("127.0.0.1", port)))
            return range(first, first + count)


class Broker:
    """Its id is its port."""

    def __init__(self, folder, port, settings, join=None):
        self.port, self.folder = port, folder / f"broker-{port}"
        self._command = ["nice", "-n", "5", SCRIPT, "--port", str(port), "--data", self.folder]
        self._command += ["--join", str(join)] if join else []
        for name, value in settings.items():
            self._command += ["--set", f"{name}={value}"]
        self._process = None

    def start(self):
        self._process = subprocess.Popen(self._command, stdout=subprocess.PIPE, text=True)
        assert "is ready" in self._process.stdout.readline()

    def stop(self):
        if process := self._process:
            self._process = None
            process.terminate()
            process.communicate(timeout=300)
            assert process.returncode == 0


class ApacheCluster(Cluster):
    """One broker, which is also the controller, and any that join it."""

    def __init__(self, folder, ports=None, settings=None):
        self._folder, self._settings = folder, _QUICK | (settings or {})
        port = (ports or free_ports(2))[0]
        super().__init__(f"127.0.0.1:{port}")
        self.brokers = [Broker(folder, port, self._settings)]
        self.brokers[0].start()
        self.admin = AdminClient(self._config | {"reconnect.backoff.max.ms": 500})

    def add_broker(self):
        broker = Broker(self._folder, free_ports(1)[0], _QUICK, join=self.brokers[0].port)
        self.brokers.append(broker)
        broker.start()
        return broker

    def create(self, name, partitions, replicas=None, **settings):
        """Unless `replicas` names others, the topic is on the first broker alone."""
        placed = [[broker.port for broker in replicas or self.brokers[:1]]] * partitions
        config = {key.replace("_", "."): str(value) for key, value in settings.items()}
        topic = NewTopic(name, partitions, replica_assignment=placed, config=config)
        self.admin.create_topics([topic])[name].result()
        eventually(lambda: len(self.offsets(name)) == partitions)

    def widen(self, name, partitions):
        placed = [[self.brokers[0].port]] * (partitions - len(self.offsets(name)))
        self.admin.create_partitions([NewPartitions(name, partitions, placed)])[name].result()
        eventually(lambda: len(self.offsets(name)) == partitions)

    def delete(self, name):
        self.admin.delete_topics([name])[name].result()
        eventually(lambda: name not in self.topics())

    def partitions(self, name):
        with suppress(KafkaException):
            return self.admin.list_topics(name, 30).topics[name].partitions
        return {}

    def offsets(self, name, which=OffsetSpec.latest):
        """Empty unless every partition's leader answers."""
        asked = {TopicPartition(name, number): which() for number in self.partitions(name)}
        with suppress(KafkaException):
            answers = self.admin.list_offsets(asked, request_timeout=10) if asked else {}
            return [answer.result().offset for answer in answers.values()]
        return []

    def close(self):
        del self.admin
        with ExitStack() as stack:
            for broker in self.brokers:
                stack.callback(broker.stop)
