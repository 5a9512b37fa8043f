"""Lone events so far from everything that learning them would cost a centre."""

import math

from stream_cluster.common.arrays import Floats
from stream_cluster.compiled import inline, kernel
from stream_cluster.models.kmeans.geometry import average, rounding_error, scatter_about
from stream_cluster.models.kmeans.state import KMeansState
from stream_cluster.models.threshold import WARM_UP

_WILD = 1000.0**2  # gap from every centre, in overall variances
_WILD_RUN = 1000  # wild events are learnt from the third within this many events


@inline
def is_wild(state: KMeansState, point: Floats, cluster: int, to_centre: float) -> bool:
    return to_centre > _WILD * state.variance and _is_lone_and_wild(
        state, point, cluster, to_centre
    )


@kernel
def _is_lone_and_wild(state: KMeansState, point: Floats, cluster: int, to_centre: float) -> bool:
    now = state.arrival.id
    if now < WARM_UP or state.pinned or state.clustering.size == 0:
        return False
    update_variance(state)
    rounding = rounding_error(point, state.clustering.centres[cluster], state.variance == 0)
    if to_centre <= _WILD * state.variance or math.sqrt(to_centre) <= rounding:
        return False
    is_lone = now - state.previous_wild > _WILD_RUN
    state.previous_wild, state.last_wild = state.last_wild, now
    return is_lone


@kernel
def update_variance(state: KMeansState) -> None:
    clustering = state.clustering
    mean, every = clustering.spare_row, clustering.every[: clustering.size]
    mass = average(clustering.points, every, clustering.weights, mean)
    scatter = scatter_about(clustering.metric, clustering.points, every, clustering.weights, mean)
    for micro in every:
        scatter += clustering.scatters[micro]
    # Fading can leave next to nothing, and everything would then look wild.
    floor = state.variance if state.fading.half_life else 0.0
    state.variance = max(floor, scatter / mass if mass else 0.0)
