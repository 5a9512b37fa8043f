"""The threshold above which a score is flagged, set so that `alert_rate` of the events are.

It is read off the highest scores of a history long enough to hold about twenty alerts, so it
assumes nothing about their scale or distribution. Bursts are kept out of that history, and a
lasting change restarts it. Scores that creep up, as on a trend, take the threshold with them.
"""

import math

import numpy as np

from stream_cluster.common.arrays import Floats, Ints
from stream_cluster.compiled import Struct, entry, inline, kernel
from stream_cluster.compiled.bits import remainder

BLOCK = 250  # events between updates of the threshold
WARM_UP = 2 * BLOCK  # one block for the model to settle, one to measure its scores

_ALERTS_IN_HISTORY = 20
_PEAKS = 48  # the highest scores, which are all that is kept of the history
_TRUSTED_RANK = 4  # the peaks above this rank may be wild
_LASTING = 12  # blocks: a longer burst is a lasting change
_PARTS = 5  # of a block
_TREND_EVENTS = 16  # whose mean score shows a trend
_FEWEST_SCORES = 12  # for a provisional threshold


class Threshold(Struct):
    alert_rate: float
    value: float
    events: int
    flagged: int
    block: Floats  # a ring of the latest scores, with those that were flagged negated
    block_flagged: int
    burst_blocks: int
    blocks: int  # since the history was restarted; 0 while the value is provisional
    block_means: Floats  # a ring
    level: float  # the mean score that the history goes with
    restarts: int
    peaks: Floats  # the highest scores of the history, falling
    peak_numbers: Ints  # the value of `sampled` when each was seen
    sampled: int  # scores put to the history so far
    history_start: int


def new_threshold(alert_rate: float) -> Threshold:
    return Threshold(
        alert_rate=alert_rate,
        value=math.inf,
        block=np.zeros(BLOCK),
        block_means=np.zeros(_LASTING),
        peaks=np.zeros(_PEAKS),
        peak_numbers=np.zeros(_PEAKS, np.int64),
    )


def is_calibrated(threshold: Threshold) -> bool:
    return threshold.events >= WARM_UP and (threshold.value < math.inf or not threshold.alert_rate)


