"""The metrics, each reduced to a plain norm on transformed points.

Cosine, correlation and haversine become Euclidean distance on the unit sphere.
"""

import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from stream_cluster.common.arrays import Floats, Ints, Matrix
from stream_cluster.compiled import entry, inline, kernel
from stream_cluster.compiled.simd import (
    LANES,
    at_most,
    load,
    load_first,
    prefetch,
    splat,
    store,
    total,
)
from stream_cluster.models.validation import read_only

# In order: those below KL take any finite row as it is, and those from COSINE on use the sphere.
METRICS = ("euclidean", "manhattan", "chebyshev", "kl", "cosine", "correlation", "haversine")
EUCLIDEAN, MANHATTAN, CHEBYSHEV, KL, COSINE, CORRELATION, HAVERSINE = range(len(METRICS))

Scaling = tuple[float, float, float]  # what to subtract, and two factors

EARTH_RADIUS_KM = 6371.0088
LARGEST_VALUE = 1e100  # so that sums of weighted squares stay finite
SMALLEST_COUNT = 1e-9  # stands in for zero under kl, where a zero centre is infinitely far
_READ_AHEAD = 512  # values
_TINY_SQUARES = 1e-200
_BOOST = 2.0**600  # keeps the squares of a tiny vector from vanishing

FAULTS = (
    "",
    "a value is NaN, infinite or beyond ±1e100",
    "a negative value has no kl divergence",
    "a zero vector has no cosine distance",
    "a constant vector has no correlation distance",
    "latitude must be within ±90 and longitude within ±360",
)
SOUND, NOT_FINITE, NEGATIVE, ZERO_VECTOR, CONSTANT_VECTOR, OFF_THE_GLOBE = range(len(FAULTS))
_NEGLIGIBLE = 0.01  # of the largest: dividing by such a value tells nothing
_MOST_PAIRED = 24  # features


def metric_code(name: str, allowed: tuple[str, ...]) -> int:
    if name not in allowed:
        raise ValueError(f"metric must be one of {', '.join(allowed)}, not {name!r}")
    return METRICS.index(name)


def embedded_dimensions(metric: int, dimensions: int) -> int:
    return 3 if metric == HAVERSINE else dimensions


def length_unit(metric: int) -> float:
    """What a length of 1 between transformed points is worth in reports."""
    return EARTH_RADIUS_KM if metric == HAVERSINE else 1.0


def embedded(metric: int, rows: Matrix, width: int) -> Matrix:
    """`rows` transformed, and padded with zeros to `width`."""
    points = np.zeros((len(rows), width))
    _embed_rows(metric, read_only(np.ascontiguousarray(rows, np.float64)), points)
    return points


def restored(metric: int, points: Matrix, dimensions: int) -> Matrix:
    """Transformed points as users know them: degrees for haversine, else without the padding."""
    if metric != HAVERSINE:
        return points[:, :dimensions].copy()
    places = [
        (math.atan2(z, math.hypot(x, y)), math.atan2(y, x)) for x, y, z in points[:, :3].tolist()
    ]
    return np.degrees(places).reshape(-1, 2)


def check_dimensions(metric: int, dimensions: int) -> None:
    if metric == HAVERSINE and dimensions != 2:
        raise ValueError(f"haversine needs two features, latitude and longitude, not {dimensions}")


def check_rows(metric: int, rows: Matrix, names: Sequence[Hashable] | None = None) -> None:
    for row, reason in find_faults(metric, rows, names).items():
        raise ValueError(f"row {row}: {reason}")


def find_faults(
    metric: int, rows: Matrix, names: Sequence[Hashable] | None = None
) -> dict[int, str]:
    """The rows that the metric cannot take, and why. With `names`, a value's column is named."""
    if len(rows):
        check_dimensions(metric, rows.shape[1])
    if metric < KL and _is_in_range(rows.ravel()):
        return {}
    faults = np.empty(len(rows), np.int64)
    _write_faults(metric, rows, faults)
    return {row: _reason(faults[row], rows[row], names) for row in faults.nonzero()[0].tolist()}


def _reason(fault: int, row: Floats, names: Sequence[Hashable] | None) -> str:
    if names and fault == NOT_FINITE:
        column = int((np.abs(row, dtype=np.float64) <= LARGEST_VALUE).argmin())
        return FAULTS[fault].replace("a value", repr(names[column]))
    if names and fault == NEGATIVE:
        return f"{FAULTS[fault]}, and {names[int(row.argmin())]!r} is {row.min():g}"
    return FAULTS[fault]


