"""Exact k-means for one feature, where clusters are runs of the sorted values.

On a line, a centre can reach a better place only if all those between shift too, so no swap finds
it. The dynamic programme is Fisher's (1958), with Knuth's bounds on where the last run begins.
"""

import math

import numpy as np

from stream_cluster.common.arrays import Floats, IndexMatrix, Matrix
from stream_cluster.compiled import entry


def best_centres(values: Floats, weights: Floats, k: int) -> Floats:
    """`k` is at most the number of values."""
    order, origin = values.argsort(kind="stable"), values[weights.argmax()]
    weights, offsets = weights[order], values[order] - origin
    masses, sums = np.zeros((2, len(values) + 1))
    masses[1:], sums[1:] = weights.cumsum(), (weights * offsets).cumsum()
    starts = np.zeros((k + 1, len(values) + 2), np.int32)
    _find_runs(masses, sums, np.zeros((2, len(masses))), starts)
    edges = [len(values)]
    for runs in range(k, 0, -1):
        edges.append(starts[runs, edges[-1]])
    firsts = edges[:0:-1]
    means = np.add.reduceat(weights * offsets, firsts) / np.add.reduceat(weights, firsts)
    return origin + means  # type: ignore[no-any-return]


@entry
def _find_runs(masses: Floats, sums: Floats, explained: Matrix, starts: IndexMatrix) -> None:
    """Write where the last run begins, for each number of runs and of first values."""
    size = len(masses) - 1
    for runs in range(1, len(starts)):
        before, now = explained[(runs - 1) % 2], explained[runs % 2]
        starts[runs, size + 1] = size - 1 if runs > 1 else 0
        for stop in range(size, runs - 1, -1):
            last = min(int(starts[runs, stop + 1]), stop - 1)
            first = min(max(int(starts[runs - 1, stop]), runs - 1), last)
            now[stop], starts[runs, stop] = -math.inf, last
            for start in range(first, last + 1):
                mass, total = masses[stop] - masses[start], sums[stop] - sums[start]
                gain = before[start] + (total * (total / mass) if mass > 0 else 0.0)
                if gain > now[stop]:
                    now[stop], starts[runs, stop] = gain, start
