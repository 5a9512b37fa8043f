"""One event's path through the detector: judge each feature and all together, then learn."""

import math
from typing import Any, NamedTuple

from stream_cluster.common.arrays import Flags, Floats, Matrix
from stream_cluster.compiled import NONE, entry, inline, kernel, release_gil, retake_gil
from stream_cluster.models.arrival import LARGE_BATCH, NOISE
from stream_cluster.models.detector import evidence as found
from stream_cluster.models.detector.categories import judge_category, learn_category
from stream_cluster.models.detector.evidence import weigh
from stream_cluster.models.detector.joint import (
    forget_feature,
    in_own_units,
    learn_sample,
    measure,
    nearest_sampled,
)
from stream_cluster.models.detector.schedule import is_on_schedule, note_spell
from stream_cluster.models.detector.seasons import DAY, advance, clear_seasons
from stream_cluster.models.detector.series import VALUE, judge_alone, judge_series, learn_series
from stream_cluster.models.detector.state import VIEWS, Stream
from stream_cluster.models.detector.view import WARM_UP, forget, learn, remoteness, weigh_signal
from stream_cluster.models.metrics import LARGEST_VALUE

LEARN, JUDGE_NEXT, JUDGE_ALONE = range(3)

_HIGHEST_SCORE = 1e6
_MEMORY_EVENTS = 20_000  # A value stays known for at least this many events...
_MEMORY_SECONDS = 15 * DAY  # ...and this long.
_NEAR_MISS = 0.5  # of the threshold: enough to count towards a schedule
_JOINT_LEAST_WIDTH = 1.0  # in even units

# Passing surprises that keep coming are a long tail, not news. Each spell of them adds one to the
# fatigue, which drains slowly, and fatigue beyond an allowance raises their limits.
_SPELL = 50  # events without a flag that end one
_DRAINED_IN = 12_000  # events, for each spell
_ALLOWANCE = 4.0
_MOST_FATIGUE = 16.0
_CAUTION_EACH = 1.25  # by which each spell beyond the allowance multiplies the limits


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
        for series in stream.series:
            advance(series.seasons, time + stream.clock_change)


@inline
def _judge(stream: Stream, row: Floats, time: float, is_next: bool) -> float:
    stream.caution = stream.breadth
    if stream.fatigue > _ALLOWANCE:
        stream.caution *= _CAUTION_EACH ** (stream.fatigue - _ALLOWANCE)
    for feature in range(len(stream.series)):
        reading = row[stream.series[feature].column]
        if is_next:
            judge_series(stream, feature, reading, time)
        else:
            judge_alone(stream, feature, reading)
    for category in stream.categories:
        judge_category(stream, category, row[category.column], is_next)
    strangeness = _judge_together(stream)
    if stream.counts.events < WARM_UP:
        return math.nan
    score = 0.0
    for part in range(len(stream.evidence)):
        evidence = stream.evidence[part]
        is_strange = evidence.score > stream.threshold and evidence.cause != found.NEW
        if is_strange and is_next and not math.isnan(time):
            departure = _departure(stream, part)
            evidence.is_excused |= is_on_schedule(
                stream.schedules[part], time + stream.clock_change, departure
            )
        if not evidence.is_excused:
            score = max(score, evidence.score)
    if score > stream.threshold:
        return min(score, _HIGHEST_SCORE)
    # What is not flagged is ranked by how unlike the others it is, squeezed between 0 and 1.
    rank = 0.5 + 0.5 * strangeness / (8 + abs(strangeness))
    return max(score, rank * stream.threshold) if len(row) == 1 else rank * stream.threshold


@inline
def _judge_together(stream: Stream) -> float:
    joint, evidence = stream.joint, stream.evidence[len(stream.evidence) - 1]
    if len(joint.views):
        found.clear(evidence, math.nan)
    if not joint.fitted:
        return 0.0
    strangeness = measure(joint, stream.values)
    if not _is_complete(stream.values):
        return strangeness
    for kind in range(len(joint.views)):
        view, distance = joint.views[kind], joint.distances[kind]
        if distance > view.high:
            passing, firm = weigh_signal(view, distance, 1, _JOINT_LEAST_WIDTH)
            evidence.hint = max(evidence.hint, remoteness(view, distance, _JOINT_LEAST_WIDTH))
            passing /= 2 * stream.caution  # Each refit moves the distances a little.
            weigh(evidence, passing, firm, stream.threshold, found.COMBINATION)
    return strangeness


