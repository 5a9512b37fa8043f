"""Topics as sources and sinks. A client library is imported only when one is opened."""

from stream_cluster.kafka.address import Address
from stream_cluster.kafka.sink import KafkaSink
from stream_cluster.kafka.source import KafkaSource

__all__ = ["Address", "KafkaSink", "KafkaSource"]
