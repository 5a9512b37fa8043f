"""People's texts, or their embeddings, into topics."""

from stream_cluster.models.topics.model import Topics

__all__ = ["Topics"]
