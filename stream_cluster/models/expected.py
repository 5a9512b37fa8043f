"""Expected values in the size of the row that they are compared with."""

import numpy as np

from stream_cluster.common.arrays import Floats, Matrix
from stream_cluster.models.metrics import CORRELATION, COSINE, HAVERSINE

_NEGLIGIBLE = 0.01  # of the largest: dividing by such a value tells nothing
_MOST_PAIRED = 24  # features


def comparable(metric: int, expected: Matrix, rows: Matrix) -> Matrix:
    """Put back what the metric ignores, by medians, so that a wrong feature stands out alone."""
    if metric == HAVERSINE:
        return expected + np.round((rows - expected) / 360) * [0, 360]
    if metric == COSINE:
        return expected * _factors(expected, rows)[:, None]
    if metric != CORRELATION:
        return expected
    # The Theil-Sen line: its slope is the median over pairs of features.
    chosen = np.linspace(0, rows.shape[1] - 1, min(rows.shape[1], _MOST_PAIRED)).astype(int)
    first, second = chosen[np.array(np.triu_indices(len(chosen), 1))]
    steps = (values[:, first] - values[:, second] for values in (expected, rows))
    scaled = expected * _factors(*steps)[:, None]
    return scaled + np.median(rows - scaled, axis=1, keepdims=True)


def _factors(expected: Matrix, rows: Matrix) -> Floats:
    """The median of `rows / expected`. Where that is not positive, the ratio of their lengths."""
    with np.errstate(all="ignore"):
        sizes = np.abs(expected)
        ratios = rows / expected
        # Between the two middle ratios, the larger feature decides.
        votes = (sizes > _NEGLIGIBLE * sizes.max(axis=1, keepdims=True)) * (1 + sizes / 1e6)
        order = ratios.argsort(axis=1)
        counted = np.take_along_axis(votes, order, axis=1).cumsum(axis=1)
        middle = (counted >= counted[:, -1:] / 2).argmax(axis=1)
        each = np.arange(len(rows))
        medians = ratios[each, order[each, middle]]
        lengths: Floats = np.linalg.norm(rows, axis=1) / np.linalg.norm(expected, axis=1)
        return np.where((medians > 0) & np.isfinite(medians), medians, np.nan_to_num(lengths))
