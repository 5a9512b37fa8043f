"""One event's path through k-means: find its cluster, judge it, learn it."""

import math

from stream_cluster.common.arrays import Floats, Ints, Matrix
from stream_cluster.compiled import NONE, entry, inline, kernel, release_gil, retake_gil, view
from stream_cluster.compiled.primitives import row_start
from stream_cluster.compiled.simd import LANES, load_first, store
from stream_cluster.models.arrival import LARGE_BATCH, NOISE, ResultBuffer, set_score, write_verdict
from stream_cluster.models.drift import note_error
from stream_cluster.models.kmeans.baseline import (
    close_block,
    is_commonplace,
    join_crowd,
    refresh_for_flag,
    refresh_soon,
    score_point,
)
from stream_cluster.models.kmeans.births import watch_for_birth
from stream_cluster.models.kmeans.bounds import GROUP_SIZE, void
from stream_cluster.models.kmeans.clustering import (
    SMALL_SUMMARY,
    nearest_prepared,
    place_centre,
    prepare_search,
)
from stream_cluster.models.kmeans.explaining import explain
from stream_cluster.models.kmeans.geometry import copy_row, move_toward, rounding_error
from stream_cluster.models.kmeans.schedule import is_solve_due, solve_at_once, start_block
from stream_cluster.models.kmeans.sites import confirm_micro, guess_micro, may_have_changed
from stream_cluster.models.kmeans.state import KMeansState, update_centres
from stream_cluster.models.kmeans.summary import add_to_micro, fade, open_micro, update_variance
from stream_cluster.models.metrics import COSINE, EUCLIDEAN, SOUND, embed, fault
from stream_cluster.models.threshold import BLOCK, WARM_UP, observe

_SAME_DIRECTION = 1e-28  # the gap that scaling onto the sphere may leave
_WILD = 1000.0**2  # gap from every centre, in overall variances
_WILD_RUN = 1000  # wild events are learnt from the third within this many events


@entry
def learn_rows(
    state: KMeansState, rows: Matrix, times: Floats, weights: Floats, buffer: ResultBuffer, row: int
) -> int:
    """Judge and learn from `row` on, until upkeep is due. Returns the row reached."""
    gil = release_gil(len(rows) - row >= LARGE_BATCH and len(state.anchors) > SMALL_SUMMARY)
    while row < len(rows) and not _upkeep_due(state):
        points = _read_group(state, rows[row:], state.held)
        # The commonest widths get copies of the loop, in which they are constants.
        if points.shape[1] == LANES:
            row = _learn_points(state, points, LANES, times, weights, buffer, row)
        elif points.shape[1] == 2 * LANES:
            row = _learn_points(state, points, 2 * LANES, times, weights, buffer, row)
        else:
            row = _learn_points(state, points, points.shape[1], times, weights, buffer, row)
    retake_gil(gil)
    return row


@inline
def _learn_points(
    state: KMeansState,
    points: Matrix,
    width: int,
    times: Floats,
    weights: Floats,
    buffer: ResultBuffer,
    row: int,
) -> int:
    # Searches that do not wait for the learning of the event before can overlap in the processor.
    state.sites.changed = 0
    for place in range(len(points)):
        _guess(state, row_start(points, place, width), place)
    for place in range(len(points)):
        time = times[row] if len(times) else 0.0
        weight = weights[row] if len(weights) else 1.0
        _learn(state, row_start(points, place, width), place, time, weight)
        write_verdict(state.arrival, buffer, row)
        row += 1
        if _ends_block(state) or _upkeep_due(state):
            break
    return row


@entry
def learn_event(state: KMeansState, row: Floats, time: float) -> tuple[int, int, float, bool]:
    arrival = state.arrival
    is_sound = fault(state.clustering.metric, row) == SOUND and math.isfinite(time)
    if not is_sound or _upkeep_due(state):
        return NONE, NOISE, math.nan, False
    _read(state, row, state.group[0])
    prepare_search(state.clustering, state.held, state.group[:1])
    state.sites.changed = 0
    _guess(state, state.group[0], 0)
    _learn(state, state.group[0], 0, time, 1.0)
    _ends_block(state)
    return arrival.id - 1, arrival.label, arrival.score, arrival.score > arrival.limit


