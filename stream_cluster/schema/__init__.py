"""Which fields a stream has and what they hold, and from its records to events."""

from stream_cluster.schema.decoder import Decoder
from stream_cluster.schema.events import Decoded, Events, Key, Reject
from stream_cluster.schema.sample import SAMPLE_RECORDS, Sample, name_list
from stream_cluster.schema.schema import Feature, Schema

__all__ = [
    "SAMPLE_RECORDS",
    "Decoded",
    "Decoder",
    "Events",
    "Feature",
    "Key",
    "Reject",
    "Sample",
    "Schema",
    "name_list",
]
