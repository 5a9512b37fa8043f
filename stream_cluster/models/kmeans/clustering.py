"""Weighted points divided among centres, and Lloyd's algorithm on them.

The points are a stream's micro-clusters, or the rows given to `fit`.
"""

import math

import numpy as np

from stream_cluster.common.arrays import Flags, Floats, Indices, Matrix
from stream_cluster.compiled import NONE, Struct, entry, inline, kernel, view, zeros
from stream_cluster.compiled.simd import LANES, padded
from stream_cluster.models.kmeans.bounds import (
    GROUP_SIZE,
    Bounds,
    compute_bounds,
    is_clear,
    least_gap,
    new_bounds,
    shared_bounds,
    void,
)
from stream_cluster.models.kmeans.geometry import (
    SHORT_ROW,
    average,
    copy_onto_sphere,
    copy_row,
    gap,
    measure,
    nearest,
    scatter_about,
)
from stream_cluster.models.metrics import COSINE, EUCLIDEAN, KL

SMALL_SUMMARY = 192  # points, up to which all models share their room to work in

_FEWEST_PREPARED = 3
_FEWEST_ENCODED = 9  # centres; with fewer, encoding a long row costs more than it saves
_GAINS_TO_COME = 8.0  # what Lloyd's algorithm may yet gain, in gains of its last two iterations


class Clustering(Struct):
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
    bounds: Bounds
    is_prepared: bool  # the bounds are those of the present group of points
    masses: Floats
    moved: Flags  # relocated since this was last cleared
    members: Indices  # the points, cluster by cluster
    starts: Indices  # where each cluster's members begin

    every: Indices  # 0, 1, 2...
    gaps: Floats
    candidates: Indices
    spare_row: Floats


def new_clustering(metric: int, dimensions: int, points: Matrix, clusters: int) -> Clustering:
    """Room for `clusters` centres over `points`, none of which is in use yet."""
    size, width = points.shape
    longest = max(size, clusters)
    means = zeros((padded(clusters), width))  # Searches read whole lanes of rows.
    shared = size <= SMALL_SUMMARY
    make_bounds = shared_bounds if shared and dimensions <= SHORT_ROW else new_bounds
    clustering = Clustering(
        metric=metric,
        dimensions=dimensions,
        points=points,
        weights=np.zeros(size),
        scatters=np.zeros(size),
        owners=np.zeros(size, np.int32),
        means=means,
        centres=zeros(means.shape) if metric >= COSINE else means,
        bounds=make_bounds(clusters, dimensions, width),
        masses=np.zeros(clusters),
        moved=np.zeros(clusters, np.bool_),
        members=np.zeros(size + LANES, np.int32),
        starts=np.zeros(clusters + 2, np.int32),
        every=np.arange(longest + LANES, dtype=np.int32),
        candidates=np.zeros(clusters + LANES, np.int32),
    )
    clustering.lend("gaps", rows=longest + LANES, shared=shared)
    clustering.lend("spare_row", rows=width, shared=shared)
    return clustering


def clustering_of(
    metric: int, dimensions: int, points: Matrix, weights: Floats, clusters: int
) -> Clustering:
    """Over all of these points, with no centres yet."""
    clustering = new_clustering(metric, dimensions, points, clusters)
    clustering.size, clustering.weights = len(points), weights.copy()
    return clustering


@view
def members_of(clustering: Clustering, cluster: int) -> Indices:
    return clustering.members[clustering.starts[cluster] : clustering.starts[cluster + 1]]


@kernel
def nearest_centre(clustering: Clustering, centres: Matrix, point: Floats) -> tuple[int, float]:
    """`centres` are the clustering's own, or those that a stream holds still."""
    picks = clustering.every, 0, clustering.count
    return nearest(clustering.metric, point, centres, picks, clustering.gaps)


@inline
def prepare_search(clustering: Clustering, centres: Matrix, points: Matrix) -> None:
    """Prepare `nearest_prepared` for up to `GROUP_SIZE` points."""
    fewest_centres = _FEWEST_ENCODED if clustering.dimensions > SHORT_ROW else 1
    is_worthwhile = len(points) >= _FEWEST_PREPARED and clustering.count >= fewest_centres
    clustering.is_prepared = is_worthwhile and clustering.metric != KL
    if clustering.is_prepared:
        compute_bounds(clustering.bounds, points, centres, clustering.masses[: clustering.count])


@inline
def nearest_prepared(
    clustering: Clustering, centres: Matrix, point: Floats, place: int
) -> tuple[int, float]:
    """`nearest_centre` for the point at that place in the prepared group."""
    if not clustering.is_prepared:
        return nearest_centre(clustering, centres, point)
    best = int(clustering.bounds.best_centres[place])
    to_best = gap(EUCLIDEAN, point, centres[best])
    if to_best < clustering.bounds.second_gaps[place]:
        return best, to_best
    return _nearest_candidate(clustering, centres, point, place, to_best)


