"""Choosing DBSCAN's eps: the cut of the spanning tree that agrees best with HDBSCAN's clusters."""

import math
from decimal import ROUND_CEILING, Context
from typing import Any

import numpy as np

from stream_cluster.common.arrays import Floats, IndexMatrix, Indices, Matrix
from stream_cluster.compiled import NONE, entry
from stream_cluster.models import metrics
from stream_cluster.models.arrival import new_arrival
from stream_cluster.models.density.forest import (
    Forest,
    enlarge_forest,
    insert,
    new_forest,
    new_tree,
)
from stream_cluster.models.density.heap import Heap
from stream_cluster.models.density.lookup import keep_closest
from stream_cluster.models.density.sketches import AXES_SAMPLE, choose_axes
from stream_cluster.models.density.space import (
    METRICS,
    ROUNDING,
    enlarge_space,
    length_of,
    metric_distances,
    new_space,
    put,
    widen,
)
from stream_cluster.models.density.store import InputRows
from stream_cluster.models.density.window import stored_slots
from stream_cluster.models.hdbscan.hierarchy import build_hierarchy, resolution
from stream_cluster.models.hdbscan.neighbours import (
    Graph,
    add_unlinked,
    lengths_to_nearest,
    new_graph,
    settle,
)
from stream_cluster.models.hdbscan.selection import select_clusters
from stream_cluster.models.hdbscan.spanning_tree import find_root, spanning_tree
from stream_cluster.models.validation import (
    NO_COLUMN,
    NO_IDS,
    as_rows,
    check_min_samples,
    read_only,
)

_QUERIES = 4000  # for the k-distance curve
_MOST_SHORT_ROWS, _MOST_LONG_ROWS = 10_000, 4000  # in the hierarchy
_MOST_MIN_SAMPLES = 50  # the same
_CUTS = 64
_CLUSTERS_COST = 0.03  # in agreement, for each e times as many clusters
_FEW_DIMENSIONS = 4  # Beyond these, chance makes fewer stray clusters, so that cost falls.
_MANY_COPIES = 5  # of the median row: the data are then a set of kinds, not of measurements


def suggest_eps(X: Any, min_samples: int = 5, metric: str = "euclidean") -> float:
    """The eps at which DBSCAN comes closest to the clusters that HDBSCAN finds.

    It depends on density, so `X` should be as many rows as the model's window will hold.
    """
    code, rows = _checked(X, min_samples, metric)
    if code < metrics.COSINE:  # The same text or place again is more of a cluster.
        rows = _without_chance_copies(rows)
    most = _MOST_LONG_ROWS if new_space(code, rows.shape[1]).is_long else _MOST_SHORT_ROWS
    sample = rows
    if len(rows) > most:
        sample = rows[np.sort(np.random.default_rng(0).choice(len(rows), most, replace=False))]
    graph = _graph_of(code, sample, min(min_samples, _MOST_MIN_SAMPLES, len(sample)))
    slots = stored_slots(graph.window)
    step = resolution(graph, slots)
    length = _best_cut(graph, slots, step)
    if len(sample) < len(rows) or graph.min_samples < min_samples:
        sampled = lengths_to_nearest(graph, slots, max(graph.min_samples - 1, 1))[:, -1]
        true = _k_lengths(code, rows, min_samples)
        length = _rescaled(length, np.maximum(sampled, step), np.maximum(true, step))
    return _rounded_up(float(metric_distances(code, np.array(length))))


def k_distances(X: Any, min_samples: int = 5, metric: str = "euclidean") -> Floats:
    """The k-distance curve: in rising order, the eps at which each row would be a core point.

    A long `X` is sampled evenly, but neighbours are sought among all its rows.
    """
    code, rows = _checked(X, min_samples, metric)
    return np.sort(metric_distances(code, _k_lengths(code, rows, min_samples)))


def _checked(X: Any, min_samples: int, metric: str) -> tuple[int, Matrix]:
    code = metrics.metric_code(metric, METRICS)
    rows, names = as_rows(X, None, None, are_places=code == metrics.HAVERSINE)
    metrics.check_rows(code, rows, names)
    check_min_samples(min_samples)
    if len(rows) < 2:
        raise ValueError("choosing eps needs at least two rows")
    return code, rows


def _without_chance_copies(rows: Matrix) -> Matrix:
    """Rows that rounding made equal, or that were sent twice, would each pass for a dense spot."""
    as_bytes = np.ascontiguousarray(rows).view(f"V{rows[0].nbytes}").ravel()
    _, firsts, kinds, counts = np.unique(
        as_bytes, return_index=True, return_inverse=True, return_counts=True
    )
    is_kept = counts[kinds] >= math.sqrt(len(rows))  # so many are a cluster of their own
    is_kept[firsts] = True
    return rows if np.median(counts) >= _MANY_COPIES else rows[is_kept]


def _graph_of(metric: int, rows: Matrix, min_samples: int) -> Graph:
    graph = new_graph(new_arrival(0.0), metric, rows.shape[1], min_samples, None)
    ids = read_only(np.arange(len(rows)))
    add_unlinked(graph, InputRows(read_only(rows), NO_COLUMN, NO_IDS, ids))
    graph.arrival.id = len(rows)
    settle(graph)
    return graph


