"""One numeric feature as a series: its views, and what they make of the next value."""

import math
from typing import Any

from stream_cluster.compiled import inline, kernel
from stream_cluster.models.detector import evidence as found
from stream_cluster.models.detector.counters import is_too_soon, learn_reading, rate
from stream_cluster.models.detector.evidence import record, weigh
from stream_cluster.models.detector.runs import judge_run, learn_run
from stream_cluster.models.detector.seasons import clear_seasons, excess, learn_season
from stream_cluster.models.detector.state import VIEWS, Stream
from stream_cluster.models.detector.view import (
    earlier,
    has_band,
    is_settled,
    learn,
    remoteness,
    weigh_signal,
    width,
)

VALUE, DAILY, WEEKLY, STEP, MEAN_4, MEAN_16, MEAN_64, ROUGHNESS = range(VIEWS)
_WINDOWS = (1, 1, 1, 1, 4, 16, 64, 16)
_CAUSES = (
    found.VALUE,
    found.HOUR,
    found.HOUR,
    found.STEP,
    found.LEVEL,
    found.LEVEL,
    found.LEVEL,
    found.JITTER,
)
# No view's band counts as narrower than this share of the value's own, which is about what plain
# noise would give it.
_LEAST_WIDTHS = (0.0, 0.5, 0.5, 0.5, 0.5, 0.25, 0.125, 0.125)
_SMOOTH = 0.8  # the steps of a series that has memory are smaller than its spread
_ROUNDING = 1e-11  # of a reading: a smaller difference means nothing
_TINY = 1e-200


@inline
def judge_series(stream: Stream, feature: int, reading: float, time: float) -> None:
    """Judge the reading as the next one. This leaves its value and signals for `learn_series`."""
    series = stream.series[feature]
    evidence, value = stream.evidence[series.column], reading
    if series.counter.is_counter:
        value = rate(series.counter, reading, time, stream.usual_gap)
    stream.values[feature] = value
    found.clear(evidence, value)
    evidence.is_rate = series.counter.is_counter
    if math.isnan(reading):
        judge_run(series.empty, evidence, stream.threshold, found.EMPTY, series.level)
    if math.isnan(value):
        return
    _draw_signals(stream, feature, value)
    for kind in range(VIEWS):
        signal = stream.signals[feature, kind]
        if not is_settled(stream.views[feature * VIEWS + kind], signal) and not math.isnan(signal):
            _judge_view(stream, feature, kind, reading)
    if evidence.cause in (found.VALUE, found.STEP, found.LEVEL):
        evidence.is_excused = _is_foretold(stream, feature, value)
    if value == earlier(stream.views[feature * VIEWS + VALUE], 1):
        judge_run(series.flat, evidence, stream.threshold, found.FLAT, series.level)
        if evidence.cause == found.FLAT:  # A view may have noted its mean or its noise.
            evidence.observed = value


@kernel
def judge_alone(stream: Stream, feature: int, reading: float) -> None:
    """Judge a reading that has no place in the series. A counter's then says nothing."""
    series = stream.series[feature]
    value = math.nan if series.counter.is_counter else reading
    stream.values[feature] = stream.signals[feature, VALUE] = value
    found.clear(stream.evidence[series.column], value)
    if not math.isnan(value):
        _judge_view(stream, feature, VALUE, reading)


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
    values = stream.views[feature * VIEWS + VALUE]
    learn_run(series.flat, value == earlier(values, 1))
    learn_season(series.seasons, value)
    if stream.evidence[series.column].score <= stream.threshold or not values.seen:
        series.level += (value - series.level) / min(values.seen + 1, 16)
    series.has_fractions |= reading != math.floor(reading)
    grain, usual = _grain(stream, series, reading), width(values)
    for kind in range(VIEWS):
        signal = stream.signals[feature, kind]
        if not math.isnan(signal):
            view = stream.views[feature * VIEWS + kind]
            learn(view, signal, _WINDOWS[kind], _least_width(kind, grain, usual))
    return False


@kernel
def _judge_view(stream: Stream, feature: int, kind: int, reading: float) -> None:
    series, view = stream.series[feature], stream.views[feature * VIEWS + kind]
    values, value = stream.views[feature * VIEWS + VALUE], stream.values[feature]
    signal, window, cause = stream.signals[feature, kind], _WINDOWS[kind], _CAUSES[kind]
    season = series.seasons.daily if kind == DAILY else series.seasons.weekly
    if cause == found.HOUR and (signal == 0 or season.gain <= 0):
        return  # It is just as expected, or the feature does not follow the clock.
    if kind == STEP and not _is_step(values, value, signal, width(view)):
        return
    least_width = _least_width(kind, _grain(stream, series, reading), width(values))
    middle = view.middle if has_band(view) or kind == ROUGHNESS else values.middle
    if window > 1 and not _adds_to(stream, feature, kind, signal - middle):
        return
    evidence = stream.evidence[series.column]
    evidence.hint = max(evidence.hint, remoteness(view, signal, least_width))
    passing, firm = weigh_signal(view, signal, window, least_width)
    if weigh(evidence, passing / stream.caution, firm, stream.threshold, cause):
        if window > 1:
            record(evidence, signal, middle, window)
        elif cause == found.HOUR:
            record(evidence, value, season.middle, 1)
        elif kind == STEP:
            record(evidence, value, value - signal, 1)
        else:
            record(evidence, value, _usual_value(series, values), 1)


