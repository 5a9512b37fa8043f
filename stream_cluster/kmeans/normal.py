"""What is normal around each micro-cluster, which is what an event is scored against.

The score is the root mean squared distance to the nearest third of recent events. Those events are
summed up, for each micro-cluster, as a mean and a variance, so a score costs one distance.

Flags go by the distance to that mean alone. Far, small clusters score high, but one that keeps
being visited is an "island", and its events are flagged only if they are far from its own mean.
"""

import math
from typing import Annotated, Any

import numpy as np

from stream_cluster.anomaly.threshold import BLOCK, WARM_UP
from stream_cluster.arrays import Floats, Matrix
from stream_cluster.compiled import Struct, inline, kernel, zeros
from stream_cluster.compiled.lanes import LANES, count_bits
from stream_cluster.kmeans.geometry import absorb, copy_row, gap, measure, smallest
from stream_cluster.kmeans.partition import Partition

_NEAREST_SHARE = 1 / 3
_FADE_PER_BLOCK = 0.5 ** (BLOCK / 4000)  # "recent" has a half-life of 4,000 events
_VISIT_PERIOD = 4 * BLOCK
_VISITS_TO_BELONG = 5  # of the last 64 periods
_ISLAND_EVENTS = 3.0
_EVENTS_PER_REFRESH = 400  # at most one micro-cluster is refreshed this often, once all are old

HISTORY = np.dtype(
    [
        # Hits count as recent only a block after they came, so a burst cannot vouch for itself.
        ("new_hits", np.float64),
        ("ripening_hits", np.float64),
        ("recent_hits", np.float64),
        ("visits", np.int64),  # a bit for each period with a hit
        ("opened_at", np.int64),
        ("refreshed_at", np.int64),
        ("stale_at", np.int64),
        ("near_variance", np.float64),
        ("on_island", np.int64),
    ]
)


class Normal(Struct):
    history: Annotated[Any, HISTORY]
    near_means: Matrix
    island_means: Matrix
    recent_total: float
    island_gap: float  # from an island to anything else, in its own variances
    resolution: float  # the least gap seen between micro-clusters: the step of whole-number data


def new_normal(width: int, dimensions: int) -> Normal:
    return Normal(
        near_means=zeros((0, width)),
        island_means=zeros((0, width)),
        island_gap=4 + 40 / dimensions,  # In few dimensions, chance leaves wider gaps.
        resolution=math.inf,
    )


@inline
def strangeness(normal: Normal, metric: int, point: Floats, micro: int) -> tuple[float, float]:
    """The score, and the part of it that counts towards a flag."""
    history = normal.history[micro]
    to_near = to_home = gap(metric, point, normal.near_means[micro])
    if history.on_island:
        to_home = min(to_near, gap(metric, point, normal.island_means[micro]))
    return math.sqrt(to_near + history.near_variance), math.sqrt(to_home)


@inline
def refresh_if_stale(normal: Normal, partition: Partition, micro: int, now: int) -> None:
    if now >= normal.history[micro].stale_at:
        refresh(normal, partition, micro, now)


@inline
def doubt(normal: Normal, micro: int) -> None:
    """Have a micro-cluster's surroundings looked at again soon."""
    history = normal.history[micro]
    history.stale_at = min(history.stale_at, history.refreshed_at + BLOCK)


@kernel
def inherit(normal: Normal, micro: int, neighbour: int, now: int) -> None:
    """Start a new micro-cluster, with its neighbour's surroundings until its second hit."""
    copy_surroundings(normal, neighbour, micro)
    history = normal.history[micro]
    history.new_hits, history.ripening_hits, history.recent_hits = 1.0, 0.0, 0.0
    history.visits, history.opened_at, history.stale_at = 0, now, max(now, BLOCK)


@kernel
def copy_surroundings(normal: Normal, source: int, target: int) -> None:
    normal.history[target] = normal.history[source]
    copy_row(normal.near_means[source], normal.near_means[target])
    copy_row(normal.island_means[source], normal.island_means[target])


@kernel
def merge_history(normal: Normal, kept: int, absorbed: int) -> None:
    history, other = normal.history[kept], normal.history[absorbed]
    history.new_hits += other.new_hits
    history.ripening_hits += other.ripening_hits
    history.recent_hits += other.recent_hits
    history.visits |= other.visits


@kernel
def close_block(normal: Normal, partition: Partition, now: int) -> None:
    normal.recent_total = 0.0
    for history in normal.history[: partition.size]:
        ripe, history.ripening_hits = history.ripening_hits, history.new_hits
        if now <= WARM_UP:
            ripe, history.ripening_hits = history.new_hits, 0.0
        history.new_hits = 0.0
        history.recent_hits = history.recent_hits * _FADE_PER_BLOCK + ripe
        history.visits = history.visits << (now % _VISIT_PERIOD == 2 * BLOCK) | (ripe > 0)
        normal.recent_total += history.recent_hits
    if now == BLOCK:
        for micro in range(partition.size):
            refresh(normal, partition, micro, now)


@kernel
def refresh(normal: Normal, partition: Partition, micro: int, now: int) -> None:
    """Gather recent events from the micro-clusters nearest to `micro`, one by one."""
    points, gaps, size = partition.points, partition.gaps, partition.size
    history, mean, metric = normal.history[micro], normal.near_means[micro], partition.metric
    age = now - history.opened_at
    history.stale_at = now + min(max(2 * age, BLOCK), _EVENTS_PER_REFRESH * size)
    was_on_island, history.on_island, history.refreshed_at = history.on_island, False, now
    measure(metric, points[micro], points, partition.every[:size], points.shape[1], gaps)
    for padding in range(size, size + LANES):
        gaps[padding] = math.inf

    wanted = _NEAREST_SHARE * normal.recent_total
    strictness = 0.6 if was_on_island else 1.0  # so that a borderline island does not flicker
    gathered = scatter = reached = 0.0
    visits = 0
    for _ in range(size):
        other = smallest(gaps, size)
        distance, hits = gaps[other], min(normal.history[other].recent_hits, wanted - gathered)
        if hits > 0:
            if 0 < distance < normal.resolution:
                normal.resolution = distance
            is_jump = distance > 2 * strictness * reached
            if is_jump and not history.on_island and _belongs(gathered, visits, now):
                copy_row(mean, normal.island_means[micro])
                spread = max(scatter / gathered, normal.resolution)
                history.on_island = distance > strictness * normal.island_gap * spread
                if history.on_island and not was_on_island:
                    _share_island(normal, micro, gaps[:size])
            scatter += hits * partition.scatters[other] / partition.weights[other]
            scatter += absorb(metric, mean, gathered, points[other], hits)
            gathered, reached = gathered + hits, distance
            visits |= normal.history[other].visits
            history.near_variance = scatter / gathered
        if gathered >= wanted:
            break
        gaps[other] = math.inf


@kernel
def _share_island(normal: Normal, micro: int, gaps: Floats) -> None:
    """Tell the micro-clusters gathered so far, since a rare one may wait long for its turn."""
    for other in range(len(gaps)):
        if gaps[other] == math.inf and not normal.history[other].on_island:
            normal.history[other].on_island = True
            copy_row(normal.island_means[micro], normal.island_means[other])


@inline
def _belongs(hits: float, visits: int, now: int) -> bool:
    """Whether a place keeps being visited or, in a young stream, has been all along."""
    periods = count_bits(visits)
    all_along = periods > (now - WARM_UP) // _VISIT_PERIOD and hits >= _ISLAND_EVENTS
    return bool(periods >= _VISITS_TO_BELONG or all_along)
