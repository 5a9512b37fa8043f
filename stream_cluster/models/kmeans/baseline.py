"""What is normal around each micro-cluster, which is what an event is scored against.

The score is the root mean squared distance to the nearest third of recent events. Those events are
summed up, for each micro-cluster, as a mean and a variance, so a score costs one distance.

Flags go by the distance to that mean alone. Far, small clusters score high, but one that keeps
being visited, more often than the alert rate, is an "island": its events are flagged only if they
are far from its own mean.
"""

import math
from typing import Annotated, Any

import numpy as np

from stream_cluster.common.arrays import Floats, Indices, Matrix
from stream_cluster.compiled import Struct, inline, kernel, zeros
from stream_cluster.compiled.bits import count_bits
from stream_cluster.models.kmeans.clustering import Clustering, measure_all
from stream_cluster.models.kmeans.geometry import (
    Ranking,
    average,
    copy_row,
    gap,
    rounding_error,
    scatter_about,
    sort_roughly,
)
from stream_cluster.models.threshold import BLOCK, WARM_UP, Threshold, most_by_chance

_NEAREST_SHARE = 1 / 3
_FADE_PER_BLOCK = 0.5 ** (BLOCK / 4000)  # "recent" has a half-life of 4,000 events
VISIT_PERIOD = 4 * BLOCK
REGULAR_VISITS = 5  # of the last 64 periods
VISITED_REGULARLY = 2**REGULAR_VISITS - 1  # the `visits` of one that was hit in the latest ones
_ISLAND_EVENTS = 3.0
_CROWD = 8.0  # Chance brings this many about once in a hundred million hits...
_CROWD_DRAIN = 4.0  # ...when they drain at this multiple of their rate.
_EVENTS_PER_REFRESH = 800  # at most one micro-cluster is refreshed this often, once all are old
_WORK_FOR_EACH_EVENT = 600  # multiplications
_WORK_OF_READING, _WORK_OF_RANKING = 4, 24  # for each value, and for each micro-cluster
# Multiples of the golden ratio spread evenly, which stands in for chance.
_GOLDEN, _TURN = 2_654_435_769, 2**32

HISTORY = np.dtype(
    [
        # Hits count as recent only a block after they came, so that a burst does not make itself
        # look normal.
        ("new_hits", np.float64),
        ("pending_hits", np.float64),
        ("recent_hits", np.float64),
        ("visits", np.int64),  # a bit for each period with a hit
        ("crowd", np.float64),
        ("hit_at", np.int64),
        ("opened_at", np.int64),
        ("refreshed_at", np.int64),
        ("stale_at", np.int64),
        ("near_variance", np.float64),
        ("on_island", np.int64),
    ]
)


class Baseline(Struct):
    threshold: Threshold
    history: Annotated[Any, HISTORY]
    near_means: Matrix
    home_means: Matrix  # the island's mean or, off an island, the near mean again
    recent_total: float
    island_gap: float  # from an island to anything else, in its own variances
    resolution: float  # the least gap seen between micro-clusters: the step of whole-number data
    # Room to work in:
    ranking: Ranking
    hits_taken: Floats


def new_baseline(threshold: Threshold, width: int, dimensions: int) -> Baseline:
    return Baseline(
        threshold=threshold,
        near_means=zeros((0, width)),
        home_means=zeros((0, width)),
        island_gap=4 + 40 / dimensions,  # In few dimensions, chance leaves wider gaps.
        resolution=math.inf,
        ranking=Ranking(),
    )


@inline
def score_point(baseline: Baseline, metric: int, point: Floats, micro: int) -> tuple[float, float]:
    """The score, and the part of it that counts towards a flag."""
    history = baseline.history[micro]
    to_near = to_home = gap(metric, point, baseline.near_means[micro])
    if history.on_island:
        to_home = min(to_near, gap(metric, point, baseline.home_means[micro]))
    return math.sqrt(to_near + history.near_variance), math.sqrt(to_home)


