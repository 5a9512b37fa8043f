"""Exact incremental DBSCAN, with insertion, deletion and sliding windows."""

from stream_cluster.models.dbscan.eps import k_distances, suggest_eps
from stream_cluster.models.dbscan.model import IncrementalDBSCAN

__all__ = ["IncrementalDBSCAN", "k_distances", "suggest_eps"]
