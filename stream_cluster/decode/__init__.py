"""From a source's records to clean events."""

from stream_cluster.decode.choices import Survey
from stream_cluster.decode.decoder import Decoder, recording_header
from stream_cluster.decode.events import Decoded, Events, Reject
from stream_cluster.decode.sample import listed
from stream_cluster.decode.sorting import open_input
from stream_cluster.decode.surveying import look_ahead, survey

__all__ = [
    "Decoded",
    "Decoder",
    "Events",
    "Reject",
    "Survey",
    "listed",
    "look_ahead",
    "open_input",
    "recording_header",
    "survey",
]
