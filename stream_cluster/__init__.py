"""Online k-means, exact incremental DBSCAN and HDBSCAN, and anomaly alerts for event streams."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from stream_cluster.api.engine import Engine
    from stream_cluster.api.loading import load
    from stream_cluster.models.dbscan import IncrementalDBSCAN, suggest_eps
    from stream_cluster.models.detector import Detector
    from stream_cluster.models.hdbscan import IncrementalHDBSCAN
    from stream_cluster.models.kmeans import OnlineKMeans
    from stream_cluster.models.patterns import Patterns
    from stream_cluster.models.results import Report
    from stream_cluster.models.topics import Topics

__all__ = [
    "Detector",
    "Engine",
    "IncrementalDBSCAN",
    "IncrementalHDBSCAN",
    "OnlineKMeans",
    "Patterns",
    "Report",
    "Topics",
    "load",
    "suggest_eps",
]

# Imported on first use, so that `stream-cluster --help` does not wait for numba and polars.
_HOMES = {
    "Detector": "models.detector",
    "Engine": "api.engine",
    "IncrementalDBSCAN": "models.dbscan",
    "IncrementalHDBSCAN": "models.hdbscan",
    "OnlineKMeans": "models.kmeans",
    "Patterns": "models.patterns",
    "Report": "models.results",
    "Topics": "models.topics",
    "load": "api.loading",
    "suggest_eps": "models.dbscan",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
