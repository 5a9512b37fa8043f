"""From the spanning tree to the nested clusters.

Cutting the tree's edges above some length, the *level*, gives DBSCAN's clusters for that eps. As
the level falls, a cluster sheds points as noise, until it splits into parts that are clusters
themselves or has nothing left that is one. Its life between two splits is a *branch*.

Edges of equal length are cut together, so nothing here depends on which of them the tree has.
"""

import math
from typing import NamedTuple

import numpy as np

from stream_cluster.common.arrays import Flags, Floats, IndexMatrix, Indices, Matrix
from stream_cluster.compiled import NONE, Struct, entry, inline
from stream_cluster.models.density.store import given_rows
from stream_cluster.models.hdbscan.neighbours import Graph, lengths_to_nearest
from stream_cluster.models.hdbscan.spanning_tree import SpanningTree, find_root
from stream_cluster.models.metrics import COSINE, EUCLIDEAN, embedded

ROOT = 0
NO_LEVEL = 1e300  # that of a point which reaches no cluster

_CLEAR_DIP = 3  # standard deviations
_DOUBT = 3.0  # how many times more it takes to change known clusters than to keep them
_FEW_VALUES = 12  # A feature with no more may well say which cluster a point is in.
_MOST_DIMENSIONS = 32  # An estimate above this is only a sign of near ties.
_DIMENSIONS_SAMPLE = 20_000  # points


class Branch(NamedTuple):
    """One of the nested clusters. Distances are in the model's metric, and fall with depth."""

    parent: int | None  # its place in the list; None for the first, which has all the points
    size: int
    begins: float  # below this distance, it is apart from its siblings
    ends: float  # below this, it has split or become noise
    cluster: int | None  # its id, if it is one of the model's clusters


class Rule(NamedTuple):
    """What counts as a cluster, and how clusters are weighed.

    A group's *contrast* at a level is the logarithm of how many times denser than that level it
    is. Its *evidence* is its size, times the contrast that it has beyond what chance gives.
    """

    fewest: int  # points
    enough: float  # A group of this many points needs no evidence.
    least_evidence: float = 0.0
    chance_contrast: float = 0.0
    dimensions: float = 2.0
    # For stability, the density at a level is its distance in this metric, to the minus this power.
    metric: int = EUCLIDEAN
    power: float = 1.0
    doubt: float = 1.0  # A group that holds no known cluster needs this many times as much.

    @property
    def is_automatic(self) -> bool:
        return self.least_evidence > 0


class Dendrogram(Struct):
    """Single linkage. Its nodes are the points, and then the joins from the lowest up."""

    parents: Indices
    levels: Floats
    sizes: Indices
    spacings: Floats  # the sum of its points'
    shares: Floats  # likewise: its size, with copies counted once
    known: Floats  # how many known clusters it holds, counting parts of them
    oldest: Indices  # its first point
    is_cluster: Flags  # at the level of its parent
    clusters_below: Indices  # how many of its children are


class Hierarchy(NamedTuple):
    """Parents come before their children, and points are in id order."""

    rule: Rule
    joins: Dendrogram
    # By branch:
    parents: Indices
    sizes: Indices
    begins: Floats
    ends: Floats
    is_known: Flags  # whether it is much the same as a known cluster
    # By point:
    homes: Indices  # the last branch that it is in
    levels: Floats  # at which it leaves that

    @property
    def highest_level(self) -> float:
        """That of the spanning tree's longest edge."""
        return float(max(self.levels.max(initial=0), self.ends.max(initial=0)))


