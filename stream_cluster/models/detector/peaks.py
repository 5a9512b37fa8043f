"""The highest value of each recent block of events, kept in order so that quantiles are free.

An outage spoils only the few blocks that it falls in. So a quantile of the peaks says how high a
signal usually gets, whatever its distribution, and takes no notice of what is rare.
"""

from typing import Any

import numpy as np

from stream_cluster.compiled import inline, kernel
from stream_cluster.models.detector.settings import BLOCKS

PEAKS = np.dtype(
    [("blocks", "i8"), ("falling", "f8", BLOCKS), ("block_of", "u1", BLOCKS)], align=True
)
Peaks = Any


@kernel
def add_peak(peaks: Peaks, peak: float) -> None:
    """The new block takes the place of the oldest, and then slides to its rank."""
    held, block = min(peaks.blocks + 1, BLOCKS), peaks.blocks % BLOCKS
    rank = held - 1
    if peaks.blocks >= BLOCKS:
        while rank > 0 and peaks.block_of[rank] != block:
            rank -= 1
    while rank > 0 and peaks.falling[rank - 1] < peak:
        _move(peaks, rank - 1, rank)
        rank -= 1
    while rank < held - 1 and peaks.falling[rank + 1] > peak:
        _move(peaks, rank + 1, rank)
        rank += 1
    peaks.falling[rank], peaks.block_of[rank] = peak, block
    peaks.blocks += 1


@inline
def _move(peaks: Peaks, source: int, target: int) -> None:
    peaks.falling[target], peaks.block_of[target] = peaks.falling[source], peaks.block_of[source]


@inline
def exceeded_in(peaks: Peaks, share: float) -> float:
    """The height that is exceeded in `share` of the blocks."""
    return float(peaks.falling[int(share * min(peaks.blocks, BLOCKS))])
