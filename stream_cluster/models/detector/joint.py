"""The numeric features together: how unlike a sample of earlier events this one is.

Two distances are measured, in units that even out the features.

- The sample is dealt into 16 hands, and the Manhattan distance to the nearest event of each is
  averaged. That is as telling as the 16 nearest neighbours, and needs no sorting.
- The Mahalanobis distance from the typical events shows a broken correlation.
"""

import math

from stream_cluster.common.arrays import Floats, Matrix
from stream_cluster.compiled import inline, kernel
from stream_cluster.compiled.simd import HUGE, LANES, load, splat, total
from stream_cluster.models.detector.settings import WARM_UP
from stream_cluster.models.detector.state import HANDS, SAMPLE, Joint

NEIGHBOURS, MAHALANOBIS = range(2)

_TYPICAL = 0.6  # the share of the sample, nearest to its neighbours, that sets the correlations
_RIDGE = 0.01  # added to each variance, so that no correlation is taken as exact
_SOFT_FROM = 4.0  # deviations, beyond which one feature's distance grows ever more slowly
_LEAST_PRESENT = 0.5  # of the sample: a feature that is missing from more of it does not count
_LONGEST_MEMORY = 2048  # events
_LONGEST_UNFITTED = 1024


@inline
def measure(joint: Joint, values: Floats) -> float:
    """Set the event's point and distances. Returns their sum, each in its own deviations."""
    for j in range(len(values)):
        joint.point[j] = _evened(joint, j, values[j])
    joint.distances[NEIGHBOURS] = _neighbour_distance(joint)
    joint.distances[MAHALANOBIS] = _mahalanobis_distance(joint)
    strangeness = 0.0
    for kind in range(2):
        strangeness += (joint.distances[kind] - joint.norms[kind, 0]) * joint.norms[kind, 1]
    return strangeness


@inline
def is_complete(joint: Joint, values: Floats) -> bool:
    """Whether the event has every feature that counts in the distances."""
    lacks_one = False
    for j in range(len(values)):
        lacks_one |= math.isnan(values[j]) & (joint.scales[j] > 0)
    return not lacks_one


