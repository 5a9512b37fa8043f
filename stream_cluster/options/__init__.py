"""Each option is defined once, here, for the command line, config files and `Engine` alike.

`--help` imports this package, so it uses the standard library only.
"""

from stream_cluster.options.checking import spelled
from stream_cluster.options.fields import Fields
from stream_cluster.options.groups import Options
from stream_cluster.options.kafka import Kafka, is_kafka_address, is_prometheus_address
from stream_cluster.options.reading import Reading
from stream_cluster.options.running import Entities, Running
from stream_cluster.options.writing import Writing

__all__ = [
    "Entities",
    "Fields",
    "Kafka",
    "Options",
    "Reading",
    "Running",
    "Writing",
    "is_kafka_address",
    "is_prometheus_address",
    "spelled",
]
