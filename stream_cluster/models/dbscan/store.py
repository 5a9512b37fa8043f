"""All that an incremental DBSCAN holds.

A stored point is *awake* or *asleep*. Sleepers are the surplus points of crowded spots, kept out
of every search (see `crowds`). These invariants make DBSCAN on the awake points exact for all:

1. An awake point's count is the number of awake points within eps, itself included.
2. An awake point is core if and only if its count is at least `min_samples`.
3. Every sleeper is core, and so is each of its neighbours.
4. The awake core points of a cluster are connected without the help of sleepers.
"""

from typing import Annotated, Any

import numpy as np

from stream_cluster.common.arrays import Flags, IndexMatrix, Indices, Matrix
from stream_cluster.common.interrupts import uninterrupted
from stream_cluster.common.spans import Span
from stream_cluster.compiled import NONE, entry, zeros
from stream_cluster.compiled.indices import LIST_LENGTH
from stream_cluster.models.arrival import Arrival
from stream_cluster.models.dbscan.changes import ChangeLog
from stream_cluster.models.dbscan.lookahead import Lookahead, allocate_lookahead
from stream_cluster.models.dbscan.shortlists import Shortlists
from stream_cluster.models.density.forest import (
    PAGE,
    SMALL_STORE,
    allocate_scratch,
    new_tree,
    sketch_again,
)
from stream_cluster.models.density.heap import Heap
from stream_cluster.models.density.lookup import within
from stream_cluster.models.density.pool import Pool, enlarge_pool, take
from stream_cluster.models.density.space import PROBE, Space
from stream_cluster.models.density.store import FIRST_SLOTS, PointStore, enlarge_slots, fit_axes
from stream_cluster.models.density.window import make_room_for_times

FEW_SEEDS = 64
_FEW_SLOTS = 128  # too few to gain from crowds
CHANGES_PER_VISIT = 4096  # the log is emptied before a step that finds it this full

# What a walk over neighbours reads, side by side in memory.
POINT = np.dtype(
    [
        ("count", np.int32),
        ("cluster", np.int32),  # NONE unless it is an awake core point
        ("visit", np.int32),  # the search that last reached it
        ("queued_next", np.int32),
    ]
)
CLUSTER = np.dtype(
    [
        ("label", np.int64),  # the id that users see
        ("cores", np.int64),
        ("arrivals", np.int64),
        # While clusters are joined or split:
        ("step", np.int64),
        ("oldest", np.int64),  # the id of the oldest core point
        ("parent", np.int32),
        ("any_core", np.int32),  # one of its awake core points
    ]
)
CROWD = np.dtype(
    [
        ("anchor", np.int32),  # the slot that holds its centre
        ("guards", np.int32),  # how many of its members are kept awake
        ("host", np.int32),  # the guard with which a search counts the sleepers
        ("sleepers_root", np.int32),
    ]
)
# A point that was in a cluster before a move, or is in one that the move began. See `moves`.
MEMBER = np.dtype(
    [
        ("label", np.int64),  # of its cluster before the move, or NONE
        ("slot", np.int32),  # NONE for the point that moves
        ("cluster", np.int32),  # its cluster after the move
        ("is_core", np.int32),
        ("has_ended", np.int32),  # no cluster has `label` any more
    ]
)
SEARCH = np.dtype(
    [
        ("cores", np.int64),
        ("oldest", np.int64),
        ("parent", np.int32),
        ("head", np.int32),  # the points still to be expanded, linked by `queued_next`
        ("tail", np.int32),
        ("finished", np.int32),
    ]
)


class Store(PointStore):
    lookahead: Lookahead
    shortlists: Shortlists
    log: ChangeLog

    # By slot:
    points: Annotated[Any, POINT]
    lists: IndexMatrix  # the neighbours of the points that have few
    crowd_of: Indices  # for guards, sleepers and anchors
    asleep: Flags

    awake_root: int
    isolated_root: int  # points that came with no neighbour; they would bloat the others' boxes
    anchors_root: int

    clusters: Annotated[Any, CLUSTER]
    arrival_centres: Matrix  # the running mean of the events that each cluster took in
    cluster_pool: Pool
    next_label: int
    crowds: Annotated[Any, CROWD]
    crowd_pool: Pool

    is_moving: bool
    first_new_label: int  # the labels from here on were given during the move
    members: Annotated[Any, MEMBER]
    member_count: int

    # Scratch arrays:
    around: Indices  # the neighbours of the point being inserted or deleted
    nearby: Indices  # the neighbours of some other point
    around_woken: Indices
    anchors: Indices
    one_page: Indices
    changed: Indices  # points that became, or ceased to be, core
    involved: Indices  # clusters
    newborn: Indices
    seeds: Indices
    seed_columns: Matrix
    visited: Indices
    visited_count: int
    searches: Annotated[Any, SEARCH]
    search_count: int
    first_search: int
    closest: Heap


