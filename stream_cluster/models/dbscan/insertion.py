"""Inserting a point: it is noise, or it creates, joins or merges clusters."""

from stream_cluster.common.arrays import Indices
from stream_cluster.compiled import NONE, inline, kernel
from stream_cluster.models.dbscan.changes import BORN, MERGED
from stream_cluster.models.dbscan.clusters import label_by_age, new_cluster, note_change
from stream_cluster.models.dbscan.crowds import is_guarded, offer_as_guard, put_to_sleep
from stream_cluster.models.dbscan.neighbours import link, neighbours
from stream_cluster.models.dbscan.search import count_cores, flood
from stream_cluster.models.dbscan.store import Store
from stream_cluster.models.density.forest import mark
from stream_cluster.models.density.pool import give_back


@kernel
def insert_point(store: Store, slot: int, around: Indices, crowd: int) -> int:
    """Insert a point, just after `find_neighbourhood`. Returns its cluster if it is core."""
    store.log.step += 1
    store.points[slot].cluster = store.crowd_of[slot] = NONE
    surrounding = _sole_cluster(store, around)
    if surrounding != NONE and is_guarded(store, crowd):
        store.clusters[surrounding].cores += 1
        put_to_sleep(store, slot, crowd)
        return surrounding
    link(store, slot, around)
    offer_as_guard(store, slot, crowd, around)
    if surrounding == NONE:
        _promote(store, slot, around)
    elif store.points[slot].count >= store.min_samples:
        store.clusters[surrounding].cores += 1
        store.points[slot].cluster = surrounding
    return int(store.points[slot].cluster)


@inline
def _sole_cluster(store: Store, around: Indices) -> int:
    """The cluster of which all these points are core points, or NONE."""
    cluster = store.points[around[0]].cluster if len(around) else NONE
    differences = 0
    for other in around:
        differences |= store.points[other].cluster ^ cluster
    return NONE if differences else int(cluster)


@kernel
def _promote(store: Store, slot: int, around: Indices) -> None:
    """Each new core point starts as a cluster of its own, and unites with those it touches."""
    promoted = 0
    for other in around:
        store.changed[promoted] = other
        promoted += store.points[other].count == store.min_samples
    store.changed[promoted] = slot
    promoted += store.points[slot].count >= store.min_samples

    involved = 0
    for core in store.changed[:promoted]:
        store.points[core].cluster = new_cluster(store, 1, store.ids[core])
        mark(store.forest, core)
        involved = _involve(store, core, involved)
    for core in store.changed[:promoted]:
        touched = around if core == slot else store.nearby[: neighbours(store, core, store.nearby)]
        involved = _unite_with(store, core, touched, involved)
    _merge_united(store, store.involved[:involved])


@kernel
def _unite_with(store: Store, core: int, touched: Indices, involved: int) -> int:
    previous = store.points[core].cluster
    for other in touched:
        cluster = store.points[other].cluster
        if cluster != NONE and cluster != previous:
            involved = _involve(store, other, involved)
            store.clusters[_root(store, cluster)].parent = _root(store, previous)
            previous = cluster
    return involved


@inline
def _involve(store: Store, core: int, involved: int) -> int:
    index = store.points[core].cluster
    cluster = store.clusters[index]
    if cluster.step == store.log.step:
        return involved
    cluster.step, cluster.parent, cluster.any_core = store.log.step, index, core
    store.involved[involved] = index
    return involved + 1


@inline
def _root(store: Store, index: int) -> int:
    while store.clusters[index].parent != index:
        parent = store.clusters[index].parent
        store.clusters[index].parent = store.clusters[parent].parent
        index = parent
    return index


@kernel
def _merge_united(store: Store, involved: Indices) -> None:
    """Of each united set of clusters, the one that `_outranks` the rest absorbs them."""
    clusters = store.clusters
    for index in involved:
        root = _root(store, index)
        if root != index and _outranks(store, index, root):
            clusters[root].parent = clusters[index].parent = index
    born = 0
    for index in involved:
        root = _root(store, index)
        if root != index:
            _absorb(store, root, index)
        elif clusters[index].label == NONE:
            store.newborn[born] = index
            born += 1
    label_by_age(store, store.newborn[:born])
    for index in store.newborn[:born]:
        note_change(store, BORN, clusters[index].label, NONE, clusters[index].any_core)


@kernel
def _outranks(store: Store, index: int, rival: int) -> bool:
    """A cluster that was there before, then the one with more core points, then the older."""
    mine, theirs = store.clusters[index], store.clusters[rival]
    if (mine.label == NONE) != (theirs.label == NONE):
        return bool(theirs.label == NONE)
    if mine.cores != theirs.cores:
        return bool(mine.cores > theirs.cores)
    return _oldest_core(store, index) < _oldest_core(store, rival)


@kernel
def _oldest_core(store: Store, index: int) -> int:
    cluster = store.clusters[index]
    if cluster.label == NONE:
        return int(cluster.oldest)
    flood(store, cluster.any_core)
    count_cores(store, 0)
    return int(store.searches[0].oldest)


@kernel
def _absorb(store: Store, winner: int, loser: int) -> None:
    absorbed = store.clusters[loser]
    if absorbed.label == NONE:
        store.points[absorbed.any_core].cluster = winner
    else:
        flood(store, absorbed.any_core)
        for slot in store.visited[: store.visited_count]:
            store.points[slot].cluster = winner
        note_change(store, MERGED, store.clusters[winner].label, absorbed.label, absorbed.any_core)
    store.clusters[winner].cores += absorbed.cores
    give_back(store.cluster_pool, loser)
