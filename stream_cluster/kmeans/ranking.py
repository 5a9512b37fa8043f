"""Putting gaps nearly in order, in linear time."""

import math

from stream_cluster.arrays import Floats, Indices
from stream_cluster.compiled import inline, kernel
from stream_cluster.compiled.lanes import bits_of


@kernel
def sort_roughly(gaps: Floats, order: Indices, tallies: Indices) -> None:
    """Write the places of `gaps`, least first. `tallies` is room to work in, and one longer.

    It is a counting sort on a logarithmic scale with a step for each gap, so gaps within a few
    percent of each other may stay in the order of their places.
    """
    low, high, steps = bits_of(math.inf), 0, len(gaps)
    for place in range(steps):
        bits = bits_of(gaps[place])
        low, high = min(low, bits) if bits > 0 else low, max(high, bits)
        tallies[place] = 0
    tallies[steps] = 0
    scale = (steps - 1) / max(high - low, 1)
    for gap in gaps:
        tallies[_step(gap, low, scale)] += 1
    start = 0
    for step in range(steps + 1):
        tallies[step], start = start, start + tallies[step]
    for place in range(steps):
        step = _step(gaps[place], low, scale)
        order[tallies[step]] = place
        tallies[step] += 1


@inline
def _step(gap: float, low: int, scale: float) -> int:
    """Zero has a step of its own."""
    return int(max(bits_of(gap) - low, 0) * scale) + (gap > 0)
