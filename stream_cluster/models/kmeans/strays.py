"""Scattered noise and wild rows, which under an automatic k get no clusters of their own."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from stream_cluster.common.arrays import Flags, Floats, Ints
from stream_cluster.models.kmeans.clustering import gaps_to_owners
from stream_cluster.models.kmeans.curve import REPEATED, weighted_median
from stream_cluster.models.kmeans.state import KMeansState
from stream_cluster.models.kmeans.ward import WeightedPoints, gaps_between

_FEWEST_EVENTS = 5
_DIFFUSE = 6.0  # times the typical cluster's variance, or less for a light one
_APART = 12.0  # the gap to the nearest cluster that makes a diffuse one real, in its variances
_MOST_SHARE = 0.15  # of the events can be strays
_WEIGHTLESS = 1e-100


def find_strays(sample: WeightedPoints, labels: Ints, floor: float) -> Flags:
    """The points of those clusters that are tiny, or light and diffuse with no room around them."""
    weights = np.bincount(labels, sample.weights).astype(np.float64)
    offsets = sample.coordinates - sample.coordinates[sample.weights.argmax()]
    shares = np.zeros((len(weights), len(labels)))
    shares[labels, np.arange(len(labels))] = sample.weights / weights[labels]
    means = shares @ offsets
    spreads = np.square(offsets - means[labels]).sum(axis=1) + sample.scatters / sample.weights
    variances = shares @ spreads
    to_nearest = gaps_between(means).min(axis=1)

    is_repeated = (variances <= 1e-20 * to_nearest) & (weights > REPEATED)
    fewest = np.clip(0.02 * weights.sum(), REPEATED, _FEWEST_EVENTS - 0.5)  # fewer while young
    is_tiny = (weights < fewest) & ~is_repeated
    # Both are ratios to the cluster of the typical event.
    width = variances / (weighted_median(variances, weights) + floor)
    lightness = np.maximum(weighted_median(weights, weights) / weights, 1)
    is_diffuse = (width > 2) & (width * np.sqrt(lightness) > _DIFFUSE)
    # A few scattered events can lie together by chance.
    is_crowded = to_nearest < _APART * (1 + (20 / weights) ** 2) * variances
    suspects = np.flatnonzero(is_tiny | (is_diffuse & is_crowded))
    suspects = suspects[weights[suspects].argsort(kind="stable")]
    return np.isin(labels, suspects[weights[suspects].cumsum() <= _MOST_SHARE * weights.sum()])


def note_reach(state: KMeansState, strays: Flags) -> None:
    """Until k is next chosen, whatever lies well beyond the present clusters is a stray."""
    state.schedule.stray_gap = 2 * _gaps(state)[~strays].max() if strays.any() else math.inf
    weights, event = state.clustering.weights[: len(strays)], event_weight(state)
    held = weights[beyond_reach(state)].sum() / event
    most_by_chance = held + 3 * math.sqrt(held) + 3.5  # three deviations of a count, and a few
    state.schedule.stray_share = most_by_chance * event / weights.sum()


def have_multiplied(state: KMeansState, strays: Flags) -> bool:
    """Whether there are more strays than chance explains. They may be a new cluster."""
    weights = state.clustering.weights[: len(strays)]
    return bool(weights[strays].sum() > state.schedule.stray_share * weights.sum())


def event_weight(state: KMeansState) -> float:
    """What a typical event weighs now."""
    mean = float(state.clustering.weights[: state.clustering.size].sum()) / state.arrival.id
    return max(state.fading.unit, mean) if state.fading.half_life else mean


def beyond_reach(state: KMeansState) -> Flags:
    if state.schedule.stray_gap < math.inf:
        strays: Flags = _gaps(state) > state.schedule.stray_gap
        if not strays.all():
            return strays
    return np.zeros(state.clustering.size, np.bool_)


@contextmanager
def ignoring(state: KMeansState, strays: Flags) -> Iterator[None]:
    """Solve as if the strays weighed nothing. They still go to their nearest centre."""
    if not strays.any():
        yield
        return
    size, clustering = len(strays), state.clustering
    weights, scatters = clustering.weights[:size].copy(), clustering.scatters[:size].copy()
    clustering.weights[:size][strays] *= _WEIGHTLESS
    clustering.scatters[:size][strays] *= _WEIGHTLESS
    yield
    clustering, count = state.clustering, state.clustering.count
    clustering.weights[:size], clustering.scatters[:size] = weights, scatters
    clustering.masses[:count] = np.bincount(clustering.owners[:size], weights, count)


def _gaps(state: KMeansState) -> Floats:
    gaps = np.empty(state.clustering.size)
    gaps_to_owners(state.clustering, gaps)
    return gaps
