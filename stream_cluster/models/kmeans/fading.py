"""Forgetting by half-life. Old weights stay as they are, and new events weigh more and more."""

import math

from stream_cluster.compiled import entry, kernel
from stream_cluster.models.kmeans.state import KMeansState

_HALF_LIVES_PER_EPOCH = 64
_LIGHTEST = 1e-150


@kernel
def fade(state: KMeansState, time: float) -> float:
    """Advance the clock, and return the weight of an event at `time`."""
    fading = state.fading
    if fading.clock == -math.inf:
        fading.epoch = time
    fading.clock = max(fading.clock, time)
    elapsed = (fading.clock - fading.epoch) / fading.half_life
    if elapsed > _HALF_LIVES_PER_EPOCH:
        rescale(state, 2.0**-elapsed)
        fading.epoch = fading.clock
    weight = 2.0 ** ((time - fading.epoch) / fading.half_life)
    fading.unit = weight if time == fading.clock else fading.unit
    return weight  # type: ignore[no-any-return]


@entry
def rescale(state: KMeansState, factor: float) -> None:
    """Multiply all weights by `factor`, without letting any vanish."""
    clustering, schedule = state.clustering, state.schedule
    for cluster in range(clustering.count):
        clustering.masses[cluster] = 0.0
    for micro in range(clustering.size):
        scale = max(factor, _LIGHTEST / clustering.weights[micro])
        clustering.weights[micro] *= scale
        clustering.scatters[micro] *= scale
        clustering.masses[clustering.owners[micro]] += clustering.weights[micro]
    schedule.surprise *= factor
    schedule.most_surprise *= factor
    schedule.stale_unit *= factor
    schedule.urgent_surprise = math.inf
