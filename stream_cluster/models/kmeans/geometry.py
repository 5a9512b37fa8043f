"""Distances between padded rows, their order, and weighted means of rows.

A "gap" is a squared Euclidean distance or, under kl, the divergence that stands in for it.
"""

import math

from stream_cluster.common.arrays import Floats, Indices, Matrix
from stream_cluster.compiled import Struct, inline, kernel
from stream_cluster.compiled.bits import bits_of
from stream_cluster.compiled.simd import (
    LANES,
    Lanes,
    least,
    load,
    log,
    splat,
    store,
    tag_of,
    tagged,
    total,
    totals,
)
from stream_cluster.models.metrics import KL

Picks = tuple[Indices, int, int]  # row numbers from a start to a stop; eight more can be read

SHORT_ROW = 2 * LANES

_TINY = 1e-250  # keeps zeros out of logarithms, and from being flushed with their tags
_ROUNDING = 1e-12  # relative error, which allows for a long chain of arithmetic
_ROUNDED_ZERO = 1e-15  # such as 0.1 + 0.2 - 0.3


@inline
def _square(lanes: Lanes) -> Lanes:
    return lanes * lanes


@inline
def _kl_terms(x: Lanes, centre: Lanes) -> Lanes:
    return max(x * log(max(x, _TINY) / max(centre, _TINY)) - x + centre, 0.0)


@inline
def gap(metric: int, point: Floats, centre: Floats) -> float:
    if metric == KL:
        return _divergence(point, centre, len(point))
    sums = splat(-0.0)
    for j in range(0, len(point), LANES):
        sums += _square(load(centre, j) - load(point, j))
    return total(sums)  # type: ignore[no-any-return]


@kernel
def _divergence(point: Floats, centre: Floats, width: int) -> float:
    sums = splat(0.0)
    for j in range(0, width, LANES):
        sums += _kl_terms(load(point, j), load(centre, j))
    return total(sums)  # type: ignore[no-any-return]


@kernel
def rounding_error(point: Floats, centre: Floats, is_constant: bool) -> float:
    """How much of the distance between two rows could come from rounding alone.

    A stream that `is_constant` at zero has no scale of its own, so a scale of one is assumed.
    """
    error = squares = 0.0
    for j in range(len(point)):
        apart = abs(point[j] - centre[j])
        own = _ROUNDED_ZERO if is_constant and not centre[j] else _ROUNDING * abs(centre[j])
        error, squares = error + apart * own, squares + apart * apart
    return error / math.sqrt(squares) if squares else 0.0


@inline
def _four_gaps(point: Floats, rows: Matrix, picks: Indices, at: int, end: int) -> Lanes:
    """The gaps to rows `picks[at : at + 4]`, in the first four lanes."""
    a, b, c, d = picks[at], picks[at + 1], picks[at + 2], picks[at + 3]
    if len(point) > SHORT_ROW and at + 4 > end:  # Long rows past the end are not worth fetching.
        b = b if at + 1 < end else a
        c = c if at + 2 < end else a
        d = a
    to_a = to_b = to_c = to_d = splat(-0.0)
    for j in range(0, len(point), LANES):
        here = load(point, j)
        to_a += _square(load(rows, a, j) - here)
        to_b += _square(load(rows, b, j) - here)
        to_c += _square(load(rows, c, j) - here)
        to_d += _square(load(rows, d, j) - here)
    return totals(to_a, to_b, to_c, to_d)


@kernel
def measure(metric: int, point: Floats, rows: Matrix, picks: Picks, gaps: Floats) -> None:
    """Write the gap to each picked row."""
    order, start, stop = picks
    if metric == KL:
        for at in range(start, stop):
            gaps[at - start] = _divergence(point, rows[order[at]], len(point))
    else:
        for at in range(start, stop, 4):
            store(_four_gaps(point, rows, order, at, stop), gaps, at - start)


@inline
def nearest(
    metric: int, point: Floats, rows: Matrix, picks: Picks, gaps: Floats
) -> tuple[int, float]:
    """The place of the nearest pick, the first on a tie, and its gap. `gaps` is scratch."""
    _, start, stop = picks
    if metric == KL:
        _measure_likely_divergences(point, rows, picks, gaps)
    else:
        measure(metric, point, rows, picks, gaps)
    place = smallest(gaps, stop - start)
    return start + place, gaps[place]