@entry
def judge_rows(state: KMeansState, rows: Matrix, buffer: ResultBuffer) -> None:
    """The scores are those that the next event would get, and the labels are `predict`'s."""
    clustering = state.clustering
    for first in range(0, len(rows), GROUP_SIZE):
        points = _read_group(state, rows[first:], state.held)
        for place in range(len(points)):
            _guess(state, points[place], place)
            guess, member = state.guesses[place], 0
            if clustering.size:
                member, _ = confirm_micro(clustering, points[place], guess.cluster, guess)
            _score(state, points[place], int(clustering.members[member]))
            write_verdict(state.arrival, buffer, first + place)
    predict_rows(state, rows, buffer.labels)


@entry
def predict_rows(state: KMeansState, rows: Matrix, labels: Ints) -> None:
    clustering = state.clustering
    update_centres(state)
    for first in range(0, len(rows), GROUP_SIZE):
        points = _read_group(state, rows[first:], clustering.centres)
        for place in range(len(points)):
            cluster, _ = nearest_prepared(clustering, clustering.centres, points[place], place)
            labels[first + place] = state.ids[cluster]
    void(clustering.bounds)  # They must not pass for those of the held centres.


@inline
def _ends_block(state: KMeansState) -> bool:
    """Starts the next one, if so."""
    is_over = state.schedule.block_weight < 0
    if is_over:
        start_block(state)
    return is_over


@inline
def _upkeep_due(state: KMeansState) -> bool:
    return is_solve_due(state) or state.clustering.size >= state.schedule.room


@inline
def _guess(state: KMeansState, point: Floats, place: int) -> None:
    clustering, guess = state.clustering, state.guesses[place]
    guess.cluster, guess.to_centre = NONE, math.inf
    if clustering.count:
        guess.cluster, guess.to_centre = nearest_prepared(clustering, state.held, point, place)
        guess_micro(state.sites, clustering, point, guess.cluster, guess)


@inline
def _learn(state: KMeansState, point: Floats, place: int, time: float, weight: float) -> None:
    arrival, clustering = state.arrival, state.clustering
    if state.fading.half_life and not state.pinned:
        weight *= fade(state, time if state.fading.timed else float(arrival.id))
        if len(state.latest) and weight > 0:
            copy_row(point, state.latest[state.latest_count % len(state.latest)])
            state.latest_count += 1
    guess, member, to_micro = state.guesses[place], 0, math.inf
    cluster, to_centre = guess.cluster, guess.to_centre
    if clustering.size:
        if may_have_changed(state.sites, cluster):
            guess_micro(state.sites, clustering, point, cluster, guess)
        member, to_micro = confirm_micro(clustering, point, cluster, guess)
    micro = int(clustering.members[member])
    alarm = _score(state, point, micro)
    if arrival.score > arrival.limit:
        refresh_for_flag(state.baseline, clustering, micro, arrival.id)

    same_value = _SAME_DIRECTION if clustering.metric >= COSINE else 0.0
    is_new_value = min(to_centre, to_micro) > same_value
    # All texts lie far apart, so a new story is no farther. It shows as a crowd in a quiet place.
    may_crowd = state.is_text and is_new_value and arrival.limit < math.inf
    if may_crowd and join_crowd(state.baseline, micro, arrival.id):
        _flag(state, point, micro)
    may_be_wild = is_new_value and to_centre > _WILD * state.variance
    if may_be_wild and _is_lone_and_wild(state, point, cluster, to_centre):
        _flag(state, point, micro)
        arrival.label = NOISE
        state.noise += 1
    else:
        if clustering.count:
            note_error(arrival.errors, to_centre)
        if weight > 0:
            if clustering.count < state.wanted_clusters and is_new_value:
                cluster, to_centre = _start_cluster(state, point), 0.0
            if to_micro > state.opening_gap or clustering.owners[micro] != cluster:
                open_micro(state, point, cluster, micro, weight)
                micro = clustering.size - 1
            else:
                add_to_micro(state, point, member, to_micro, weight)
            _add_to_cluster(state, point, cluster, to_centre, weight)
            if state.automatic:
                watch_for_birth(state, micro, to_centre)
        arrival.label = state.ids[cluster] if clustering.count else NOISE
    _count_event(state, alarm)


