"""Choosing the clusters among the branches of the hierarchy, and measuring them."""

import math
from typing import NamedTuple

import numpy as np

from stream_cluster.common.arrays import Floats, Indices, Ints
from stream_cluster.compiled import NONE, entry
from stream_cluster.models.density.space import metric_distances
from stream_cluster.models.hdbscan.hierarchy import ROOT, Hierarchy

_REACH = 4.0  # in a cluster's typical levels. Along a line, its square: as far in density.
_LARGEST_LOG = 600  # keeps sums of densities finite, where points coincide


class ChosenClusters(NamedTuple):
    """The branches that are the clusters, and their points."""

    members: Indices  # by point: its cluster, or NONE
    core_of: Indices  # the same, but only for the members within their cluster's reach
    # By cluster:
    branches: Ints
    scales: Floats  # the level that is typical of its members; never 0
    reaches: Floats  # how far from it a point is still close beside it
    limits: Floats  # the highest level that a member can have


def select_clusters(hierarchy: Hierarchy) -> ChosenClusters:
    """The branches, none inside another, whose stabilities have the greatest sum.

    The root is taken only if it never splits.
    """
    rule = hierarchy.rule
    if not len(hierarchy.parents):
        return ChosenClusters(
            hierarchy.homes, hierarchy.homes, np.empty(0, np.int64), *np.empty((3, 0))
        )
    chosen = np.empty(len(hierarchy.parents), np.int32)
    stabilities = _stabilities(hierarchy)
    stabilities[hierarchy.is_known] *= rule.doubt
    _choose_stablest(hierarchy.parents, stabilities, np.zeros(len(chosen)), chosen)
    branches = np.flatnonzero(chosen == np.arange(len(chosen)))
    clusters = np.where(chosen == NONE, NONE, np.searchsorted(branches, chosen)).astype(np.int32)
    members, levels = clusters[hierarchy.homes], hierarchy.levels

    typical = _typical_levels(members, levels, len(branches), rule.fewest)
    limits = np.nextafter(hierarchy.begins[branches], 0)
    # Most of a branch's points may be noise around one dense spot, which is what it ends as.
    ends = hierarchy.ends[branches]
    is_noisy = (typical > _REACH * ends) & (_REACH * typical > limits) & rule.is_automatic
    typical = np.where(
        (is_noisy | (branches == ROOT)) & (ends > 0), np.minimum(typical, ends), typical
    )
    reaches = _REACH ** max(2 / rule.dimensions, 1) * typical
    if branches[0] == ROOT or rule.is_automatic:
        limits = np.minimum(limits, reaches)
    members = np.where(levels <= limits[members], members, NONE)
    core_of = np.where(levels <= reaches[members], members, NONE)
    # A cluster of copies has no extent to measure by, but only its distance from the rest.
    scales = np.where(
        typical > 0,
        typical,
        np.minimum(hierarchy.begins[branches], hierarchy.highest_level or 1.0) / _REACH,
    )
    return ChosenClusters(members, core_of, branches, scales, reaches, limits)


def _stabilities(hierarchy: Hierarchy) -> Floats:
    """For each branch, the sum over its points of how much the density rises while it has them."""
    rule, parents, sizes, homes = (
        hierarchy.rule,
        hierarchy.parents,
        hierarchy.sizes,
        hierarchy.homes,
    )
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
