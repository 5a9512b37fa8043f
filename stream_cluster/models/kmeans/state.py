"""All that a k-means model holds."""

import math

import numpy as np

from stream_cluster.common.arrays import Floats, Ints, Matrix
from stream_cluster.common.spans import Span
from stream_cluster.compiled import NONE, Struct, zeros
from stream_cluster.compiled.simd import LANES, padded
from stream_cluster.models.arrival import Arrival
from stream_cluster.models.kmeans.baseline import HISTORY, Baseline, new_baseline
from stream_cluster.models.kmeans.bounds import GROUP_SIZE
from stream_cluster.models.kmeans.clustering import (
    SMALL_SUMMARY,
    Clustering,
    new_clustering,
    regroup,
)
from stream_cluster.models.kmeans.swaps import Swaps, new_swaps
from stream_cluster.models.metrics import embedded_dimensions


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
    solved_at: int
    earliest: int
    latest: int
    next_count: int  # an automatic k is chosen again from this event on...
    recount_gap: float  # ...or once the mean gap to the centres has grown to this
    keep_count_until: int  # k has just grown, and may not shrink before this event
    stray_gap: float  # under an automatic k, a stray is farther than this from its centre...
    stray_share: float  # ...and if strays hold more of the weight than this, k is chosen again
    stale_unit: float
    usual_gap: float
    surprise: float  # recent SSE in excess of the usual
    most_surprise: float
    urgent_surprise: float  # this much brings a solve at once...
    spare_solves: int  # ...while any of these are left
    newborn: int  # a micro-cluster of a group that is to become a cluster, or NONE
    has_changed: bool  # the last block showed a lasting change


class KMeansState(Struct):
    arrival: Arrival
    clustering: Clustering
    baseline: Baseline
    anchors: Matrix  # each micro-cluster's first event...
    reaches: Floats  # ...and a gap from it that none of its events exceeds
    importance: Floats  # room for `compress` to work in...
    merge_costs: Floats  # ...and a lower bound on the cost of each micro-cluster's cheapest merge
    swaps: Swaps
    fading: Fading
    schedule: Schedule
    width: int  # of a point, with its padding
    group: Matrix  # the next events, as points
    latest: Matrix  # a ring of the latest events, if k is automatic and they fade
    latest_count: int  # that have been put in it
    ids: Ints
    next_cluster_id: int
    wanted_clusters: int  # until there are this many, each new value starts one
    automatic: bool  # k follows the stream
    pinned: bool  # the centres stay where `fit` put them
    opening_gap: float  # an event this far from its micro-cluster opens another
    variance: float  # of the whole stream, when last worked out
    noise: int
    last_wild: int
    previous_wild: int


def new_state(
    arrival: Arrival, metric: int, dimensions: int, half_life: Span | None
) -> KMeansState:
    """An empty state with no room yet."""
    dimensions = embedded_dimensions(metric, dimensions)
    width = padded(dimensions)
    width += LANES * (width % 64 == 0)  # Rows a power of two apart would share cache sets.
    long_ago = -(2**62)
    return KMeansState(
        arrival=arrival,
        clustering=new_clustering(metric, dimensions, zeros((0, width)), 0),
        baseline=new_baseline(arrival.threshold, width, dimensions),
        anchors=zeros((0, width)),
        reaches=np.zeros(0),
        fading=Fading(
            half_life=half_life.length if half_life else 0.0,
            timed=bool(half_life and half_life.timed),
            clock=-math.inf,
            unit=1.0,
        ),
        schedule=Schedule(urgent_surprise=math.inf, stray_gap=math.inf, newborn=NONE),
        width=width,
        group=zeros((GROUP_SIZE, width)),
        latest=zeros((0, width)),
        swaps=Swaps(),
        ids=np.zeros(0, np.int64),
        last_wild=long_ago,
        previous_wild=long_ago,
    )


def micro_columns(state: KMeansState) -> dict[str, np.ndarray]:
    """Every array with a row for each micro-cluster, by its name in a snapshot."""
    clustering, baseline, unpadded = (
        state.clustering,
        state.baseline,
        np.s_[:, : state.clustering.dimensions],
    )
    return {
        "mean": clustering.points[unpadded],
        "weight": clustering.weights,
        "scatter": clustering.scatters,
        "cluster": clustering.owners,
        "anchor": state.anchors[unpadded],
        "reach": state.reaches,
        "near_mean": baseline.near_means[unpadded],
        "home_mean": baseline.home_means[unpadded],
        **{name: baseline.history[name] for name in HISTORY.names or ()},
    }


def cluster_columns(state: KMeansState) -> dict[str, np.ndarray]:
    clustering, unpadded = state.clustering, np.s_[:, : state.clustering.dimensions]
    return {
        "id": state.ids,
        "mean": clustering.means[unpadded],
        "centre": clustering.centres[unpadded],
        "mass": clustering.masses,
        "protected_until": state.swaps.protected_until,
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
    state.baseline.enlarge("history", "near_means", "home_means", rows=micros)
    state.enlarge("anchors", "reaches", rows=micros)
    shared = micros <= SMALL_SUMMARY
    state.baseline.lend("hits_taken", rows=micros, shared=shared)
    state.baseline.ranking.lend("order", "steps", "tallies", rows=micros + 1, shared=shared)
    state.lend("importance", "merge_costs", rows=micros, shared=shared)
    state.swaps = new_swaps(micros, clusters, width, shared=shared)
    state.ids = np.arange(clusters)
    state.clustering.size, state.clustering.count = old.size, old.count
    fill(state, *old_columns)


def fill(
    state: KMeansState, micros: dict[str, np.ndarray], clusters: dict[str, np.ndarray]
) -> None:
    for name, column in micro_columns(state).items():
        column[: len(micros[name])] = micros[name]
    for name, column in cluster_columns(state).items():
        column[: len(clusters[name])] = clusters[name]
    regroup(state.clustering)