def build_hierarchy(
    graph: Graph, slots: Indices, tree: SpanningTree, min_cluster_size: int | None
) -> Hierarchy:
    """Of all the points of a settled graph. Without a size, the rule is automatic."""
    points = len(slots)
    if points < max(graph.min_samples, min_cluster_size or graph.needed + 1):
        none, no_levels = np.empty(0, np.int32), np.empty(0)
        homes, levels = np.full(points, NONE, np.int32), np.full(points, NO_LEVEL)
        branches = none, none, no_levels, no_levels, np.empty(0, np.bool_)
        return Hierarchy(Rule(0, 0.0), Dendrogram(), *branches, homes, levels)
    lengths = lengths_to_nearest(graph, slots, min(graph.needed, points - 1))
    step = 0.0 if min_cluster_size else resolution(graph, slots)
    spacings, shares = _discounting_copies(lengths, step)
    joins = _dendrogram(tree.ends, np.maximum(tree.lengths, step), spacings, shares)
    if min_cluster_size:
        size = int(min_cluster_size)
        return _condense(joins, Rule(size, float(size), metric=graph.space.metric))
    rule = _automatic_rule(points, _intrinsic_dimensions(lengths))
    return _condense_if_several(graph, slots, joins, rule)


def favouring(graph: Graph, slots: Indices, hierarchy: Hierarchy, known: Indices) -> Hierarchy:
    """An automatic hierarchy again, leaning to the `known` clusters: each point's, or NONE."""
    joins, rule = hierarchy.joins, hierarchy.rule._replace(doubt=_DOUBT)
    sizes = np.bincount(known + 1)
    joins.known[: len(known)] = np.where(known == NONE, 0.0, 1 / sizes[known + 1])
    _sum_upwards(joins.parents, joins.known)
    if np.count_nonzero(sizes[1:]) > 1:
        return _condense(joins, rule)
    return _condense_if_several(graph, slots, joins, rule)


def _condense_if_several(graph: Graph, slots: Indices, joins: Dendrogram, rule: Rule) -> Hierarchy:
    """Size alone would also split a single cloud, so there must be some other sign of several."""
    hierarchy = _condense(joins, rule)
    by_evidence = rule._replace(enough=math.inf)
    if _mark_clusters(joins, by_evidence) or _has_dip(graph, slots, hierarchy):
        return hierarchy
    return _condense(joins, by_evidence)


def resolution(graph: Graph, slots: Indices) -> float:
    """The largest step between the values of a count, or of any feature that was rounded; or 0.

    Shorter lengths say nothing of density, and would cut the clusters into stripes.
    """
    step = 0.0
    if graph.space.metric < COSINE and graph.dimensions <= _MOST_DIMENSIONS:
        for column in given_rows(graph, slots).T:
            values, counts = np.unique(column, return_counts=True)
            if _FEW_VALUES < len(values) < len(slots) / 4:
                gaps = np.diff(values.astype(np.float64))
                is_regular = np.median(np.abs(np.diff(gaps)) / gaps[1:]) < 0.25
                if is_regular:
                    step = max(step, float(np.median(gaps.repeat(counts[1:]))))
    return step


def _discounting_copies(lengths: Matrix, step: float) -> tuple[Floats, Floats]:
    """Each point's spacing, and its share of the evidence, which equal rows divide among them.

    Rows that rounding made equal, or that were sent twice, are no sign of a dense spot. But where
    most rows have many copies, the data are a set of kinds, and each kind is a cluster.
    """
    spacings = np.maximum(lengths[:, -1], step)
    is_copy = lengths[:, 0] == 0
    if not is_copy.any() or not (usual := np.median(spacings)):
        return spacings, np.ones(len(lengths))
    shares = 1 / (1 + np.count_nonzero(lengths == 0, axis=1))
    return np.where(is_copy, np.maximum(spacings, usual), spacings), shares


def _automatic_rule(points: int, dimensions: float) -> Rule:
    """A large group needs to be only a little denser than its surroundings, and a small one much.

    The constants are fitted. Chance leaves the widest gaps in few dimensions, and more points give
    it more tries. In many dimensions, levels differ little, so their differences must weigh more.
    """
    return Rule(
        fewest=max(round(math.log(points)), 5),
        enough=1.75 * math.sqrt(points),
        least_evidence=points ** (1 / 3),
        chance_contrast=0.3 + 1.5 / dimensions**2,
        dimensions=dimensions,
        power=dimensions**2 / 8,
    )


