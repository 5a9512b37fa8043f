"""The clusters of a k-means stream in figures."""

import math

import numpy as np

from stream_cluster.common.arrays import Floats
from stream_cluster.compiled import entry
from stream_cluster.models import metrics
from stream_cluster.models.kmeans.clustering import Clustering, cluster_sse, measure_all
from stream_cluster.models.kmeans.state import KMeansState, update_centres
from stream_cluster.models.results import ClusterReport


def describe(state: KMeansState, dimensions: int) -> tuple[list[ClusterReport], float | None]:
    """The clusters, and their Davies-Bouldin index."""
    update_centres(state)
    clustering, count, size = state.clustering, state.clustering.count, state.clustering.size
    masses, centres = clustering.masses[:count], clustering.centres[:count]
    owners = clustering.owners[:size]
    sses, separations, overlaps, enclosing = np.zeros((4, count))
    _measure_clusters(clustering, sses)
    radii = np.sqrt(np.divide(sses, masses, out=np.zeros(count), where=masses > 0))
    _compare_clusters(clustering, radii, separations, overlaps)
    to_anchors = np.linalg.norm(state.anchors[:size] - centres[owners], axis=1)
    np.maximum.at(enclosing, owners, to_anchors + np.sqrt(state.reaches[:size]))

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


@entry
def _measure_clusters(clustering: Clustering, sses: Floats) -> None:
    for cluster in range(clustering.count):
        sses[cluster] = cluster_sse(clustering, cluster)


@entry
def _compare_clusters(
    clustering: Clustering, radii: Floats, separations: Floats, overlaps: Floats
) -> None:
    """Write each centre's distance to the nearest other, and its Davies-Bouldin term."""
    for cluster in range(clustering.count):
        measure_all(clustering, clustering.centres[cluster], clustering.centres, clustering.count)
        separations[cluster] = math.inf
        for other in range(clustering.count):
            if other != cluster:
                apart = math.sqrt(clustering.gaps[other])
                separations[cluster] = min(separations[cluster], apart)
                overlaps[cluster] = max(overlaps[cluster], (radii[cluster] + radii[other]) / apart)
