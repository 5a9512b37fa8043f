"""From the spanning tree to the nested clusters, and the choice among them.

Cutting the tree's edges above some length, the *level*, gives DBSCAN's clusters for that eps. As
the level falls, a cluster sheds points as noise, until it splits into parts that are clusters
themselves or has nothing left that is one. Its life between two splits is a *branch*.

Edges of equal length are cut together, so nothing here depends on which of them the tree has.
"""

import math
from typing import NamedTuple

import numpy as np

from stream_cluster.common.arrays import Flags, Floats, IndexMatrix, Indices, Ints, Matrix
from stream_cluster.compiled import NONE, Struct, entry, inline
from stream_cluster.models.density.space import metric_distances
from stream_cluster.models.density.store import given_rows
from stream_cluster.models.hdbscan.neighbours import Graph, lengths_to_nearest
from stream_cluster.models.hdbscan.spanning_tree import SpanningTree, find_root
from stream_cluster.models.metrics import COSINE, EUCLIDEAN

ROOT = 0
NO_LEVEL = 1e300  # that of a point which reaches no cluster

_REACH = 4.0  # in a cluster's typical levels. Along a line, its square: as far in density.
_FEW_VALUES = 12  # A feature with no more may well say which cluster a point is in.
_MOST_DIMENSIONS = 32  # An estimate above this is only a sign of near ties.
_DIMENSIONS_SAMPLE = 20_000  # points
_LARGEST_LOG = 600  # keeps sums of densities finite, where points coincide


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
    least_evidence: float = 0.0  # 0 if size alone decides
    chance_contrast: float = 0.0
    dimensions: float = 2.0
    # For stability, the density at a level is its distance in this metric, to the minus this power.
    metric: int = EUCLIDEAN
    power: float = 1.0


class Hierarchy(NamedTuple):
    """Parents come before their children, and points are in id order."""

    # By branch:
    parents: Indices
    sizes: Indices
    begins: Floats
    ends: Floats
    # By point:
    homes: Indices  # the last branch that it is in
    levels: Floats  # at which it leaves that


class Selection(NamedTuple):
    """The branches that are the clusters, and their points."""

    members: Indices  # by point: its cluster, or NONE
    core_of: Indices  # the same, but only for the members within their cluster's reach
    # By cluster:
    branches: Ints
    scales: Floats  # the level that is typical of its members; never 0
    reaches: Floats  # how far from it a point is still close beside it
    limits: Floats  # the highest level that a member can have


class Dendrogram(Struct):
    """Single linkage. Its nodes are the points, and then the joins from the lowest up."""

    parents: Indices
    levels: Floats
    sizes: Indices
    spacings: Floats  # the sum of its points'
    oldest: Indices  # its first point
    is_cluster: Flags  # at the level of its parent
    clusters_below: Indices  # how many of its children are


def find_clusters(
    graph: Graph, slots: Indices, tree: SpanningTree, min_cluster_size: int | None
) -> tuple[Hierarchy, Selection]:
    """HDBSCAN on all the points of a settled graph. Without a size, the rule is automatic."""
    if len(slots) < max(graph.min_samples, min_cluster_size or graph.needed + 1):
        return _all_noise(len(slots))
    lengths = lengths_to_nearest(graph, slots, min(graph.needed, len(slots) - 1))
    if min_cluster_size:
        rule, spacings = Rule(int(min_cluster_size), metric=graph.space.metric), lengths[:, -1]
    else:
        rule, step = _automatic_rule(lengths), resolution(graph, slots)
        spacings = np.maximum(lengths[:, -1], step)
        tree = SpanningTree(tree.ends, np.maximum(tree.lengths, step))
    hierarchy = _condense(tree, spacings, rule)
    return hierarchy, _select(hierarchy, rule)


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


def highest_level(hierarchy: Hierarchy) -> float:
    """That of the spanning tree's longest edge."""
    return float(max(hierarchy.levels.max(initial=0), hierarchy.ends.max(initial=0)))


