"""One event's path through k-means: find its cluster, judge it, learn it."""

import math

from stream_cluster.common.arrays import Floats, Ints, Matrix
from stream_cluster.compiled import NONE, entry, inline, kernel, release_gil, retake_gil, view
from stream_cluster.compiled.primitives import row_start
from stream_cluster.compiled.simd import LANES, load_first, store
from stream_cluster.models.arrival import LARGE_BATCH, NOISE, ResultBuffer, set_score, write_verdict
from stream_cluster.models.drift import note_error
from stream_cluster.models.kmeans.fading import fade
from stream_cluster.models.kmeans.forecast import AHEAD
from stream_cluster.models.kmeans.geometry import copy_row
from stream_cluster.models.kmeans.normal import close_block, doubt, strangeness
from stream_cluster.models.kmeans.partition import (
    SMALL_SUMMARY,
    expect,
    nearest_centre,
    nearest_expected,
    nearest_member,
    place_centre,
    pull_centre,
)
from stream_cluster.models.kmeans.state import Stream
from stream_cluster.models.kmeans.summary import add_to_micro, open_micro
from stream_cluster.models.kmeans.wild import is_wild
from stream_cluster.models.metrics import EUCLIDEAN, KL, SOUND, embed, fault
from stream_cluster.models.threshold import BLOCK, observe


@entry
def learn_rows(
    stream: Stream, rows: Matrix, times: Floats, weights: Floats, buffer: ResultBuffer, row: int
) -> int:
    """Judge and learn from `row` on, until upkeep is due. Returns the row reached."""
    gil = release_gil(len(rows) - row >= LARGE_BATCH and len(stream.anchors) > SMALL_SUMMARY)
    while row < len(rows) and not _upkeep_due(stream):
        points = _read_ahead(stream, rows[row:])
        # The commonest widths get copies of the loop, in which they are constants. A point of
        # width 2 is still read and written eight wide, over the zeros that pad it.
        if stream.partition.dimensions <= 2 and stream.partition.metric != KL:
            row = _learn_points(stream, points, 2, times, weights, buffer, row)
        elif points.shape[1] == LANES:
            row = _learn_points(stream, points, LANES, times, weights, buffer, row)
        elif points.shape[1] == 2 * LANES:
            row = _learn_points(stream, points, 2 * LANES, times, weights, buffer, row)
        else:
            row = _learn_points(stream, points, points.shape[1], times, weights, buffer, row)
    retake_gil(gil)
    return row


@inline
def _learn_points(
    stream: Stream,
    points: Matrix,
    width: int,
    times: Floats,
    weights: Floats,
    buffer: ResultBuffer,
    row: int,
) -> int:
    for place in range(len(points)):
        time = times[row] if len(times) else 0.0
        _learn(
            stream,
            row_start(points, place, width),
            place,
            time,
            weights[row] if len(weights) else 1.0,
        )
        write_verdict(stream.arrival, buffer, row)
        row += 1
        if _upkeep_due(stream):
            break
    return row


@entry
def learn_event(stream: Stream, row: Floats, time: float) -> tuple[int, int, float, bool]:
    arrival = stream.arrival
    is_sound = fault(stream.partition.metric, row) == SOUND and math.isfinite(time)
    if not is_sound or _upkeep_due(stream):
        return NONE, NOISE, math.nan, False
    _read(stream, row, stream.coming[0])
    expect(stream.partition, stream.coming[:1])
    _learn(stream, stream.coming[0], 0, time, 1.0)
    return arrival.id - 1, arrival.label, arrival.score, arrival.score > arrival.limit


@entry
def judge_rows(stream: Stream, rows: Matrix, buffer: ResultBuffer) -> None:
    for first in range(0, len(rows), AHEAD):
        points = _read_ahead(stream, rows[first:])
        for place in range(len(points)):
            cluster, micro = nearest_expected(stream.partition, points[place], place)[0], 0
            if stream.partition.size:
                micro, _ = nearest_member(stream.partition, points[place], cluster)
            stream.arrival.label = stream.ids[cluster]
            _score(stream, points[place], micro)
            write_verdict(stream.arrival, buffer, first + place)


@entry
def predict_rows(stream: Stream, rows: Matrix, labels: Ints) -> None:
    for first in range(0, len(rows), AHEAD):
        points = _read_ahead(stream, rows[first:])
        for place in range(len(points)):
            labels[first + place] = stream.ids[
                nearest_expected(stream.partition, points[place], place)[0]
            ]


