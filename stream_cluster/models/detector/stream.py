"""One event's path through the detector: judge each feature and all together, then learn."""

import math
from typing import Any, NamedTuple

from stream_cluster.common.arrays import Flags, Floats, Matrix
from stream_cluster.compiled import NONE, entry, inline, kernel, release_gil, retake_gil
from stream_cluster.models.arrival import LARGE_BATCH, NOISE
from stream_cluster.models.detector import evidence as found
from stream_cluster.models.detector.categories import judge_category, learn_category
from stream_cluster.models.detector.crowd import caution, judge_crowd, learn_crowd
from stream_cluster.models.detector.evidence import weigh
from stream_cluster.models.detector.joint import (
    MAHALANOBIS,
    forget_feature,
    in_own_units,
    is_complete,
    learn_sample,
    measure,
    nearest_sampled,
)
from stream_cluster.models.detector.schedule import (
    clear_schedule,
    has_jobs,
    is_on_schedule,
    learn_schedule,
)
from stream_cluster.models.detector.seasons import clear_seasons
from stream_cluster.models.detector.series import (
    advance_series,
    blame_for_crowd,
    departure,
    judge_alone,
    judge_series,
    learn_series,
)
from stream_cluster.models.detector.settings import (
    CROWD_NAMED,
    ERA_EVENTS,
    ERA_SECONDS,
    HOUR,
    NEAR_MISS,
    SEASON_MEMORY,
    WARM_UP,
)
from stream_cluster.models.detector.state import Stream
from stream_cluster.models.detector.view import learn, weigh_signal
from stream_cluster.models.metrics import LARGEST_VALUE

LEARN, JUDGE_NEXT, JUDGE_ALONE = range(3)

_HIGHEST_SCORE = 1e6
_JOINT_LEAST_WIDTH = 1.0  # in even units


class BatchBuffer(NamedTuple):
    """The verdicts of a batch. `evidence` has rows for flagged events only."""

    scores: Floats
    flags: Flags
    evidence: Any  # for each column
    work: Matrix  # room to refit the sample in, which would be too much for each key to keep


@entry
def run_rows(
    stream: Stream, rows: Matrix, times: Floats, mode: int, buffer: BatchBuffer, row: int
) -> tuple[int, int]:
    """From `row` on, while the evidence fits. Returns the row reached, and the flags."""
    gil, flagged = release_gil(len(rows) - row >= LARGE_BATCH), 0
    while row < len(rows) and flagged < len(buffer.evidence):
        if len(times):
            _set_clock(stream, times[row])
        time = stream.time if len(times) else stream.time + stream.usual_gap
        score = _judge(stream, rows[row], time, mode != JUDGE_ALONE)
        is_flagged = score > stream.threshold
        if is_flagged:
            _explain(stream, buffer.evidence[flagged])
            flagged += 1
        buffer.scores[row], buffer.flags[row] = score, is_flagged
        if mode == LEARN:
            _learn(stream, rows[row], time, is_flagged, buffer.work)
        row += 1
    retake_gil(gil)
    return row, flagged


@entry
def run_event(
    stream: Stream, row: Floats, time: float, mode: int, work: Matrix
) -> tuple[int, int, float, bool]:
    """The verdict on one event, whose `time` may be NaN. An id of NONE leaves it to `run_rows`."""
    for value in row:
        if abs(value) > LARGEST_VALUE:
            return NONE, NOISE, math.nan, False
    if math.isnan(time):
        time = stream.time + stream.usual_gap
    else:
        _set_clock(stream, time)
        time = stream.time
    id_, score = stream.counts.events, _judge(stream, row, time, True)
    if mode == LEARN:
        _learn(stream, row, time, score > stream.threshold, work)
    return id_, NOISE, score, score > stream.threshold


@inline
def _set_clock(stream: Stream, time: float) -> None:
    if math.isnan(stream.time):
        start_clock(stream, time)
    elif time > stream.time:
        gap = time - stream.time
        if stream.gaps == 1 and stream.usual_gap > 20 * gap:  # The first gap was no usual one.
            stream.gaps = 0
        stream.gaps += 1
        if stream.usual_gap:  # An outage must not pass for the usual pace.
            gap = min(gap, 4 * stream.usual_gap)
        stream.usual_gap += (gap - stream.usual_gap) / min(stream.gaps, 64)
        stream.time = time
        for feature in range(len(stream.series)):
            advance_series(stream, feature, time + stream.clock_change)


@inline
def _judge(stream: Stream, row: Floats, time: float, is_next: bool) -> float:
    stream.caution = caution(stream) if len(stream.crowd) else 1.0
    for feature in range(len(stream.series)):
        column = stream.series[feature].column
        if is_next:
            judge_series(stream, feature, row[column], time)
            _excuse(stream, column, time, departure(stream, feature))
        else:
            judge_alone(stream, feature, row[column])
    for category in stream.categories:
        judge_category(stream, category, row[category.column], is_next)
        if is_next:
            _excuse(stream, category.column, time, 0.0)
    strangeness = measure(stream.joint, stream.values) if stream.joint.fitted else 0.0
    if len(stream.crowd):
        _judge_together(stream)
    if stream.counts.events < WARM_UP:
        return math.nan
    score = 0.0
    for evidence in stream.evidence:
        if not evidence.is_excused:
            score = max(score, evidence.score)
    if score > stream.threshold:
        return min(score, _HIGHEST_SCORE)
    # What is not flagged is ranked by how unlike the others it is, squeezed between 0 and 1.
    rank = 0.5 + 0.5 * strangeness / (8 + abs(strangeness))
    return max(score, rank * stream.threshold) if len(row) == 1 else rank * stream.threshold


