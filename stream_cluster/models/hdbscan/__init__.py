"""Incremental HDBSCAN: clusters of any shape and density, with no eps.

`neighbours` keeps each point's nearest neighbours as events come and go. From those, a *renewal*
builds the `spanning_tree` and its `hierarchy`, makes a `selection` of clusters, and gives each its
`identity`. `arrivals` labels the events between renewals.
"""

from stream_cluster.models.hdbscan.hierarchy import Branch
from stream_cluster.models.hdbscan.model import IncrementalHDBSCAN

__all__ = ["Branch", "IncrementalHDBSCAN"]