@inline
def learn_sample(joint: Joint, values: Floats, work: Matrix) -> None:
    """Reservoir sampling that favours recent events."""
    place = joint.events
    if place >= SAMPLE:
        place = _scrambled(joint.events) % min(joint.events + 1, _LONGEST_MEMORY)
    if place < SAMPLE:
        for j in range(len(values)):
            joint.sample[place, j] = values[j]
    joint.events += 1
    if joint.events >= max(joint.next_fit, WARM_UP):
        _fit(joint, work)
        joint.next_fit = joint.events + min(joint.events // 2, _LONGEST_UNFITTED)


@kernel
def forget_feature(joint: Joint, feature: int) -> None:
    joint.scales[feature] = 0.0
    joint.next_fit = joint.events + WARM_UP
    for row in range(SAMPLE):
        joint.sample[row, feature] = math.nan


@kernel
def nearest_sampled(joint: Joint) -> int:
    """The row of the sample that is nearest to the measured event, as of the last fit."""
    nearest, least = 0, math.inf
    for row in range(joint.fitted):
        distance = 0.0
        for j in range(len(joint.point)):
            distance += abs(joint.points[j, row] - joint.point[j])
        if distance < least:
            nearest, least = row, distance
    return nearest


@kernel
def in_own_units(joint: Joint, feature: int, evened: float) -> float:
    """The inverse of `_evened`."""
    deviations = evened * (1 + abs(evened) / (4 * _SOFT_FROM))
    scale = joint.scales[feature]
    return float(joint.medians[feature] + (deviations / scale if scale else 0.0))


@inline
def _evened(joint: Joint, feature: int, value: float) -> float:
    """Deviations from the median, with far ones drawn in. A missing value counts as typical."""
    if math.isnan(value):
        return 0.0
    deviations = min(max((value - joint.medians[feature]) * joint.scales[feature], -1e30), 1e30)
    return float(2 * deviations / (1 + math.sqrt(1 + abs(deviations) / _SOFT_FROM)))


@inline
def _scrambled(number: int) -> int:
    """Repeatable chance, in the manner of SplitMix."""
    number *= 0x2545F4914F6CDD1D
    number = (number ^ (number >> 29)) * 0x5851F42D4C957F2D
    return (number >> 32) & 0x7FFFFFFF


@kernel
def _neighbour_distance(joint: Joint) -> float:
    first_hands = last_hands = splat(HUGE)
    for row in range(0, joint.fitted, HANDS):
        first = last = splat(0.0)
        for j in range(len(joint.point)):
            first += abs(load(joint.points, j, row) - joint.point[j])
            last += abs(load(joint.points, j, row + LANES) - joint.point[j])
        first_hands, last_hands = min(first_hands, first), min(last_hands, last)
    return float(total(first_hands + last_hands) / HANDS)


@kernel
def _mahalanobis_distance(joint: Joint) -> float:
    squares = 0.0
    for i in range(len(joint.factor)):
        rest = joint.point[i] - joint.mean[i]
        for j in range(i):
            rest -= joint.factor[i, j] * joint.whitened[j]
        joint.whitened[i] = rest / joint.factor[i, i]
        squares += joint.whitened[i] ** 2
    return math.sqrt(squares)


@kernel
def _fit(joint: Joint, work: Matrix) -> None:
    rows = joint.fitted = min(joint.events, SAMPLE) // HANDS * HANDS
    for j in range(len(joint.point)):
        _fit_feature(joint, j, work[0])
    distances = work[1]
    for row in range(rows):
        _take_point(joint, row)
        # A point is no neighbour of its own, so it is moved away, unless it is alone in its hand.
        if rows > HANDS:
            joint.points[0, row] = HUGE
        distances[row] = _neighbour_distance(joint)
        joint.points[0, row] = joint.point[0]
    _fit_norm(joint, NEIGHBOURS, work)
    if len(joint.factor):
        _fit_covariance(joint, distances, _select(work[0], rows, int(_TYPICAL * rows)))
        _factorise(joint)
        for row in range(rows):
            _take_point(joint, row)
            distances[row] = _mahalanobis_distance(joint)
        _fit_norm(joint, MAHALANOBIS, work)


@kernel
def _fit_feature(joint: Joint, feature: int, present: Floats) -> None:
    count = 0
    for row in range(joint.fitted):
        if not math.isnan(joint.sample[row, feature]):
            present[count] = joint.sample[row, feature]
            count += 1
    joint.medians[feature], joint.scales[feature] = _median_and_scale(present, count)
    if count < _LEAST_PRESENT * joint.fitted:
        joint.scales[feature] = 0.0
    for row in range(joint.fitted):
        joint.points[feature, row] = _evened(joint, feature, joint.sample[row, feature])


@kernel
def _fit_norm(joint: Joint, kind: int, work: Matrix) -> None:
    """From the distances in the second row. The first is left with them in another order."""
    for row in range(joint.fitted):
        work[0, row] = work[1, row]
    joint.norms[kind, 0], joint.norms[kind, 1] = _median_and_scale(work[0], joint.fitted)


@kernel
def _fit_covariance(joint: Joint, distances: Floats, farthest: float) -> None:
    """Of the points within `farthest` of their neighbours, into the lower half of `factor`."""
    features, count = len(joint.factor), 0
    for i in range(features):
        joint.mean[i] = 0.0
        for j in range(i + 1):
            joint.factor[i, j] = 0.0
    for row in range(joint.fitted):
        if distances[row] <= farthest:
            count += 1
            for i in range(features):
                joint.mean[i] += joint.points[i, row]
                for j in range(i + 1):
                    joint.factor[i, j] += joint.points[i, row] * joint.points[j, row]
    for i in range(features):
        joint.mean[i] /= count
        for j in range(i + 1):
            joint.factor[i, j] = joint.factor[i, j] / count - joint.mean[i] * joint.mean[j]
        joint.factor[i, i] += _RIDGE


@kernel
def _factorise(joint: Joint) -> None:
    """Cholesky's method, in place."""
    factor = joint.factor
    for i in range(len(factor)):
        for j in range(i + 1):
            rest = factor[i, j]
            for k in range(j):
                rest -= factor[i, k] * factor[j, k]
            factor[i, j] = math.sqrt(max(rest, _RIDGE)) if i == j else rest / factor[j, j]


@inline
def _take_point(joint: Joint, row: int) -> None:
    for j in range(len(joint.point)):
        joint.point[j] = joint.points[j, row]


@kernel
def _median_and_scale(values: Floats, count: int) -> tuple[float, float]:
    """The scale is one over the mean absolute deviation, or 0 if that is only rounding."""
    if not count:
        return 0.0, 0.0
    median, deviation = _select(values, count, count // 2), 0.0
    for row in range(count):
        deviation += abs(values[row] - median) / count
    return median, 1 / deviation if deviation > 1e-11 * abs(median) + 1e-200 else 0.0


@kernel
def _select(values: Floats, count: int, rank: int) -> float:
    """The value of that rank among the first `count`, which are shuffled: Hoare's selection."""
    start, end = 0, count - 1
    while start < end:
        pivot, left, right = values[rank], start, end
        while left <= right:
            while values[left] < pivot:
                left += 1
            while values[right] > pivot:
                right -= 1
            if left <= right:
                values[left], values[right] = values[right], values[left]
                left, right = left + 1, right - 1
        if right < rank:
            start = left
        if rank < left:
            end = right
    return float(values[rank])