@kernel
def is_commonplace(
    baseline: Baseline, clustering: Clustering, point: Floats, micro: int, now: int
) -> bool:
    """Whether events keep coming to this very spot, more often than the alert rate allows.

    Where values repeat, many have the threshold's own score, and any wobble would flag them all.
    """
    history, mean = baseline.history[micro], clustering.points[micro]
    inner_hits = history.recent_hits / 2  # about those that lie within the radius
    if inner_hits <= most_by_chance(baseline.threshold.alert_rate * baseline.recent_total):
        return False
    radius = math.sqrt(clustering.scatters[micro] / clustering.weights[micro])
    reach = radius + rounding_error(point, mean, False)
    is_inside = math.sqrt(gap(clustering.metric, point, mean)) <= reach
    return is_inside and _is_regular(inner_hits, history.visits, now)


@inline
def join_crowd(baseline: Baseline, micro: int, now: int) -> bool:
    """Count a hit, and say whether hits have been coming far faster than they used to.

    The crowd is a leaky bucket, which drains at several times the micro-cluster's recent rate.
    """
    history = baseline.history[micro]
    rate = (history.recent_hits + 2) / (baseline.recent_total + 1)
    left = history.crowd - _CROWD_DRAIN * rate * (now - history.hit_at)
    history.crowd, history.hit_at = min(max(left, 0.0), _CROWD) + 1, now
    return bool(history.crowd > _CROWD)


@inline
def refresh_if_stale(baseline: Baseline, clustering: Clustering, micro: int, now: int) -> None:
    """A refresh reads the whole summary. The larger that is, the fewer events may ask for one."""
    if now >= baseline.history[micro].stale_at:
        work = clustering.size * (_WORK_OF_READING * clustering.dimensions + _WORK_OF_RANKING)
        chance = now * _GOLDEN % _TURN
        if chance * work < _WORK_FOR_EACH_EVENT * _TURN:
            refresh(baseline, clustering, micro, now)


@kernel
def refresh_for_flag(baseline: Baseline, clustering: Clustering, micro: int, now: int) -> None:
    """A flag may come from a baseline that is out of date, so it is checked, once a block."""
    history = baseline.history[micro]
    if now >= min(history.stale_at, history.refreshed_at + BLOCK):
        refresh(baseline, clustering, micro, now)


@inline
def refresh_soon(baseline: Baseline, micro: int) -> None:
    """Have a micro-cluster's baseline worked out again soon, at most once a block."""
    history = baseline.history[micro]
    history.stale_at = min(history.stale_at, history.refreshed_at + BLOCK)


@kernel
def inherit(baseline: Baseline, micro: int, neighbour: int, now: int) -> None:
    """Start a new micro-cluster with its neighbour's baseline."""
    _copy_baseline(baseline, neighbour, micro)
    history = baseline.history[micro]
    history.new_hits, history.pending_hits, history.recent_hits = 1.0, 0.0, 0.0
    history.visits, history.opened_at = 0, now
    history.crowd, history.hit_at = baseline.history[neighbour].crowd if micro else 0.0, now
    history.stale_at = max(now, BLOCK)


@kernel
def move_history(baseline: Baseline, source: int, target: int) -> None:
    baseline.history[target] = baseline.history[source]
    _copy_baseline(baseline, source, target)


@kernel
def _copy_baseline(baseline: Baseline, source: int, target: int) -> None:
    copy_row(baseline.near_means[source], baseline.near_means[target])
    copy_row(baseline.home_means[source], baseline.home_means[target])
    given, taken = baseline.history[source], baseline.history[target]
    taken.near_variance, taken.on_island = given.near_variance, given.on_island
    taken.refreshed_at, taken.stale_at = given.refreshed_at, given.stale_at


@kernel
def merge_history(baseline: Baseline, kept: int, absorbed: int) -> None:
    history, other = baseline.history[kept], baseline.history[absorbed]
    history.new_hits += other.new_hits
    history.pending_hits += other.pending_hits
    history.recent_hits += other.recent_hits
    history.visits |= other.visits


