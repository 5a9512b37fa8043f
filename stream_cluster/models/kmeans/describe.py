"""The clusters of a k-means stream in figures."""

import numpy as np

from stream_cluster.models import metrics
from stream_cluster.models.kmeans.clustering import compare_clusters, measure_clusters
from stream_cluster.models.kmeans.state import KMeansState
from stream_cluster.models.results import ClusterReport


def describe(state: KMeansState, dimensions: int) -> tuple[list[ClusterReport], float | None]:
    """The clusters, and their Davies-Bouldin index."""
    clustering, count, size = state.clustering, state.clustering.count, state.clustering.size
    masses, centres, owners = (
        clustering.masses[:count],
        clustering.centres[:count],
        clustering.owners,
    )
    sses, separations, overlaps, enclosing = np.zeros((4, count))
    measure_clusters(clustering, sses)
    radii = np.sqrt(np.divide(sses, masses, out=np.zeros(count), where=masses > 0))
    compare_clusters(clustering, radii, separations, overlaps)
    to_anchors = np.linalg.norm(state.anchors[:size] - centres[owners[:size]], axis=1)
    np.maximum.at(enclosing, owners[:size], to_anchors + np.sqrt(state.reaches[:size]))

    length, event = metrics.length_unit(clustering.metric), state.fading.unit
    nothing = [None] * count
    clusters = map(
        ClusterReport,
        state.ids[:count].tolist(),
        [int(held) if held.is_integer() else held for held in (masses / event).tolist()],
        metrics.restored(clustering.metric, centres, dimensions).tolist(),
        (sses * length**2 / event).tolist(),
        (radii * length).tolist(),
        # A divergence has no triangle inequality to bound it with.
        nothing if clustering.metric == metrics.KL else (enclosing * length).tolist(),
        (separations * length).tolist() if count > 1 else nothing,
    )
    is_defined = count > 1 and np.isfinite(overlaps).all()
    return list(clusters), float(overlaps.mean()) if is_defined else None
