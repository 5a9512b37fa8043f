"""Merging one state into another, which may have other units and another order of features."""

from collections.abc import Callable

import numpy as np

from stream_cluster.common.arrays import Matrix
from stream_cluster.models.kmeans.baseline import REGULAR_VISITS, VISIT_PERIOD, VISITED_REGULARLY
from stream_cluster.models.kmeans.clustering import place_centre
from stream_cluster.models.kmeans.state import KMeansState, make_room, micro_columns, update_centres
from stream_cluster.models.kmeans.summary import rescale
from stream_cluster.models.metrics import COSINE, HAVERSINE
from stream_cluster.models.threshold import WARM_UP

Conversion = Callable[[Matrix], Matrix]  # Each feature is converted on its own.


def absorb_state(
    state: KMeansState, other: KMeansState, feature_order: list[int], convert: Conversion
) -> None:
    """Append the micro-clusters of `other`, which is used up, and add up the counters.

    `convert` takes vectors in the order of `state` from the units of `other` to its own.
    """
    size = other.clustering.size
    theirs = {name: column[:size] for name, column in micro_columns(other).items()}
    del theirs["site"]  # They are renewed before the next event.
    has_same_units = True
    if state.clustering.metric != HAVERSINE:
        for column in theirs.values():
            if column.ndim == 2:
                column[:] = column[:, feature_order]
        probes = np.vstack([theirs["mean"], theirs["mean"] + 1])
        has_same_units = np.allclose(convert(probes), probes, rtol=1e-12, atol=1e-12)
    if not has_same_units:
        if state.clustering.metric >= COSINE:
            raise ValueError("directions that were scaled differently cannot be merged")
        _change_units(theirs, convert)
    _keep_islands(state)
    _keep_islands(other)
    _share_clock(state, other)
    _append(state, other, theirs)
    _add_counters(state, other, has_same_units)
    update_centres(state)


def _change_units(micros: dict[str, np.ndarray], convert: Conversion) -> None:
    """Move the micro-clusters, and stretch their spreads by the conversion's slopes there."""
    means = micros["mean"]
    # Scatter is one sum over all features. The first events show how it is shared among them.
    shares = np.square(micros["anchor"] - means).sum(axis=0) + 1e-300
    shares /= shares.sum()
    deviations = np.sqrt(np.outer(micros["scatter"] / micros["weight"], shares))
    steps = np.maximum(deviations, 1e-6 * (1 + np.abs(means)))
    stretches = np.square((convert(means + steps) - convert(means - steps)) / (2 * steps))
    micros["scatter"] *= stretches @ shares
    micros["near_variance"] *= stretches @ shares
    micros["reach"] *= stretches.max(axis=1)
    for column in micros.values():
        if column.ndim == 2:
            column[:] = convert(column)


def _keep_islands(state: KMeansState) -> None:
    """An island of a young stream has too few visits to count as one in the older, merged one."""
    history = state.baseline.history[: state.clustering.size]
    is_young = state.arrival.id < WARM_UP + REGULAR_VISITS * VISIT_PERIOD
    history["visits"][is_young & (history["recent_hits"] > 0)] |= VISITED_REGULARLY


def _append(state: KMeansState, other: KMeansState, theirs: dict[str, np.ndarray]) -> None:
    start, added = state.clustering.size, other.clustering.size
    means = np.vstack([state.clustering.points[:start], other.clustering.points[:added]])
    distinct = len(np.unique(means, axis=0))
    count = max(state.clustering.count, min(state.wanted_clusters, distinct))
    make_room(state, start + added, count)
    mine = micro_columns(state)
    for name, column in theirs.items():
        mine[name][start : start + added] = column
    clustering = state.clustering
    clustering.size = start + added
    clustering.owners[start : clustering.size] = 0
    for cluster in range(clustering.count, count):
        place_centre(clustering, cluster, clustering.points[start + cluster % added])
    clustering.count = count
    state.baseline.history["stale_at"] = state.isolations[:] = 0


def _add_counters(state: KMeansState, other: KMeansState, has_same_units: bool) -> None:
    """The threshold is that of the state with more events, unless its scores are in other units."""
    state.baseline.recent_total += other.baseline.recent_total
    state.noise += other.noise
    mine, theirs = state.arrival.threshold, other.arrival.threshold
    totals = {
        "alert_rate": mine.alert_rate,
        "events": mine.events + theirs.events,
        "flagged": mine.flagged + theirs.flagged,
    }
    if theirs.events > mine.events and has_same_units:
        mine.assign(theirs.export())
        state.arrival.errors.assign(other.arrival.errors.export())
    mine.assign(totals)
    state.arrival.id += other.arrival.id


def _share_clock(state: KMeansState, other: KMeansState) -> None:
    """Rescale both states' weights so that an event at the later of their clocks weighs 1."""
    on_time = state.fading.timed and other.fading.timed
    clock = max(state.fading.clock, other.fading.clock) if on_time else state.fading.clock
    for each in (state, other):
        fading = each.fading
        half_lives_behind = 0.0
        if on_time and fading.clock < clock:
            half_lives_behind = (clock - fading.clock) / fading.half_life
        rescale(each, 0.5**half_lives_behind / fading.unit)
    if state.fading.half_life and not state.fading.timed:
        clock = state.arrival.id + other.arrival.id - 1.0
    state.fading.assign({"clock": clock, "epoch": clock, "unit": 1.0})
