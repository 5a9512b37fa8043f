"""Forgetting by half-life. Old weights stay as they are, and new events weigh more and more."""

import math

from stream_cluster.compiled import entry, kernel
from stream_cluster.models.kmeans.state import Stream

_HALF_LIVES_PER_EPOCH = 64
_LIGHTEST = 1e-150


@kernel
def fade(stream: Stream, time: float) -> float:
    """Advance the clock, and return the weight of an event at `time`."""
    fading = stream.fading
    if fading.clock == -math.inf:
        fading.epoch = time
    fading.clock = max(fading.clock, time)
    elapsed = (fading.clock - fading.epoch) / fading.half_life
    if elapsed > _HALF_LIVES_PER_EPOCH:
        rescale(stream, 2.0**-elapsed)
        fading.epoch = fading.clock
    weight = 2.0 ** ((time - fading.epoch) / fading.half_life)
    fading.unit = weight if time == fading.clock else fading.unit
    return weight  # type: ignore[no-any-return]


@entry
def rescale(stream: Stream, factor: float) -> None:
    """Multiply all weights by `factor`, without letting any vanish."""
    partition, schedule = stream.partition, stream.schedule
    for cluster in range(partition.count):
        partition.masses[cluster] = 0.0
    for micro in range(partition.size):
        scale = max(factor, _LIGHTEST / partition.weights[micro])
        partition.weights[micro] *= scale
        partition.scatters[micro] *= scale
        partition.masses[partition.owners[micro]] += partition.weights[micro]
    schedule.surprise *= factor
    schedule.most_surprise *= factor
    schedule.stale_unit *= factor
