"""Incremental HDBSCAN: clusters of any shape and density, with no eps.

`neighbours` keeps each point's nearest neighbours as events come and go. From those, a *renewal*
builds the `spanning_tree`, its `hierarchy` and the clusters in that, and `identity` gives them
their ids. `arrivals` labels the events between renewals.
"""

from stream_cluster.models.hdbscan.hierarchy import Branch
from stream_cluster.models.hdbscan.model import IncrementalHDBSCAN

__all__ = ["Branch", "IncrementalHDBSCAN"]
