"""Weighted points divided among centres, and Lloyd's algorithm on them.

The points are a stream's micro-clusters, or the rows given to `fit`.
"""

import math

import numpy as np

from stream_cluster.arrays import Flags, Floats, Indices, Matrix
from stream_cluster.compiled import NONE, Struct, entry, inline, kernel, view, zeros
from stream_cluster.compiled.lanes import LANES, at_most, load, lowest_bit, padded
from stream_cluster.kmeans.geometry import (
    absorb,
    copy_onto_sphere,
    copy_row,
    gap,
    measure,
    nearest,
    smallest,
)
from stream_cluster.metrics import COSINE


class Partition(Struct):
    metric: int
    head: int  # leading dimensions that are compared first, to rule centres out

    size: int
    points: Matrix
    weights: Floats
    scatters: Floats  # each point's own SSE
    owners: Indices

    count: int
    means: Matrix
    centres: Matrix  # the means themselves or, for directions, the means scaled to length one
    masses: Floats
    moved: Flags  # relocated since this was last cleared
    members: Indices  # the points, cluster by cluster
    starts: Indices  # where each cluster's members begin

    every: Indices  # 0, 1, 2...
    gaps: Floats
    rivals: Indices
    spare_row: Floats


def new_partition(metric: int, points: Matrix, clusters: int) -> Partition:
    """Room for `clusters` centres over `points`, none of which is in use yet."""
    size, width = points.shape
    longest = max(size, clusters)
    means = zeros((padded(clusters), width))  # Searches read whole lanes of rows.
    return Partition(
        metric=metric,
        head=padded(min(width // 9, 32)) if width > 2 * LANES else width,
        points=points,
        weights=np.zeros(size),
        scatters=np.zeros(size),
        owners=np.zeros(size, np.int32),
        means=means,
        centres=zeros(means.shape) if metric >= COSINE else means,
        masses=np.zeros(clusters),
        moved=np.zeros(clusters, np.bool_),
        members=np.zeros(size + LANES, np.int32),
        starts=np.zeros(clusters + 2, np.int32),
        every=np.arange(longest + LANES, dtype=np.int32),
        gaps=zeros(longest + LANES),
        rivals=np.zeros(clusters + LANES, np.int32),
        spare_row=zeros(width),
    )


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


@inline
def nearest_centre(partition: Partition, point: Floats) -> tuple[int, float]:
    if partition.head < len(point):
        return _nearest_by_head(partition, point)
    picks = partition.every, 0, partition.count
    return nearest(partition.metric, point, partition.centres, picks, partition.gaps)


@kernel
def _nearest_by_head(partition: Partition, point: Floats) -> tuple[int, float]:
    """A centre is out once its gap over the head alone exceeds another's over all dimensions."""
    centres, gaps, count = partition.centres, partition.gaps, partition.count
    measure(partition.metric, point, centres, (partition.every, 0, count), partition.head, gaps)
    favourite = smallest(gaps, count)
    to_beat = gap(partition.metric, point, centres[favourite])
    rivals = 0
    for at in range(0, count, LANES):
        still_in = at_most(load(gaps, at), to_beat)
        while still_in and at + lowest_bit(still_in) < count:
            partition.rivals[rivals] = at + lowest_bit(still_in)
            rivals += 1
            still_in &= still_in - 1
    if rivals <= 1:
        return favourite, to_beat
    return nearest(partition.metric, point, centres, (partition.rivals, 0, rivals), gaps)


@kernel
def measure_all(partition: Partition, point: Floats, rows: Matrix, count: int) -> None:
    """Write the gaps to the first `count` rows into `partition.gaps`."""
    measure(partition.metric, point, rows, (partition.every, 0, count), len(point), partition.gaps)


@inline
def settle_centre(partition: Partition, cluster: int) -> None:
    """Bring a centre in line with its mean."""
    if partition.metric >= COSINE:
        copy_onto_sphere(partition.means[cluster], partition.centres[cluster])


@entry
def place_centre(partition: Partition, cluster: int, mean: Floats) -> None:
    copy_row(mean, partition.means[cluster])
    settle_centre(partition, cluster)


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
    sse = 0.0
    for cluster in range(partition.count):
        sse += cluster_sse(partition, cluster)
    return sse


@kernel
def _assign(partition: Partition) -> bool:
    changed = False
    for point in range(partition.size):
        owner, _ = nearest_centre(partition, partition.points[point])
        changed |= owner != partition.owners[point]
        partition.owners[point] = owner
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
    costliest, highest = NONE, -math.inf
    for point in members_of(partition, cluster):
        cost = _point_cost(partition, point, cluster)
        if cost > highest:
            costliest, highest = point, cost
    return costliest, highest


@kernel
def _point_cost(partition: Partition, point: int, cluster: int) -> float:
    distance = gap(partition.metric, partition.points[point], partition.centres[cluster])
    return partition.weights[point] * distance  # type: ignore[no-any-return]


@kernel
def _recentre(partition: Partition) -> float:
    """Move each centre to its members' mean, and return the sum of the gaps moved."""
    shift, mean = 0.0, partition.spare_row
    for cluster in range(partition.count):
        mass = 0.0
        for point in members_of(partition, cluster):
            absorb(partition.metric, mean, mass, partition.points[point], partition.weights[point])
            mass += partition.weights[point]
        partition.masses[cluster] = mass
        if mass > 0:
            shift += gap(partition.metric, mean, partition.means[cluster])
            place_centre(partition, cluster, mean)
    return shift


@kernel
def cluster_sse(partition: Partition, cluster: int) -> float:
    sse = 0.0
    for point in members_of(partition, cluster):
        sse += partition.scatters[point] + _point_cost(partition, point, cluster)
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
