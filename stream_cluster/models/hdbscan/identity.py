"""Carrying the clusters' ids over a renewal, by the core points that they have in common.

- An old cluster's *heir* is the new one that has the most of its core points. With none, it died.
- A new cluster takes the id of the old one that it inherits most from. Any others merged into it.
- One that is no heir has split off, if most of its core points were those of one old cluster.
  Otherwise it is born.

In a tie, the lower id wins, and then the earlier cluster of the hierarchy.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from stream_cluster.common.arrays import Indices, Ints
from stream_cluster.compiled import NONE
from stream_cluster.models.results import Change


class Succession(NamedTuple):
    ids: Ints  # of the new clusters
    forebears: Ints  # for each of them, the old cluster whose id it took, or NONE
    changes: list[Change]  # with no event yet


def carry_ids_over(old_ids: Ints, before: Indices, after: Indices, next_id: int) -> Succession:
    """`before` and `after` have each point's cluster if it is a core point, and otherwise NONE."""
    sizes = np.bincount(after + 1)[1:]
    heir_of: dict[int, int] = {}
    origin_of: dict[int, int] = {}
    forebears = np.full(len(sizes), NONE)
    for shared, old, new in _overlaps(old_ids, before, after, len(sizes)):
        if heir_of.setdefault(old, new) == new and forebears[new] == NONE:
            forebears[new] = old
        if 2 * shared > sizes[new]:
            origin_of[new] = old

    ids, is_new = np.append(old_ids, NONE)[forebears], forebears == NONE
    ids[is_new] = next_id + np.arange(is_new.sum())
    died, born = [], []
    merged, split = defaultdict(list), defaultdict(list)
    for old in old_ids.argsort().tolist():
        if old not in heir_of:
            died.append(int(old_ids[old]))
        elif forebears[heir_of[old]] != old:
            merged[int(ids[heir_of[old]])].append(int(old_ids[old]))
    for new in np.flatnonzero(is_new).tolist():
        if new in origin_of:
            split[int(old_ids[origin_of[new]])].append(int(ids[new]))
        else:
            born.append(int(ids[new]))
    # Splits come before merges, since what is left of a cluster may then merge into another.
    changes = [Change("died", id_, (), NONE) for id_ in died]
    changes += [Change("split", id_, tuple(parts), NONE) for id_, parts in split.items()]
    changes += [Change("merged", id_, tuple(others), NONE) for id_, others in merged.items()]
    changes += [Change("born", id_, (), NONE) for id_ in born]
    return Succession(ids, forebears, changes)


def _overlaps(old_ids: Ints, before: Indices, after: Indices, clusters: int) -> list[list[int]]:
    """(points in common, old cluster, new cluster), the largest first."""
    in_both = (before != NONE) & (after != NONE)
    pairs, shared = np.unique(
        before[in_both].astype(np.int64) * clusters + after[in_both], return_counts=True
    )
    old, new = np.divmod(pairs, clusters)
    order = np.lexsort((new, old_ids[old], -shared))
    return np.column_stack([shared, old, new])[order].tolist()  # type: ignore[no-any-return]
