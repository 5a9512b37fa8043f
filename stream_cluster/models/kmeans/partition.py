"""Weighted points divided among centres, and Lloyd's algorithm on them.

The points are a stream's micro-clusters, or the rows given to `fit`.
"""

import math

import numpy as np

from stream_cluster.common.arrays import Flags, Floats, Indices, Matrix
from stream_cluster.compiled import NONE, Struct, entry, inline, kernel, view, zeros
from stream_cluster.compiled.simd import LANES, padded
from stream_cluster.models.kmeans.forecast import (
    AHEAD,
    Forecast,
    is_unrivalled,
    list_rivals,
    look_ahead,
    new_forecast,
    note_move,
)
from stream_cluster.models.kmeans.geometry import (
    average,
    copy_onto_sphere,
    copy_row,
    gap,
    measure,
    move_toward,
    nearest,
    scatter_about,
)
from stream_cluster.models.metrics import COSINE, EUCLIDEAN, KL

SMALL_SUMMARY = 192  # points, up to which all models share their room to work in

_FEWEST_EXPECTED = 3


class Partition(Struct):
    metric: int
    dimensions: int  # of a point, without its padding

    size: int
    points: Matrix
    weights: Floats
    scatters: Floats  # each point's own SSE
    owners: Indices

    count: int
    means: Matrix
    centres: Matrix  # the means themselves or, for directions, the means scaled to length one
    forecast: Forecast
    masses: Floats
    moved: Flags  # relocated since this was last cleared
    members: Indices  # the points, cluster by cluster
    starts: Indices  # where each cluster's members begin

    every: Indices  # 0, 1, 2...
    gaps: Floats
    rivals: Indices
    spare_row: Floats


def new_partition(metric: int, dimensions: int, points: Matrix, clusters: int) -> Partition:
    """Room for `clusters` centres over `points`, none of which is in use yet."""
    size, width = points.shape
    longest = max(size, clusters)
    means = zeros((padded(clusters), width))  # Searches read whole lanes of rows.
    shared = size <= SMALL_SUMMARY
    partition = Partition(
        metric=metric,
        dimensions=dimensions,
        points=points,
        weights=np.zeros(size),
        scatters=np.zeros(size),
        owners=np.zeros(size, np.int32),
        means=means,
        centres=zeros(means.shape) if metric >= COSINE else means,
        forecast=new_forecast(clusters, dimensions, shared=shared),
        masses=np.zeros(clusters),
        moved=np.zeros(clusters, np.bool_),
        members=np.zeros(size + LANES, np.int32),
        starts=np.zeros(clusters + 2, np.int32),
        every=np.arange(longest + LANES, dtype=np.int32),
        rivals=np.zeros(clusters + LANES, np.int32),
    )
    partition.lend("gaps", rows=longest + LANES, shared=shared)
    partition.lend("spare_row", rows=width, shared=shared)
    return partition


@view
def members_of(partition: Partition, cluster: int) -> Indices:
    return partition.members[partition.starts[cluster] : partition.starts[cluster + 1]]


@inline
def nearest_member(partition: Partition, point: Floats, cluster: int) -> tuple[int, float]:
    """The nearest point of a cluster or, if that is empty, of them all."""
    start, stop = int(partition.starts[cluster]), int(partition.starts[cluster + 1])
    picks = (
        (partition.members, start, stop) if start < stop else (partition.members, 0, partition.size)
    )
    return nearest(partition.metric, point, partition.points, picks, partition.gaps)


@kernel
def nearest_centre(partition: Partition, point: Floats) -> tuple[int, float]:
    picks = partition.every, 0, partition.count
    return nearest(partition.metric, point, partition.centres, picks, partition.gaps)


@inline
def expect(partition: Partition, points: Matrix) -> None:
    """Prepare `nearest_expected` for up to `AHEAD` points."""
    if partition.metric == KL or len(points) < _FEWEST_EXPECTED:
        partition.forecast.most_drift = math.inf
    else:
        look_ahead(partition.forecast, points, partition.centres, partition.count)


@inline
def nearest_expected(partition: Partition, point: Floats, place: int) -> tuple[int, float]:
    """`nearest_centre` for the point at that place among those expected."""
    if partition.forecast.most_drift == math.inf:
        return nearest_centre(partition, point)
    favourite = int(partition.forecast.favourites[place])
    to_favourite = gap(EUCLIDEAN, point, partition.centres[favourite])
    if is_unrivalled(partition.forecast, place, to_favourite):
        return favourite, to_favourite
    return _nearest_rival(partition, point, place, to_favourite)


@kernel
def _nearest_rival(
    partition: Partition, point: Floats, place: int, to_beat: float
) -> tuple[int, float]:
    rivals = list_rivals(partition.forecast, place, to_beat, partition.count, partition.rivals)
    picks = partition.rivals, 0, rivals
    return nearest(EUCLIDEAN, point, partition.centres, picks, partition.gaps)


@kernel
def measure_all(partition: Partition, point: Floats, rows: Matrix, count: int) -> None:
    """Write the gaps to the first `count` rows into `partition.gaps`."""
    measure(partition.metric, point, rows, (partition.every, 0, count), len(point), partition.gaps)


