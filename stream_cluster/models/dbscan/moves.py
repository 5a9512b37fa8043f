"""Moving a point: a deletion and an insertion, of which only the net effect is reported.

The deletion may end or split a cluster that the insertion then restores. So neither logs its
changes. Each notes some members of the clusters that it changed, and at the end those members show
what became of each cluster:

- A new cluster that holds a member of one that has ended is the same cluster, and takes its id.
- Any other new cluster has split off if it holds a part of an old one, and otherwise it is born.
- A cluster that has ended has merged if a member is now a core point, and otherwise it has died.

Where there is a choice, the lowest id is taken.
"""

from typing import Any

from stream_cluster.compiled import NONE, inline, kernel
from stream_cluster.models.dbscan.changes import BORN, DIED, MERGED, SPLIT, log_change
from stream_cluster.models.dbscan.deletion import delete_point
from stream_cluster.models.dbscan.judging import border_cluster, core_cluster, label_of
from stream_cluster.models.dbscan.neighbours import neighbours
from stream_cluster.models.dbscan.store import Store


@inline
def begin_move(store: Store, place: int) -> None:
    store.is_moving, store.member_count, store.first_new_label = True, 0, store.next_label
    delete_point(store, place)


@kernel
def end_move(store: Store, moved: int) -> None:
    """Settle the ids and log the changes, once the point is in its new slot `moved`."""
    store.is_moving = False
    members = store.members[: store.member_count]
    for member in members:
        slot = moved if member.slot == NONE else member.slot
        member.cluster = core_cluster(store, slot)
        member.is_core = member.cluster != NONE
        if not member.is_core:
            around = store.nearby[: neighbours(store, slot, store.nearby)]
            member.cluster = border_cluster(store, slot, around)
        if member.has_ended:  # A cluster can split and then be absorbed.
            _mark_ended(members, member.label, True)
    end, store.next_label = store.next_label, store.first_new_label
    for label in range(store.first_new_label, end):
        _relabel(store, members, label)
    for member in members:
        if member.has_ended:
            _log_end(store, members, member.label)


@kernel
def _relabel(store: Store, members: Any, label: int) -> None:
    """Give the cluster that got a new `label` during the move the one that it is to keep."""
    cluster, ended, origin = NONE, NONE, NONE
    for member in members:
        if label_of(store, member.cluster) == label:
            cluster = member.cluster
            if member.has_ended:
                ended = _lower(ended, member.label)
            elif member.is_core:
                origin = _lower(origin, member.label)
    if cluster == NONE:  # It was absorbed again.
        return
    if ended != NONE:
        store.clusters[cluster].label = ended
        _mark_ended(members, ended, False)
        return
    label = store.clusters[cluster].label = store.next_label
    store.next_label += 1
    if origin == NONE:
        log_change(store.log, BORN, label, NONE)
    else:
        log_change(store.log, SPLIT, origin, label)


@kernel
def _log_end(store: Store, members: Any, label: int) -> None:
    absorber = NONE
    for member in members:
        if member.label == label and member.is_core:
            absorber = _lower(absorber, label_of(store, member.cluster))
    if absorber == NONE:
        log_change(store.log, DIED, label, NONE)
    else:
        log_change(store.log, MERGED, absorber, label)
    _mark_ended(members, label, False)  # so that it is logged once


@kernel
def _mark_ended(members: Any, label: int, has_ended: bool) -> None:
    for member in members:
        if member.label == label:
            member.has_ended = has_ended


@inline
def _lower(label: int, other: int) -> int:
    """The lower of two labels, either of which may be NONE."""
    return max(label, other) if min(label, other) == NONE else min(label, other)
