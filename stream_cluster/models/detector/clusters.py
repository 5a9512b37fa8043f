"""Normal behaviour as a few clusters, for labels and reports. They play no part in the flags.

An event joins the nearest cluster, or opens one if it is far from all. Clusters that have come to
overlap are merged. Each keeps exact sums, as in BIRCH.
"""

import math

from stream_cluster.common.arrays import Floats
from stream_cluster.compiled import NONE, inline, kernel
from stream_cluster.models.detector.state import BORN, DIED, MERGED, MOST_CLUSTERS, Clusters

MEANS, SQUARES = range(2)

_FAR = 1.5  # deviations of the whole stream, in the mean over the features...
_RADII = 3.0  # ...and radii of the nearest cluster, beyond both of which an event opens its own
_APART = 2.0  # times their summed deviations along the line between them
_SMALL = 0.01  # a share of the events


@inline
def nearest_cluster(clusters: Clusters, values: Floats, scales: Floats) -> tuple[int, float]:
    """Its place, and the squared distance to it in even units."""
    nearest, least = NONE, math.inf
    for place in range(clusters.count):
        squares = 0.0
        for j in range(len(values)):
            gap = (values[j] - clusters.moments[place, MEANS, j]) * scales[j]
            squares += 0.0 if math.isnan(gap) else gap * gap
        if squares < least or nearest == NONE:
            nearest, least = place, squares
    return nearest, least


@inline
def join_cluster(
    clusters: Clusters, values: Floats, medians: Floats, scales: Floats
) -> tuple[int, float]:
    """Returns the cluster's id, and the squared distance to it in the features' own units."""
    place, distance = nearest_cluster(clusters, values, scales)
    is_far = place == NONE or (
        distance > _FAR**2 * len(values) and distance > _RADII**2 * _spread(clusters, place, scales)
    )
    if is_far:
        place = _open(clusters, values, medians, scales)
    clusters.sizes[place] += 1
    clusters.newcomers[place] += 1
    share, squares = 1 / clusters.sizes[place], 0.0
    for j in range(len(values)):
        gap = values[j] - clusters.moments[place, MEANS, j]
        if not math.isnan(gap):
            clusters.moments[place, MEANS, j] += share * gap
            clusters.moments[place, SQUARES, j] += (1 - share) * gap * gap
            squares += gap * gap
    return clusters.ids[place], squares


@kernel
def tidy_clusters(clusters: Clusters, scales: Floats) -> None:
    """Merge those that overlap, and those that are small and have stopped growing."""
    events = newcomers = 0.0
    for place in range(clusters.count):
        events, newcomers = events + clusters.sizes[place], newcomers + clusters.newcomers[place]
    place = clusters.count - 1
    while place >= 0 and clusters.count > 1:
        other, separation = _least_separated(clusters, place, scales)
        is_small = clusters.sizes[place] < _SMALL * events
        if separation < _APART or (is_small and clusters.newcomers[place] < _SMALL * newcomers):
            _merge(clusters, place, other)
            place = clusters.count
        place -= 1
    for place in range(clusters.count):
        clusters.newcomers[place] = 0.0


@kernel
def drop_clusters(clusters: Clusters) -> None:
    for place in range(clusters.count):
        clusters.noise += int(clusters.sizes[place])
        _note_change(clusters, DIED, clusters.ids[place], NONE)
    clusters.count = 0


@kernel
def _note_change(clusters: Clusters, kind: int, cluster: int, absorbed: int) -> None:
    change = clusters.changes[clusters.change_count]
    change.kind, change.cluster, change.absorbed = kind, cluster, absorbed
    change.event = clusters.event
    clusters.change_count += 1


@kernel
def _open(clusters: Clusters, values: Floats, medians: Floats, scales: Floats) -> int:
    if clusters.count == MOST_CLUSTERS:
        smallest = 0
        for place in range(clusters.count):
            if clusters.sizes[place] < clusters.sizes[smallest]:
                smallest = place
        _merge(clusters, smallest, _least_separated(clusters, smallest, scales)[0])
    place = clusters.count
    clusters.ids[place] = clusters.next_id
    clusters.sizes[place] = clusters.newcomers[place] = 0.0
    for j in range(len(values)):
        clusters.moments[place, MEANS, j] = medians[j] if math.isnan(values[j]) else values[j]
        clusters.moments[place, SQUARES, j] = 0.0
    _note_change(clusters, BORN, clusters.next_id, NONE)
    clusters.count += 1
    clusters.next_id += 1
    return place


@kernel
def _spread(clusters: Clusters, place: int, scales: Floats) -> float:
    """The squared radius in even units."""
    squares = 0.0
    for j in range(len(scales)):
        squares += clusters.moments[place, SQUARES, j] * scales[j] * scales[j]
    return float(squares / clusters.sizes[place])


@kernel
def _least_separated(clusters: Clusters, place: int, scales: Floats) -> tuple[int, float]:
    """The other cluster that is nearest, measured in their deviations along the line between."""
    nearest, least = NONE, math.inf
    for other in range(clusters.count):
        if other == place:
            continue
        length = mine = theirs = 0.0
        for j in range(len(scales)):
            apart = clusters.moments[place, MEANS, j] - clusters.moments[other, MEANS, j]
            square = (apart * scales[j]) ** 2
            length += square
            mine += clusters.moments[place, SQUARES, j] * scales[j] * scales[j] * square
            theirs += clusters.moments[other, SQUARES, j] * scales[j] * scales[j] * square
        # A few events say little about their own spread, so a cluster starts with some.
        reach = math.sqrt((mine + length) / clusters.sizes[place])
        reach += math.sqrt((theirs + length) / clusters.sizes[other])
        separation = length / reach if length else 0.0
        if separation < least or nearest == NONE:
            nearest, least = other, separation
    return nearest, least


@kernel
def _merge(clusters: Clusters, first: int, second: int) -> None:
    """The larger keeps its id."""
    moments, sizes, last = clusters.moments, clusters.sizes, clusters.count - 1
    kept, gone = (first, second) if sizes[first] > sizes[second] else (second, first)
    _note_change(clusters, MERGED, clusters.ids[kept], clusters.ids[gone])
    share = sizes[gone] / (sizes[kept] + sizes[gone])
    for j in range(moments.shape[2]):
        gap = moments[gone, MEANS, j] - moments[kept, MEANS, j]
        moments[kept, MEANS, j] += share * gap
        moments[kept, SQUARES, j] += moments[gone, SQUARES, j] + sizes[kept] * share * gap * gap
        moments[gone, MEANS, j] = moments[last, MEANS, j]
        moments[gone, SQUARES, j] = moments[last, SQUARES, j]
    sizes[kept] += sizes[gone]
    clusters.newcomers[kept] += clusters.newcomers[gone]
    sizes[gone], clusters.newcomers[gone] = sizes[last], clusters.newcomers[last]
    clusters.ids[gone] = clusters.ids[last]
    clusters.count = last