@inline
def pull_centre(
    partition: Partition, cluster: int, point: Floats, to_centre: float, share: float
) -> None:
    move_toward(partition.means[cluster], point, share)
    step = share * math.sqrt(to_centre)
    if partition.metric >= COSINE:
        step = copy_onto_sphere(partition.means[cluster], partition.centres[cluster])
    # At a large offset, rounding can move a centre by as much again.
    note_move(partition.forecast, cluster, 2 * step)


@entry
def place_centre(partition: Partition, cluster: int, mean: Floats) -> None:
    copy_row(mean, partition.means[cluster])
    if partition.metric >= COSINE:
        copy_onto_sphere(partition.means[cluster], partition.centres[cluster])
    partition.forecast.most_drift = math.inf


@entry
def lloyd(partition: Partition, max_iter: int, tolerance: float) -> float:
    """Assign and recentre until nothing changes hands, or the centres move by `tolerance` or
    less. Returns the SSE.
    """
    for iteration in range(max_iter):
        changed = _assign(partition)
        if iteration > 0 and not changed:
            break
        regroup(partition)
        _fill_empty_clusters(partition)
        if _recentre(partition) <= tolerance:
            break
    return total_sse(partition)


@kernel
def _assign(partition: Partition) -> bool:
    changed = False
    for first in range(0, partition.size, AHEAD):
        points = partition.points[first : min(first + AHEAD, partition.size)]
        expect(partition, points)
        for place in range(len(points)):
            owner, _ = nearest_expected(partition, points[place], place)
            changed |= owner != partition.owners[first + place]
            partition.owners[first + place] = owner
    return changed


@entry
def regroup(partition: Partition) -> None:
    """Rebuild the member lists from the owners: a counting sort."""
    starts = partition.starts
    for cluster in range(partition.count + 2):
        starts[cluster] = 0
    for point in range(partition.size):
        starts[partition.owners[point] + 2] += 1
    for cluster in range(partition.count):
        starts[cluster + 2] += starts[cluster + 1]
    for point in range(partition.size):
        owner = partition.owners[point]
        partition.members[starts[owner + 1]] = point
        starts[owner + 1] += 1


@kernel
def _fill_empty_clusters(partition: Partition) -> None:
    """Give each empty cluster the costliest point that another can spare."""
    for empty in range(partition.count):
        if len(members_of(partition, empty)):
            continue
        costliest, highest = NONE, 0.0
        for cluster in range(partition.count):
            if len(members_of(partition, cluster)) > 1:
                point, cost = costliest_member(partition, cluster)
                if cost > highest:
                    costliest, highest = point, cost
        if costliest == NONE:
            return
        partition.owners[costliest] = empty
        partition.moved[empty] = True
        regroup(partition)


@kernel
def costliest_member(partition: Partition, cluster: int) -> tuple[int, float]:
    costliest, highest, centre = NONE, -math.inf, partition.centres[cluster]
    for point in members_of(partition, cluster):
        cost = partition.weights[point] * gap(partition.metric, partition.points[point], centre)
        if cost > highest:
            costliest, highest = point, cost
    return costliest, highest


@kernel
def _recentre(partition: Partition) -> float:
    """Move each centre to its members' mean, and return the sum of the gaps moved."""
    shift, mean = 0.0, partition.spare_row
    for cluster in range(partition.count):
        mass = average(partition.points, members_of(partition, cluster), partition.weights, mean)
        partition.masses[cluster] = mass
        if mass > 0:
            shift += gap(partition.metric, mean, partition.means[cluster])
            place_centre(partition, cluster, mean)
    return shift


@kernel
def cluster_sse(partition: Partition, cluster: int) -> float:
    members, centre = members_of(partition, cluster), partition.centres[cluster]
    sse = scatter_about(partition.metric, partition.points, members, partition.weights, centre)
    for point in members:
        sse += partition.scatters[point]
    return sse


@kernel
def total_sse(partition: Partition) -> float:
    sse = 0.0
    for cluster in range(partition.count):
        sse += cluster_sse(partition, cluster)
    return sse


@entry
def measure_clusters(partition: Partition, sses: Floats) -> None:
    for cluster in range(partition.count):
        sses[cluster] = cluster_sse(partition, cluster)


@entry
def gaps_to(partition: Partition, centre: Floats, rows: Matrix, gaps: Floats) -> None:
    for row in range(len(rows)):
        gaps[row] = gap(partition.metric, rows[row], centre)


@entry
def compare_clusters(
    partition: Partition, radii: Floats, separations: Floats, overlaps: Floats
) -> None:
    """Write each centre's distance to the nearest other, and its Davies-Bouldin term."""
    for cluster in range(partition.count):
        measure_all(partition, partition.centres[cluster], partition.centres, partition.count)
        separations[cluster] = math.inf
        for other in range(partition.count):
            if other != cluster:
                apart = math.sqrt(partition.gaps[other])
                separations[cluster] = min(separations[cluster], apart)
                overlaps[cluster] = max(overlaps[cluster], (radii[cluster] + radii[other]) / apart)
