"""One numeric feature as a series: its signals, and what their views make of the next value."""

import math
from typing import Any

from stream_cluster.common.arrays import Floats
from stream_cluster.compiled import inline, kernel
from stream_cluster.models.detector import evidence as found
from stream_cluster.models.detector.counters import is_too_soon, learn_reading, rate
from stream_cluster.models.detector.evidence import record, weigh
from stream_cluster.models.detector.runs import judge_run, learn_run
from stream_cluster.models.detector.schedule import has_jobs, missed_run
from stream_cluster.models.detector.seasons import (
    advance,
    clear_seasons,
    excess,
    learn_season,
    median,
)
from stream_cluster.models.detector.settings import (
    COLLAPSE,
    FINEST_STEPS,
    GREATEST_PART,
    LEAST_GRAINS,
    LEAST_SWING,
    LEAST_WIDTHS,
    MARGIN,
    ROUNDING,
    SLIGHT,
    WEIGHTS_OF_NEW,
)
from stream_cluster.models.detector.state import RECENT, VIEWS, Stream
from stream_cluster.models.detector.view import (
    beyond_rare,
    has_band,
    is_outside,
    learn,
    middle,
    rare_width,
    weigh_signal,
    width,
)

VALUE, HELD, WAVE, STEP, MEAN, JOLT = range(VIEWS)  # A jolt is a quicker step, for crowds alone.
_WINDOWS = (1, 5, 1, 1, RECENT, 1)
_CAUSES = (found.VALUE, found.VALUE, found.HOUR, found.STEP, found.LEVEL, found.STEP)
_LEVEL_EVENTS = 16
_TINY = 1e-200


@inline
def advance_series(stream: Stream, feature: int, local_time: float) -> None:
    least_swing = LEAST_SWING * rare_width(stream.views[feature * VIEWS + VALUE])
    if advance(stream.series[feature].seasons, local_time, least_swing):
        stream.views[feature * VIEWS + WAVE].seen = 0  # The old period's errors would hide faults.


@inline
def judge_series(stream: Stream, feature: int, reading: float, time: float) -> None:
    """Judge the reading as the next one. This leaves its value and signals for `learn_series`."""
    series, limit = stream.series[feature], stream.threshold * stream.caution
    evidence, value = stream.evidence[series.column], reading
    if series.counter.is_counter:
        value = rate(series.counter, reading, time, stream.usual_gap)
    stream.values[feature] = value
    found.clear(evidence, value)
    evidence.is_rate = series.counter.is_counter
    if math.isnan(reading):
        judge_run(series.empty, evidence, limit, found.EMPTY, series.level)
    if math.isnan(value):
        evidence.score /= stream.caution
        return
    _draw_signals(stream, feature, value)
    for kind in range(VIEWS):
        if is_outside(stream.views[feature * VIEWS + kind], stream.signals[feature, kind]):
            _judge_view(stream, feature, kind, reading)
    # A counter that rises evenly, as uptime does, is not stuck.
    if value == _earlier(stream, feature, 1) and not (series.counter.is_counter and value):
        judge_run(series.flat, evidence, limit, found.FLAT, series.level)
        if evidence.cause == found.FLAT:  # A view may have noted its mean.
            evidence.observed = value
    if has_jobs(stream.schedules[series.column], time):
        _judge_jobs(stream, feature, time)
    evidence.score /= stream.caution


@kernel
def judge_alone(stream: Stream, feature: int, reading: float) -> None:
    """Judge a reading that has no place in the series. A counter's then says nothing."""
    series = stream.series[feature]
    value = math.nan if series.counter.is_counter else reading
    stream.values[feature] = stream.signals[feature, VALUE] = value
    found.clear(stream.evidence[series.column], value)
    if is_outside(stream.views[feature * VIEWS + VALUE], value):
        _judge_view(stream, feature, VALUE, reading)
        stream.evidence[series.column].score /= stream.caution