@kernel
def _departure(stream: Stream, part: int) -> float:
    """How far a number is from its usual level, to compare it with earlier spells."""
    for feature in range(len(stream.series)):
        series = stream.series[feature]
        if series.column == part and not math.isnan(stream.values[feature]):
            return float(stream.values[feature] - stream.views[feature * VIEWS + VALUE].middle)
    return 0.0


@kernel
def _explain(stream: Stream, columns: Any) -> None:
    """Copy out the evidence. If no feature is strange by itself, the combination is to blame."""
    joint, is_explained = stream.joint, False
    for column in range(len(columns)):
        columns[column] = stream.evidence[column]
        if columns[column].is_excused:
            found.clear(columns[column], columns[column].observed)
        is_explained |= columns[column].score > stream.threshold
    if is_explained:
        return
    nearest = nearest_sampled(joint)
    for feature in range(len(stream.series)):
        evidence, usual = columns[stream.series[feature].column], joint.points[feature, nearest]
        evidence.cause, evidence.score = found.COMBINATION, abs(joint.point[feature] - usual)
        found.record(evidence, stream.values[feature], in_own_units(joint, feature, usual), 1)


@inline
def _learn(stream: Stream, row: Floats, time: float, is_flagged: bool, work: Matrix) -> None:
    counts, joint = stream.counts, stream.joint
    _update_fatigue(stream, is_flagged, _note_spells(stream, time))
    if joint.fitted and _is_complete(stream.values):
        for kind in range(len(joint.views)):
            learn(joint.views[kind], joint.distances[kind], 1, _JOINT_LEAST_WIDTH)
    for feature in range(len(stream.series)):
        if learn_series(stream, feature, row[stream.series[feature].column], time):
            stream.values[feature] = math.nan
            forget_feature(joint, feature)
    for category in stream.categories:
        learn_category(category, row[category.column])
    if len(stream.values):
        learn_sample(joint, stream.values, work)
    counts.events += 1
    counts.flagged += is_flagged
    is_recent = time - stream.forgot_at_time < _MEMORY_SECONDS  # never, without times
    if not is_recent and counts.events - stream.forgot_at_event >= _MEMORY_EVENTS:
        _forget(stream, time)


@inline
def _note_spells(stream: Stream, time: float) -> bool:
    """Put what looks strange on the schedules. Returns whether any firm test has fired."""
    firm = 0.0
    for part in range(len(stream.evidence)):
        evidence = stream.evidence[part]
        firm = max(firm, evidence.firm)
        is_near_miss = max(evidence.score, evidence.hint) > _NEAR_MISS * stream.threshold
        if is_near_miss and not math.isnan(time):
            note_spell(stream.schedules[part], time + stream.clock_change, _departure(stream, part))
    return firm > stream.threshold


@inline
def _update_fatigue(stream: Stream, is_flagged: bool, is_firm: bool) -> None:
    """A spell of flags adds one when it begins, and gives that back once a flag is firm."""
    event = stream.counts.events
    stream.fatigue = max(stream.fatigue - 1 / _DRAINED_IN, 0.0)
    if is_flagged:
        if event - stream.last_flagged > _SPELL:
            stream.fatigue, stream.is_passing = min(stream.fatigue + 1, _MOST_FATIGUE), True
        if stream.is_passing and is_firm:
            stream.fatigue, stream.is_passing = max(stream.fatigue - 1, 0.0), False
        stream.last_flagged = event


@kernel
def _forget(stream: Stream, time: float) -> None:
    stream.forgot_at_event, stream.forgot_at_time = stream.counts.events, time
    for view in stream.views:
        forget(view)
    for view in stream.joint.views:
        forget(view)


@inline
def _is_complete(values: Floats) -> bool:
    total = 0.0
    for value in values:
        total += value
    return not math.isnan(total)


@entry
def start_clock(stream: Stream, time: float) -> None:
    """Anything learnt about the time of day went by a wrong clock, so it is dropped."""
    stream.time = stream.forgot_at_time = time
    for series in stream.series:
        clear_seasons(series.seasons, time + stream.clock_change)
        series.counter.time = -math.inf  # No rate spans a jump of the clock.
    for schedule in stream.schedules:
        schedule.spells = 0
