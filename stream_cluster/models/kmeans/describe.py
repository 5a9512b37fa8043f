"""The clusters of a k-means stream in figures."""

import numpy as np

from stream_cluster.models import metrics
from stream_cluster.models.kmeans.partition import compare_clusters, measure_clusters
from stream_cluster.models.kmeans.state import Stream
from stream_cluster.models.results import ClusterReport


def describe(stream: Stream, dimensions: int) -> tuple[list[ClusterReport], float | None]:
    """The clusters, and their Davies-Bouldin index."""
    partition, count, size = stream.partition, stream.partition.count, stream.partition.size
    masses, centres, owners = partition.masses[:count], partition.centres[:count], partition.owners
    sses, separations, overlaps, enclosing = np.zeros((4, count))
    measure_clusters(partition, sses)
    radii = np.sqrt(np.divide(sses, masses, out=np.zeros(count), where=masses > 0))
    compare_clusters(partition, radii, separations, overlaps)
    to_anchors = np.linalg.norm(stream.anchors[:size] - centres[owners[:size]], axis=1)
    np.maximum.at(enclosing, owners[:size], to_anchors + np.sqrt(stream.reaches[:size]))

    length, event = metrics.length_unit(partition.metric), stream.fading.unit
    nothing = [None] * count
    clusters = map(
        ClusterReport,
        stream.ids[:count].tolist(),
        [int(held) if held.is_integer() else held for held in (masses / event).tolist()],
        metrics.restored(partition.metric, centres, dimensions).tolist(),
        (sses * length**2 / event).tolist(),
        (radii * length).tolist(),
        # A divergence has no triangle inequality to bound it with.
        nothing if partition.metric == metrics.KL else (enclosing * length).tolist(),
        (separations * length).tolist() if count > 1 else nothing,
    )
    is_defined = count > 1 and np.isfinite(overlaps).all()
    return list(clusters), float(overlaps.mean()) if is_defined else None
