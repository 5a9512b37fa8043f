"""Ward's agglomeration of weighted points, which gives a clustering for every k at once."""

import math
from typing import NamedTuple

import numpy as np

from stream_cluster.common.arrays import Flags, Floats, Indices, Ints, Matrix
from stream_cluster.compiled import NONE, entry, inline
from stream_cluster.compiled.simd import HUGE, LANES, load_picked, log, padded, splat, total
from stream_cluster.models.kmeans.clustering import Clustering, clustering_of
from stream_cluster.models.kmeans.geometry import smallest
from stream_cluster.models.kmeans.summary import confirmed_partner, merge_points
from stream_cluster.models.metrics import KL

_POOLING = 0.2  # the share of a cluster's variance that comes from all clusters' mean variance
_MOST_COLUMNS = 64


class WeightedPoints(NamedTuple):
    """Points that each stand for some events. One event weighs 1."""

    metric: int
    points: Matrix
    weights: Floats
    scatters: Floats

    @property
    def coordinates(self) -> Matrix:
        """The points, placed so that squared distances are their gaps; under kl, nearly."""
        return np.sqrt(2 * self.points) if self.metric == KL else self.points

    def only(self, chosen: Flags) -> "WeightedPoints":
        return WeightedPoints(
            self.metric, self.points[chosen], self.weights[chosen], self.scatters[chosen]
        )


class Tree(NamedTuple):
    """Row k of each array is the merge that leaves k clusters. Row 0 is unused."""

    kept: Indices
    absorbed: Indices
    costs: Floats
    axes: Matrix  # from one cluster's mean to the other's


def build_tree(sample: WeightedPoints) -> Tree:
    size, width = sample.points.shape
    clustering = clustering_of(sample.metric, width, sample.points.copy(), sample.weights, 0)
    kept, absorbed = np.zeros((2, size), np.int32)
    tree = Tree(kept, absorbed, np.zeros(size), np.zeros((size, width)))
    _agglomerate(clustering, clustering.every % np.int32(size), np.zeros(padded(size)), tree)
    return tree


def labels_at(tree: Tree, count: int) -> Ints:
    """Each point's cluster, from 0, when there are `count`."""
    roots = np.arange(len(tree.kept))
    roots[tree.absorbed[count:]] = tree.kept[count:]
    while (roots[roots] != roots).any():
        roots = roots[roots]
    return np.unique(roots, return_inverse=True)[1]


def gaps_between(points: Matrix) -> Matrix:
    """The squared distance between each two points, with infinity on the diagonal."""
    offsets = points - points[-1]
    squares = np.square(offsets).sum(axis=1)
    gaps: Matrix = squares + squares[:, None] - 2 * offsets @ offsets.T
    np.fill_diagonal(gaps, math.inf)
    return gaps


def effective_dimensions(tree: Tree, most: int, free: int) -> Floats:
    """For each k up to `most`, in how many of the `free` dimensions the clusters really spread.

    It is one over the mean squared cosine between the axes of the merges inside them. So a feature
    that dwarfs the others counts as the only one, and features that move together count once.
    """
    axes, costs = tree.axes, tree.costs / (tree.costs.max() or 1.0)
    chance = 0.0  # the likeness that unrelated axes get from being folded
    if free > _MOST_COLUMNS:
        axes, chance = _folded(axes), 1 / _MOST_COLUMNS
    # Each axis gets the squared length of its merge's cost. Scaling first avoids overflow.
    axes = axes / (np.abs(axes).max(axis=1, keepdims=True) + 1e-300)
    axes *= np.sqrt(costs / (np.square(axes).sum(axis=1) + 1e-300))[:, None]
    # It is measured where k is a power of two, from the largest down, and interpolated between.
    levels = 2 ** np.arange(min(most, len(costs) - 1).bit_length())
    covariance, stop, found = np.zeros((axes.shape[1],) * 2), len(costs), []
    for level in levels[::-1].tolist():
        covariance += axes[level:stop].T @ axes[level:stop]
        stop = level
        # The covariance's squares add up the weighted squared cosines of all pairs of merges.
        with_itself = costs[level:] @ costs[level:]
        pairs = costs[level:].sum() ** 2 - with_itself
        likeness = 0.0
        if pairs > 1e-9 * with_itself:
            likeness = (np.square(covariance).sum() - with_itself) / pairs
        found.append(min(max(likeness - chance * (1 - likeness), 1 / free), 1.0))
    likenesses: Floats = np.interp(np.arange(most + 1), levels, found[::-1])
    return 1 / likenesses