@kernel
def close_block(baseline: Baseline, clustering: Clustering, now: int) -> None:
    recent_total, is_new_period = 0.0, now % VISIT_PERIOD == 2 * BLOCK
    for history in baseline.history[: clustering.size]:
        if now <= WARM_UP:
            settled, history.pending_hits = history.new_hits, 0.0
        else:
            settled, history.pending_hits = history.pending_hits, history.new_hits
        history.new_hits = 0.0
        history.recent_hits = history.recent_hits * _FADE_PER_BLOCK + settled
        if is_new_period:
            history.visits <<= 1
        if settled > 0:
            history.visits |= 1
        recent_total += history.recent_hits
    baseline.recent_total = recent_total
    if now == BLOCK:
        for micro in range(clustering.size):
            refresh(baseline, clustering, micro, now)


@kernel
def refresh(baseline: Baseline, clustering: Clustering, micro: int, now: int) -> None:
    """Gather recent events from the micro-clusters nearest to `micro`, one by one.

    Those gathered so far are an island if they are regular, and the next lies far beyond them.
    """
    history = baseline.history[micro]
    mean, home = baseline.near_means[micro], baseline.home_means[micro]
    strictness = 0.6 if history.on_island else 1.0  # so that a borderline island does not flicker
    wanted, order = _NEAREST_SHARE * baseline.recent_total, baseline.ranking.order
    measure_all(clustering, clustering.points[micro], clustering.points, clustering.size)
    sort_roughly(baseline.ranking, clustering.gaps[: clustering.size])
    due = baseline.threshold.alert_rate * baseline.recent_total
    too_rare = due if history.on_island else most_by_chance(due)
    gathered = reached = 0.0
    visits = islanders = place = 0
    while gathered < wanted and place < clustering.size:
        other, distance = order[place], clustering.gaps[order[place]]
        hits = min(baseline.history[other].recent_hits, wanted - gathered)
        baseline.hits_taken[other] = hits
        if hits > 0:
            if 0 < distance < baseline.resolution:
                baseline.resolution = distance
            is_jump = distance > 2 * strictness * reached
            may_be_island = is_jump and not islanders and gathered > too_rare
            if may_be_island and _is_regular(gathered, visits, now):
                variance = _mean_and_variance(baseline, clustering, order[:place], home)
                if distance > strictness * baseline.island_gap * max(variance, baseline.resolution):
                    islanders = place
            gathered, reached = gathered + hits, distance
            visits |= baseline.history[other].visits
        place += 1
    if gathered:
        history.near_variance = _mean_and_variance(baseline, clustering, order[:place], mean)
    if not islanders:
        copy_row(mean, home)
    history.on_island, history.refreshed_at = islanders > 0, now
    wait = min(
        max(3 * (now - history.opened_at), BLOCK),
        _EVENTS_PER_REFRESH * clustering.size,
    )
    history.stale_at = now + wait
    # The whole island shares the result, since its rarer parts are seldom refreshed.
    for other in order[:islanders]:
        _copy_baseline(baseline, micro, other)


@kernel
def _mean_and_variance(
    baseline: Baseline, clustering: Clustering, micros: Indices, mean: Floats
) -> float:
    """Write the mean of the hits taken from these micro-clusters, and return their variance."""
    hits = baseline.hits_taken
    gathered = average(clustering.points, micros, hits, mean)
    scatter = scatter_about(clustering.metric, clustering.points, micros, hits, mean)
    for micro in micros:
        scatter += hits[micro] * clustering.scatters[micro] / clustering.weights[micro]
    return scatter / gathered


@inline
def _is_regular(hits: float, visits: int, now: int) -> bool:
    """Whether a place keeps being visited or, in a young stream, has been all along."""
    periods = count_bits(visits)
    all_along = periods > (now - WARM_UP) // VISIT_PERIOD and hits >= _ISLAND_EVENTS
    return bool(periods >= REGULAR_VISITS or all_along)
