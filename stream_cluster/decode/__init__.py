"""From a source's records to clean events."""

from stream_cluster.decode.choices import Survey
from stream_cluster.decode.events import Decoded, Events, Reject

__all__ = ["Decoded", "Events", "Reject", "Survey"]
