"""All that a k-means model holds, and the form in which it is stored."""

import math
from typing import Annotated, Any

import numpy as np

from stream_cluster.common.arrays import Floats, Ints, Matrix
from stream_cluster.common.spans import Span
from stream_cluster.compiled import NONE, Struct, entry, zeros
from stream_cluster.compiled.simd import LANES, padded
from stream_cluster.models.arrival import Arrival
from stream_cluster.models.kmeans.baseline import HISTORY, Baseline, new_baseline
from stream_cluster.models.kmeans.bounds import GROUP_SIZE, void
from stream_cluster.models.kmeans.clustering import (
    SMALL_SUMMARY,
    Clustering,
    new_clustering,
    regroup,
)
from stream_cluster.models.kmeans.geometry import copy_onto_sphere, copy_row
from stream_cluster.models.kmeans.sites import Sites, arrange_sites, new_sites
from stream_cluster.models.kmeans.swaps import Swaps, new_swaps
from stream_cluster.models.metrics import CORRELATION, COSINE, embedded_dimensions
from stream_cluster.models.stored import count_rows, require
from stream_cluster.snapshot import State

MOST_CLUSTERS = 10_000

_TABLE_COLUMNS = 200

# Where an event belongs, as found before those ahead of it in its group are learnt.
GUESS = np.dtype(
    [
        ("cluster", np.int64),
        ("to_centre", np.float64),
        ("member", np.int64),  # of that cluster, or NONE if the sites cannot tell
        ("finest", np.float64),  # nor can they if its gap is less than this
    ]
)


class Fading(Struct):
    half_life: float  # 0 for none
    timed: bool
    clock: float
    epoch: float  # the time at which an event weighs 1
    unit: float  # what an event weighs now


class Schedule(Struct):
    """When the stream stops for upkeep. It counts events, so batch sizes do not matter."""

    room: int  # micro-clusters
    opened_since: int  # the event at which the summary was last compressed
    block_weight: float  # that may yet come before the held centres follow their means
    solved_at: int
    earliest: int  # the event from which surprises may bring the next solve...
    latest: int  # ...and that at which it comes anyway
    next_count: int  # an automatic k is chosen again from this event on...
    recount_gap: float  # ...or once the mean gap to the centres has grown to this
    keep_count_until: int  # k has just grown, and may not shrink before this event
    stray_gap: float  # under an automatic k, a stray is farther than this from its centre...
    stray_share: float  # ...and if strays hold more of the weight than this, k is chosen again
    stale_unit: float  # once an event weighs this much, the last solve is out of date
    usual_gap: float  # an event this near to its centre is no surprise
    surprise: float  # recent SSE in excess of the usual
    most_surprise: float  # this much brings a solve forward to `earliest`
    is_segmented: bool  # the clusters cut up a table without groups, so none is born
    newborn: int  # a micro-cluster of a group that is to become a cluster, or NONE
    has_changed: bool  # the last block showed a lasting change


class KMeansState(Struct):
    arrival: Arrival
    clustering: Clustering
    held: Matrix  # the centres that events are labelled by, which hold still for a block
    sites: Sites
    baseline: Baseline
    anchors: Matrix  # each micro-cluster's first event...
    reaches: Floats  # ...and a gap from it that none of its events exceeds
    isolations: Floats  # the cost of each one's cheapest merge, for its weight, when last known
    importance: Floats  # room for `compress` to work in
    merge_costs: Floats
    swaps: Swaps
    fading: Fading
    schedule: Schedule
    width: int  # of a point, with its padding
    group: Matrix  # the next events, as points
    guesses: Annotated[Any, GUESS]  # for each of them
    latest: Matrix  # a ring of the latest events, if k is automatic and they fade
    latest_count: int  # that have been put in it
    ids: Ints
    next_cluster_id: int
    wanted_clusters: int  # until there are this many, each new value starts one
    automatic: bool  # k follows the stream
    is_text: bool  # or like it: directions, or rows as long as an embedding
    pinned: bool  # the centres stay where `fit` put them
    opening_gap: float  # an event this far from its micro-cluster opens another
    variance: float  # of the whole stream, when last worked out
    noise: int  # events that were too wild to be learnt
    last_wild: int  # the ids of the latest two wild events
    previous_wild: int