@kernel
def _nearest_candidate(
    clustering: Clustering, centres: Matrix, point: Floats, place: int, to_beat: float
) -> tuple[int, float]:
    candidates, listed = clustering.candidates, 0
    for cluster in range(clustering.count):
        candidates[listed] = cluster
        listed += least_gap(clustering.bounds, cluster, place) <= to_beat
    best, to_best = nearest(EUCLIDEAN, point, centres, (candidates, 0, listed), clustering.gaps)
    return int(candidates[best]), to_best


@kernel
def measure_all(clustering: Clustering, point: Floats, rows: Matrix, count: int) -> None:
    """Write the gaps to the first `count` rows into `clustering.gaps`."""
    measure(clustering.metric, point, rows, (clustering.every, 0, count), clustering.gaps)


@entry
def place_centre(clustering: Clustering, cluster: int, mean: Floats) -> None:
    copy_row(mean, clustering.means[cluster])
    if clustering.metric >= COSINE:
        copy_onto_sphere(clustering.means[cluster], clustering.centres[cluster])
    void(clustering.bounds)


@entry
def lloyd(clustering: Clustering, max_iter: int, tolerance: float, to_beat: float) -> float:
    """Assign and recentre until no point changes cluster, and return the SSE.

    It stops early if the centres move by `tolerance` or less, or if the SSE falls too slowly to
    get under `to_beat`.
    """
    sse = math.inf
    for iteration in range(max_iter):
        changed = _assign(clustering)
        if iteration > 0 and not changed:
            break
        regroup(clustering)
        _fill_empty_clusters(clustering)
        if _recentre(clustering) <= tolerance:
            break
        if iteration % 2 and sse > to_beat:
            before, sse = sse, total_sse(clustering)
            if sse - _GAINS_TO_COME * (before - sse) > to_beat:
                return sse
    return total_sse(clustering)


@kernel
def _assign(clustering: Clustering) -> bool:
    changed = False
    for first in range(0, clustering.size, GROUP_SIZE):
        points = clustering.points[first : min(first + GROUP_SIZE, clustering.size)]
        prepare_search(clustering, clustering.centres, points)
        for place in range(len(points)):
            owner = int(clustering.bounds.best_centres[place])
            if not (clustering.is_prepared and is_clear(clustering.bounds, place)):
                owner, _ = nearest_prepared(clustering, clustering.centres, points[place], place)
            changed |= owner != clustering.owners[first + place]
            clustering.owners[first + place] = owner
    return changed


@entry
def regroup(clustering: Clustering) -> None:
    """Rebuild the member lists from the owners: a counting sort."""
    starts = clustering.starts
    for cluster in range(clustering.count + 2):
        starts[cluster] = 0
    for point in range(clustering.size):
        starts[clustering.owners[point] + 2] += 1
    for cluster in range(clustering.count):
        starts[cluster + 2] += starts[cluster + 1]
    for point in range(clustering.size):
        owner = clustering.owners[point]
        clustering.members[starts[owner + 1]] = point
        starts[owner + 1] += 1


@kernel
def _fill_empty_clusters(clustering: Clustering) -> None:
    """Give each empty cluster the costliest point that another can spare."""
    for empty in range(clustering.count):
        if len(members_of(clustering, empty)):
            continue
        costliest, highest = NONE, 0.0
        for cluster in range(clustering.count):
            if len(members_of(clustering, cluster)) > 1:
                point, cost = costliest_member(clustering, cluster)
                if cost > highest:
                    costliest, highest = point, cost
        if costliest == NONE:
            return
        clustering.owners[costliest] = empty
        clustering.moved[empty] = True
        regroup(clustering)


@kernel
def costliest_member(clustering: Clustering, cluster: int) -> tuple[int, float]:
    costliest, highest, centre = NONE, -math.inf, clustering.centres[cluster]
    for point in members_of(clustering, cluster):
        cost = clustering.weights[point] * gap(clustering.metric, clustering.points[point], centre)
        if cost > highest:
            costliest, highest = point, cost
    return costliest, highest


@kernel
def _recentre(clustering: Clustering) -> float:
    """Move each centre to its members' mean, and return the sum of the gaps moved."""
    shift, mean = 0.0, clustering.spare_row
    for cluster in range(clustering.count):
        mass = average(clustering.points, members_of(clustering, cluster), clustering.weights, mean)
        clustering.masses[cluster] = mass
        if mass > 0:
            shift += gap(clustering.metric, mean, clustering.means[cluster])
            place_centre(clustering, cluster, mean)
    return shift


@kernel
def cluster_sse(clustering: Clustering, cluster: int) -> float:
    members, centre = members_of(clustering, cluster), clustering.centres[cluster]
    sse = scatter_about(clustering.metric, clustering.points, members, clustering.weights, centre)
    for point in members:
        sse += clustering.scatters[point]
    return sse


@kernel
def total_sse(clustering: Clustering) -> float:
    sse = 0.0
    for cluster in range(clustering.count):
        sse += cluster_sse(clustering, cluster)
    return sse


@entry
def gaps_to_owners(clustering: Clustering, gaps: Floats) -> None:
    for point in range(clustering.size):
        centre = clustering.centres[clustering.owners[point]]
        gaps[point] = gap(clustering.metric, clustering.points[point], centre)