@inline
def learn_series(stream: Stream, feature: int, reading: float, time: float) -> bool:
    """Returns whether the feature starts afresh, having turned out to be a counter or not one."""
    series, value = stream.series[feature], stream.values[feature]
    learn_run(series.empty, math.isnan(reading))
    if math.isnan(reading) or is_too_soon(series.counter, time, stream.usual_gap):
        return False
    if learn_reading(series.counter, reading, time):
        _start_afresh(stream, feature)
        return True
    if math.isnan(value):
        return False
    seen = stream.views[feature * VIEWS + VALUE].seen
    change = abs(value - _earlier(stream, feature, 1)) if seen else 0.0
    learn_run(series.flat, not change)
    if change and not 0 < series.finest < change:
        series.finest = change
    learn_season(series.seasons, value)
    if stream.evidence[series.column].score <= stream.threshold or not seen:
        series.level += (value - series.level) / min(seen + 1, _LEVEL_EVENTS)
    series.has_fractions |= reading != math.floor(reading)
    series.recent[seen & (RECENT - 1)], series.held = value, stream.signals[feature, HELD]
    for kind in range(VIEWS):
        if not math.isnan(stream.signals[feature, kind]):
            learn(stream.views[feature * VIEWS + kind], stream.signals[feature, kind], stream.era)
    return False


@inline
def departure(stream: Stream, feature: int) -> float:
    """How far the value is from its usual level, or 0 if there is none."""
    value = stream.values[feature]
    return 0.0 if math.isnan(value) else value - middle(stream.views[feature * VIEWS + VALUE])


@kernel
def blame_for_crowd(stream: Stream, feature: int, evidence: Any) -> None:
    """Say what is off about a feature that is not strange enough by itself."""
    is_value = beyond_rare(stream.views[feature * VIEWS + VALUE], stream.values[feature]) > 0
    evidence.cause = found.VALUE if is_value else found.STEP
    _record(stream, feature, VALUE if is_value else JOLT, evidence)


@inline
def _draw_signals(stream: Stream, feature: int, value: float) -> None:
    series, signals = stream.series[feature], stream.signals[feature]
    seen = stream.views[feature * VIEWS + VALUE].seen
    signals[VALUE] = value
    signals[WAVE] = math.nan if math.isnan(stream.time) else excess(series.seasons, value)
    signals[HELD] = signals[STEP] = signals[MEAN] = signals[JOLT] = math.nan
    if seen >= _WINDOWS[HELD] - 1:
        one, two = _earlier(stream, feature, 1), _earlier(stream, feature, 2)
        three, four = _earlier(stream, feature, 3), _earlier(stream, feature, 4)
        # Neither the lowest nor the highest of those four can be the median of all five.
        low, high = max(min(one, two), min(three, four)), min(max(one, two), max(three, four))
        signals[HELD], signals[STEP] = median(low, high, value), value - series.held
        signals[JOLT] = value - (one + two + three) / 3
    if seen >= RECENT:  # It is summed afresh: a running sum would keep a spike's rounding.
        signals[MEAN] = _mean_with(series.recent, seen & (RECENT - 1), value)


@inline
def _mean_with(ring: Floats, oldest: int, value: float) -> float:
    """Two sums, so that each addition need not wait for the last."""
    even = odd = 0.0
    for place in range(0, RECENT, 2):
        even += value if place == oldest else ring[place]
        odd += value if place + 1 == oldest else ring[place + 1]
    return (even + odd) / RECENT


@inline
def _earlier(stream: Stream, feature: int, lag: int) -> float:
    seen = stream.views[feature * VIEWS + VALUE].seen
    return float(stream.series[feature].recent[(seen - lag) & (RECENT - 1)])


@kernel
def _judge_view(stream: Stream, feature: int, kind: int, reading: float) -> None:
    series, view = stream.series[feature], stream.views[feature * VIEWS + kind]
    values, evidence = stream.views[feature * VIEWS + VALUE], stream.evidence[series.column]
    signal, window = stream.signals[feature, kind], _WINDOWS[kind]
    if not _is_to_blame(stream, feature, kind):
        return
    grain = _grain(stream, series, reading)
    if kind in (VALUE, JOLT) and has_band(view):
        unit = max(width(view), rare_width(values) / 4, grain)
        evidence.part = max(evidence.part, min(beyond_rare(view, signal) / unit, GREATEST_PART))
    if kind == JOLT:
        return
    least_width = max(LEAST_WIDTHS[kind] * width(values), LEAST_GRAINS[kind] * grain)
    features = len(stream.series)
    new, far = weigh_signal(view, signal, window, least_width, kind == HELD, features)
    lowest = -view.below.edge
    if kind == HELD and has_band(view) and lowest > 0:
        far = max(far, (lowest - signal) / max((1 - COLLAPSE) * lowest, grain))
    if kind != WAVE:  # Its errors around a job must not pass for runs of that job.
        evidence.hint = max(evidence.hint, far / stream.caution)
    if weigh(
        evidence,
        max(WEIGHTS_OF_NEW[kind] * new, far),
        stream.threshold * stream.caution,
        _CAUSES[kind],
    ):
        _record(stream, feature, kind, evidence)


