"""Scattered noise and wild rows, which under an automatic k get no clusters of their own."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from stream_cluster.common.arrays import Flags, Floats
from stream_cluster.models.kmeans.clustering import gaps_to_owners
from stream_cluster.models.kmeans.state import KMeansState
from stream_cluster.models.kmeans.ward import WeightedPoints

FEWEST_EVENTS = 5  # that make a group

_MOST_SHARE = 0.15  # of the events can be strays
_SPARSE = 4.0  # times the gap within which all other events find a group's worth of neighbours
_APART = 100.0  # A sparse group is real if the dense events are this many of its own gaps away.
_WEIGHTLESS = 1e-100


def find_strays(sample: WeightedPoints) -> tuple[Flags, Flags]:
    """The points with few events near them, and those of them that are wild: far from all."""
    points, weights, scatters = sample
    squares = np.square(points).sum(axis=1)
    gaps = np.maximum(squares + squares[:, None] - 2 * points @ points.T, 0.0)
    reaches = np.where(repeated(sample), 0.0, _gaps_to_a_group(gaps, weights) + scatters / weights)
    order = reaches.argsort(kind="stable")
    usual = reaches[order[weights[order].cumsum().searchsorted((1 - _MOST_SHARE) * weights.sum())]]
    dense = reaches <= _SPARSE * usual
    scattered = ~dense & (gaps[:, dense].min(axis=1) < _APART * reaches)
    shares = np.where(dense, weights, 0.0) / weights[dense].sum()
    variance = shares @ gaps @ shares / 2
    return scattered, scattered & (reaches > variance)


def repeated(sample: WeightedPoints) -> Flags:
    """The points that stand for several events, all of one value."""
    return (sample.weights > 1.5) & (sample.scatters <= 1e-24 * sample.weights)


def _gaps_to_a_group(gaps: Floats, weights: Floats) -> Floats:
    """How far each point must look, itself included, to find `FEWEST_EVENTS`."""
    reaches, light = np.zeros(len(weights)), np.flatnonzero(weights < FEWEST_EVENTS)
    order = gaps[light].argsort(axis=1)
    found = weights[order].cumsum(axis=1) >= FEWEST_EVENTS - 0.5
    reaches[light] = gaps[light, order[np.arange(len(light)), found.argmax(axis=1)]]
    return reaches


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
