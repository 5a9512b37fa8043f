"""Where records come from."""

from stream_cluster.sources.base import Position, Progress, Records, Source

__all__ = ["Position", "Progress", "Records", "Source"]
