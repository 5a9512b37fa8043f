"""All that an incremental DBSCAN holds.

A stored point is *awake* or *asleep*. Sleepers are the surplus points of crowded spots, kept out
of every search (see `crowds`). These invariants make DBSCAN on the awake points exact for all:

1. An awake point's count is the number of awake points within eps, itself included.
2. An awake point is core if and only if its count is at least `min_samples`.
3. Every sleeper is core, and so is each of its neighbours.
4. The awake core points of a cluster are connected without the help of sleepers.
"""

import math
from typing import Annotated, Any

import numpy as np

from stream_cluster.common.arrays import Flags, Floats, IndexMatrix, Indices, Ints, Matrix
from stream_cluster.common.interrupts import uninterrupted
from stream_cluster.common.spans import Span
from stream_cluster.compiled import NONE, Struct, zeros
from stream_cluster.compiled.indices import LIST_LENGTH
from stream_cluster.models.arrival import Arrival
from stream_cluster.models.dbscan.changes import ChangeLog
from stream_cluster.models.dbscan.forest import (
    PAGE,
    SMALL_STORE,
    Forest,
    enlarge_forest,
    new_forest,
)
from stream_cluster.models.dbscan.heap import Heap
from stream_cluster.models.dbscan.lookahead import Lookahead, allocate_lookahead
from stream_cluster.models.dbscan.pool import Pool, enlarge_pool
from stream_cluster.models.dbscan.shortlists import Shortlists
from stream_cluster.models.dbscan.space import Space, enlarge_space
from stream_cluster.models.dbscan.window import Window
from stream_cluster.models.metrics import COSINE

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


class Store(Struct):
    arrival: Arrival
    space: Space
    forest: Forest
    lookahead: Lookahead
    shortlists: Shortlists
    window: Window
    log: ChangeLog
    min_samples: int

    # By slot:
    slots: Pool
    ids: Ints
    times: Floats
    originals: Matrix  # the rows as given, where `space` keeps them transformed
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
    """A store with no room yet."""
    return Store(
        arrival=arrival,
        space=space,
        forest=new_forest(space),
        lookahead=Lookahead(),
        shortlists=Shortlists(shortest=3 * min_samples // 2 + 4, current=NONE),  # Some will expire.
        window=Window(
            length=span.length if span else math.inf,
            timed=bool(span and span.timed),
            clock=-math.inf,
            by_time=Heap(),
        ),
        log=ChangeLog(),
        min_samples=min_samples,
        slots=Pool(),
        originals=zeros(
            (0, dimensions if space.metric >= COSINE and not space.scaled_on_use else 0)
        ),
        lists=zeros((0, _list_length(space)), np.int32),
        arrival_centres=zeros((0, space.rows.shape[1])),
        cluster_pool=Pool(),
        crowd_pool=Pool(),
        seed_columns=zeros((0, FEW_SEEDS)),
        first_search=1,
        closest=Heap(),
    )


def _list_length(space: Space) -> int:
    """The longer the rows, the more a search costs, and the less a list adds to their memory."""
    width = int(space.rows.shape[1])
    return LIST_LENGTH * (1 if not space.is_long else 2 if width < 32 else 4)


@uninterrupted
def enlarge_store(store: Store, slots: int) -> None:
    """Make room for the most that `slots` points can need. Pages never written take no memory."""
    used, window, crowds = (
        min(store.slots.touched, len(store.ids)),
        store.window,
        slots // 8 * (slots > _FEW_SLOTS),
    )
    by_slot = ["ids", "originals", "points", "lists", "crowd_of", "asleep"]
    by_slot += ["times"] if window.timed else []
    enlarge_pool(store.slots, store, *by_slot, rows=slots)
    enlarge_space(store.space, slots, used)
    enlarge_forest(store.forest, slots, used, trees=crowds + 3)
    allocate_lookahead(store.lookahead, store.forest, slots)
    enlarge_pool(store.cluster_pool, store, "clusters", "arrival_centres", rows=slots)
    enlarge_pool(store.crowd_pool, store, "crowds", rows=crowds)
    window.enlarge("ids", "slots", rows=slots + slots // 8, keep=window.end)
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
