"""Ward's agglomeration of weighted points, which gives a clustering for every k at once."""

from typing import NamedTuple

import numpy as np

from stream_cluster.common.arrays import Flags, Floats, Indices, Ints, Matrix
from stream_cluster.compiled import NONE, entry, zeros
from stream_cluster.compiled.simd import HUGE, padded
from stream_cluster.models.kmeans.clustering import Clustering, clustering_of
from stream_cluster.models.kmeans.geometry import smallest
from stream_cluster.models.kmeans.summary import confirmed_partner, merge_points
from stream_cluster.models.metrics import EUCLIDEAN


class WeightedPoints(NamedTuple):
    """Points in Euclidean space that each stand for some events. One event weighs 1."""

    points: Matrix
    weights: Floats
    scatters: Floats

    def only(self, chosen: Flags) -> "WeightedPoints":
        return WeightedPoints(self.points[chosen], self.weights[chosen], self.scatters[chosen])


class Tree(NamedTuple):
    """Row k of each array is the merge that leaves k clusters. Row 0 is unused."""

    kept: Indices
    absorbed: Indices
    costs: Floats


def build_tree(sample: WeightedPoints) -> Tree:
    size, dimensions = sample.points.shape
    points = zeros((size, padded(dimensions)))
    points[:, :dimensions] = sample.points
    clustering = clustering_of(EUCLIDEAN, dimensions, points, sample.weights, 0)
    tree = Tree(np.zeros(size, np.int32), np.zeros(size, np.int32), np.zeros(size))
    _agglomerate(clustering, clustering.every % np.int32(size), np.zeros(padded(size)), tree)
    return tree


def labels_at(tree: Tree, count: int) -> Ints:
    """Each point's cluster, from 0, when there are `count`."""
    roots = np.arange(len(tree.kept))
    roots[tree.absorbed[count:]] = tree.kept[count:]
    while (roots[roots] != roots).any():
        roots = roots[roots]
    return np.unique(roots, return_inverse=True)[1]


@entry
def _agglomerate(clustering: Clustering, left: Indices, costs: Floats, tree: Tree) -> None:
    """Merge the points down to one, which uses them up."""
    for count in range(clustering.size - 1, 0, -1):
        point, partner = NONE, NONE
        while partner == NONE:
            point = smallest(costs, clustering.size)
            candidates = left, 0, count + 1
            partner = confirmed_partner(clustering, clustering.weights, costs, point, candidates)
        clustering.scatters[point] = clustering.scatters[partner] = 0.0
        merge_points(clustering, point, partner)
        tree.kept[count], tree.absorbed[count] = point, partner
        tree.costs[count], costs[partner] = clustering.scatters[point], HUGE
        for place in range(count):
            if left[place] == partner:
                left[place] = left[count]
