"""The numbers that a writer puts for "no reading", such as -999."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from stream_cluster.common.arrays import Floats

_USUAL = {-1, -32767, -32768, -(2**31), *(1 - 10**digits for digits in range(1, 10))}
_LARGE = -99
_LEAST_SHARE = 0.01
FEWEST_VALUES = 11  # distinct ones, below which the lowest may be one more code


def find_markers(fields: Mapping[str, Floats], fewest_sharing: int) -> dict[str, float]:
    """The marker of each field that seems to have one.

    An unusual number may be a real reading, unless it is the lowest of `fewest_sharing` fields.
    A large marker is the writer's own, and also holds for the fields that have yet to show it.
    """
    known = {name: values[~np.isnan(values)] for name, values in fields.items()}
    lowest = Counter(values.min() for values in known.values() if len(values))
    markers = {
        name: marker
        for name, values in known.items()
        if (marker := _recurring_far_below(values))
        and (marker in _USUAL or lowest[marker] >= fewest_sharing)
    }
    if large := next((marker for marker in markers.values() if marker <= _LARGE), None):
        return {name: large for name in known if _is_far_below(large, known[name])} | markers
    return markers


def _recurring_far_below(values: Floats) -> float | None:
    """The lowest value, if it is a negative whole number that recurs far below all the others."""
    lowest = float(values.min(initial=0))
    recurs = np.count_nonzero(values == lowest) >= max(_LEAST_SHARE * len(values), 5)
    if lowest < 0 and lowest.is_integer() and recurs and _is_far_below(lowest, values):
        return lowest if len(np.unique(values)) >= FEWEST_VALUES else None
    return None


def _is_far_below(marker: float, values: Floats) -> bool:
    readings = values[values != marker]
    lowest, highest = (readings.min(), readings.max()) if len(readings) else (0, 0)
    # Readings may span far more than the gap, if none of them is negative and the marker is large.
    return bool(lowest - marker > highest - lowest or (lowest >= 0 and marker <= _LARGE))
