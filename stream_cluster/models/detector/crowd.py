"""Many numbers together, so that false flags do not grow with their number.

- Several that are each a little off are a *crowd*. Each one's part is its excess over its rare
  peaks. The parts are summed, all but the greatest, and the sum is held against its own peaks.
- One that is strange alone must go further where there are many, and further still where the
  crowd is often restless. One number's faults, however many, cannot make it so.
"""

import math

from stream_cluster.compiled import inline
from stream_cluster.compiled.bits import remainder
from stream_cluster.models.detector.peaks import add_peak, exceeded_in
from stream_cluster.models.detector.settings import (
    CAUTION_OF_COUNT,
    CAUTION_OF_CROWD,
    CROWD_BLOCK,
    CROWD_FLOOR,
    CROWD_OF_EDGE,
    CROWD_OF_TYPICAL,
    EDGE,
    FEWEST_BLOCKS,
    TYPICAL,
)
from stream_cluster.models.detector.state import Stream


@inline
def judge_crowd(stream: Stream) -> float:
    """The ratio of the event's surprise to its limit."""
    total = greatest = unexcused = greatest_unexcused = 0.0
    for evidence in stream.evidence:
        total, greatest = total + evidence.part, max(greatest, evidence.part)
        if not evidence.is_excused:
            unexcused += evidence.part
            greatest_unexcused = max(greatest_unexcused, evidence.part)
    # Jobs count in what is learnt, so that learning one does not lower the limit for the rest.
    stream.surprise, peaks = total - greatest, stream.crowd[0].peaks
    if peaks.blocks < FEWEST_BLOCKS:
        return 0.0
    # Numbers that move together have high peaks now and then, and long tails have them always.
    edge, typical = exceeded_in(peaks, EDGE), exceeded_in(peaks, TYPICAL)
    limit = CROWD_FLOOR + max(CROWD_OF_EDGE * edge, CROWD_OF_TYPICAL * typical)
    return (unexcused - greatest_unexcused) / limit


@inline
def learn_crowd(stream: Stream) -> None:
    crowd = stream.crowd[0]
    crowd.block_peak = max(crowd.block_peak, stream.surprise)
    if remainder(stream.counts.events + 1, CROWD_BLOCK) == 0:
        add_peak(crowd.peaks, crowd.block_peak)
        crowd.block_peak = 0.0


@inline
def caution(stream: Stream) -> float:
    """What the score of one number is divided by."""
    peaks, least = stream.crowd[0].peaks, 1 + CAUTION_OF_COUNT * math.log(len(stream.series))
    if peaks.blocks < FEWEST_BLOCKS:
        return least
    return least + CAUTION_OF_CROWD * exceeded_in(peaks, EDGE) ** 2
