"""Crowds, which keep the cost of an event from growing with density.

A crowd is a ball of radius eps/2 around an anchor, so its members are all neighbours. Its first
`min_samples` members stay awake as guards, which makes every member core and puts them all in
one cluster. Later members sleep: they are in no count and no search, and leave for free.
Waking a sleeper changes no role and no cluster, so it is done whenever one may matter.
"""

from stream_cluster.common.arrays import Indices
from stream_cluster.compiled import NONE, inline, kernel
from stream_cluster.models.dbscan.neighbours import link, neighbours_of_arrival, search_neighbours
from stream_cluster.models.dbscan.store import Store
from stream_cluster.models.density.forest import (
    FEW_AXES,
    LEAF,
    free_tree,
    insert,
    mark,
    new_tree,
    remove,
)
from stream_cluster.models.density.lookup import within
from stream_cluster.models.density.pool import give_back, in_use, left, take
from stream_cluster.models.density.space import ROUNDING, between, copy_point, reduced

_RADIUS = 0.5 - ROUNDING  # in eps
_SMALLEST_CROWD = 20
_EVENTS_PER_CHECK = 7


@kernel
def anchors_within(store: Store, slot: int, length: float, found: Indices) -> int:
    """Find the anchors of the crowds that may have a member within `length` of `slot`."""
    if not in_use(store.crowd_pool):
        return 0
    reach = reduced(store.space, (length + store.space.eps / 2) * (1 + ROUNDING))
    return within(store.forest, store.anchors_root, slot, reach, found, 0)


@inline
def sleeper_count(store: Store, crowd: int) -> int:
    root = store.crowds[crowd].sleepers_root
    return 0 if root == NONE else int(store.forest.nodes[root].count)


@inline
def cluster_of_crowd(store: Store, crowd: int) -> int:
    """Meaningful while the crowd has all its guards, as it does whenever it has sleepers."""
    return int(store.points[store.crowds[crowd].host].cluster)


@kernel
def sleeper_near(store: Store, crowd: int, slot: int) -> int:
    """One of the crowd's sleepers within eps of `slot`, or NONE."""
    root = store.crowds[crowd].sleepers_root
    if root != NONE and within(store.forest, root, slot, store.space.limit, store.one_page, 0):
        return int(store.one_page[0])
    return NONE


@kernel
def find_neighbourhood(store: Store, slot: int) -> tuple[int, int]:
    """Fill `store.around` for a point that is not stored, waking the sleepers it depends on.

    Those are enough to make it core, if it is, and one from each cluster that it reaches.
    Returns the number of neighbours, and a crowd whose ball holds the point, or NONE.
    """
    count, home = neighbours_of_arrival(store, slot, store.around), NONE
    for anchor in store.anchors[: anchors_within(store, slot, store.space.eps, store.anchors)]:
        crowd = store.crowd_of[anchor]
        if home == NONE and _in_ball(store, anchor, slot):
            home = crowd
        while store.crowds[crowd].sleepers_root != NONE and (
            count + 1 < store.min_samples
            or not _touches(store, store.around[:count], cluster_of_crowd(store, crowd))
        ):
            sleeper = sleeper_near(store, crowd, slot)
            if sleeper == NONE:
                break
            wake(store, sleeper)
            store.around[count] = sleeper
            count += 1
    return count, home


@kernel
def wake_one_near(store: Store, slot: int) -> bool:
    for anchor in store.anchors[: anchors_within(store, slot, store.space.eps, store.anchors)]:
        sleeper = sleeper_near(store, store.crowd_of[anchor], slot)
        if sleeper != NONE:
            wake(store, sleeper)
            return True
    return False


@kernel
def wake(store: Store, slot: int) -> None:
    store.points[slot].cluster = cluster_of_crowd(store, store.crowd_of[slot])
    remove_sleeper(store, slot)
    count = search_neighbours(store, slot, store.around_woken)
    link(store, slot, store.around_woken[:count])


