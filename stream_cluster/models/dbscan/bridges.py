"""Before a search that has run out is called a cluster of its own, sleepers may link it up."""

from stream_cluster.compiled import NONE, inline, kernel
from stream_cluster.models.dbscan.crowds import anchors_within, sleeper_count, sleeper_near, wake
from stream_cluster.models.dbscan.neighbours import awake_within
from stream_cluster.models.dbscan.pool import in_use
from stream_cluster.models.dbscan.search import hosted_sleepers, is_host, search_of, visit
from stream_cluster.models.dbscan.space import ROUNDING, reduced
from stream_cluster.models.dbscan.store import Store


@kernel
def wake_bridge(store: Store, index: int) -> bool:
    """Wake a sleeper that leads out of the search's points, and add it to the search."""
    if not in_use(store.crowd_pool):
        return False
    for slot in store.visited[: store.visited_count]:
        if search_of(store, slot) != index:
            continue
        bridge = _sleeper_outside(store, index, slot)
        if bridge == NONE and is_host(store, slot):
            bridge = _sleeper_inside(store, index, slot)
        if bridge != NONE:
            wake(store, bridge)
            visit(store, index, bridge)
            return True
    return False


@kernel
def _sleeper_outside(store: Store, index: int, slot: int) -> int:
    """A neighbour of `slot` that sleeps in a crowd which the search has not reached."""
    for anchor in store.anchors[: anchors_within(store, slot, store.space.eps, store.anchors)]:
        crowd = store.crowd_of[anchor]
        if _sleeps_outside(store, index, crowd, slot):
            sleeper = sleeper_near(store, crowd, slot)
            if sleeper != NONE:
                return sleeper
    return NONE


@kernel
def _sleeper_inside(store: Store, index: int, host: int) -> int:
    """A sleeper of the host's crowd with a neighbour, awake or not, outside the search."""
    own, eps = store.crowd_of[host], store.space.eps
    anchor = store.crowds[own].anchor
    reach_of_crowd = reduced(store.space, 1.5 * eps * (1 + ROUNDING))
    for other in store.nearby[: awake_within(store, anchor, reach_of_crowd, store.nearby)]:
        if _is_outside(store, index, other, host):
            sleeper = sleeper_near(store, own, other)
            if sleeper != NONE:
                return sleeper
    for other in store.anchors[: anchors_within(store, anchor, 1.5 * eps, store.anchors)]:
        crowd = store.crowd_of[other]
        if _sleeps_outside(store, index, crowd, host):
            for sleeper in store.nearby[: hosted_sleepers(store, host, store.nearby)]:
                if sleeper_near(store, crowd, sleeper) != NONE:
                    return int(sleeper)
    return NONE


@inline
def _sleeps_outside(store: Store, index: int, crowd: int, insider: int) -> bool:
    host = store.crowds[crowd].host
    return sleeper_count(store, crowd) > 0 and _is_outside(store, index, host, insider)


@inline
def _is_outside(store: Store, index: int, slot: int, insider: int) -> bool:
    """Whether `slot` is a core point of the cluster being split that the search has not found."""
    return (
        store.points[slot].cluster == store.points[insider].cluster
        and search_of(store, slot) != index
    )
