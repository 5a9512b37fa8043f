"""The stored points' clusters, and the clusters in figures."""

import numpy as np

from stream_cluster.common.arrays import Flags, Floats, Indices, Ints, Matrix
from stream_cluster.compiled import NONE, entry
from stream_cluster.models import metrics
from stream_cluster.models.arrival import NOISE
from stream_cluster.models.dbscan.judging import border_cluster, core_cluster
from stream_cluster.models.dbscan.neighbours import neighbours
from stream_cluster.models.dbscan.space import Space, distance, length_of, point_at, rows_at
from stream_cluster.models.dbscan.store import Store
from stream_cluster.models.results import ClusterReport


def stored_slots(store: Store) -> Indices:
    """In id order."""
    slots = store.window.slots[store.window.first : store.window.end]
    return slots[slots != NONE]  # type: ignore[no-any-return]


def given_rows(store: Store, slots: Indices, dimensions: int) -> Matrix:
    """In the type that they are stored as."""
    rows = store.originals[slots] if store.originals.size else rows_at(store.space, slots)
    return np.ascontiguousarray(rows[:, :dimensions])


def clusters_of(store: Store, slots: Indices, *, borders: bool = True) -> tuple[Ints, Flags]:
    """Each point's cluster record or NONE, and whether it is core."""
    clusters, is_core = np.empty(len(slots), np.int64), np.empty(len(slots), np.bool_)
    _find_clusters(store, slots, borders, clusters, is_core)
    return clusters, is_core


def labels_of(store: Store, clusters: Ints) -> Ints:
    return np.append(store.clusters["label"][: store.cluster_pool.touched], NOISE)[clusters]


def describe(store: Store, dimensions: int) -> tuple[list[ClusterReport], int]:
    """The clusters in id order, and the number of noise points."""
    space, slots, records = store.space, stored_slots(store), store.cluster_pool.touched
    clusters = clusters_of(store, slots)[0]
    centres = np.zeros((records, space.rows.shape[1]))
    sizes, sses, farthest = np.zeros((3, records))
    _find_means(space, slots, clusters, sizes, centres)
    if space.metric >= metrics.COSINE:
        lengths = np.linalg.norm(centres, axis=1, keepdims=True)
        np.divide(centres, lengths, out=centres, where=lengths > 0)
    _find_errors(space, slots, clusters, centres, sses, farthest)

    live = sizes.nonzero()[0]
    live = live[labels_of(store, live).argsort()]
    unit = metrics.length_unit(space.metric)
    reports = map(
        ClusterReport,
        labels_of(store, live).tolist(),
        sizes[live].astype(int).tolist(),
        metrics.restored(space.metric, centres[live], dimensions).tolist(),
        (sses[live] * unit**2).tolist(),
        (np.sqrt(sses[live] / sizes[live]) * unit).tolist(),
        (farthest[live] * unit).tolist(),
    )
    return list(reports), len(slots) - int(sizes.sum())


@entry
def _find_clusters(
    store: Store, slots: Indices, borders: bool, clusters: Ints, is_core: Flags
) -> None:
    for row, slot in enumerate(slots):
        clusters[row] = core_cluster(store, slot)
        is_core[row] = clusters[row] != NONE
        if borders and not is_core[row]:
            around = store.around[: neighbours(store, slot, store.around)]
            clusters[row] = border_cluster(store, slot, around)


@entry
def _find_means(space: Space, slots: Indices, clusters: Ints, sizes: Floats, means: Matrix) -> None:
    for row, cluster in enumerate(clusters):
        if cluster != NONE:
            sizes[cluster] += 1
            share, point = 1 / sizes[cluster], point_at(space, slots[row])
            for j in range(means.shape[1]):
                means[cluster, j] += share * (point[j] - means[cluster, j])


@entry
def _find_errors(
    space: Space, slots: Indices, clusters: Ints, centres: Matrix, sses: Floats, farthest: Floats
) -> None:
    for row, cluster in enumerate(clusters):
        if cluster != NONE:
            error = length_of(space, distance(space, centres[cluster], slots[row]))
            sses[cluster] += error * error
            farthest[cluster] = max(farthest[cluster], error)