@inline
def _is_to_blame(stream: Stream, feature: int, kind: int) -> bool:
    """Whether the event is the signal's cause. A mean, say, stays strange after that is over."""
    series, signals = stream.series[feature], stream.signals[feature]
    values, value, signal = stream.views[feature * VIEWS + VALUE], signals[VALUE], signals[kind]
    usual = middle(stream.views[feature * VIEWS + kind])
    if kind == HELD:  # Among few distinct values, an everyday one is often held by chance.
        is_everyday = has_band(values) and -values.below.typical <= signal <= values.above.typical
        return bool((value - (signal + usual) / 2) * (signal - usual) >= 0 and not is_everyday)
    if kind == WAVE:  # Where the wave expects nothing special, the value's own view knows better.
        is_plain = abs(series.seasons.middle - middle(values)) < LEAST_SWING * rare_width(values)
        return not (is_plain and is_outside(values, value))
    if kind == MEAN:
        outward, oldest = signal - usual, _earlier(stream, feature, RECENT)
        is_ahead = min((value - signal) * outward, (signals[HELD] - signal) * outward) >= 0
        return bool(is_ahead and (value - oldest) * outward >= 0)
    if kind in (STEP, JOLT):  # Coming back from a spike is no step.
        return bool(abs(value - series.level) >= abs(signal) / 2)
    return True


@inline
def _record(stream: Stream, feature: int, kind: int, evidence: Any) -> None:
    series, values = stream.series[feature], stream.views[feature * VIEWS + VALUE]
    value, signal = stream.values[feature], stream.signals[feature, kind]
    if kind == MEAN:
        record(evidence, signal, middle(stream.views[feature * VIEWS + kind]), RECENT)
    elif kind == WAVE:
        record(evidence, value, series.seasons.middle, 1)
    elif kind in (STEP, JOLT):
        record(evidence, value, value - signal, 1)
    else:  # The recent level is the better guess, unless it has itself left the band.
        has_left = has_band(values) and is_outside(values, series.level)
        record(evidence, value, middle(values) if has_left else series.level, 1)


@kernel
def _judge_jobs(stream: Stream, feature: int, time: float) -> None:
    series, values = stream.series[feature], stream.views[feature * VIEWS + VALUE]
    schedule, evidence = stream.schedules[series.column], stream.evidence[series.column]
    size = missed_run(schedule, series.counter.time, time, stream.usual_gap)
    if size:
        # It is as strange as the run would once have been.
        score = stream.caution * abs(size) / max(width(values), MARGIN * abs(size))
        if weigh(evidence, score, stream.threshold * stream.caution, found.MISSED):
            record(evidence, stream.values[feature], middle(values) + size, 1)


@inline
def _grain(stream: Stream, series: Any, reading: float) -> float:
    """A difference too small to mean much, given how coarse the readings are."""
    is_whole = not series.has_fractions and reading == math.floor(reading)
    grain = max(1.0 if is_whole else _TINY, ROUNDING * abs(reading))
    if series.counter.is_counter:  # Its rate is the difference of two rounded readings.
        grain = 2 * grain / MARGIN / (stream.usual_gap or 1.0)
    slight = SLIGHT * abs(series.level)
    return max(grain, min(FINEST_STEPS * series.finest, slight) if series.finest else slight)


@kernel
def _start_afresh(stream: Stream, feature: int) -> None:
    series = stream.series[feature]
    series.flat.seen = series.flat.length = series.flat.longest.blocks = 0
    series.finest = 0.0
    if not math.isnan(stream.time):
        clear_seasons(series.seasons, stream.time + stream.clock_change)
    for kind in range(VIEWS):
        stream.views[feature * VIEWS + kind].seen = 0
