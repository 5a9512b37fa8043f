"""The threshold above which a score is flagged, set so that `alert_rate` of the events are.

It is read off the highest scores of a history long enough to hold about twenty alerts, so it
assumes nothing about their scale or distribution. Bursts are kept out of that history, and a
lasting change starts it afresh.
"""

import math

import numpy as np

from stream_cluster.common.arrays import Floats, Ints
from stream_cluster.compiled import Struct, inline, kernel
from stream_cluster.compiled.bits import remainder

BLOCK = 250  # events between updates of the threshold
WARM_UP = 2 * BLOCK  # one block for the model to settle, one to measure its scores

_ALERTS_IN_HISTORY = 20
_PEAKS = 48
_TRUSTED_RANK = 4  # the peaks above this rank may be wild
_LASTING = 12  # blocks


class Threshold(Struct):
    alert_rate: float
    value: float
    events: int
    flagged: int
    block: Floats  # the scores of the unfinished block
    block_flagged: int
    burst_blocks: int
    blocks: int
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


@inline
def observe(threshold: Threshold, score: float, flagged: bool) -> None:
    place = remainder(threshold.events, BLOCK)
    threshold.block[place] = score
    threshold.events += 1
    threshold.flagged += flagged
    threshold.block_flagged += flagged
    if place == BLOCK - 1 and threshold.events >= WARM_UP:
        _close_block(threshold)


@kernel
def _close_block(threshold: Threshold) -> None:
    due = threshold.alert_rate * BLOCK
    is_burst = threshold.block_flagged > due + 4 * math.sqrt(due) + 2
    threshold.burst_blocks = threshold.burst_blocks + 1 if is_burst else 0
    threshold.block_flagged = 0
    if threshold.alert_rate == 0:
        threshold.value = math.inf
        return
    # At high rates a sample is enough, and keeps the history several blocks long.
    stride = 1 + int(due / 3)
    if threshold.burst_blocks > _LASTING or threshold.value == math.inf:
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
    threshold.value = _score_at_rank(threshold.peaks, threshold.alert_rate * (span + added + 1))


@kernel
def _note_block_mean(threshold: Threshold) -> float:
    """Put the block's mean score in the ring, and return the mean of the ring."""
    total = 0.0
    for score in threshold.block:
        total += min(score, threshold.value)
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
        score, rank = threshold.block[row], _PEAKS - 1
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


@kernel
def _score_at_rank(peaks: Floats, rank: float) -> float:
    """Interpolates between peaks. Above the highest, it extends their tail as an exponential."""
    trusted = peaks[_TRUSTED_RANK - 1]
    slope = (trusted - peaks[6 * _TRUSTED_RANK - 1]) / math.log(6)
    plausible = trusted + 8 * slope
    if rank < 1:
        return float(min(peaks[0], plausible) - slope * math.log(rank))
    above = min(int(rank), _PEAKS - 1)
    high, low = min(peaks[above - 1], plausible), min(peaks[above], plausible)
    return float(high + (rank % 1) * (low - high))
