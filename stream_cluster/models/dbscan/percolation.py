"""How DBSCAN's clusters run together as eps grows.

At any eps, the clusters' core points are joined by the edges up to that length of one minimum
spanning tree, whose edges are never shorter than the k-distances of their ends (Campello, Moulavi
and Sander, Density-based clustering based on hierarchical density estimates, 2013).
"""

import math

import numpy as np

from stream_cluster.common.arrays import Floats, Ints
from stream_cluster.compiled import entry
from stream_cluster.models.density.space import Space, length_of, long_distance, point_at, reduced


def cores_apart(space: Space, k_distances: Floats) -> Floats:
    """With eps at each of the sorted k-distances, the share of points that are core points of
    clusters other than the largest. `space` holds the points, which must be long rows.
    """
    count = len(k_distances)
    lengths, partners = np.full(count, math.inf), np.zeros(count, np.int64)
    _span(space, k_distances, np.arange(count), lengths, partners)
    edges = lengths.argsort(kind="stable")[:-1]  # The point that the tree grew from has none.
    parents, sizes, largest = list(range(count)), [1] * count, [1]
    for point in edges.tolist():
        small, large = sorted(
            (_root(parents, point), _root(parents, partners[point])), key=sizes.__getitem__
        )
        parents[small] = large
        sizes[large] += sizes[small]
        largest.append(max(largest[-1], sizes[large]))
    tried = np.sort(k_distances)
    cores = np.searchsorted(tried, tried, side="right")
    joined = np.searchsorted(lengths[edges], tried, side="right")
    shares: Floats = (cores - np.array(largest)[joined]) / count
    return shares


def _root(parents: list[int], point: int) -> int:
    while parents[point] != point:
        point = parents[point]
    return point


@entry
def _span(
    space: Space, k_distances: Floats, outside: Ints, lengths: Floats, partners: Ints
) -> None:
    """Prim's algorithm. Each point's edge has its length in `lengths`, and leads to its partner."""
    for remaining in range(len(outside) - 1, 0, -1):
        latest, nearest = outside[remaining], 0
        here = point_at(space, latest)
        for place in range(remaining):
            other = outside[place]
            length = max(k_distances[latest], k_distances[other])
            if length < lengths[other]:
                apart = long_distance(space, here, other, reduced(space, lengths[other]))
                length = max(length, length_of(space, apart))
            if length < lengths[other]:
                lengths[other], partners[other] = length, latest
            if lengths[other] < lengths[outside[nearest]]:
                nearest = place
        outside[nearest], outside[remaining - 1] = outside[remaining - 1], outside[nearest]
