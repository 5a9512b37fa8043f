"""All that a k-means stream holds, and its stored form."""

import math

import numpy as np

from stream_cluster.common.arrays import Floats, Ints, Matrix
from stream_cluster.common.spans import Span
from stream_cluster.compiled import Struct, zeros
from stream_cluster.compiled.simd import LANES, padded
from stream_cluster.models.arrival import Arrival
from stream_cluster.models.kmeans.forecast import AHEAD
from stream_cluster.models.kmeans.normal import HISTORY, Normal, new_normal
from stream_cluster.models.kmeans.partition import SMALL_SUMMARY, Partition, new_partition, regroup
from stream_cluster.models.kmeans.swaps import Swaps, new_swaps
from stream_cluster.models.metrics import embedded_dimensions
from stream_cluster.snapshot import State

_NUMBERS = (
    "next_cluster_id",
    "opening_gap",
    "variance",
    "noise",
    "last_wild",
    "previous_wild",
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
    solved_at: int
    earliest: int
    latest: int
    next_count: int  # an automatic k is chosen again from this event on...
    recount_gap: float  # ...or once the mean gap to the centres has grown to this
    keep_count_until: int  # k has just grown, and may not shrink before this event
    stale_unit: float
    usual_gap: float
    surprise: float  # recent SSE in excess of the usual
    most_surprise: float


class Stream(Struct):
    arrival: Arrival
    partition: Partition
    normal: Normal
    anchors: Matrix  # each micro-cluster's first event...
    reaches: Floats  # ...and a gap from it that none of its events exceeds
    importance: Floats  # room for `compress` to work in...
    merge_costs: Floats  # ...and a lower bound on the cost of each micro-cluster's cheapest merge
    swaps: Swaps
    fading: Fading
    schedule: Schedule
    width: int  # of a point, with its padding
    coming: Matrix  # the next events, as points
    ids: Ints
    next_cluster_id: int
    wanted_clusters: int  # until there are this many, each new value starts one
    pinned: bool  # the centres stay where `fit` put them
    opening_gap: float  # an event this far from its micro-cluster opens another
    variance: float  # of the whole stream, when last worked out
    noise: int
    last_wild: int
    previous_wild: int


def new_stream(arrival: Arrival, metric: int, dimensions: int, half_life: Span | None) -> Stream:
    """An empty stream with no room yet."""
    dimensions = embedded_dimensions(metric, dimensions)
    width = padded(dimensions)
    width += LANES * (width % 64 == 0)  # Rows a power of two apart would share cache sets.
    long_ago = -(2**62)
    return Stream(
        arrival=arrival,
        partition=new_partition(metric, dimensions, zeros((0, width)), 0),
        normal=new_normal(width, dimensions),
        anchors=zeros((0, width)),
        reaches=np.zeros(0),
        fading=Fading(
            half_life=half_life.length if half_life else 0.0,
            timed=bool(half_life and half_life.timed),
            clock=-math.inf,
            unit=1.0,
        ),
        schedule=Schedule(),
        width=width,
        coming=zeros((AHEAD, width)),
        ids=np.zeros(0, np.int64),
        last_wild=long_ago,
        previous_wild=long_ago,
    )


def micro_columns(stream: Stream) -> dict[str, np.ndarray]:
    """Every array with a row for each micro-cluster, by its name in a snapshot."""
    partition, normal, unpadded = (
        stream.partition,
        stream.normal,
        np.s_[:, : stream.partition.dimensions],
    )
    return {
        "mean": partition.points[unpadded],
        "weight": partition.weights,
        "scatter": partition.scatters,
        "cluster": partition.owners,
        "anchor": stream.anchors[unpadded],
        "reach": stream.reaches,
        "near_mean": normal.near_means[unpadded],
        "home_mean": normal.home_means[unpadded],
        **{name: normal.history[name] for name in HISTORY.names or ()},
    }


def cluster_columns(stream: Stream) -> dict[str, np.ndarray]:
    partition, unpadded = stream.partition, np.s_[:, : stream.partition.dimensions]
    return {
        "id": stream.ids,
        "mean": partition.means[unpadded],
        "centre": partition.centres[unpadded],
        "mass": partition.masses,
    }


def make_room(stream: Stream, micros: int, clusters: int) -> None:
    """Move to larger arrays if these are too small."""
    old = stream.partition
    if micros <= len(old.points) and clusters <= len(old.masses):
        return
    micros, clusters = max(padded(micros), len(old.points)), max(clusters, len(old.masses))
    clusters = max(clusters, min(stream.wanted_clusters, micros))  # Each new value may start one.
    width = stream.width
    old_columns = micro_columns(stream), cluster_columns(stream)
    stream.partition = new_partition(old.metric, old.dimensions, zeros((micros, width)), clusters)
    stream.normal.enlarge("history", "near_means", "home_means", rows=micros)
    stream.enlarge("anchors", "reaches", rows=micros)
    shared = micros <= SMALL_SUMMARY
    stream.normal.lend("hits_taken", rows=micros, shared=shared)
    stream.normal.ranking.lend("order", "steps", "tallies", rows=micros + 1, shared=shared)
    stream.lend("importance", "merge_costs", rows=micros, shared=shared)
    stream.swaps = new_swaps(micros, clusters, width, shared=shared)
    stream.ids = np.arange(clusters)
    stream.partition.size, stream.partition.count = old.size, old.count
    _fill(stream, *old_columns)


def export_stream(stream: Stream) -> State:
    size, count = stream.partition.size, stream.partition.count
    return {
        "micro_clusters": {k: column[:size].copy() for k, column in micro_columns(stream).items()},
        "clusters": {k: column[:count].copy() for k, column in cluster_columns(stream).items()},
        "normal": stream.normal.export("recent_total", "resolution"),
        "fading": stream.fading.export("clock", "epoch", "unit"),
        "schedule": stream.schedule.export(),
        **stream.export(*_NUMBERS),
    }


def import_stream(stream: Stream, state: State) -> None:
    size, count = len(state["micro_clusters"]["weight"]), len(state["clusters"]["id"])
    stream.schedule.assign(state["schedule"])
    stream.fading.assign(state["fading"])
    stream.assign({name: state[name] for name in _NUMBERS})
    make_room(stream, max(size, stream.schedule.room), count)
    stream.partition.size, stream.partition.count = size, count
    stream.normal.assign(state["normal"])
    _fill(stream, state["micro_clusters"], state["clusters"])


def _fill(stream: Stream, micros: State, clusters: State) -> None:
    for name, column in micro_columns(stream).items():
        column[: len(micros[name])] = micros[name]
    for name, column in cluster_columns(stream).items():
        column[: len(clusters[name])] = clusters[name]
    regroup(stream.partition)
