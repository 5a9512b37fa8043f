"""Choosing eps from the k-distance curve."""

import math
from decimal import ROUND_CEILING, Context
from typing import Any

import numpy as np

from stream_cluster.common.arrays import Floats, Matrix
from stream_cluster.compiled import entry
from stream_cluster.models import metrics
from stream_cluster.models.dbscan.percolation import cores_apart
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
    Space,
    enlarge_space,
    length_of,
    metric_distances,
    new_space,
    put,
    widen,
)
from stream_cluster.models.validation import as_rows, read_only

_QUERIES = 4000
# A smaller eps than the knee's is taken if it has this share of the points in clusters besides the
# largest, and this many times as many as the knee has.
_LEAST_APART, _LEAST_GAIN = 0.2, 2
_NEAR_PEAK = 0.95  # At the peak itself the largest clusters have begun to merge.
_FEW_LEVELS = 12
_FEW_DIMENSIONS = 4  # up to which even one smooth cloud falls into many pieces at a small eps


def k_distances(X: Any, min_samples: int = 5, metric: str = "euclidean") -> Floats:
    """The k-distance curve: in rising order, the eps at which each row would be a core point.

    A long `X` is sampled evenly, but neighbours are sought among all its rows.
    """
    code, rows = _checked(X, min_samples, metric)
    return np.sort(metric_distances(code, _k_lengths(code, rows, min_samples)[1]))


def suggest_eps(X: Any, min_samples: int = 5, metric: str = "euclidean") -> float:
    """The eps at the knee of the k-distance curve, where clusters end and noise begins.

    In many dimensions, clusters may have run into one by then. If so, it is the eps just before
    they do. It depends on density, so `X` should be as many rows as the model's window will hold.
    """
    code, rows = _checked(X, min_samples, metric)
    space, lengths = _k_lengths(code, rows, min_samples)
    curve = np.sort(metric_distances(code, lengths))
    # The knee is where the curve sags farthest under its chord. Outliers would tilt the chord, so
    # the top half percent is left out. So are rows that are core at any eps.
    first, end = np.count_nonzero(curve == 0), len(curve) - len(curve) // 200
    if first >= end:
        return _rounded_up(curve[first] / 2) if curve.any() else 1.0
    body = curve[first:end]
    knee = int((np.linspace(body[0], body[-1], len(body)) - body).argmax())
    if not space.is_long:
        return _rounded_up(_across_steps(code, rows, body[knee]))

    if len(rows) > _QUERIES:  # A sample's clusters merge at about the same place on its curve.
        rows = read_only(rows[np.arange(_QUERIES) * len(rows) // _QUERIES])
        space, lengths = _k_lengths(code, rows, min_samples)
    apart = cores_apart(space, lengths)[first : first + knee + 1]
    has_merged = apart.max() > max(_LEAST_APART, _LEAST_GAIN * apart[knee])
    # Groups of exact repeats, such as log templates, are no chance pieces of one cloud either.
    is_repeated = first > len(curve) / 2
    if has_merged and (is_repeated or _fills_many_dimensions(code, rows, min_samples, lengths)):
        return _rounded_up(body[(apart >= _NEAR_PEAK * apart.max()).argmax()])
    return _rounded_up(_across_steps(code, rows, body[knee]))


def _across_steps(metric: int, rows: Matrix, eps: float) -> float:
    """An eps that reaches the next value of a count, which would otherwise cut clusters in stripes.

    A feature with only a few values is left alone: those may well be the clusters.
    """
    step, sample = 0.0, rows[:: 1 + len(rows) // _QUERIES]
    for column in sample.T if metric < metrics.COSINE else ():
        values, counts = np.unique(column, return_counts=True)
        if _FEW_LEVELS < len(values) < len(sample) / 4:
            step = max(step, float(np.median(np.diff(values).repeat(counts[1:]))))
    if step < eps:
        return eps
    return {metrics.EUCLIDEAN: math.hypot(step, eps), metrics.MANHATTAN: step + eps}.get(
        metric, step
    )


def _fills_many_dimensions(metric: int, rows: Matrix, min_samples: int, lengths: Floats) -> bool:
    """In d dimensions, a ball must be 2 ** (1 / d) times as wide to hold twice the neighbours."""
    doubled = _k_lengths(metric, rows, 2 * max(min_samples - 1, 1) + 1)[1]
    spread = lengths > 0  # Exact repeats say nothing of it.
    widening = np.median(doubled[spread]) / np.median(lengths[spread])
    return bool(widening < 2 ** (1 / _FEW_DIMENSIONS))


def _checked(X: Any, min_samples: int, metric: str) -> tuple[int, Matrix]:
    code = metrics.metric_code(metric, METRICS)
    rows, names = as_rows(X, None, None, are_places=code == metrics.HAVERSINE)
    metrics.check_rows(code, rows, names)
    if min_samples < 1:
        raise ValueError(f"min_samples must be a positive whole number, not {min_samples!r}")
    if len(rows) < 2:
        raise ValueError("choosing eps needs at least two rows")
    return code, rows


def _k_lengths(metric: int, rows: Matrix, min_samples: int) -> tuple[Space, Floats]:
    """A space that holds the rows, and the k-distances in it of evenly spaced ones."""
    wanted = min(max(min_samples - 1, 1), len(rows) - 1)
    space = new_space(metric, rows.shape[1], 1.0)
    widen(space, 0)
    enlarge_space(space, len(rows), 0)
    forest, closest = new_forest(space), Heap()
    if space.is_long:
        choose_axes(forest.sketcher, space, rows[:: 1 + len(rows) // AXES_SAMPLE])
    enlarge_forest(forest, len(rows), 0, trees=1)
    closest.enlarge("keys", "values", rows=wanted + 1)
    lengths = np.empty(min(len(rows), _QUERIES))
    _measure(forest, rows, closest, wanted, lengths)
    return space, lengths


def _rounded_up(eps: float) -> float:
    """To four digits, and clear of the ties that rounded data has at the distance itself."""
    return float(Context(prec=4, rounding=ROUND_CEILING).create_decimal(eps * (1 + ROUNDING)))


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
