"""From a source's records to clean events."""

from stream_cluster.schema.choices import Survey
from stream_cluster.schema.decoder import Decoder, recording_header
from stream_cluster.schema.events import Decoded, Events, Reject
from stream_cluster.schema.sample import listed
from stream_cluster.schema.surveying import look_ahead, survey

__all__ = [
    "Decoded",
    "Decoder",
    "Events",
    "Reject",
    "Survey",
    "listed",
    "look_ahead",
    "recording_header",
    "survey",
]