@inline
def _excuse(stream: Stream, part: int, time: float, size: float) -> None:
    schedule, evidence = stream.schedules[part], stream.evidence[part]
    if has_jobs(schedule, time) and evidence.cause not in (found.NEW, found.MISSED):
        # A wave goes by whole hours, so it expects a job's values all through them.
        gap = max(stream.usual_gap, HOUR if evidence.cause == found.HOUR else 0.0)
        evidence.is_excused = is_on_schedule(schedule, time, size, gap)


@inline
def _judge_together(stream: Stream) -> None:
    joint, evidence = stream.joint, stream.evidence[len(stream.evidence) - 1]
    found.clear(evidence, math.nan)
    weigh(evidence, judge_crowd(stream), stream.threshold, found.VALUE)
    distance = joint.distances[MAHALANOBIS]
    for view in joint.views:
        if joint.fitted and distance > view.above.edge and _is_comparable(stream):
            new, far = weigh_signal(view, distance, 1, _JOINT_LEAST_WIDTH, False, 1)
            score = max(new / 2, far) / stream.caution  # Each refit moves the distances a little.
            weigh(evidence, score, stream.threshold, found.COMBINATION)


@kernel
def _is_comparable(stream: Stream) -> bool:
    """An event is unlike the others for good reason if it lacks a number, or a job is running."""
    for evidence in stream.evidence:
        if evidence.is_excused and evidence.part:
            return False
    return is_complete(stream.joint, stream.values)


@kernel
def _explain(stream: Stream, columns: Any) -> None:
    """Copy out the evidence. If no feature is strange by itself, several together are to blame."""
    is_explained = False
    for column in range(len(columns)):
        columns[column] = stream.evidence[column]
        if columns[column].is_excused:
            found.clear(columns[column], columns[column].observed)
        is_explained |= columns[column].score > stream.threshold
    if is_explained:
        return
    if stream.evidence[len(columns)].cause == found.COMBINATION:
        _explain_combination(stream, columns)
    else:
        _explain_crowd(stream, columns)


@kernel
def _explain_crowd(stream: Stream, columns: Any) -> None:
    """Name the greatest parts. Their scores keep that order, and stay under the threshold."""
    for _ in range(CROWD_NAMED):
        worst, evidence = 0, columns[stream.series[0].column]
        for feature in range(len(stream.series)):
            if columns[stream.series[feature].column].part > evidence.part:
                worst, evidence = feature, columns[stream.series[feature].column]
        if evidence.part:
            blame_for_crowd(stream, worst, evidence)
            evidence.score = stream.threshold * evidence.part / (1 + evidence.part)
            evidence.part = 0.0


@kernel
def _explain_combination(stream: Stream, columns: Any) -> None:
    joint, nearest = stream.joint, nearest_sampled(stream.joint)
    for feature in range(len(stream.series)):
        evidence, usual = columns[stream.series[feature].column], joint.points[feature, nearest]
        evidence.cause, evidence.score = found.COMBINATION, abs(joint.point[feature] - usual)
        found.record(evidence, stream.values[feature], in_own_units(joint, feature, usual), 1)


@inline
def _learn(stream: Stream, row: Floats, time: float, is_flagged: bool, work: Matrix) -> None:
    counts, joint = stream.counts, stream.joint
    if len(stream.crowd):
        learn_crowd(stream)
    if joint.fitted and is_complete(joint, stream.values):
        for view in joint.views:
            learn(view, joint.distances[MAHALANOBIS], stream.era)
    for feature in range(len(stream.series)):
        column = stream.series[feature].column
        _note_spell(stream, column, time, departure(stream, feature))
        if learn_series(stream, feature, row[column], time):
            stream.values[feature] = math.nan
            forget_feature(joint, feature)
    for category in stream.categories:
        _note_spell(stream, category.column, time, 0.0)
        learn_category(category, row[category.column])
    if len(stream.values):
        learn_sample(joint, stream.values, work)
    counts.events += 1
    counts.flagged += is_flagged
    is_recent = time - stream.era_time < ERA_SECONDS  # never, without times
    if not is_recent and counts.events - stream.era_event >= ERA_EVENTS:
        stream.era, stream.era_event, stream.era_time = stream.era + 1, counts.events, time


@inline
def _note_spell(stream: Stream, part: int, time: float, size: float) -> None:
    evidence = stream.evidence[part]
    if not math.isnan(time) and evidence.cause not in (found.MISSED, found.HOUR):
        is_strange = max(evidence.score, evidence.hint / NEAR_MISS) > stream.threshold
        learn_schedule(stream.schedules[part], time, size, stream.usual_gap, is_strange)


@entry
def move_clocks(stream: Stream, seconds: float) -> None:
    """Waves follow local time. A job may or may not, so for a while it may be an hour out."""
    stream.clock_change += seconds
    for schedule in stream.schedules:
        for job in schedule.jobs:
            job.doubted_until = stream.time + max(1.5 * job.period, SEASON_MEMORY * HOUR)


@entry
def start_clock(stream: Stream, time: float) -> None:
    """Anything learnt about the time of day went by a wrong clock, so it is dropped."""
    stream.time = stream.era_time = time
    for series in stream.series:
        clear_seasons(series.seasons, time + stream.clock_change)
        series.counter.time = -math.inf  # No rate spans a jump of the clock.
    for schedule in stream.schedules:
        clear_schedule(schedule)
