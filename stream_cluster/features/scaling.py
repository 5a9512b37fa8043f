"""From readings in the user's units to the vectors that a model learns, and back."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from stream_cluster.common.arrays import Flags, Floats, Matrix
from stream_cluster.models.metrics import LARGEST_VALUE
from stream_cluster.pipeline.columns import Layout

FEWEST_EVENTS = 8  # to tell unlike spreads from chance

_LIKE_SPREADS = 4.0  # the widest may be this many times the narrowest
_WILD_SHARE = 0.005  # at each end, which does not count towards a spread
_HEAVY_TAIL = 7.0  # the 99th percentile over the median. An exponential has 6.6
_ORDERS_OF_MAGNITUDE = 100.0
_RELATIVE_WIDTH = 0.1


@dataclass(frozen=True, eq=False)
class Scaling:
    """A gap is filled, then a logarithm may be taken, then each column is shifted and divided."""

    typical: Floats  # what stands in for a gap
    log_units: Floats  # 0 for no logarithm; else the size below which that turns linear
    offsets: Floats
    spreads: Floats

    @classmethod
    def unscaled(cls, layout: Layout) -> Self:
        """Only the logarithms that were asked for."""
        zeros = np.zeros(layout.width)
        return cls(zeros, _named_logs(layout).astype(np.float64), zeros, zeros + 1)

    @cached_property
    def is_identity(self) -> bool:
        return not (self.log_units.any() or self.offsets.any() or (self.spreads != 1).any())

    def has_units_of(self, other: "Scaling") -> bool:
        pairs = zip(self.to_array()[1:], other.to_array()[1:], strict=True)
        return all(np.array_equal(ours, theirs) for ours, theirs in pairs)

    def filled(self, readings: Matrix) -> Matrix:
        return np.where(np.isnan(readings), self.typical, readings)

    def to_vectors(self, readings: Matrix) -> Matrix:
        if self.is_identity:
            return readings
        with np.errstate(over="ignore"):
            vectors = (_logged(readings, self.log_units) - self.offsets) / self.spreads
        return vectors.clip(-LARGEST_VALUE, LARGEST_VALUE, out=vectors)

    def to_readings(self, vectors: Matrix) -> Matrix:
        if self.is_identity:
            return vectors
        readings, logs = vectors * self.spreads + self.offsets, self.log_units > 0
        logged = readings[..., logs].clip(-700, 700)
        readings[..., logs] = np.sign(logged) * np.expm1(np.abs(logged)) * self.log_units[logs]
        return readings

    def to_array(self) -> Matrix:
        return np.array([self.typical, self.log_units, self.offsets, self.spreads])

    @classmethod
    def from_array(cls, rows: Any) -> Self:
        return cls(*np.array(rows, np.float64))


def fit_scaling(readings: Matrix, layout: Layout, scale: str) -> Scaling:
    """`readings` has at least one row. Text is never scaled: its rows have length one already."""
    numbers = np.array([column.kind == "number" for column in layout.columns])
    typical = np.zeros(layout.width)
    typical[numbers] = _quantiles(np.sort(readings[:, numbers], axis=0), 0.5)
    typical[~numbers] = np.nan_to_num(readings[:, ~numbers]).mean(axis=0)
    log_units, offsets, spreads = (
        np.zeros(layout.width),
        np.zeros(layout.width),
        np.ones(layout.width),
    )
    logs = _named_logs(layout)
    # Whole numbers get log(1 + x). Small fractions need a smaller unit to be spread out.
    log_units[logs] = [min(_small_size(column), 1.0) for column in readings[:, logs].T]
    unscaled = Scaling(typical, log_units.copy(), offsets.copy(), spreads.copy())
    if scale == "none" or (scale == "auto" and len(readings) < FEWEST_EVENTS):
        return unscaled
    if scale != "auto":
        values = _logged(readings, log_units)[:, numbers]
        offsets[numbers], spreads[numbers] = _classic_statistics(values, scale)
        return Scaling(typical, log_units, offsets, spreads)

    features = list(zip(layout.schema.features, layout.spans, strict=True))
    singles = [span.start for one, span in features if numbers[span.start] and not one.length]
    for column in _heavy_tailed(readings, [column for column in singles if not logs[column]]):
        log_units[column] = _small_size(readings[:, column])
    offsets[numbers], spreads[numbers] = _usual_statistics(_logged(readings, log_units)[:, numbers])
    for feature, span in features:
        if feature.length:  # An array counts as one feature, and keeps its shape.
            spreads[span] = np.sqrt((spreads[span] ** 2).sum())
    widths = [spreads[span.start] for _, span in features if spreads[span.start] > 0]
    tolerance = _LIKE_SPREADS * (1 + FEWEST_EVENTS / len(readings))
    if (log_units == unscaled.log_units).all() and _are_alike(widths, tolerance) and numbers.all():
        return unscaled
    return Scaling(
        typical, log_units, offsets, np.where(spreads > 0, spreads, np.maximum(np.abs(offsets), 1))
    )


def _are_alike(spreads: list[float], tolerance: float) -> bool:
    """The narrowest tenth is passed over, since an embedding may have a few dead columns."""
    return not spreads or max(spreads) <= tolerance * sorted(spreads)[len(spreads) // 10]


def _named_logs(layout: Layout) -> Flags:
    widths = [span.stop - span.start for span in layout.spans]
    return np.repeat([feature.log for feature in layout.schema.features], widths)


def _logged(readings: Matrix, units: Floats) -> Matrix:
    """sign(x) log(1 + |x| / unit), which takes zero and negative values too."""
    if not (logs := units > 0).any():
        return readings
    logged, values = readings.copy(), readings[..., logs]
    logged[..., logs] = np.sign(values) * np.log1p(np.abs(values) / units[logs])
    return logged


def _quantiles(ordered: Matrix, share: float) -> Floats:
    """Of sorted columns, whose gaps are at their ends. 0 for a column of nothing but gaps."""
    last = np.maximum(np.count_nonzero(~np.isnan(ordered), axis=0) - 1, 0)
    ranks = np.round(share * last).astype(np.int64)
    return np.asarray(np.nan_to_num(ordered[ranks, np.arange(ordered.shape[1])]))


def _usual_statistics(values: Matrix) -> tuple[Floats, Floats]:
    """The mean and deviation with the wildest values pulled in, so that no one row decides."""
    ordered = np.sort(values, axis=0)
    share = max(_WILD_SHARE, 1 / len(values))
    low, high = _quantiles(ordered, share), _quantiles(ordered, 1 - share)
    least, most = _quantiles(ordered, 0), _quantiles(ordered, 1)
    means, deviations = _moments(ordered.clip(low, high))
    # A yes or no counts as a category does. By its deviation, a rare yes would outweigh all else.
    is_switch = ((ordered <= low) | (ordered >= high) | np.isnan(ordered)).all(axis=0)
    return means, np.where(is_switch, np.where(high > low, high - low, most - least), deviations)


def _classic_statistics(values: Matrix, scale: str) -> tuple[Floats, Floats]:
    """A feature that does not vary is left at its size."""
    offsets, spreads = _moments(values)
    values = np.where(np.isnan(values).all(axis=0), 0.0, values)
    if scale == "robust":
        low, offsets, high = np.nanpercentile(values, [25, 50, 75], axis=0)
        spreads = np.where(high > low, high - low, spreads)
    return offsets, np.where(np.nanmax(values, axis=0) > np.nanmin(values, axis=0), spreads, 1.0)


def _moments(values: Matrix) -> tuple[Floats, Floats]:
    present = ~np.isnan(values)
    counts = np.maximum(present.sum(axis=0), 1)
    means = values.sum(axis=0, where=present) / counts
    return means, np.sqrt(((values - means) ** 2).sum(axis=0, where=present) / counts)


def _heavy_tailed(readings: Matrix, columns: list[int]) -> list[int]:
    """The columns whose sizes trail off far above their median, as incomes and latencies do."""
    sizes = np.abs(readings[:, columns])
    sizes = np.sort(np.where(sizes > 0, sizes, np.nan), axis=0)
    medians, tops = _quantiles(sizes, 0.5), _quantiles(sizes, min(0.99, 1 - 1 / len(sizes)))
    heavy = []
    for index in np.flatnonzero(tops > _HEAVY_TAIL * medians).tolist():
        column, median, top = sizes[:, index], medians[index], tops[index]
        tail = np.log(column[(column >= median) & (column <= top)])
        # A far cluster leaves a gap where a tail would have none.
        steps = np.diff(tail)
        is_unbroken = steps.max() < (tail[-1] - tail[0]) / 3
        # Groups of sizes, such as of files, also leave gaps, but each is as wide as it is far.
        is_wide = tail[steps.argmax() + 1 :].std() > _RELATIVE_WIDTH
        if is_unbroken or (is_wide and top > _ORDERS_OF_MAGNITUDE * median):
            heavy.append(columns[index])
    return heavy


def _small_size(values: Floats) -> float:
    """The size that a tenth of the values other than zero stay under."""
    sizes = np.sort(np.abs(values[np.abs(values) > 0]))
    return float(sizes[len(sizes) // 10]) if len(sizes) else 1.0
