"""The records of clusters, and the ids that users see."""

from stream_cluster.common.arrays import Indices
from stream_cluster.compiled import NONE, kernel
from stream_cluster.models.dbscan.changes import MERGED, SPLIT, log_change
from stream_cluster.models.dbscan.store import Store
from stream_cluster.models.density.pool import take


@kernel
def new_cluster(store: Store, cores: int, oldest: int) -> int:
    """A record with no label yet."""
    index = take(store.cluster_pool)
    cluster = store.clusters[index]
    cluster.label, cluster.cores, cluster.oldest, cluster.arrivals = NONE, cores, oldest, 0
    cluster.step = NONE
    return index


@kernel
def label_by_age(store: Store, newborn: Indices) -> None:
    """Clusters that appear together are numbered in the order of their oldest core points."""
    for index in newborn:
        elders = 0
        for other in newborn:
            elders += store.clusters[other].oldest < store.clusters[index].oldest
        store.clusters[index].label = store.next_label + elders
    store.next_label += len(newborn)


@kernel
def note_change(store: Store, kind: int, label: int, other: int, slot: int) -> None:
    """Log a change. During a move, note instead a point by which `moves` can follow it up.

    That is a point of the `other` cluster if there is one, and otherwise of the cluster `label`.
    """
    if not store.is_moving:
        log_change(store.log, kind, label, other)
        return
    former = other if kind == MERGED else label
    is_old = former < store.first_new_label
    member = store.members[store.member_count]
    member.label, member.slot = former if is_old else NONE, slot
    member.has_ended = is_old and kind != SPLIT
    store.member_count += 1
