"""Which centre each of the next few points will be nearest to.

Measuring several points at once, a lane each, is far quicker than one after another. Centres move
in between, and long rows are measured on their leading dimensions only, so a forecast gives bounds
and the exact gaps decide: by the triangle inequality, a centre is now no nearer than it was in the
forecast, less its drift since. It changes speed, never results.
"""

import math

import numpy as np

from stream_cluster.common.arrays import Floats, Indices, Matrix
from stream_cluster.compiled import Struct, inline, kernel
from stream_cluster.compiled.simd import (
    LANES,
    add_square,
    load,
    padded,
    splat,
    sqrt,
    store,
    where_less,
)

AHEAD = 2 * LANES

_NO_ROWS = np.empty((0, AHEAD))
_MARGIN = 1 + 1e-9  # covers rounding, and gaps that count as tied
_UNDERFLOW = 1e-120
_SHORTEST_HEAD = 16
_EXACT_COST = 4  # of a dimension in an exact gap, against one in a forecast
_PATIENCE = 256  # forecasts before a shorter head is tried again


class Forecast(Struct):
    dimensions: int
    head: int  # the leading dimensions that are measured
    rivals_met: int  # since the last forecast
    easy_forecasts: int

    columns: Matrix  # [dimension, point]
    gaps: Matrix  # [centre, point]
    favourites: Floats
    clearances: Floats  # the distance to the second nearest centre
    drifts: Floats  # how far each centre has moved since...
    most_drift: float  # ...and the most of those. Infinity voids the forecast.


def new_forecast(clusters: int, dimensions: int, *, shared: bool) -> Forecast:
    head = min(dimensions, _SHORTEST_HEAD)
    forecast = Forecast(dimensions=dimensions, head=head, columns=_NO_ROWS, gaps=_NO_ROWS)
    forecast.lend("columns", rows=dimensions, shared=shared)
    forecast.lend("gaps", "drifts", rows=padded(clusters), shared=shared)
    forecast.lend("favourites", "clearances", rows=AHEAD, shared=shared)
    return forecast


@kernel
def look_ahead(forecast: Forecast, points: Matrix, centres: Matrix, count: int) -> None:
    """Measure up to `AHEAD` points against the first `count` centres."""
    _adjust_head(forecast, count)
    columns, head = forecast.columns, forecast.head
    for j in range(head):
        for place in range(len(points)):
            columns[j, place] = points[place, j]
    for first in range(0, count, LANES):
        for place in range(0, len(points), LANES):
            _measure_eight(forecast, centres, first, place, head)
    for place in range(0, len(points), LANES):
        _rank(forecast, count, place)
    forecast.most_drift = 0.0


@inline
def _measure_eight(forecast: Forecast, centres: Matrix, first: int, place: int, head: int) -> None:
    """Eight centres against eight points."""
    a = b = c = d = e = f = g = h = splat(0.0)
    for j in range(head):
        here = load(forecast.columns, j, place)
        a = add_square(a, here - centres[first, j])
        b = add_square(b, here - centres[first + 1, j])
        c = add_square(c, here - centres[first + 2, j])
        d = add_square(d, here - centres[first + 3, j])
        e = add_square(e, here - centres[first + 4, j])
        f = add_square(f, here - centres[first + 5, j])
        g = add_square(g, here - centres[first + 6, j])
        h = add_square(h, here - centres[first + 7, j])
    store(a, forecast.gaps, first, place)
    store(b, forecast.gaps, first + 1, place)
    store(c, forecast.gaps, first + 2, place)
    store(d, forecast.gaps, first + 3, place)
    store(e, forecast.gaps, first + 4, place)
    store(f, forecast.gaps, first + 5, place)
    store(g, forecast.gaps, first + 6, place)
    store(h, forecast.gaps, first + 7, place)


@inline
def _rank(forecast: Forecast, count: int, place: int) -> None:
    favourites, best, second = splat(0.0), splat(math.inf), splat(math.inf)
    for cluster in range(count):
        gaps = load(forecast.gaps, cluster, place)
        favourites = where_less(gaps, best, float(cluster), favourites)
        best, second = min(best, gaps), min(second, max(best, gaps))
        forecast.drifts[cluster] = 0.0
    store(favourites, forecast.favourites, place)
    store(sqrt(second) * (1 / _MARGIN) - _UNDERFLOW, forecast.clearances, place)


@inline
def _adjust_head(forecast: Forecast, count: int) -> None:
    """Measure more dimensions while the rivals left in cost more than that would."""
    rivals_cost = forecast.rivals_met * forecast.dimensions * _EXACT_COST
    forecast.rivals_met = 0
    forecast.easy_forecasts += 1
    if rivals_cost > AHEAD * count * forecast.head:
        forecast.head, forecast.easy_forecasts = min(2 * forecast.head, forecast.dimensions), 0
    elif forecast.easy_forecasts > _PATIENCE and forecast.head > _SHORTEST_HEAD:
        forecast.head, forecast.easy_forecasts = max(forecast.head * 3 // 4, _SHORTEST_HEAD), 0


@inline
def note_move(forecast: Forecast, cluster: int, length: float) -> None:
    forecast.drifts[cluster] += length
    forecast.most_drift = max(forecast.most_drift, forecast.drifts[cluster])


@inline
def is_unrivalled(forecast: Forecast, place: int, to_favourite: float) -> bool:
    return bool(math.sqrt(to_favourite) + forecast.most_drift < forecast.clearances[place])


@inline
def list_rivals(forecast: Forecast, place: int, to_beat: float, count: int, rivals: Indices) -> int:
    """Write the centres whose gap may be `to_beat` or less, and return their number."""
    length, listed = math.sqrt(to_beat) + _UNDERFLOW, 0
    for cluster in range(count):
        reach = (length + forecast.drifts[cluster]) * _MARGIN
        rivals[listed] = cluster
        listed += forecast.gaps[cluster, place] <= reach * reach
    forecast.rivals_met += listed
    return listed