@inline
def _usual_value(series: Any, values: Any) -> float:
    """The recent level, unless that has itself left the band by which the value is judged."""
    is_usual = not has_band(values) or values.low <= series.level <= values.high
    return float(series.level if is_usual else values.middle)


@inline
def _is_foretold(stream: Stream, feature: int, value: float) -> bool:
    """Whether the time of day accounts for most of the value's distance from the usual."""
    daily = stream.series[feature].seasons.daily
    unusual = abs(value - stream.views[feature * VIEWS + VALUE].middle)
    is_known = daily.gain > 0 and not math.isnan(daily.low)
    return bool(is_known and abs(value - daily.middle) < unusual / 4)


@inline
def _adds_to(stream: Stream, feature: int, kind: int, direction: float) -> bool:
    """A mean stays strange after its cause is over. Only events that push it further are blamed."""
    signals = stream.signals[feature]
    if kind == ROUGHNESS:
        step = abs(signals[VALUE] - earlier(stream.views[feature * VIEWS + VALUE], 1))
        newest = min(step, 2 * abs(signals[VALUE] - stream.series[feature].level))
        return bool((newest - signals[kind]) * direction >= 0)
    shorter = signals[VALUE if kind == MEAN_4 else kind - 1]
    pushes = (signals[VALUE] - signals[kind]) * direction, (shorter - signals[kind]) * direction
    return bool(min(pushes) >= 0)


@inline
def _is_step(values: Any, value: float, step: float, usual_steps: float) -> bool:
    """Independent values have no steps, and coming back from a spike is not one."""
    jump = math.inf
    for lag in range(1, 4):
        jump = min(jump, abs(value - earlier(values, lag)))
    return bool(usual_steps < _SMOOTH * (values.high - values.low) and jump > abs(step) / 2)


@inline
def _draw_signals(stream: Stream, feature: int, value: float) -> None:
    """Each mean is summed afresh from shorter ones: a running sum would keep a spike's rounding."""
    first, signals = feature * VIEWS, stream.signals[feature]
    values, seasons = stream.views[first + VALUE], stream.series[feature].seasons
    is_timed = not math.isnan(stream.time)
    signals[VALUE] = value
    signals[DAILY] = excess(seasons.daily, value) if is_timed else math.nan
    signals[WEEKLY] = excess(seasons.weekly, value) if is_timed else math.nan
    signals[MEAN_4] = _mean_of_four(values, value, 1)
    signals[MEAN_16] = _mean_of_four(stream.views[first + MEAN_4], signals[MEAN_4], 4)
    means = stream.views[first + MEAN_16]
    signals[MEAN_64] = _mean_of_four(means, signals[MEAN_16], 16)
    signals[STEP] = signals[ROUGHNESS] = math.nan
    if means.seen:
        signals[STEP] = value - earlier(means, 1)
        steps, later = 0.0, value
        for lag in range(1, 17):
            steps += abs(later - earlier(values, lag))
            later = earlier(values, lag)
        signals[ROUGHNESS] = steps / 16


@inline
def _mean_of_four(view: Any, newest: float, apart: int) -> float:
    if view.seen < 3 * apart:
        return math.nan
    return (newest + earlier(view, apart) + earlier(view, 2 * apart) + earlier(view, 3 * apart)) / 4


@inline
def _grain(stream: Stream, series: Any, reading: float) -> float:
    """The least difference that the readings can show."""
    is_whole = not series.has_fractions and reading == math.floor(reading)
    grain = max(1.0 if is_whole else _TINY, _ROUNDING * abs(reading))
    return grain / stream.usual_gap if series.counter.is_counter and stream.usual_gap > 0 else grain


@inline
def _least_width(kind: int, grain: float, value_width: float) -> float:
    return max(grain if _WINDOWS[kind] == 1 else grain / 2, _LEAST_WIDTHS[kind] * value_width)


@kernel
def _start_afresh(stream: Stream, feature: int) -> None:
    series = stream.series[feature]
    series.flat.seen = series.flat.length = series.flat.longest.blocks = 0
    if not math.isnan(stream.time):
        clear_seasons(series.seasons, stream.time + stream.clock_change)
    for kind in range(VIEWS):
        view = stream.views[feature * VIEWS + kind]
        view.seen = view.outside = view.known.count = view.fresh.count = 0
        view.highs.blocks = view.lows.blocks = 0
        view.settled_low = view.settled_high = 0.0
