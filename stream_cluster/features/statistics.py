"""What automatic scaling measures of each column. Every key does it, so it is compiled.

The columns come sorted, each as a row, with their gaps at the end.
"""

import math

from stream_cluster.common.arrays import Flags, Floats, Matrix
from stream_cluster.compiled import entry, kernel

_WILD_SHARE = 0.005  # at each end, which does not count towards a spread
_HEAVY_TAIL = 7.0  # the 99th percentile over the median. An exponential has 6.6
_ORDERS_OF_MAGNITUDE = 100.0
_RELATIVE_WIDTH = 0.2


@entry
def find_medians(columns: Matrix, medians: Floats) -> None:
    for index in range(len(columns)):
        medians[index] = _quantile(columns[index], 0.5)


@entry
def find_log_units(sizes: Matrix, named: Flags, optional: Flags, units: Floats) -> None:
    """The unit of each logarithm: a size that only a tenth of the values stay under.

    `sizes` are the absolute values, with zeros as gaps. A column that is `optional` gets a
    logarithm only if its tail is heavy.
    """
    for index in range(len(sizes)):
        small = _quantile(sizes[index], 0.1)
        if named[index]:  # Whole numbers get log(1 + x). Small fractions need a smaller unit.
            units[index] = small if 0 < small < 1 else 1.0
        elif optional[index] and _has_heavy_tail(sizes[index]):
            units[index] = small


@entry
def find_usual_spreads(columns: Matrix, means: Floats, spreads: Floats) -> None:
    """Means and deviations with the wildest values pulled in, so that no one row decides."""
    for index in range(len(columns)):
        values = columns[index, : _count(columns[index])]
        wild = max(_WILD_SHARE, 1 / max(len(values), 2))
        low, high = _quantile(values, wild), _quantile(values, 1 - wild)
        mean = squares = 0.0
        is_switch = True
        for value in values:
            mean += min(max(value, low), high) / len(values)
            is_switch &= not low < value < high
        for value in values:
            squares += (min(max(value, low), high) - mean) ** 2 / len(values)
        means[index], spreads[index] = mean, math.sqrt(squares)
        if is_switch:  # A yes or no counts as a category does, or a rare yes would outweigh all.
            whole_range = _quantile(values, 1.0) - _quantile(values, 0.0)
            spreads[index] = high - low if high > low else whole_range


@kernel
def _has_heavy_tail(sizes: Floats) -> bool:
    """Whether they trail off far above their median, as incomes and latencies do."""
    count = _count(sizes)
    middle, top = count // 2, min(round(0.99 * (count - 1)), count - 2)
    if top <= middle or sizes[top] <= _HEAVY_TAIL * sizes[middle]:
        return False
    leap = middle + 1
    for index in range(middle + 1, top + 1):
        if sizes[index] / sizes[index - 1] > sizes[leap] / sizes[leap - 1]:
            leap = index
    # A far cluster leaves a gap where a tail would have none...
    if (sizes[leap] / sizes[leap - 1]) ** 3 < sizes[top] / sizes[middle]:
        return True
    # ...and so do groups of sizes, such as of files, but each of those is as wide as it is far.
    is_wide = sizes[top] > (1 + _RELATIVE_WIDTH) * sizes[leap]
    return bool(is_wide and sizes[top] > _ORDERS_OF_MAGNITUDE * sizes[middle])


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
