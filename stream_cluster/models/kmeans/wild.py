"""Lone events so far from everything that learning them would cost a centre."""

from stream_cluster.compiled import inline, kernel
from stream_cluster.models.kmeans.geometry import average, scatter_about
from stream_cluster.models.kmeans.state import Stream
from stream_cluster.models.threshold import WARM_UP

_WILD = 1000.0**2  # gap from every centre, in overall variances
_WILD_RUN = 1000  # wild events are learnt from the third within this many events


@inline
def is_wild(stream: Stream, to_centre: float) -> bool:
    return to_centre > _WILD * stream.variance and _is_lone_and_wild(stream, to_centre)


@kernel
def _is_lone_and_wild(stream: Stream, to_centre: float) -> bool:
    now = stream.arrival.id
    if now < WARM_UP or stream.pinned or stream.partition.size == 0:
        return False
    update_variance(stream)
    if to_centre <= _WILD * stream.variance:
        return False
    is_lone = now - stream.previous_wild > _WILD_RUN
    stream.previous_wild, stream.last_wild = stream.last_wild, now
    return is_lone


@kernel
def update_variance(stream: Stream) -> None:
    partition = stream.partition
    mean, every = partition.spare_row, partition.every[: partition.size]
    mass = average(partition.points, every, partition.weights, mean)
    scatter = scatter_about(partition.metric, partition.points, every, partition.weights, mean)
    for micro in every:
        scatter += partition.scatters[micro]
    # Fading can leave next to nothing, and everything would then look wild.
    floor = stream.variance if stream.fading.half_life else 0.0
    stream.variance = max(floor, scatter / mass if mass else 0.0)