@inline
def _count_event(state: KMeansState, alarm: float) -> None:
    arrival = state.arrival
    restarts = arrival.threshold.restarts
    if observe(arrival.threshold, alarm, arrival.score > arrival.limit):
        state.schedule.has_changed = True
        solve_at_once(state)
    arrival.id += 1
    if arrival.id % BLOCK == 0:
        close_block(state.baseline, state.clustering, arrival.id)
        if arrival.threshold.restarts > restarts:  # The stream has changed.
            for micro in range(state.clustering.size):
                refresh_soon(state.baseline, micro)


@view
def _read_group(state: KMeansState, rows: Matrix, centres: Matrix) -> Matrix:
    """The first few rows as points, with the search for their centres prepared."""
    points = state.group[: len(rows)]
    for place in range(len(points)):
        _read(state, rows[place], points[place])
    prepare_search(state.clustering, centres, points)
    return points


@inline
def _read(state: KMeansState, row: Floats, point: Floats) -> None:
    if state.clustering.metric == EUCLIDEAN:
        for j in range(0, len(row), LANES):
            store(load_first(len(row) - j, row, j), point, j)
    else:
        embed(state.clustering.metric, row, point)


@inline
def _score(state: KMeansState, point: Floats, micro: int) -> float:
    """Set the arrival's score, and return the part of it that counts towards a flag."""
    score, alarm = score_point(state.baseline, state.clustering.metric, point, micro)
    if set_score(state.arrival, score, score + (state.arrival.threshold.value - alarm)):
        _confirm_flag(state, point, micro)
    return alarm


@kernel
def _confirm_flag(state: KMeansState, point: Floats, micro: int) -> None:
    arrival = state.arrival
    is_constant = arrival.threshold.level == 0
    arrival.limit += rounding_error(point, state.baseline.home_means[micro], is_constant)
    if is_commonplace(state.baseline, state.clustering, point, micro, arrival.id):
        arrival.limit = max(arrival.limit, arrival.score)
    if arrival.score > arrival.limit:
        explain(state, point, micro)


@kernel
def _is_lone_and_wild(state: KMeansState, point: Floats, cluster: int, to_centre: float) -> bool:
    """Whether an event is so far from everything that learning it would cost a centre."""
    now = state.arrival.id
    if now < WARM_UP or state.pinned or state.clustering.size == 0:
        return False
    update_variance(state)
    rounding = rounding_error(point, state.held[cluster], state.variance == 0)
    if to_centre <= _WILD * state.variance or math.sqrt(to_centre) <= rounding:
        return False
    is_lone = now - state.previous_wild > _WILD_RUN
    state.previous_wild, state.last_wild = state.last_wild, now
    return is_lone


@kernel
def _flag(state: KMeansState, point: Floats, micro: int) -> None:
    """Flag the arrival whatever its score."""
    state.arrival.limit = min(state.arrival.limit, state.arrival.score / 2)
    explain(state, point, micro)


@kernel
def _start_cluster(state: KMeansState, point: Floats) -> int:
    clustering = state.clustering
    cluster = clustering.count
    clustering.count += 1
    clustering.starts[cluster + 1] = clustering.size
    clustering.masses[cluster] = 0.0
    place_centre(clustering, cluster, point)
    copy_row(point, state.held[cluster])
    state.schedule.block_weight = -1.0
    return cluster


@inline
def _add_to_cluster(
    state: KMeansState, point: Floats, cluster: int, to_centre: float, weight: float
) -> None:
    clustering, schedule = state.clustering, state.schedule
    clustering.masses[cluster] += weight
    if not state.pinned:
        move_toward(clustering.means[cluster], point, weight / clustering.masses[cluster])
        schedule.block_weight -= weight
        schedule.surprise = max(schedule.surprise + weight * (to_centre - schedule.usual_gap), 0.0)
