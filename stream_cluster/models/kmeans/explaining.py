"""What a flagged event should have been: the middle of the nearest group of normal events."""

import math

from stream_cluster.common.arrays import Floats
from stream_cluster.compiled import NONE, inline, kernel
from stream_cluster.models.arrival import NOISE
from stream_cluster.models.kmeans.baseline import score_point
from stream_cluster.models.kmeans.clustering import measure_all, nearest_centre
from stream_cluster.models.kmeans.geometry import absorb, copy_row, gap, sort_roughly
from stream_cluster.models.kmeans.state import KMeansState

_FIRST_SHARE = 0.02  # of recent events start a group, to give it a spread...
_FIRST_HITS = 20.0  # ...or this many, if that is more


@kernel
def explain(state: KMeansState, point: Floats, micro: int) -> None:
    """Write the arrival's expected values, and their cluster. `micro` is nearest to `point`."""
    arrival, clustering = state.arrival, state.clustering
    start = micro if _is_normal(state, micro) else _nearest_normal(state, point)
    if start == NONE or state.baseline.history[start].on_island:
        copy_row(state.baseline.home_means[micro if start == NONE else start], arrival.expected)
    else:
        _group_mean(state, start, arrival.expected)
    arrival.nearest = NOISE
    if clustering.count:
        arrival.nearest = state.ids[nearest_centre(clustering, state.held, arrival.expected)[0]]


@kernel
def _is_normal(state: KMeansState, micro: int) -> bool:
    """Whether a micro-cluster has recent events, and its mean would not be flagged."""
    baseline, clustering = state.baseline, state.clustering
    if baseline.history[micro].recent_hits == 0:
        return False
    _, alarm = score_point(baseline, clustering.metric, clustering.points[micro], micro)
    return alarm <= state.arrival.threshold.value


@inline
def _nearest_normal(state: KMeansState, point: Floats) -> int:
    clustering, nearest, least = state.clustering, NONE, math.inf
    measure_all(clustering, point, clustering.points, clustering.size)
    for micro in range(clustering.size):
        if clustering.gaps[micro] < least and _is_normal(state, micro):
            nearest, least = micro, clustering.gaps[micro]
    return nearest


@inline
def _group_mean(state: KMeansState, start: int, mean: Floats) -> None:
    """Grow a group outwards from `start`, by the micro-clusters within its reach."""
    baseline, clustering = state.baseline, state.clustering
    points, metric = clustering.points, clustering.metric
    measure_all(clustering, points[start], points, clustering.size)
    sort_roughly(baseline.ranking, clustering.gaps[: clustering.size])
    fewest = max(_FIRST_SHARE * baseline.recent_total, _FIRST_HITS)
    reach = 1 + 8 / math.sqrt(clustering.dimensions)  # in variances: three sigma for one feature
    gathered = scatter = 0.0
    copy_row(points[start], mean)
    for micro in baseline.ranking.order[: clustering.size]:
        variance = clustering.scatters[micro] / clustering.weights[micro]
        if gathered >= fewest:
            limit = reach * (scatter / gathered + variance)
            if clustering.gaps[micro] > 9 * limit:
                return
            if gap(metric, points[micro], mean) > limit:
                continue
        elif not _is_normal(state, micro):
            continue
        hits = baseline.history[micro].recent_hits
        scatter += absorb(metric, mean, gathered, points[micro], hits)
        scatter += hits * variance
        gathered += hits
