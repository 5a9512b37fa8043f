"""Which cluster a point belongs to, and how strange it is. Neither depends on who is asleep."""

import math

from stream_cluster.common.arrays import Flags, Indices, Ints
from stream_cluster.compiled import NONE, entry, inline, kernel
from stream_cluster.models.arrival import NOISE, set_score
from stream_cluster.models.dbscan.crowds import anchors_within, cluster_of_crowd
from stream_cluster.models.dbscan.neighbours import neighbours
from stream_cluster.models.dbscan.shortlists import keep_closest_listed
from stream_cluster.models.dbscan.store import Store
from stream_cluster.models.density.lookup import (
    keep_closest,
    next_leaves,
    scan,
    start_walk,
    take_near,
)
from stream_cluster.models.density.pool import in_use
from stream_cluster.models.density.space import length_of, point_at

Claim = tuple[float, int, int]  # a point's reduced distance, id and slot

LEAST_NOISE = 1.0  # the score between border points and noise
_FARTHEST = 1e100  # keeps a score finite, however small eps is


@inline
def core_cluster(store: Store, slot: int) -> int:
    """The cluster of a stored point if it is core, asleep or awake; else NONE."""
    if store.asleep[slot]:
        return cluster_of_crowd(store, store.crowd_of[slot])
    return int(store.points[slot].cluster)


@inline
def label_of(store: Store, cluster: int) -> int:
    return NOISE if cluster == NONE else int(store.clusters[cluster].label)


@kernel
def border_cluster(store: Store, slot: int, around: Indices) -> int:
    """The cluster of the nearest core point within eps, or NONE.

    `around` must hold a core point of each cluster in reach, as it does after `find_neighbourhood`.
    """
    found = NONE
    for other in around:
        cluster = store.points[other].cluster
        if cluster != NONE and found != NONE and cluster != found:
            return core_cluster(store, _nearest_core(store, slot, store.space.limit))
        found = max(found, cluster)
    return found


@kernel
def _nearest_core(store: Store, slot: int, reach: float) -> int:
    """The nearest core point within the reduced distance `reach`, the oldest on a tie; or NONE."""
    best = reach, store.arrival.id + 1, NONE
    for root in (store.awake_root, store.isolated_root):
        best = _nearer_core(store, root, slot, best)
    length = length_of(store.space, best[0])
    for anchor in store.anchors[: anchors_within(store, slot, length, store.anchors)]:
        root = store.crowds[store.crowd_of[anchor]].sleepers_root
        if root != NONE:
            best = _nearer_core(store, root, slot, best)
    return best[2]


@kernel
def _nearer_core(store: Store, root: int, slot: int, best: Claim) -> Claim:
    """Core points' leaves are marked. Those found to have none left are unmarked here."""
    forest, here = store.forest, point_at(store.space, slot)
    start_walk(forest, root, slot)
    while next_leaves(forest, best[0], 1):
        leaf = forest.nodes[forest.leaves[0]]
        leaf.marked = leaf.marked and _has_core(store, forest.items[leaf.below, : leaf.count])
        if not leaf.marked:
            continue
        scan(forest, 1, best[0])
        while forest.near[0]:
            other, apart = take_near(forest, 0, here, best[0])
            is_nearer = (apart, store.ids[other]) < (best[0], best[1])
            if is_nearer and core_cluster(store, other) != NONE:
                best = apart, store.ids[other], other
    return best


@inline
def _has_core(store: Store, slots: Indices) -> bool:
    for slot in slots:  # noqa: SIM110
        if core_cluster(store, slot) != NONE:
            return True
    return False


@kernel
def score_arrival(store: Store, slot: int, around: Indices) -> float:
    """Score a point, just after `find_neighbourhood`, and return what counts towards a flag.

    A point that would be core scores 0, and a border point the share of neighbours that it lacks.
    Noise scores the eps that would make it core, as a multiple of the model's.
    """
    arrival, wanted = store.arrival, max(store.min_samples - 1, 1)
    score, is_noise = 0.0, False
    if len(around) < wanted:
        most = 0
        for other in around:
            most = max(most, store.points[other].count)
        if most + 1 >= store.min_samples > 1:
            score = 1 - (len(around) + 1) / store.min_samples
        else:
            needed_eps = k_distance(store, slot, wanted) / store.space.eps
            score = min(max(needed_eps, LEAST_NOISE), _FARTHEST)
            is_noise = store.min_samples > 1
    limit = max(arrival.threshold.value, LEAST_NOISE) if is_noise else math.inf
    if set_score(arrival, score, limit):
        _explain(store, slot)
    return max(score, LEAST_NOISE)


@kernel
def k_distance(store: Store, slot: int, k: int) -> float:
    """The length to the k-th nearest stored point, or to the farthest if there are fewer."""
    forest, closest, lists = store.forest, store.closest, store.shortlists
    closest.size = 0
    if keep_closest_listed(lists, store.space, store.window, slot, closest, k):
        return length_of(store.space, -closest.keys[0])
    closest.size, closest.keys[0] = 0, 0.0
    keep_closest(forest, store.awake_root, slot, closest, k)
    keep_closest(forest, store.isolated_root, slot, closest, k)
    # Sleepers come with `min_samples` guards, so if there are any, k points have been found.
    so_far = length_of(store.space, -closest.keys[0])
    for anchor in store.anchors[: anchors_within(store, slot, so_far, store.anchors)]:
        root = store.crowds[store.crowd_of[anchor]].sleepers_root
        if root != NONE:
            keep_closest(forest, root, slot, closest, k)
    return length_of(store.space, -closest.keys[0])


@kernel
def _explain(store: Store, slot: int) -> None:
    """The expected values are those of the nearest core point. With no cluster they are NaN."""
    nearest = _nearest_core(store, slot, math.inf) if in_use(store.cluster_pool) else NONE
    cluster = NONE if nearest == NONE else core_cluster(store, nearest)
    if store.is_moving and label_of(store, cluster) >= store.first_new_label:
        cluster = store.clusters[cluster].parent  # The part may yet rejoin it.
    store.arrival.nearest = label_of(store, cluster)
    point = point_at(store.space, slot if nearest == NONE else nearest)
    for j in range(len(point)):
        store.arrival.expected[j] = math.nan if nearest == NONE else point[j]


@entry
def find_clusters(
    store: Store, slots: Indices, borders: bool, clusters: Ints, is_core: Flags
) -> None:
    """Write each stored point's cluster record or NONE, and whether it is core."""
    for row, slot in enumerate(slots):
        clusters[row] = core_cluster(store, slot)
        is_core[row] = clusters[row] != NONE
        if borders and not is_core[row]:
            around = store.around[: neighbours(store, slot, store.around)]
            clusters[row] = border_cluster(store, slot, around)
