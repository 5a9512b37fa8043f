"""Putting gaps nearly in order, in linear time."""

import math

from stream_cluster.common.arrays import Floats, Indices
from stream_cluster.compiled import Struct, kernel
from stream_cluster.compiled.bits import bits_of


class Ranking(Struct):
    order: Indices
    # Room to work in, for one gap more than there are:
    steps: Indices
    tallies: Indices


@kernel
def sort_roughly(ranking: Ranking, gaps: Floats) -> None:
    """Write the places of `gaps` into `ranking.order`, least first. None may be negative.

    It is a counting sort on a logarithmic scale with a step for each gap, and one for zero. Gaps
    within a few percent of each other may stay in the order of their places.
    """
    order, steps, tallies = ranking.order, ranking.steps, ranking.tallies
    low, high = bits_of(math.inf), 0
    for gap in gaps:
        low, high = min(low, bits_of(gap) if gap else low), max(high, bits_of(gap))
    scale = (len(gaps) - 1) / max(high - low, 1)
    for step in range(len(gaps) + 1):
        tallies[step] = 0
    for place in range(len(gaps)):
        steps[place] = int((bits_of(gaps[place]) - low) * scale) + 1 if gaps[place] else 0
        tallies[steps[place]] += 1
    start = 0
    for step in range(len(gaps) + 1):
        tallies[step], start = start, start + tallies[step]
    for place in range(len(gaps)):
        step = steps[place]
        order[tallies[step]], tallies[step] = place, tallies[step] + 1
