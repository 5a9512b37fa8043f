"""How well each number of clusters fits a sample, and what a cluster must gain to be worth it."""

import math
from typing import NamedTuple

import numpy as np

from stream_cluster.common.arrays import Flags, Floats, Matrix
from stream_cluster.models import metrics
from stream_cluster.models.kmeans.ward import (
    Tree,
    WeightedPoints,
    build_tree,
    effective_dimensions,
    gaps_between,
    log_likelihoods,
)

MOST_AUTOMATIC_CLUSTERS = 400
REPEATED = 1.5  # A point that weighs more stands for several events.

_EVENTS_PER_CLUSTER = 5
_LEAST_PRICE = 0.002  # in nats for each event; BIC's own price vanishes on a long stream
_CHANCE_GAIN = 16.0  # sets what a split of few events gains by chance
_FEW_VALUES = 8  # are each a cluster, whatever the steps between them
_REPEATED_SHARE = 0.1  # of the events, in values that recur exactly, makes data discrete
_TABLE_COLUMNS = 100  # Longer rows are taken for embeddings.
_COMMON_VALUES = 128  # among which the step is measured
_LONGEST_STEP = 0.4  # of the whole variance


class Curve(NamedTuple):
    sample: WeightedPoints
    tree: Tree
    fits: Floats  # for each k, in nats for each event and dimension
    dimensions: float  # in which its clusters spread
    floor: float  # the variance that even a single value stands for
    price: float  # of a cluster
    best: int  # at that price
    is_text: bool  # or like it: directions, or rows as long as an embedding


def fit_curve(sample: WeightedPoints) -> Curve | None:
    """None if there is too little to choose from."""
    size, events = len(sample.weights), sample.weights.sum()
    most = int(min(size, events // _EVENTS_PER_CLUSTER, MOST_AUTOMATIC_CLUSTERS * 1.5))
    if most < 2:
        return None
    tree = build_tree(sample)
    free = free_dimensions(sample.metric, sample.points)
    by_count = effective_dimensions(tree, most, free)
    dimensions = float(by_count[min(8, most)])

    varying = np.abs(sample.coordinates).max(axis=0)[np.ptp(sample.points, axis=0) > 0]
    rounding = float(np.square(1e-12 * varying).sum()) + 1e-300
    is_exact = sample.scatters <= rounding * sample.weights  # All of its events are one value.
    # A value stands for the cell around it, or each would be a perfect cluster. Spread evenly over
    # a cell, values have a twelfth of its squared side as their variance in each dimension.
    floor = rounding + _step(sample, is_exact, rounding) * np.clip(dimensions, 1.5, 4) / 12
    fits = log_likelihoods(sample, tree, by_count, floor)

    # In few dimensions a split gains more by chance than BIC allows for, and in many less.
    bic = (0.5 + 5 / dimensions) * math.log(events) / (2 * events)
    price = max(bic, _CHANCE_GAIN / events**1.25, _LEAST_PRICE / max(dimensions, 4))
    # Near the summary's own resolution any data looks flat, unless its points are exact.
    repeats = int((is_exact & (sample.weights > REPEATED)).sum())
    resolved = size if is_exact.all() else repeats + (size - repeats) * 3 // 4
    best = best_count(fits[: resolved + 1], price)
    is_text = sample.metric in (metrics.COSINE, metrics.CORRELATION) or free > _TABLE_COLUMNS
    return Curve(sample, tree, fits, dimensions, floor, price, best, is_text)


def best_count(fits: Floats, price: float) -> int:
    """The smallest k that is as good as any, to within the roughness of Ward's method."""
    merits = (fits - price * np.arange(len(fits)))[: MOST_AUTOMATIC_CLUSTERS + 1]
    roughness = min(0.12 / merits.argmax(), 0.01)
    return int((merits >= merits.max() - roughness).argmax())


def free_dimensions(metric: int, points: Matrix) -> int:
    spans = np.ptp(points, axis=0)
    # Points on the sphere have a fixed length, and under correlation also a fixed mean.
    constraints = 2 if metric == metrics.CORRELATION else 1 if metric >= metrics.COSINE else 0
    return max(int((spans > 1e-6 * spans.max()).sum()) - constraints, 1)


def _step(sample: WeightedPoints, is_exact: Flags, rounding: float) -> float:
    """The usual gap to the next value, if they are discrete like whole numbers or words; or 0."""
    points, weights = sample.coordinates, sample.weights
    repeated = weights[is_exact & (weights > REPEATED)].sum()
    if len(weights) <= _FEW_VALUES or repeated <= _REPEATED_SHARE * weights.sum():
        return 0.0
    common = np.flatnonzero(is_exact)[weights[is_exact].argsort(kind="stable")[-_COMMON_VALUES:]]
    gaps = gaps_between(points[common])
    gaps[gaps <= max(rounding, 1e-12 * gaps[np.isfinite(gaps)].max(initial=0.0))] = math.inf
    step = weighted_median(gaps.min(axis=1), weights[common])
    if step == math.inf:
        return 0.0
    # Values that lie as far apart as any others, like two kinds of log line, are not neighbours.
    variance = weights @ np.square(points - weights @ points / weights.sum()).sum(axis=1)
    return min(step, _LONGEST_STEP * float(variance / weights.sum()))


def weighted_median(values: Floats, weights: Floats) -> float:
    order = values.argsort()
    return float(values[order[np.searchsorted(weights[order].cumsum(), weights.sum() / 2)]])
