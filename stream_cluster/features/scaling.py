"""From readings in the user's units to the vectors that a model learns, and back."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, Self

import numpy as np

from stream_cluster.common.arrays import Flags, Floats, Matrix
from stream_cluster.features.statistics import Spreads, find_log_units, find_medians, spreads_of
from stream_cluster.models.metrics import LARGEST_VALUE
from stream_cluster.pipeline.columns import Layout

FEWEST_EVENTS = 8  # to tell unlike spreads from chance

_ROUNDING = 1e-12  # A spread this far below the values is no variation.
_NARROWER = 0.75  # A logarithm must leave at most this much of a spread.
_LIKE_SPREADS = 4.0  # the widest may be this many times the narrowest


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
        return cls(zeros, _kinds_of(layout).named_logs.astype(np.float64), zeros, zeros + 1)

    @cached_property
    def is_identity(self) -> bool:
        return not (self.log_units.any() or self.offsets.any() or (self.spreads != 1).any())

    def has_units_of(self, other: "Scaling") -> bool:
        return bool((self.to_array()[1:] == other.to_array()[1:]).all())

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


class _Kinds(NamedTuple):
    """Of a layout's columns."""

    numbers: Flags
    named_logs: Flags
    single_numbers: Flags  # not an element of an array, and with no logarithm yet
    arrays: list[slice]
    firsts: list[int]  # of each feature


@lru_cache(maxsize=16)
def _kinds_of(layout: Layout) -> _Kinds:
    features, spans = layout.schema.features, layout.spans
    widths = np.array([span.stop - span.start for span in spans], np.int64)

    def by_column(flags: list[bool]) -> Flags:
        return np.array(flags, np.bool_).repeat(widths)

    numbers = by_column([one.kind == "number" for one in features])
    logs = by_column([one.log for one in features])
    singles = numbers & ~logs & by_column([not one.length for one in features])
    arrays = [span for one, span in zip(features, spans, strict=True) if one.length]
    return _Kinds(numbers, logs, singles, arrays, [span.start for span in spans])


def fit_scaling(readings: Matrix, layout: Layout, scale: str) -> Scaling:
    """`readings` has at least one row. Text is never scaled: its rows have length one already."""
    kinds, columns = _kinds_of(layout), np.sort(np.array(readings.T, order="C"))
    typical, log_units = np.zeros((2, layout.width))
    find_medians(columns, typical)
    if has_text := not kinds.numbers.all():
        typical[~kinds.numbers] = np.nan_to_num(columns[~kinds.numbers]).mean(axis=1)
    is_auto = scale == "auto" and len(readings) >= FEWEST_EVENTS
    sizes = np.sort(np.where(columns == 0, np.nan, np.abs(columns)))
    find_log_units(columns, sizes, kinds.named_logs, kinds.single_numbers & is_auto, log_units)
    unscaled = Scaling(typical, log_units, np.zeros(layout.width), np.ones(layout.width))

    if is_auto:
        found = _with_helpful_logarithms(columns, log_units, kinds.single_numbers)
        offsets, spreads = found.means, found.within
        is_heavy = log_units[kinds.single_numbers].any()
        tolerance = _LIKE_SPREADS * (1 + FEWEST_EVENTS / len(readings))
        for measure in (found.whole, spreads):
            measure[measure <= _ROUNDING * np.abs(offsets)] = 0
            for span in kinds.arrays:  # An array counts as one feature, and keeps its shape.
                measure[span] = np.sqrt((measure[span] ** 2).sum())
            if not (has_text or is_heavy) and _are_alike(measure[kinds.firsts].tolist(), tolerance):
                return unscaled
        spreads = np.where(spreads > 0, spreads, np.maximum(np.abs(offsets), 1))
    elif scale in ("standard", "robust"):
        offsets, spreads = _classic_statistics(_logged(readings, log_units), scale)
    else:
        return unscaled
    return Scaling(typical, log_units, offsets * kinds.numbers, np.where(kinds.numbers, spreads, 1))


def _with_helpful_logarithms(columns: Matrix, log_units: Floats, optional: Flags) -> Spreads:
    """The spreads, after clearing the unit of each optional logarithm that does not help.

    As in Box and Cox's test, one helps if it leaves a narrower spread, in the units that it has at
    the typical value. A long tail passes. A far group, or a dense one around zero, does not.
    """
    logged = spreads_of(_logged(columns.T, log_units).T)
    if not len(tried := np.flatnonzero(optional & (log_units > 0))):
        return logged
    plain = spreads_of(columns[tried])
    slopes = np.exp(np.nanmean(np.log(log_units[tried, None] + np.abs(columns[tried])), axis=1))
    is_useless = logged.packed[tried] * slopes > _NARROWER * plain.packed
    log_units[tried[is_useless]] = 0
    for with_log, without in zip(logged, plain, strict=True):
        with_log[tried[is_useless]] = without[is_useless]
    return logged


def _are_alike(spreads: list[float], tolerance: float) -> bool:
    """The narrowest tenth is passed over, since an embedding may have a few dead columns."""
    varying = sorted(spread for spread in spreads if spread > 0)
    return not varying or varying[-1] <= tolerance * varying[len(varying) // 10]


def _classic_statistics(values: Matrix, scale: str) -> tuple[Floats, Floats]:
    """A feature that does not vary is left at its size."""
    values = np.where(np.isnan(values).all(axis=0), 0.0, values)
    offsets, spreads = np.nanmean(values, axis=0), np.nanstd(values, axis=0)
    if scale == "robust":
        low, offsets, high = np.nanpercentile(values, [25, 50, 75], axis=0)
        spreads = np.where(high - low > _ROUNDING * np.abs(offsets), high - low, spreads)
    return offsets, np.where(spreads > _ROUNDING * np.abs(offsets), spreads, 1.0)


def _logged(readings: Matrix, units: Floats) -> Matrix:
    """sign(x) log(1 + |x| / unit), which takes zero and negative values too."""
    if not (logs := units > 0).any():
        return readings
    logged, values = readings.copy(), readings[..., logs]
    logged[..., logs] = np.sign(values) * np.log1p(np.abs(values) / units[logs])
    return logged