@kernel
def put_to_sleep(store: Store, slot: int, crowd: int) -> None:
    if store.crowds[crowd].sleepers_root == NONE:
        store.crowds[crowd].sleepers_root = new_tree(store.forest)
    insert(store.forest, store.crowds[crowd].sleepers_root, slot)
    mark(store.forest, slot)
    store.asleep[slot], store.crowd_of[slot] = True, crowd


@kernel
def remove_sleeper(store: Store, slot: int) -> None:
    crowd = store.crowd_of[slot]
    remove(store.forest, slot)
    store.asleep[slot], store.crowd_of[slot] = False, NONE
    if sleeper_count(store, crowd) == 0:
        free_tree(store.forest, store.crowds[crowd].sleepers_root)
        store.crowds[crowd].sleepers_root = NONE


@inline
def is_guarded(store: Store, crowd: int) -> bool:
    return crowd != NONE and bool(store.crowds[crowd].guards == store.min_samples)


@kernel
def offer_as_guard(store: Store, slot: int, crowd: int, around: Indices) -> None:
    """Make a new awake point a guard of `crowd`, or of a new crowd if it stands in none."""
    if crowd == NONE and _is_crowded(store, slot, around):
        crowd = _new_crowd(store, slot)
    if crowd != NONE and not is_guarded(store, crowd):
        store.crowds[crowd].guards += 1
        store.crowds[crowd].host, store.crowd_of[slot] = slot, crowd


@kernel
def replace_guard(store: Store, slot: int) -> None:
    """Before a guard is deleted, a sleeper takes its place. A crowd ends with its last guard."""
    index = store.crowd_of[slot]
    crowd = store.crowds[index]
    if crowd.sleepers_root != NONE:
        successor = _young_sleeper(store, crowd.sleepers_root)
        wake(store, successor)
        crowd.host, store.crowd_of[successor] = successor, index
        return
    crowd.guards -= 1
    if crowd.guards == 0:
        remove(store.forest, crowd.anchor)
        give_back(store.slots, crowd.anchor)
        give_back(store.crowd_pool, index)


@kernel
def _young_sleeper(store: Store, root: int) -> int:
    """The youngest of one leaf. Under a window, a young guard serves longest."""
    node = store.forest.nodes[root]
    while node.axis != LEAF:
        node = store.forest.nodes[node.below]
    youngest = store.forest.items[node.below, 0]
    for slot in store.forest.items[node.below, : node.count]:
        youngest = slot if store.ids[slot] > store.ids[youngest] else youngest
    return int(youngest)


@kernel
def _is_crowded(store: Store, slot: int, around: Indices) -> bool:
    wanted = max(3 * store.min_samples, _SMALLEST_CROWD)
    if len(around) < 3 * wanted or not left(store.crowd_pool):
        return False
    if len(store.forest.query) > FEW_AXES and store.arrival.id % _EVENTS_PER_CHECK:
        return False  # In many dimensions the ball is nearly always empty.
    for other in around:
        wanted -= _in_ball(store, slot, other)
    return wanted <= 0


@kernel
def _new_crowd(store: Store, slot: int) -> int:
    index, anchor = take(store.crowd_pool), take(store.slots)
    crowd = store.crowds[index]
    crowd.anchor, crowd.guards, crowd.sleepers_root = anchor, 0, NONE
    copy_point(store.space, slot, anchor)
    store.crowd_of[anchor] = index
    insert(store.forest, store.anchors_root, anchor)
    return index


@inline
def _in_ball(store: Store, anchor: int, slot: int) -> bool:
    return between(store.space, anchor, slot) <= reduced(store.space, _RADIUS * store.space.eps)


@inline
def _touches(store: Store, around: Indices, cluster: int) -> bool:
    for other in around:  # noqa: SIM110
        if store.points[other].cluster == cluster:
            return True
    return False
