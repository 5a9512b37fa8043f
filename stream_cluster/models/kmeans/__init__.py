"""Online k-means over a bounded summary of micro-clusters."""

from stream_cluster.models.kmeans.model import OnlineKMeans

__all__ = ["OnlineKMeans"]
