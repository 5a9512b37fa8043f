"""What is normal around each micro-cluster, which is what an event is scored against.

The score is the root mean squared distance to the nearest 15% of recent events. Those events are
summed up, for each micro-cluster, as a mean and a variance, so a score costs one distance.

Far, small clusters score high by that measure. One that keeps being visited is an "island", and
its events are flagged only if they are strange for the island.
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

import os
_NEAREST_SHARE = float(os.environ.get("SH",.15))
_FADE_PER_BLOCK = 0.5 ** (BLOCK / 4000)  # "recent" has a half-life of 4,000 events
_VISIT_PERIOD = 4 * BLOCK
_VISITS_TO_BELONG = 5  # of the last 64 periods
_ISLAND_EVENTS = 3.0
_ISLAND_GAP = 25.0  # from an island to anything else, in its own variances
_EVENTS_PER_REFRESH = 100  # at most one micro-cluster is refreshed this often, once all are old

HISTORY = np.dtype(
    [
        # Hits count as recent only a block after they came, so a burst cannot vouch for itself.
        ("new_hits", np.float64),
        ("ripening_hits", np.float64),
        ("recent_hits", np.float64),
        ("visits", np.int64),  # a bit for each period with a hit
        ("opened_at", np.int64),
        ("stale_at", np.int64),
        ("near_variance", np.float64),
        ("island_variance", np.float64),  # infinite off an island
    ]
)


class Normal(Struct):
    history: Annotated[Any, HISTORY]
    near_means: Matrix
    island_means: Matrix
    recent_total: float


def new_normal(micros: int, width: int) -> Normal:
    return Normal(
        history=zeros(micros, HISTORY),
        near_means=zeros((micros, width)),
        island_means=zeros((micros, width)),
    )


@inline
def strangeness(normal: Normal, metric: int, point: Floats, micro: int) -> tuple[float, float]:
    """The score, and the part of it that counts towards a flag."""
    history = normal.history[micro]
    score = gap(metric, point, normal.near_means[micro]) + history.near_variance
    local = gap(metric, point, normal.island_means[micro]) + history.island_variance
    return math.sqrt(score), math.sqrt(min(score, local))


@inline
def note_hit(normal: Normal, partition: Partition, micro: int, now: int) -> None:
    normal.history[micro].new_hits += 1
    if now >= normal.history[micro].stale_at:
        refresh(normal, partition, micro, now)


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
    history.stale_at = now + min(max(age, BLOCK), _EVENTS_PER_REFRESH * max(size, 100))
    history.island_variance = math.inf
    measure(metric, points[micro], points, partition.every[:size], points.shape[1], gaps)
    for padding in range(size, size + LANES):
        gaps[padding] = math.inf

    wanted = _NEAREST_SHARE * normal.recent_total
    gathered = scatter = 0.0
    visits = 0
    for _ in range(size):
        other = smallest(gaps, size)
        distance, gaps[other] = gaps[other], math.inf
        hits = min(normal.history[other].recent_hits, wanted - gathered)
        if hits <= 0:
            continue
        variance = partition.scatters[other] / partition.weights[other]
        found_island = history.island_variance < math.inf
        if not found_island and _is_island(gathered, scatter, visits, distance + variance, now):
            copy_row(mean, normal.island_means[micro])
            history.island_variance = scatter / gathered
        scatter += hits * variance + absorb(metric, mean, gathered, points[other], hits)
        gathered += hits
        visits |= normal.history[other].visits
        history.near_variance = scatter / gathered
        if gathered >= wanted:
            break


@inline
def _is_island(hits: float, scatter: float, visits: int, to_next: float, now: int) -> bool:
    periods = min(1 + now // _VISIT_PERIOD, _VISITS_TO_BELONG)
    belongs = hits >= _ISLAND_EVENTS and count_bits(visits) >= periods
    return belongs and to_next * hits > _ISLAND_GAP * scatter