def new_store(
    arrival: Arrival, space: Space, dimensions: int, min_samples: int, span: Span | None
) -> Store:
    store = Store(
        arrival,
        space,
        dimensions,
        span,
        lookahead=Lookahead(),
        shortlists=Shortlists(shortest=3 * min_samples // 2 + 4, current=NONE),  # Some will expire.
        log=ChangeLog(),
        min_samples=min_samples,
        lists=zeros((0, _list_length(space)), np.int32),
        arrival_centres=zeros((0, space.rows.shape[1])),
        cluster_pool=Pool(),
        crowd_pool=Pool(),
        seed_columns=zeros((0, FEW_SEEDS)),
        first_search=1,
        closest=Heap(),
    )
    _enlarge(store, FIRST_SLOTS)
    _start_trees(store)
    return store


def make_room(store: Store, expected: int = 0) -> None:
    """Enlarge whatever is full, or too small for `expected` points."""
    used, slots = store.slots.touched - store.slots.returned, len(store.ids)
    if max(used + 2, expected) > slots:
        _enlarge(store, max(2 * slots, expected + expected // 8))
    if store.window.timed:
        make_room_for_times(store.window, 1)


@uninterrupted
def refit_axes(store: Store) -> None:
    if fit_axes(store):
        _sketch_trees_again(store)
        allocate_scratch(store.forest, len(store.ids))  # Fresh arrays take no memory.


def _list_length(space: Space) -> int:
    """The longer the rows, the more a search costs, and the less a list adds to their memory."""
    if not space.is_long:
        return LIST_LENGTH
    return 2 * LIST_LENGTH if space.rows.shape[1] < 32 else 4 * LIST_LENGTH


@uninterrupted
def _enlarge(store: Store, slots: int) -> None:
    """Make room for the most that `slots` points can need. Pages never written take no memory."""
    crowds = slots // 8 if slots > _FEW_SLOTS else 0
    enlarge_slots(store, "points", "lists", "crowd_of", "asleep", slots=slots, trees=crowds + 3)
    allocate_lookahead(store.lookahead, store.forest, slots)
    enlarge_pool(store.cluster_pool, store, "clusters", "arrival_centres", rows=slots)
    enlarge_pool(store.crowd_pool, store, "crowds", rows=crowds)
    shared = slots <= SMALL_STORE
    store.lend(
        "around", "nearby", "around_woken", "anchors", "changed", rows=slots + PAGE, shared=shared
    )
    store.lend("involved", "newborn", "seeds", "visited", "searches", rows=slots, shared=shared)
    store.lend("seed_columns", rows=len(store.forest.query), shared=shared)
    store.lend("members", rows=4 * slots, shared=shared)
    store.lend("one_page", rows=PAGE, shared=shared)
    store.closest.enlarge("keys", "values", rows=min(store.min_samples, slots) + 1)
    store.log.enlarge("rows", rows=min(CHANGES_PER_VISIT, slots // 8) + slots, keep=store.log.count)


@entry
def _start_trees(store: Store) -> None:
    take(store.slots)  # the probe's
    store.awake_root = new_tree(store.forest)
    store.isolated_root = new_tree(store.forest)
    store.anchors_root = new_tree(store.forest)


@entry
def _sketch_trees_again(store: Store) -> None:
    for root in (store.awake_root, store.isolated_root, store.anchors_root):
        sketch_again(store.forest, root)
    anchors = within(store.forest, store.anchors_root, PROBE, float("inf"), store.anchors, 0)
    for anchor in store.anchors[:anchors]:
        root = store.crowds[store.crowd_of[anchor]].sleepers_root
        if root != NONE:
            sketch_again(store.forest, root)
