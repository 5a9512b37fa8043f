"""Log lines, into templates."""

from stream_cluster.models.patterns.model import Patterns

__all__ = ["Patterns"]