def comparable_to_rows(metric: int, expected: Matrix, rows: Matrix) -> Matrix:
    """Expected values with what the metric ignores put back: the size, offset or turn of each row.

    It goes by medians, so that a wrong feature stands out alone.
    """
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
        # Each feature has about one vote. Between the two middle ratios, the larger one decides.
        is_telling = sizes > _NEGLIGIBLE * sizes.max(axis=1, keepdims=True)
        votes = np.where(is_telling, 1 + sizes / 1e6, 0.0)
        order = ratios.argsort(axis=1)
        counted = np.take_along_axis(votes, order, axis=1).cumsum(axis=1)
        middle = (counted >= counted[:, -1:] / 2).argmax(axis=1)
        each = np.arange(len(rows))
        medians = ratios[each, order[each, middle]]
        lengths: Floats = np.linalg.norm(rows, axis=1) / np.linalg.norm(expected, axis=1)
        return np.where((medians > 0) & np.isfinite(medians), medians, np.nan_to_num(lengths))


@entry
def _is_in_range(values: Floats) -> bool:
    return _in_range(values)


@entry
def _write_faults(metric: int, rows: Matrix, faults: Ints) -> None:
    for row in range(len(rows)):
        faults[row] = fault(metric, rows[row])


@inline
def fault(metric: int, row: Floats) -> int:
    if not _in_range(row):
        return NOT_FINITE
    return SOUND if metric < KL else _metric_fault(metric, row)


@inline
def _in_range(values: Floats) -> bool:
    all_lanes = in_range = (1 << LANES) - 1
    for j in range(0, len(values), LANES):
        prefetch(values, j + _READ_AHEAD)
        in_range &= at_most(abs(load_first(len(values) - j, values, j)), LARGEST_VALUE)
    return in_range == all_lanes


@kernel
def _metric_fault(metric: int, row: Floats) -> int:
    if metric == HAVERSINE:
        return SOUND if abs(row[0]) <= 90 and abs(row[1]) <= 360 else OFF_THE_GLOBE
    if metric == KL:
        for value in row:
            if value < 0:
                return NEGATIVE
        return SOUND
    level = 0.0 if metric == COSINE else row[0]  # A row that never leaves it has no direction.
    for value in row:
        if value != level:
            return SOUND
    return ZERO_VECTOR if metric == COSINE else CONSTANT_VECTOR


@entry
def _embed_rows(metric: int, rows: Matrix, points: Matrix) -> None:
    for row in range(len(rows)):
        embed(metric, rows[row], points[row])


@kernel
def embed(metric: int, row: Floats, point: Floats) -> None:
    if metric == HAVERSINE:
        latitude, longitude = math.radians(row[0]), math.radians(row[1])
        point[0] = math.cos(latitude) * math.cos(longitude)
        point[1] = math.cos(latitude) * math.sin(longitude)
        point[2] = math.sin(latitude)
    elif metric >= COSINE:
        scaling, whole = unit_scaling(metric, row), len(row) - len(row) % LANES
        for j in range(0, whole, LANES):
            store(scaled(load(row, j), scaling), point, j)
        for j in range(whole, len(row)):
            point[j] = scaled(row[j], scaling)
    else:
        floor = SMALLEST_COUNT if metric == KL else -math.inf
        for j in range(len(row)):
            point[j] = max(row[j], floor)


@inline
def scaled(values: Any, scaling: Scaling) -> Any:
    """For a number, or for lanes."""
    mean, boost, factor = scaling
    return (values - mean) * boost * factor


@kernel
def unit_scaling(metric: int, row: Floats) -> Scaling:
    """The scaling that gives a row length one and, under correlation, mean zero."""
    sums = splat(0.0)
    if metric == CORRELATION:
        for j in range(0, len(row), LANES):
            sums += load_first(len(row) - j, row, j)
    mean = total(sums) / len(row)
    boost, squares = 1.0, _sum_of_squares(row, (mean, 1.0, 1.0))
    if squares < _TINY_SQUARES:
        boost, squares = _BOOST, _sum_of_squares(row, (mean, _BOOST, 1.0))
    return mean, boost, 1 / math.sqrt(squares)


@inline
def _sum_of_squares(row: Floats, scaling: Scaling) -> float:
    sums, whole = splat(0.0), len(row) - len(row) % LANES
    for j in range(0, whole, LANES):
        lanes = scaled(load(row, j), scaling)
        sums += lanes * lanes
    squares: float = total(sums)
    for value in row[whole:]:
        squares += scaled(value, scaling) ** 2
    return squares
