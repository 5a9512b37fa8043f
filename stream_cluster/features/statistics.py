"""What automatic scaling measures of each column. Every key does it, so it is compiled.

The columns come sorted, each as a row, with their gaps at the end.
"""

import math
from typing import NamedTuple

import numpy as np

from stream_cluster.common.arrays import Flags, Floats, Ints, Matrix
from stream_cluster.compiled import entry, kernel

_WILD_SHARE = 0.005  # at each end, which does not count towards a spread
_HEAVY_TAIL = 7.0  # the 99th percentile over the median. An exponential has 6.6
_THINNING = 2.0  # the 99th percentile over the 90th, as in an exponential
_MOST_GROUPS = 16
_EVENTS_IN_GROUP = 20  # on average, so that chance makes none
_VALUES_IN_GROUP = 4  # different ones, so that those of a count or a code are no groups
_CLEAR_GROUPS = 0.75  # their packed spread over the whole's, for two that are 5 deviations apart


class Spreads(NamedTuple):
    """Of each column, with its wildest values pulled in, so that no one row decides."""

    means: Floats
    whole: Floats  # the deviation
    within: Floats  # the same in the widest of its groups, if it has clear ones
    packed: Floats  # about what the deviation would be if those groups touched


def spreads_of(columns: Matrix) -> Spreads:
    spreads = Spreads(*np.zeros((len(Spreads._fields), len(columns))))
    sums, cuts = np.zeros(columns.shape[1] + 1), np.empty(_MOST_GROUPS + 1, np.int64)
    _find_spreads(columns.copy(), sums, cuts, spreads)
    return spreads


@entry
def find_medians(columns: Matrix, medians: Floats) -> None:
    for index in range(len(columns)):
        medians[index] = _quantile(columns[index], 0.5)


@entry
def find_log_units(
    columns: Matrix, sizes: Matrix, named: Flags, optional: Flags, units: Floats
) -> None:
    """The unit of each logarithm: a size that only a tenth of the values stay under.

    `sizes` are the absolute values, with zeros as gaps. A column that is `optional` gets a unit
    only if its tail is heavy.
    """
    for index in range(len(sizes)):
        small = _quantile(sizes[index], 0.1)
        if named[index]:  # Whole numbers get log(1 + x). Small fractions need a smaller unit.
            units[index] = small if 0 < small < 1 else 1.0
        elif optional[index] and _has_heavy_tail(columns[index], sizes[index]):
            units[index] = small


@kernel
def _has_heavy_tail(values: Floats, sizes: Floats) -> bool:
    """Whether the sizes reach far above their median, as incomes and latencies do."""
    count = _count(sizes)
    top = min(round(0.99 * (count - 1)), count - 2)
    if top <= count // 2 or sizes[top] <= _HEAVY_TAIL * sizes[count // 2]:
        return False
    # Coordinates around zero have small sizes by chance, so they must also thin out at the top.
    has_both_signs = _quantile(values, 0.01) < 0 < _quantile(values, 0.99)
    return not has_both_signs or bool(sizes[top] > _THINNING * _quantile(sizes, 0.9))


@entry
def _find_spreads(columns: Matrix, sums: Floats, cuts: Ints, spreads: Spreads) -> None:
    for index in range(len(columns)):
        values = columns[index, : _count(columns[index])]
        wild = max(_WILD_SHARE, 1 / max(len(values), 2))
        low, high = _quantile(values, wild), _quantile(values, 1 - wild)
        whole_range = _quantile(values, 1.0) - _quantile(values, 0.0)
        is_switch = True
        for row in range(len(values)):
            is_switch &= not low < values[row] < high
            values[row] = min(max(values[row], low), high)
        whole = _deviation(values)
        if is_switch:  # A yes or no counts as a category does, or a rare yes would outweigh all.
            whole = high - low if high > low else whole_range
        groups, within = _clear_groups(values, whole, sums, cuts)
        spreads.means[index], spreads.whole[index] = _mean(values), whole
        spreads.within[index], spreads.packed[index] = within, groups * within


@kernel
def _clear_groups(values: Floats, deviation: float, sums: Floats, cuts: Ints) -> tuple[int, float]:
    """How many groups the values fall into, and the deviation of the widest.

    Cutting an even spread into k parts divides its deviation by k, and a bell gains less. Only
    groups with gaps between them gain much more. Compare Raymaekers and Zamar's pooled scaling.
    """
    distinct = 1
    for row in range(len(values)):
        distinct += row > 0 and values[row] > values[row - 1]
        sums[row + 1] = sums[row] + (values[row] - values[0])
    best_groups, best, narrowest = 1, deviation, _CLEAR_GROUPS * deviation
    cuts[0], cuts[1] = 0, len(values)
    most = min(_MOST_GROUPS, len(values) // _EVENTS_IN_GROUP, distinct // _VALUES_IN_GROUP)
    for groups in range(2, most + 1):
        _add_cut(sums, cuts[: groups + 1])
        widest = 0.0
        for group in range(groups):
            if groups * widest < narrowest:  # If not, these groups have lost already.
                widest = max(widest, _deviation(values[cuts[group] : cuts[group + 1]]))
        if groups * widest < narrowest:
            best_groups, best, narrowest = groups, widest, groups * widest
    return best_groups, best


@kernel
def _add_cut(sums: Floats, cuts: Ints) -> None:
    """Split the group that gains most, and settle the cuts. The last place in `cuts` is free."""
    best, best_cut, best_gain = 0, 0, -1.0
    for group in range(len(cuts) - 2):
        cut, gain = _best_cut(sums, cuts[group], cuts[group + 1])
        if gain > best_gain:
            best, best_cut, best_gain = group, cut, gain
    for place in range(len(cuts) - 1, best + 1, -1):
        cuts[place] = cuts[place - 1]
    cuts[best + 1] = best_cut
    for place in range(1, len(cuts) - 1):
        cuts[place] = _best_cut(sums, cuts[place - 1], cuts[place + 1])[0]


@kernel
def _best_cut(sums: Floats, start: int, stop: int) -> tuple[int, float]:
    """Where to cut a stretch in two, and the squared error that this saves, from running sums."""
    mean, best, best_gain = (sums[stop] - sums[start]) / max(stop - start, 1), start, 0.0
    for cut in range(start + 1, stop):
        left = sums[cut] - sums[start] - (cut - start) * mean
        gain = left * left * (stop - start) / ((cut - start) * (stop - cut))
        if gain > best_gain:
            best, best_gain = cut, gain
    return best, best_gain


@kernel
def _mean(values: Floats) -> float:
    total = 0.0
    for value in values:
        total += value
    return total / max(len(values), 1)


@kernel
def _deviation(values: Floats) -> float:
    mean, squares = _mean(values), 0.0
    for value in values:
        squares += (value - mean) ** 2
    return math.sqrt(squares / max(len(values), 1))


@kernel
def _quantile(values: Floats, share: float) -> float:
    count = _count(values)
    return float(values[round(share * (count - 1))]) if count else 0.0


@kernel
def _count(values: Floats) -> int:
    count = len(values)
    while count and math.isnan(values[count - 1]):
        count -= 1
    return count