def _all_noise(points: int) -> tuple[Hierarchy, Selection]:
    nowhere, no_branches, no_lengths = (
        np.full(points, NONE, np.int32),
        np.empty(0, np.int32),
        np.empty(0),
    )
    return (
        Hierarchy(
            no_branches, no_branches, no_lengths, no_lengths, nowhere, np.full(points, NO_LEVEL)
        ),
        Selection(
            nowhere,
            nowhere,
            np.empty(0, np.int64),
            no_lengths,
            no_lengths,
            no_lengths,
        ),
    )


def _automatic_rule(lengths: Matrix) -> Rule:
    """A large group needs to be only a little denser than its surroundings, and a small one much.

    The constants were fitted so that one Gaussian or uniform cloud, of any size, seldom splits.
    Chance leaves the widest gaps in few dimensions, and more points give it more tries.
    In many dimensions, levels differ little, so their differences must weigh more.
    """
    points, dimensions = len(lengths), _intrinsic_dimensions(lengths)
    return Rule(
        fewest=max(round(math.log(points)), 5),
        least_evidence=points ** (1 / 3),
        chance_contrast=0.3 + 1.5 / dimensions**2,
        dimensions=dimensions,
        power=dimensions**2 / 8,
    )


def _intrinsic_dimensions(lengths: Matrix) -> float:
    """From how the lengths to the nearest neighbours grow, by maximum likelihood.

    E. Levina and P. Bickel, Maximum likelihood estimation of intrinsic dimension, 2004.
    """
    sample = lengths[:: 1 + len(lengths) // _DIMENSIONS_SAMPLE]
    distinct = sample[sample[:, 0] > 0]
    if not len(distinct):
        return _MOST_DIMENSIONS
    growth = np.log(distinct[:, -1:] / distinct[:, :-1]).mean()
    return 1 / min(max(float(growth), 1 / _MOST_DIMENSIONS), 1.0)


def _condense(tree: SpanningTree, spacings: Floats, rule: Rule) -> Hierarchy:
    points = len(spacings)
    nodes = 2 * points - 1
    joins = Dendrogram(
        parents=np.full(nodes, NONE, np.int32),
        levels=np.concatenate([np.full(points, -math.inf), tree.lengths]),
        sizes=np.ones(nodes, np.int32),
        spacings=np.concatenate([spacings, np.zeros(points - 1)]),
        oldest=np.arange(nodes, dtype=np.int32),
        is_cluster=np.zeros(nodes, np.bool_),
        clusters_below=np.zeros(nodes, np.int32),
    )
    tops, levels, ends = np.empty(nodes, np.int32), np.empty(nodes), np.empty(nodes)
    _link(joins, tree.ends, np.arange(nodes, dtype=np.int32))
    _follow_branches(joins, rule, tops, levels, ends)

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
    if rule.least_evidence:
        # A leaf ends when it no longer stands out, which may be far above its points' own levels.
        is_leaf = np.bincount(parents[1:], minlength=len(parents)) == 0
        is_last = is_leaf[homes] & (levels == ends[tops[:points]])
        levels = np.where(is_last, joins.levels[joins.parents[:points]], levels)
    return Hierarchy(parents, joins.sizes[branches], begins[order], ends[branches], homes, levels)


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
        joins.oldest[node] = min(joins.oldest[a], joins.oldest[b])
    for node in range(len(joins.parents) - 2, -1, -1):
        if _is_left_out(joins, joins.parents[node]):
            joins.parents[node] = joins.parents[joins.parents[node]]


@inline
def _is_left_out(joins: Dendrogram, node: int) -> bool:
    parent = joins.parents[node]
    return bool(parent != NONE and joins.levels[parent] == joins.levels[node])


@entry
def _follow_branches(
    joins: Dendrogram, rule: Rule, tops: Indices, levels: Floats, ends: Floats
) -> None:
    """Write each node's branch and the level at which it leaves it, and where each branch ends."""
    root = len(joins.parents) - 1
    for node in range(root):
        if not _is_left_out(joins, node):
            joins.is_cluster[node] = joins.clusters_below[node] > 0 or _stands_out(
                joins, node, rule
            )
            joins.clusters_below[joins.parents[node]] += joins.is_cluster[node]
    joins.is_cluster[root], tops[root], ends[root] = True, root, joins.levels[root]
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
    if size < rule.fewest or not rule.least_evidence:
        return bool(size >= rule.fewest)
    level, spacing = joins.levels[joins.parents[node]], joins.spacings[node] / size
    contrast = rule.dimensions * math.log(level / spacing)
    return bool(size * (contrast - rule.chance_contrast) >= rule.least_evidence)


def _select(hierarchy: Hierarchy, rule: Rule) -> Selection:
    """The branches, none inside another, whose stabilities have the greatest sum.

    The root is taken only if it never splits.
    """
    chosen = np.empty(len(hierarchy.parents), np.int32)
    _choose_stablest(
        hierarchy.parents, _stabilities(hierarchy, rule), np.zeros(len(chosen)), chosen
    )
    branches = np.flatnonzero(chosen == np.arange(len(chosen)))
    clusters = np.where(chosen == NONE, NONE, np.searchsorted(branches, chosen)).astype(np.int32)
    members, levels = clusters[hierarchy.homes], hierarchy.levels

    typical = _typical_levels(members, levels, len(branches), rule.fewest)
    limits = np.nextafter(hierarchy.begins[branches], 0)
    if branches[0] == ROOT and hierarchy.ends[ROOT] > 0:
        # Most points may be noise around one dense spot, which is what the root ends as.
        typical = np.minimum(typical, hierarchy.ends[ROOT])
    reaches = _REACH ** max(2 / rule.dimensions, 1) * typical
    if branches[0] == ROOT or rule.least_evidence:
        limits = np.minimum(limits, reaches)
    members = np.where(levels <= limits[members], members, NONE)
    core_of = np.where(levels <= reaches[members], members, NONE)
    # A cluster of copies has no extent to measure by, but only its distance from the rest.
    scales = np.where(
        typical > 0,
        typical,
        np.minimum(hierarchy.begins[branches], highest_level(hierarchy) or 1.0) / _REACH,
    )
    return Selection(members, core_of, branches, scales, reaches, limits)


def _stabilities(hierarchy: Hierarchy, rule: Rule) -> Floats:
    """For each branch, the sum over its points of how much the density rises while it has them."""
    parents, sizes, homes = hierarchy.parents, hierarchy.sizes, hierarchy.homes
    with np.errstate(divide="ignore"):
        begins = np.log(metric_distances(rule.metric, hierarchy.begins))
        levels = np.log(metric_distances(rule.metric, hierarchy.levels))
    is_positive = levels > -math.inf
    usual = levels[is_positive].mean() if is_positive.any() else 0.0  # so that powers stay in range
    at_start = np.exp(np.minimum(rule.power * (usual - begins), _LARGEST_LOG))
    at_leaving = np.exp(np.minimum(rule.power * (usual - levels), _LARGEST_LOG))
    stabilities = np.zeros(len(parents))
    np.add.at(stabilities, homes, at_leaving - at_start[homes])
    np.add.at(stabilities, parents[1:], sizes[1:] * (at_start[1:] - at_start[parents[1:]]))
    return stabilities


@entry
def _choose_stablest(parents: Indices, stabilities: Floats, below: Floats, chosen: Indices) -> None:
    """Write for each branch the chosen one that it is in, or NONE."""
    for branch in range(len(parents) - 1, ROOT, -1):
        below[parents[branch]] += max(stabilities[branch], below[branch])
    chosen[ROOT] = ROOT if len(parents) == 1 else NONE
    for branch in range(ROOT + 1, len(parents)):
        chosen[branch] = chosen[parents[branch]]
        if chosen[branch] == NONE and stabilities[branch] >= below[branch]:
            chosen[branch] = branch


def _typical_levels(members: Indices, levels: Floats, clusters: int, fewest: int) -> Floats:
    """Points that coincide are left out. A cluster with hardly any others has a level of 0."""
    counted = (members != NONE) & (levels > 0)
    counts = np.bincount(members[counted], minlength=clusters)
    logs = np.bincount(members[counted], np.log(levels[counted]), clusters)
    return np.where(counts >= fewest, np.exp(logs / np.maximum(counts, 1)), 0.0)