def new_state(
    arrival: Arrival, metric: int, dimensions: int, half_life: Span | None
) -> KMeansState:
    """An empty state with no room yet."""
    dimensions = embedded_dimensions(metric, dimensions)
    width = padded(dimensions)
    if width % 128 == 0:  # Rows a power of two apart would share cache sets.
        width += LANES
    long_ago = -(2**62)
    return KMeansState(
        arrival=arrival,
        clustering=new_clustering(metric, dimensions, zeros((0, width)), 0),
        held=zeros((0, width)),
        sites=new_sites(0, dimensions, width),
        baseline=new_baseline(arrival.threshold, width, dimensions),
        anchors=zeros((0, width)),
        reaches=np.zeros(0),
        fading=Fading(
            half_life=half_life.length if half_life else 0.0,
            timed=bool(half_life and half_life.timed),
            clock=-math.inf,
            unit=1.0,
        ),
        schedule=Schedule(stray_gap=math.inf, newborn=NONE),
        is_text=metric in (COSINE, CORRELATION) or dimensions > _TABLE_COLUMNS,
        width=width,
        group=zeros((GROUP_SIZE, width)),
        guesses=np.zeros(GROUP_SIZE, GUESS),
        latest=zeros((0, width)),
        swaps=Swaps(),
        ids=np.zeros(0, np.int64),
        last_wild=long_ago,
        previous_wild=long_ago,
    )


def micro_columns(state: KMeansState) -> dict[str, np.ndarray]:
    """Every array with a row for each micro-cluster, by its name in a snapshot."""
    clustering, baseline = state.clustering, state.baseline
    unpadded = np.s_[:, : clustering.dimensions]
    return {
        "mean": clustering.points[unpadded],
        "weight": clustering.weights,
        "scatter": clustering.scatters,
        "cluster": clustering.owners,
        "site": state.sites.rows[unpadded],
        "anchor": state.anchors[unpadded],
        "reach": state.reaches,
        "isolation": state.isolations,
        "near_mean": baseline.near_means[unpadded],
        "home_mean": baseline.home_means[unpadded],
        **{name: baseline.history[name] for name in HISTORY.names or ()},
    }


def cluster_columns(state: KMeansState) -> dict[str, np.ndarray]:
    """The same for each cluster."""
    clustering, unpadded = state.clustering, np.s_[:, : state.clustering.dimensions]
    return {
        "id": state.ids,
        "mean": clustering.means[unpadded],
        "centre": state.held[unpadded],
        "mass": clustering.masses,
        "protected_until": state.swaps.protected_until,
    }


def _numbers(state: KMeansState) -> State:
    """The other fields that are stored."""
    return {
        "baseline": state.baseline.export("recent_total", "resolution"),
        "fading": state.fading.export("clock", "epoch", "unit"),
        "schedule": state.schedule.export(),
        **state.export("next_cluster_id", "opening_gap", "variance", "noise"),
        **state.export("last_wild", "previous_wild", "latest_count"),
    }


