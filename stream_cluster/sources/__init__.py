"""Where records come from."""

from stream_cluster.formats.records import Records
from stream_cluster.sources.base import Position, Progress, Source
from stream_cluster.sources.opening import open_input, open_source

__all__ = ["Position", "Progress", "Records", "Source", "open_input", "open_source"]