@kernel
def _measure_likely_divergences(point: Floats, rows: Matrix, picks: Picks, gaps: Floats) -> None:
    """As `measure`, but rows that cannot be the nearest get a lower bound, free of logarithms."""
    order, start, stop = picks
    for at in range(start, stop):
        sums = splat(-0.0)
        for j in range(0, len(point), LANES):
            x, y = load(point, j), load(rows, order[at], j)
            sums += _square(x - y) / max(max(x, y), _TINY)
        gaps[at - start] = total(sums) / 2
    best = smallest(gaps, stop - start)
    to_beat = gaps[best] = _divergence(point, rows[order[start + best]], len(point))
    for place in range(stop - start):
        if gaps[place] <= to_beat and place != best:
            gaps[place] = _divergence(point, rows[order[start + place]], len(point))


@inline
def smallest(values: Floats, count: int) -> int:
    """The first place of the smallest of `count` values, which are padded to whole lanes."""
    lows = splat(math.inf)
    for at in range(0, count, LANES):
        lows = min(lows, tagged(load(values, at) + _TINY, at, count))
    return tag_of(least(lows))  # type: ignore[no-any-return]


@inline
def move_toward(mean: Floats, point: Floats, share: float) -> None:
    for j in range(0, len(point), LANES):
        old = load(mean, j)
        store(old + (load(point, j) - old) * share, mean, j)


@inline
def copy_row(source: Floats, target: Floats) -> None:
    for j in range(0, len(source), LANES):
        store(load(source, j), target, j)


@kernel
def copy_onto_sphere(source: Floats, target: Floats) -> float:
    """Returns how far the target moved. Directions that cancel have no mean, and leave it still."""
    squares = moved = splat(0.0)
    for j in range(0, len(source), LANES):
        squares += _square(load(source, j))
    if total(squares) > 0:
        scale = 1 / math.sqrt(total(squares))
        for j in range(0, len(source), LANES):
            moved += _square(load(source, j) * scale - load(target, j))
            store(load(source, j) * scale, target, j)
    return math.sqrt(total(moved))


@kernel
def average(rows: Matrix, picks: Indices, weights: Floats, mean: Floats) -> float:
    """Write the weighted mean of the picked rows, if they have weight, and return that."""
    mass, heaviest, most = 0.0, 0, 0.0
    for row in picks:
        mass += weights[row]
        if weights[row] > most:
            heaviest, most = row, weights[row]
    if not mass:
        return mass
    for j in range(0, len(mean), LANES):
        origin, sums = load(rows, heaviest, j), splat(0.0)  # so that large offsets cost no digits
        for row in picks:
            sums += (load(rows, row, j) - origin) * weights[row]
        store(origin + sums / mass, mean, j)
    return mass


@kernel
def scatter_about(
    metric: int, rows: Matrix, picks: Indices, weights: Floats, centre: Floats
) -> float:
    """The weighted sum of the picked rows' gaps to `centre`."""
    scatter = 0.0
    for row in picks:
        scatter += weights[row] * gap(metric, rows[row], centre)
    return scatter


@kernel
def absorb(metric: int, mean: Floats, weight: float, point: Floats, added: float) -> float:
    """Add a weighted point to a weighted mean, and return the scatter that this adds."""
    if weight == 0:
        copy_row(point, mean)
        return 0.0
    scatter = merge_cost(metric, mean, weight, point, added)
    move_toward(mean, point, added / (weight + added))
    return scatter


@kernel
def merge_cost(metric: int, a: Floats, weight_a: float, b: Floats, weight_b: float) -> float:
    """Ward's cost: how much the SSE rises if two clusters share one centre."""
    if weight_a == 0 or weight_b == 0:
        return 0.0
    share = weight_b / (weight_a + weight_b)
    if metric != KL:
        return weight_a * share * gap(metric, a, b)
    sums = splat(0.0)
    for j in range(0, len(a), LANES):
        x, y = load(a, j), load(b, j)
        mean = x + (y - x) * share
        sums += _kl_terms(x, mean) * weight_a + _kl_terms(y, mean) * weight_b
    return total(sums)  # type: ignore[no-any-return]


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
        high = max(high, bits_of(gap))
        if gap:
            low = min(low, bits_of(gap))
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