def make_room(state: KMeansState, micros: int, clusters: int) -> None:
    """Move to larger arrays if these are too small."""
    old = state.clustering
    if micros <= len(old.points) and clusters <= len(old.masses):
        return
    micros, clusters = max(padded(micros), len(old.points)), max(clusters, len(old.masses))
    clusters = max(clusters, min(state.wanted_clusters, micros))  # Each new value may start one.
    width = state.width
    old_columns = micro_columns(state), cluster_columns(state)
    state.clustering = new_clustering(old.metric, old.dimensions, zeros((micros, width)), clusters)
    state.held = zeros(state.clustering.means.shape)
    state.sites = new_sites(micros, old.dimensions, width)
    state.baseline.enlarge("history", "near_means", "home_means", rows=micros)
    state.enlarge("anchors", "reaches", "isolations", rows=micros)
    shared = micros <= SMALL_SUMMARY
    state.baseline.lend("hits_taken", rows=micros, shared=shared)
    state.baseline.ranking.lend("order", "steps", "tallies", rows=micros + 1, shared=shared)
    state.lend("importance", "merge_costs", rows=micros, shared=shared)
    state.swaps = new_swaps(micros, clusters, width, shared=shared)
    state.ids = np.arange(clusters)
    state.clustering.size, state.clustering.count = old.size, old.count
    _fill(state, *old_columns)


def _fill(
    state: KMeansState, micros: dict[str, np.ndarray], clusters: dict[str, np.ndarray]
) -> None:
    for name, column in micro_columns(state).items():
        column[: len(micros[name])] = micros[name]
    for name, column in cluster_columns(state).items():
        column[: len(clusters[name])] = clusters[name]
    regroup(state.clustering)
    arrange_sites(state.sites, state.clustering)
    update_centres(state)


@entry
def update_centres(state: KMeansState) -> None:
    """Events move only the means. Under a metric of directions, the centres follow when asked."""
    clustering = state.clustering
    if clustering.metric >= COSINE:
        for cluster in range(clustering.count):
            copy_row(state.held[cluster], clustering.centres[cluster])  # if the mean has none
            copy_onto_sphere(clustering.means[cluster], clustering.centres[cluster])
    void(clustering.bounds)


def export_state(state: KMeansState) -> State:
    size, count = state.clustering.size, state.clustering.count
    return _numbers(state) | {
        "micro_clusters": {k: column[:size].copy() for k, column in micro_columns(state).items()},
        "clusters": {k: column[:count].copy() for k, column in cluster_columns(state).items()},
        "latest": state.latest[:, : state.clustering.dimensions].copy(),
    }


def import_state(state: KMeansState, stored: State) -> None:
    """Into a new state."""
    for name, blank in _numbers(state).items():
        if isinstance(blank, dict):
            getattr(state, name).assign({field: stored[name][field] for field in blank})
        else:
            setattr(state, name, stored[name])
    size, count = len(stored["micro_clusters"]["weight"]), len(stored["clusters"]["id"])
    make_room(state, max(size, state.schedule.room), count)
    state.clustering.size, state.clustering.count = size, count
    state.latest[: len(stored["latest"]), : state.clustering.dimensions] = stored["latest"]
    _fill(state, stored["micro_clusters"], stored["clusters"])


def check_stored(stored: State, blank: KMeansState) -> None:
    """Raise ValueError for anything that would send a kernel outside its arrays."""
    micros, schedule = stored["micro_clusters"], stored["schedule"]
    size = count_rows(micros, **_widths(micro_columns(blank)))
    count = count_rows(stored["clusters"], **_widths(cluster_columns(blank)))
    require(count, "the number of clusters", least=min(size, 1), below=MOST_CLUSTERS + 1)
    require(micros["cluster"], "a micro-cluster's cluster", below=count)
    if not (micros["weight"] > 0).all():
        raise ValueError("a micro-cluster has no weight")
    held = count_rows({"latest": stored["latest"]}, latest=blank.clustering.dimensions)
    require(stored["latest_count"], "the count of latest events")
    if held not in (0, len(blank.latest)) or (stored["latest_count"] and not held):
        raise ValueError("the latest events are too many or too few")
    require(schedule["room"], "the summary's room", below=16 * max(count, 64) + 1)
    require(schedule["earliest"], "the next solve", below=schedule["latest"] + 1)
    require(schedule["newborn"], "a new group", least=NONE, below=size)


def _widths(columns: dict[str, np.ndarray]) -> dict[str, int]:
    return {name: column.shape[1] for name, column in columns.items() if column.ndim == 2}