def _best_cut(graph: Graph, slots: Indices, step: float) -> float:
    tree = spanning_tree(graph, slots)
    hierarchy = build_hierarchy(graph, slots, tree, None)
    wanted = select_clusters(hierarchy).members
    cost = _CLUSTERS_COST * min(_FEW_DIMENSIONS / hierarchy.rule.dimensions, 1)
    hosts, host_levels = _hosts(graph, slots)

    def merit(level: float) -> float:
        roots = np.arange(len(slots), dtype=np.int32)
        _find_components(tree.ends[: np.searchsorted(tree.lengths, level, side="right")], roots)
        found = np.where(host_levels <= level, roots[hosts], NONE)
        clusters = len(np.unique(found[found != NONE]))
        return _agreement(wanted, found) - cost * math.log(max(clusters, 1))

    return max(_levels_to_try(np.maximum(tree.lengths, step)).tolist(), key=merit)  # type: ignore[no-any-return]


def _levels_to_try(lengths: Floats) -> Floats:
    """Each lies in a gap between the lengths of the edges. They are closest among the longest."""
    distinct = np.unique(lengths)
    if not distinct.any():
        return np.ones(1)
    above = np.append(distinct[1:], distinct[-1])
    levels = (distinct + np.where(distinct > 0, np.minimum(above, 2 * distinct), above)) / 2
    shares = 1 - np.linspace(1, 0, _CUTS) ** 2
    return levels[np.unique(np.round(shares * (len(levels) - 1)).astype(int))]  # type: ignore[no-any-return]


def _hosts(graph: Graph, slots: Indices) -> tuple[Indices, Floats]:
    """For each point, the one through which it first joins a cluster, and at what level.

    That is itself, as a core point, or else a neighbour whose border point it is.
    """
    count, points = graph.min_samples - 1, np.arange(len(slots))
    lengths = np.column_stack([np.zeros(len(slots)), lengths_to_nearest(graph, slots, count)])
    near = np.column_stack([points, np.searchsorted(slots, graph.neighbours[slots, :count])])
    levels = np.maximum(lengths, lengths[near, count])
    first = levels.argmin(axis=1)
    return near[points, first], levels[points, first]


@entry
def _find_components(ends: IndexMatrix, roots: Indices) -> None:
    for edge in range(len(ends)):
        roots[find_root(roots, ends[edge, 0])] = find_root(roots, ends[edge, 1])
    for point in range(len(roots)):
        roots[point] = find_root(roots, point)


def _agreement(a: Indices, b: Indices) -> float:
    """The mean over the points of their two clusters' Dice coefficient, which is 0 for noise.

    Counting pairs of points would let the largest cluster decide alone.
    """
    in_both = (a != NONE) & (b != NONE)
    pairs, shared = np.unique(a[in_both].astype(np.int64) * len(a) + b[in_both], return_counts=True)
    in_a, in_b = np.divmod(pairs, len(a))
    sizes = np.bincount(a + 1)[in_a + 1] + np.bincount(b + 1)[in_b + 1]
    return float(shared @ (2 * shared / sizes)) / len(a)


def _rescaled(length: float, sampled: Floats, true: Floats) -> float:
    """A length among the sample's k-distances, moved to the same place among the true ones."""
    share = min((sampled <= length).mean(), 0.95)  # Above that, the curves are too uncertain.
    before, after = np.quantile(sampled, share), np.quantile(true, share)
    return float(length * after / before) if before and after else length


def _k_lengths(metric: int, rows: Matrix, min_samples: int) -> Floats:
    """The k-distances of evenly spaced rows, as lengths between transformed points."""
    wanted = min(max(min_samples - 1, 1), len(rows) - 1)
    space = new_space(metric, rows.shape[1])
    widen(space, 0)
    enlarge_space(space, len(rows), 0)
    forest, closest = new_forest(space), Heap()
    if space.is_long:
        choose_axes(forest.sketcher, space, rows[:: 1 + len(rows) // AXES_SAMPLE])
    enlarge_forest(forest, len(rows), 0, trees=1)
    closest.enlarge("keys", "values", rows=wanted + 1)
    lengths = np.empty(min(len(rows), _QUERIES))
    _measure(forest, rows, closest, wanted, lengths)
    return lengths


@entry
def _measure(forest: Forest, rows: Matrix, closest: Heap, wanted: int, lengths: Floats) -> None:
    root, count = new_tree(forest), len(rows)
    for slot in range(count):
        put(forest.space, slot, rows[slot])
        insert(forest, root, slot)
    for query in range(len(lengths)):
        closest.size = 0
        keep_closest(forest, root, query * count // len(lengths), closest, wanted)
        lengths[query] = length_of(forest.space, -closest.keys[0])


def _rounded_up(eps: float) -> float:
    """To four digits, and clear of the ties that rounded data has at the distance itself."""
    return float(Context(prec=4, rounding=ROUND_CEILING).create_decimal(eps * (1 + ROUNDING)))