def _has_dip(graph: Graph, slots: Indices, hierarchy: Hierarchy) -> bool:
    """Whether clearly fewer points lie midway between the two largest leaves than around either.

    That cannot be so in a Gaussian cloud, an even convex one, or any other that is log-concave.
    """
    leaves = np.setdiff1d(np.arange(len(hierarchy.parents)), hierarchy.parents)
    if len(leaves) < 2:
        return False
    points = embedded(graph.space.metric, given_rows(graph, slots), graph.space.rows.shape[1])
    largest = leaves[hierarchy.sizes[leaves].argsort(kind="stable")[-2:]]
    a, b = (_central(points[hierarchy.homes == leaf]) for leaf in largest)
    radius = np.linalg.norm(a - b) / 4
    near_a, near_b, midway = (
        np.count_nonzero(np.linalg.norm(points - centre, axis=1) <= radius)
        for centre in (a, b, (a + b) / 2)
    )
    fewer = min(near_a, near_b)
    return bool(fewer - midway > _CLEAR_DIP * math.sqrt(fewer + midway))


def _central(points: Matrix) -> Floats:
    """The one nearest to their mean."""
    return points[np.linalg.norm(points - points.mean(axis=0), axis=1).argmin()]  # type: ignore[no-any-return]


def _intrinsic_dimensions(lengths: Matrix) -> float:
    """From how the lengths to the nearest neighbours grow, by maximum likelihood.

    E. Levina and P. Bickel, Maximum likelihood estimation of intrinsic dimension, 2004.
    """
    sample = lengths[:: 1 + len(lengths) // _DIMENSIONS_SAMPLE]
    nearer, farthest = sample[:, :-1], np.broadcast_to(sample[:, -1:], sample[:, :-1].shape)
    is_telling = (nearer > 0) & (nearer < farthest)  # Copies show no growth.
    if not is_telling.any():
        return _MOST_DIMENSIONS
    growth = np.log(farthest[is_telling] / nearer[is_telling]).mean()
    return 1 / min(max(float(growth), 1 / _MOST_DIMENSIONS), 1.0)


def _dendrogram(ends: IndexMatrix, lengths: Floats, spacings: Floats, shares: Floats) -> Dendrogram:
    points = len(spacings)
    nodes = 2 * points - 1
    joins = Dendrogram(
        parents=np.full(nodes, NONE, np.int32),
        levels=np.concatenate([np.full(points, -math.inf), lengths]),
        sizes=np.ones(nodes, np.int32),
        spacings=np.concatenate([spacings, np.zeros(points - 1)]),
        shares=np.concatenate([shares, np.zeros(points - 1)]),
        known=np.zeros(nodes),
        oldest=np.arange(nodes, dtype=np.int32),
        is_cluster=np.zeros(nodes, np.bool_),
        clusters_below=np.zeros(nodes, np.int32),
    )
    _link(joins, ends, np.arange(nodes, dtype=np.int32))
    return joins


def _condense(joins: Dendrogram, rule: Rule) -> Hierarchy:
    nodes, points = len(joins.parents), len(joins.parents) // 2 + 1
    tops, levels, ends = np.empty(nodes, np.int32), np.empty(nodes), np.empty(nodes)
    _mark_clusters(joins, rule)
    _follow_branches(joins, tops, levels, ends)

    # Each branch is known so far by its top node. They are numbered by what no tie can change.
    branches = np.flatnonzero(tops == np.arange(nodes))
    above = joins.parents[branches]
    begins = np.where(above == NONE, math.inf, joins.levels[above])
    order = np.lexsort((joins.oldest[branches], -begins))
    branches, above = branches[order], above[order]
    numbers = np.empty(nodes, np.int32)
    numbers[branches] = np.arange(len(branches))
    parents = np.where(above == NONE, NONE, numbers[tops[above]])
    homes, levels = numbers[tops[:points]], levels[:points]
    if rule.is_automatic:
        # A leaf ends when it no longer stands out, which may be far above its points' own levels.
        is_leaf = np.bincount(parents[1:], minlength=len(parents)) == 0
        is_last = is_leaf[homes] & (levels == ends[tops[:points]])
        levels = np.where(is_last, joins.levels[joins.parents[:points]], levels)
    sizes, is_known = joins.sizes[branches], joins.known[branches].round() == 1
    return Hierarchy(
        rule, joins, parents, sizes, begins[order], ends[branches], is_known, homes, levels
    )


@entry
def _link(joins: Dendrogram, ends: IndexMatrix, highest: Indices) -> None:
    """Join the points along the edges. A join at its parent's level is then left out."""
    points = len(ends) + 1
    for edge in range(len(ends)):
        node = points + edge
        a, b = find_root(highest, ends[edge, 0]), find_root(highest, ends[edge, 1])
        joins.parents[a] = joins.parents[b] = highest[a] = highest[b] = node
        joins.sizes[node] = joins.sizes[a] + joins.sizes[b]
        joins.spacings[node] = joins.spacings[a] + joins.spacings[b]
        joins.shares[node] = joins.shares[a] + joins.shares[b]
        joins.oldest[node] = min(joins.oldest[a], joins.oldest[b])
    for node in range(len(joins.parents) - 2, -1, -1):
        if _is_left_out(joins, joins.parents[node]):
            joins.parents[node] = joins.parents[joins.parents[node]]


@entry
def _sum_upwards(parents: Indices, amounts: Floats) -> None:
    for node in range(len(parents) - 1):
        amounts[parents[node]] += amounts[node]


@inline
def _is_left_out(joins: Dendrogram, node: int) -> bool:
    parent = joins.parents[node]
    return bool(parent != NONE and joins.levels[parent] == joins.levels[node])


@entry
def _mark_clusters(joins: Dendrogram, rule: Rule) -> bool:
    """A node is a cluster if it stands out or holds one. Returns whether any holds two."""
    root, splits = len(joins.parents) - 1, False
    for node in range(root + 1):
        joins.clusters_below[node] = 0
    for node in range(root):
        if _is_left_out(joins, node):
            continue
        joins.is_cluster[node] = joins.clusters_below[node] > 0 or _stands_out(joins, node, rule)
        joins.clusters_below[joins.parents[node]] += joins.is_cluster[node]
        splits |= joins.clusters_below[joins.parents[node]] > 1
    joins.is_cluster[root] = True
    return splits


@entry
def _follow_branches(joins: Dendrogram, tops: Indices, levels: Floats, ends: Floats) -> None:
    """Write each node's branch and the level at which it leaves it, and where each branch ends."""
    root = len(joins.parents) - 1
    tops[root], ends[root] = root, joins.levels[root]
    for node in range(root - 1, -1, -1):
        parent = joins.parents[node]
        if joins.is_cluster[node]:
            is_split = joins.clusters_below[parent] > 1
            tops[node] = node if is_split else tops[parent]
            ends[tops[node]] = joins.levels[node]
        else:
            tops[node] = tops[parent]
            levels[node] = joins.levels[parent] if joins.is_cluster[parent] else levels[parent]


@inline
def _stands_out(joins: Dendrogram, node: int, rule: Rule) -> bool:
    size = joins.sizes[node]
    if size < rule.fewest:
        return False
    doubt = 1.0 if joins.known[node] > 0.5 else rule.doubt
    distinct = joins.shares[node] if rule.least_evidence else float(size)
    if distinct >= doubt * rule.enough:
        return True
    level, spacing = joins.levels[joins.parents[node]], joins.spacings[node] / size
    # Copies both shorten the spacings and deepen the chance dips between them.
    contrast = rule.dimensions * math.log(level / spacing) - 2 * math.log(size / distinct)
    return bool(distinct * (contrast - rule.chance_contrast) >= doubt * rule.least_evidence)