def latest_scores(threshold: Threshold) -> Floats:
    """The later half of the scores so far, up to a block. A new model scores badly."""
    count = min(max(threshold.events // 2, _FEWEST_SCORES), threshold.events, BLOCK)
    return np.abs(threshold.block[np.arange(threshold.events - count, threshold.events) % BLOCK])


def set_provisional(threshold: Threshold, scores: Floats) -> None:
    """Set the value from a few scores. The next whole block starts a history, and replaces it."""
    threshold.value, threshold.blocks = math.inf, 0
    if len(scores) >= _FEWEST_SCORES and threshold.alert_rate:
        rank = threshold.alert_rate * (len(scores) + 1)
        trusted_rank = min(len(scores) // 6, _TRUSTED_RANK)
        threshold.value = _score_at_rank(-np.sort(-scores), rank, trusted_rank)
        threshold.level = np.minimum(scores, threshold.value).mean()


@inline
def observe(threshold: Threshold, score: float, flagged: bool) -> bool:
    """Count an event. True if it ends a block that shows a lasting change."""
    place = remainder(threshold.events, BLOCK)
    threshold.block[place] = -score if flagged else score
    threshold.events += 1
    threshold.flagged += flagged
    threshold.block_flagged += flagged
    return place == BLOCK - 1 and threshold.events >= WARM_UP and _close_block(threshold)


@kernel
def trend_allowance(threshold: Threshold) -> float:
    """How far the latest unflagged scores have risen above their usual level, if clearly.

    A jump is flagged from its first event, so it earns no allowance.
    """
    if threshold.events < WARM_UP:
        return 0.0
    total, count = 0.0, 0
    for back in range(1, BLOCK + 1):
        score = threshold.block[(threshold.events - back) % BLOCK]
        if score >= 0:
            total, count = total + score, count + 1
        if count == _TREND_EVENTS:
            rise = total / count - threshold.level
            return rise if rise > 0.25 * abs(threshold.value - threshold.level) else 0.0
    return 0.0


@kernel
def _close_block(threshold: Threshold) -> bool:
    due = threshold.alert_rate * BLOCK
    is_burst = threshold.block_flagged > due + 4 * math.sqrt(due) + 2
    is_long_burst = threshold.burst_blocks > 0 or threshold.block_flagged >= 0.9 * BLOCK
    threshold.burst_blocks = threshold.burst_blocks + 1 if is_burst else 0
    threshold.block_flagged = 0
    if threshold.alert_rate == 0:
        threshold.value = math.inf
        return False
    has_changed = threshold.burst_blocks > _LASTING or (
        is_long_burst and _is_high_throughout(threshold)
    )
    # At high rates a sample is enough, and keeps the history several blocks long.
    stride = 1 + int(due / 3)
    if has_changed or threshold.value == math.inf or not threshold.blocks:
        threshold.value, threshold.burst_blocks, threshold.blocks = math.inf, 0, 0
        _restart_history(threshold, _note_block_mean(threshold), threshold.sampled)
    else:
        mean = _note_block_mean(threshold)
        if not threshold.burst_blocks and _level_has_moved(threshold):
            _restart_history(threshold, mean, threshold.sampled - _LASTING // 2 * BLOCK // stride)

    # The oldest quarter goes too, since a model that has just met a stream scores it badly.
    span = min(
        0.75 * (threshold.sampled - threshold.history_start),
        _ALERTS_IN_HISTORY / threshold.alert_rate,
    )
    _forget_peaks(threshold, threshold.sampled - span)
    # Learning from a burst would hide its rest and the next one, so only near misses count there.
    ceiling = threshold.value + 0.1 * abs(threshold.value - threshold.level)
    added = _collect_peaks(threshold, stride, ceiling if threshold.burst_blocks else math.inf)
    rank = threshold.alert_rate * (span + added + 1)
    threshold.value = _score_at_rank(threshold.peaks, rank, _TRUSTED_RANK)
    return has_changed


@kernel
def _is_high_throughout(threshold: Threshold) -> bool:
    """Whether each part of the block has too many scores above the value, flagged or not."""
    length = BLOCK // _PARTS
    for start in range(0, BLOCK, length):
        high = 0
        for score in threshold.block[start : start + length]:
            high += abs(score) > threshold.value
        if high <= most_by_chance(threshold.alert_rate * length):
            return False
    return True


@inline
def most_by_chance(due: float) -> float:
    """A count that is seldom passed when `due` are expected."""
    return due + 2 * math.sqrt(due) + 1


@kernel
def _note_block_mean(threshold: Threshold) -> float:
    """Put the block's mean score in the ring, and return the mean of the ring."""
    total = 0.0
    for score in threshold.block:
        total += min(abs(score), threshold.value)
    threshold.block_means[threshold.blocks % _LASTING] = total / BLOCK
    threshold.blocks += 1
    total = 0.0
    for mean in threshold.block_means[: threshold.blocks]:
        total += mean
    return total / min(threshold.blocks, _LASTING)


@kernel
def _level_has_moved(threshold: Threshold) -> bool:
    """Whether the level lies clearly outside the range of all the recent blocks."""
    low, high = math.inf, -math.inf
    for mean in threshold.block_means:
        low, high = min(low, mean), max(high, mean)
    margin = 0.25 * (high - low) + 1e-9 * high
    return threshold.blocks > _LASTING and not low - margin <= threshold.level <= high + margin


@kernel
def _restart_history(threshold: Threshold, level: float, history_start: int) -> None:
    threshold.level, threshold.history_start = level, history_start
    threshold.restarts += 1


@kernel
def _forget_peaks(threshold: Threshold, up_to_number: float) -> None:
    peaks, peak_numbers, kept = threshold.peaks, threshold.peak_numbers, 0
    for rank in range(_PEAKS):
        peak, peaks[rank] = peaks[rank], 0.0
        if peak_numbers[rank] > up_to_number:
            peaks[kept], peak_numbers[kept] = peak, peak_numbers[rank]
            kept += 1


@kernel
def _collect_peaks(threshold: Threshold, stride: int, ceiling: float) -> int:
    peaks, peak_numbers, sampled = threshold.peaks, threshold.peak_numbers, threshold.sampled
    for row in range(0, BLOCK, stride):
        score, rank = abs(threshold.block[row]), _PEAKS - 1
        if score > ceiling:
            continue
        sampled += 1
        if score >= peaks[rank]:
            while rank > 0 and score > peaks[rank - 1]:
                peaks[rank], peak_numbers[rank] = peaks[rank - 1], peak_numbers[rank - 1]
                rank -= 1
            peaks[rank], peak_numbers[rank] = score, sampled
    added, threshold.sampled = sampled - threshold.sampled, sampled
    return added


@entry
def _score_at_rank(peaks: Floats, rank: float, trusted_rank: int) -> float:
    """Interpolates between peaks. Above the highest, it extends their tail as an exponential."""
    trusted = peaks[trusted_rank - 1]
    # In an exponential tail, the score falls by `slope` for each factor of e in its rank.
    slope = (trusted - peaks[6 * trusted_rank - 1]) / math.log(6)
    plausible = trusted + 4 * slope
    if rank < 1:
        return float(min(peaks[0], plausible) - slope * math.log(rank))
    above = min(int(rank), len(peaks) - 1)
    high, low = min(peaks[above - 1], plausible), min(peaks[above], plausible)
    return float(high + (rank % 1) * (low - high))