def _folded(axes: Matrix) -> Matrix:
    """Neighbouring columns added up with mixed signs, which roughly keeps the angles."""
    signs = np.where(np.arange(axes.shape[1]) ** 2 * math.sqrt(2) % 1 < 0.5, -1.0, 1.0)
    starts = np.linspace(0, axes.shape[1], _MOST_COLUMNS, endpoint=False).astype(int)
    return np.add.reduceat(axes * signs, starts, axis=1)


def log_likelihoods(sample: WeightedPoints, tree: Tree, dimensions: Floats, floor: float) -> Floats:
    """For each k, the fit of a mixture of round Gaussians whose variances are raised by `floor`.

    It is in nats for each event and dimension, above the fit of one cluster.
    """
    events = sample.weights.sum()
    entropies, log_variances = np.zeros((2, len(dimensions)))
    # The points from the last to be absorbed to the first, and then padding that weighs nothing.
    order = np.hstack([tree.kept[1], tree.absorbed[1:], [len(tree.kept)] * LANES]).astype(np.int32)
    shares, scatters = np.append(sample.weights / events, 0), np.append(sample.scatters / events, 0)
    tree = tree._replace(costs=tree.costs / events)
    _measure_levels(tree, shares, scatters, order, floor, entropies, log_variances)
    gains = -np.diff(entropies[1:]) / dimensions[2:] - np.diff(log_variances[1:]) / 2
    return np.concatenate([[-math.inf, 0.0], gains.cumsum()])


@entry
def _agglomerate(clustering: Clustering, left: Indices, costs: Floats, tree: Tree) -> None:
    """Merge the points down to one, which uses them up."""
    points = clustering.points
    for count in range(clustering.size - 1, 0, -1):
        point, partner = NONE, NONE
        while partner == NONE:
            point = smallest(costs, clustering.size)
            candidates = left, 0, count + 1
            partner = confirmed_partner(clustering, clustering.weights, costs, point, candidates)
        for j in range(points.shape[1]):
            tree.axes[count, j] = points[point, j] - points[partner, j]
        clustering.scatters[point] = clustering.scatters[partner] = 0.0
        merge_points(clustering, point, partner)
        tree.kept[count], tree.absorbed[count] = point, partner
        tree.costs[count], costs[partner] = clustering.scatters[point], HUGE
        for place in range(count):
            if left[place] == partner:
                left[place] = left[count]


@entry
def _measure_levels(
    tree: Tree,
    shares: Floats,
    scatters: Floats,
    order: Indices,
    floor: float,
    entropies: Floats,
    log_variances: Floats,
) -> None:
    """Replay the merges. Write the entropy of the clusters, and their mean log variance."""
    entropy = pooled = 0.0
    for point in range(len(tree.kept)):
        entropy -= shares[point] * math.log(shares[point])
        pooled += scatters[point]
    for count in range(len(tree.kept), 0, -1):
        if count < len(tree.kept):
            kept, absorbed, cost = tree.kept[count], tree.absorbed[count], tree.costs[count]
            a, b = shares[kept], shares[absorbed]
            entropy += a * math.log(a / (a + b)) + b * math.log(b / (a + b))
            shares[kept], shares[absorbed] = a + b, 0.0
            scatters[kept], scatters[absorbed] = scatters[kept] + scatters[absorbed] + cost, 0.0
            pooled += cost
        if count < len(entropies):
            entropies[count] = entropy
            log_variances[count] = _mean_log_variance(
                order, count, shares, scatters, _POOLING * pooled + floor
            )


@inline
def _mean_log_variance(
    order: Indices, count: int, shares: Floats, scatters: Floats, base: float
) -> float:
    """Of the first `count` clusters in `order`. Those after them have no share left."""
    sums = splat(0.0)
    for at in range(0, count, LANES):
        share = load_picked(shares, order, at)
        own = load_picked(scatters, order, at) / max(share, 1e-300)
        sums += share * log(own * (1 - _POOLING) + base)
    return total(sums)  # type: ignore[no-any-return]
