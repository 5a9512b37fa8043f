"""The threshold above which a score is flagged, set so that `alert_rate` of the events are.

It is `level * ratio`. The level is the recent typical score, and follows a lasting change within
a few blocks. The ratio comes from the highest score-to-level ratios over a history long enough
to hold about twenty alerts, so it assumes nothing about the scores' scale or distribution.
"""

import math

import numpy as np

from stream_cluster.arrays import Floats, Ints
from stream_cluster.compiled import Struct, inline, kernel

BLOCK = 250  # events between updates of the threshold
WARM_UP = 2 * BLOCK  # one block for the model to settle, one to measure its scores

_LEVEL_BLOCKS = 15
_ALERTS_IN_HISTORY = 20
_PEAKS = 48
_ANCHOR_RANK = 4  # the peaks above this rank are too few to trust, and may be wild
_LASTING_STORM = 12  # blocks


class Threshold(Struct):
    alert_rate: float
    value: float
    events: int
    flagged: int
    block: Floats  # the scores of the unfinished block
    block_flagged: int
    blocks: int
    block_means: Floats  # a ring
    level: float
    peaks: Floats  # the highest ratios of the history, falling
    peak_ticks: Ints  # the value of `ticks` when each was seen
    ticks: int  # scores in the history since it was last cleared
    stormy_blocks: int


def new_threshold(alert_rate: float) -> Threshold:
    return Threshold(
        alert_rate=alert_rate,
        value=math.inf,
        block=np.zeros(BLOCK),
        block_means=np.zeros(_LEVEL_BLOCKS),
        peaks=np.zeros(_PEAKS),
        peak_ticks=np.zeros(_PEAKS, np.int64),
    )


@inline
def observe(threshold: Threshold, score: float, flagged: bool) -> None:
    threshold.block[threshold.events % BLOCK] = score
    threshold.events += 1
    threshold.flagged += flagged
    threshold.block_flagged += flagged
    if threshold.events % BLOCK == 0 and threshold.events >= WARM_UP:
        _close_block(threshold)


@kernel
def _close_block(threshold: Threshold) -> None:
    # A block with far more alerts than were due is a burst. Learning from it would hide its rest
    # and the next one, so it is left out, unless it goes on so long that it is the new normal.
    due = threshold.alert_rate * BLOCK
    stormy = threshold.block_flagged > due + 4 * math.sqrt(due) + 2
    threshold.stormy_blocks = threshold.stormy_blocks + 1 if stormy else 0
    threshold.block_flagged = 0
    if threshold.stormy_blocks > _LASTING_STORM:
        threshold.stormy_blocks = threshold.ticks = 0
        for rank in range(_PEAKS):
            threshold.peaks[rank] = 0.0
    _update_level(threshold)
    if threshold.stormy_blocks == 0:
        _collect_peaks(threshold)
    threshold.value = threshold.level * _alert_ratio(threshold)
    if threshold.alert_rate == 0:
        threshold.value = math.inf


@kernel
def _update_level(threshold: Threshold) -> None:
    """The level is the median of the recent blocks' mean scores."""
    # Each score counts for at most the block's fourth highest, so wild ones count for little.
    first = second = third = fourth = total = 0.0
    for score in threshold.block:
        if score > fourth:
            total += fourth
            fourth = min(score, third)
            third = max(third, min(score, second))
            second = max(second, min(score, first))
            first = max(first, score)
        else:
            total += score
    threshold.block_means[threshold.blocks % _LEVEL_BLOCKS] = (total + 4 * fourth) / BLOCK
    threshold.blocks += 1
    means = threshold.block_means[: threshold.blocks]
    threshold.level = math.inf
    for mean in means:
        not_above = 0
        for other in means:
            not_above += other <= mean
        if 2 * not_above >= len(means):
            threshold.level = min(threshold.level, mean)


@kernel
def _collect_peaks(threshold: Threshold) -> None:
    peaks, peak_ticks = threshold.peaks, threshold.peak_ticks
    oldest = threshold.ticks - _ALERTS_IN_HISTORY / threshold.alert_rate
    kept = 0
    for rank in range(_PEAKS):
        peak, peaks[rank] = peaks[rank], 0.0
        if peak_ticks[rank] >= oldest:
            peaks[kept], peak_ticks[kept] = peak, peak_ticks[rank]
            kept += 1
    # At high rates a sample is enough, and keeps the history several blocks long.
    stride = 1 + int(threshold.alert_rate * BLOCK / 3)
    per_level = 1 / threshold.level if threshold.level > 0 else 0.0
    for row in range(0, BLOCK, stride):
        threshold.ticks += 1
        ratio = threshold.block[row] * per_level
        rank = _PEAKS - 1
        if ratio > peaks[rank]:
            while rank > 0 and ratio > peaks[rank - 1]:
                peaks[rank], peak_ticks[rank] = peaks[rank - 1], peak_ticks[rank - 1]
                rank -= 1
            peaks[rank], peak_ticks[rank] = ratio, threshold.ticks


@kernel
def _alert_ratio(threshold: Threshold) -> float:
    """The ratio that a share `alert_rate` of the history exceeds."""
    peaks = threshold.peaks
    rank = min(threshold.alert_rate * (threshold.ticks + 1), _ALERTS_IN_HISTORY)
    if rank >= _ANCHOR_RANK:
        above = int(rank)
        return float(peaks[above - 1] + (rank - above) * (peaks[above] - peaks[above - 1]))
    # The history is too short to show the alert rate, so extend its tail as an exponential one.
    anchor, lower_rank = peaks[_ANCHOR_RANK - 1], 6 * _ANCHOR_RANK
    slope = (anchor - peaks[lower_rank - 1]) / math.log(lower_rank / _ANCHOR_RANK)
    return float(anchor + slope * math.log(_ANCHOR_RANK / rank))