@inline
def _upkeep_due(stream: Stream) -> bool:
    schedule, now = stream.schedule, stream.arrival.id
    unsettled = (
        schedule.surprise > schedule.most_surprise or stream.fading.unit > schedule.stale_unit
    )
    overdue = now >= (schedule.earliest if unsettled else schedule.latest)
    return overdue or stream.partition.size >= schedule.room


@inline
def _learn(stream: Stream, point: Floats, place: int, time: float, weight: float) -> None:
    arrival, partition = stream.arrival, stream.partition
    if stream.fading.half_life and not stream.pinned:
        weight *= fade(stream, time if stream.fading.timed else float(arrival.id))
    cluster, to_centre, micro, to_micro = NONE, math.inf, 0, math.inf
    if partition.count:
        cluster, to_centre = nearest_expected(partition, point, place)
    if partition.size:
        micro, to_micro = nearest_member(partition, point, cluster)
    alarm = _score(stream, point, micro)
    if arrival.score > arrival.limit:
        doubt(stream.normal, micro)

    is_new_value = min(to_centre, to_micro) > 0  # A centre scaled onto the sphere has been rounded.
    if is_new_value and is_wild(stream, to_centre):
        _set_aside(stream, micro)
    else:
        if partition.count:
            note_error(arrival.errors, to_centre)
        if weight > 0:
            if partition.count < stream.wanted_clusters and is_new_value:
                cluster, to_centre = _start_cluster(stream, point), 0.0
            if to_micro > stream.opening_gap or partition.owners[micro] != cluster:
                open_micro(stream, point, cluster, micro, weight)
            else:
                add_to_micro(stream, point, micro, to_micro, weight)
            _add_to_cluster(stream, point, cluster, to_centre, weight)
        arrival.label = stream.ids[cluster] if partition.count else NOISE
    _count_event(stream, alarm)


@inline
def _count_event(stream: Stream, alarm: float) -> None:
    arrival = stream.arrival
    fresh_starts = arrival.threshold.fresh_starts
    observe(arrival.threshold, alarm, arrival.score > arrival.limit)
    arrival.id += 1
    if arrival.id % BLOCK == 0:
        close_block(stream.normal, stream.partition, arrival.id)
        if arrival.threshold.fresh_starts > fresh_starts:  # The stream has changed.
            for micro in range(stream.partition.size):
                doubt(stream.normal, micro)


@view
def _read_ahead(stream: Stream, rows: Matrix) -> Matrix:
    """The first few rows as points, whose centres are then expected."""
    points = stream.coming[: len(rows)]
    for place in range(len(points)):
        _read(stream, rows[place], points[place])
    expect(stream.partition, points)
    return points


@inline
def _read(stream: Stream, row: Floats, point: Floats) -> None:
    if stream.partition.metric == EUCLIDEAN:
        for j in range(0, len(row), LANES):
            store(load_first(len(row) - j, row, j), point, j)
    else:
        embed(stream.partition.metric, row, point)


@inline
def _score(stream: Stream, point: Floats, micro: int) -> float:
    """Set the arrival's score, and return the part of it that counts towards a flag."""
    score, alarm = strangeness(stream.normal, stream.partition.metric, point, micro)
    if set_score(stream.arrival, score, score + (stream.arrival.threshold.value - alarm)):
        _explain(stream, micro)
    return alarm


@kernel
def _explain(stream: Stream, micro: int) -> None:
    arrival = stream.arrival
    copy_row(stream.normal.home_means[micro], arrival.expected)
    arrival.nearest = NOISE
    if stream.partition.count:
        arrival.nearest = stream.ids[nearest_centre(stream.partition, arrival.expected)[0]]


@kernel
def _set_aside(stream: Stream, micro: int) -> None:
    arrival = stream.arrival
    arrival.label = NOISE
    arrival.limit = min(arrival.limit, arrival.score / 2)
    _explain(stream, micro)
    stream.noise += 1


@kernel
def _start_cluster(stream: Stream, point: Floats) -> int:
    partition = stream.partition
    cluster = partition.count
    partition.count += 1
    partition.starts[cluster + 1] = partition.size
    partition.masses[cluster] = 0.0
    place_centre(partition, cluster, point)
    return cluster


@inline
def _add_to_cluster(
    stream: Stream, point: Floats, cluster: int, to_centre: float, weight: float
) -> None:
    partition, schedule = stream.partition, stream.schedule
    partition.masses[cluster] += weight
    if not stream.pinned:
        pull_centre(partition, cluster, point, to_centre, weight / partition.masses[cluster])
        schedule.surprise = max(schedule.surprise + weight * (to_centre - schedule.usual_gap), 0.0)
