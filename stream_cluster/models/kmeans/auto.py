"""How many clusters a summary holds.

Ward's method gives the SSE for every k, and that curve proposes a few: the smallest, each elbow,
and a number of segments for data that has no groups. The likeliest of these is chosen.
"""

import math
from typing import NamedTuple

import numpy as np

from stream_cluster.common.arrays import Flags, Floats, Ints, Matrix
from stream_cluster.models import metrics
from stream_cluster.models.kmeans.state import KMeansState
from stream_cluster.models.kmeans.strays import FEWEST_EVENTS, event_weight, find_strays, repeated
from stream_cluster.models.kmeans.ward import WeightedPoints, build_tree, labels_at

MOST_AUTOMATIC_CLUSTERS = 400
LATEST_EVENTS = 48

_FADED = 1e-3  # of an event: a lighter micro-cluster is left out
_ROUNDING = 1e-12  # relative error
_WINDOW = 1.25  # The curve's slopes at k are measured to k over this, and to k times this.
_ELBOW = 2.0  # the slope before an elbow over that after it...
_HELD_ELBOW = 1.6  # ...and the same at one that is held, so that k does not flicker
_ALWAYS_TRIED = 4  # So few groups make no elbow if they touch.
_MOST_SEGMENTS = 40
_FEW_VALUES = 8
_POOLING = 0.5  # of a cluster's variance comes from the common one, so that none is zero
_LLOYD_ROUNDS = 6
# In nats for each event:
_LEAST_GAIN = 0.01  # over one cluster; an even spread gains about none
_CLEAR_GAIN = 0.075  # over fewer groups, which are never quite Gaussian


class Choice(NamedTuple):
    k: int
    at_elbow: bool

    @property
    def are_groups(self) -> bool:
        """And not one blob, or segments."""
        return self.at_elbow or 1 < self.k <= _ALWAYS_TRIED


def natural_count(state: KMeansState) -> tuple[int, bool, Flags]:
    """The number of clusters, whether they only segment a table, and the strays left out."""
    clustering, size, event = state.clustering, state.clustering.size, event_weight(state)
    weights, scatters = clustering.weights[:size] / event, clustering.scatters[:size] / event
    summary = WeightedPoints(clustering.points[:size], weights, scatters)
    strays = weights < _FADED * min(weights.max(), 1)
    choice, left_out = _choose_without_strays(state, summary.only(~strays))
    strays[~strays] = left_out

    # Under a half-life the summary may hold too few events to show the groups, or their trails.
    if len(latest := state.latest[: state.latest_count]):
        events = WeightedPoints(latest, np.ones(len(latest)), np.zeros(len(latest)))
        recent, _ = _choose_without_strays(state, events)
        if _shows_more_groups(recent, choice):
            choice = recent
    return choice.k, choice.k > 1 and not (choice.are_groups or state.is_text), strays


def _choose_without_strays(state: KMeansState, sample: WeightedPoints) -> tuple[Choice, Flags]:
    """Scattered events are noise only if they hide groups. Otherwise they are the data's tails."""
    sample, present = _in_euclidean_space(state.clustering.metric, sample), state.clustering.count
    scattered, wild = find_strays(sample)
    choice = _choose(sample.only(~wild), present, state.is_text)
    if (scattered != wild).any():
        beyond = choice.k if choice.are_groups else 1
        dense = _choose(sample.only(~scattered), present, state.is_text, needs_elbow_beyond=beyond)
        if dense.at_elbow and _shows_more_groups(dense, choice):
            return dense, scattered
    return choice, wild


def _shows_more_groups(one: Choice, other: Choice) -> bool:
    return one.are_groups and (one.k > other.k or not other.are_groups)


def _in_euclidean_space(metric: int, sample: WeightedPoints) -> WeightedPoints:
    """About the origin and of about unit size, without the features that vary only by rounding."""
    # A divergence is close to the squared distance between these roots.
    points = np.sqrt(2 * sample.points) if metric == metrics.KL else sample.points
    points = points[:, np.ptp(points, axis=0) > _ROUNDING * np.abs(points).max(axis=0)]
    offsets = points - points[sample.weights.argmax()]
    unit = np.abs(offsets).max(initial=0.0) or 1.0
    return WeightedPoints(offsets / unit, sample.weights, sample.scatters / unit**2)


def _choose(
    sample: WeightedPoints, present: int, is_text: bool, needs_elbow_beyond: int = 0
) -> Choice:
    size, events = len(sample.weights), sample.weights.sum()
    most = int(min(size, events // FEWEST_EVENTS, MOST_AUTOMATIC_CLUSTERS))
    if most < 2 or not np.ptp(sample.points, axis=0).any():
        return Choice(1, at_elbow=False)
    tree = build_tree(sample)
    sses = np.append(tree.costs[::-1].cumsum()[::-1], 0.0)  # for each k, of the points alone
    sses += _ROUNDING**2 * sses[1]
    segments = min(_segments(sses, present, is_text), most)
    elbows = _elbows(sses, most, held=0 if present == segments else present)
    # The curve may also end in values that recur exactly, such as levels or kinds of log line.
    values = int(repeated(sample).sum())
    if 2 <= values <= (most if is_text else min(most, _FEW_VALUES)):
        elbows.append(values)
    if max(elbows, default=1) <= needs_elbow_beyond:
        return Choice(1, at_elbow=False)

    few = 1 if present > _ALWAYS_TRIED and present in elbows else min(most, _ALWAYS_TRIED)
    counts = sorted({*range(1, few + 1), segments, *elbows})
    clusterings = [_refined(sample, labels_at(tree, count)) for count in counts]

    # Detail finer than the summary, or than a few events, has no shape that can be trusted.
    dimensions, finest = sample.points.shape[1], int(min(size, events // FEWEST_EVENTS))
    blur = (sses[finest] + sample.scatters.sum()) / dimensions
    # Only the directions in which centres differ can tell the clusterings apart.
    centres = _means(sample, clusterings[-1])
    axes = np.linalg.qr((centres[1:] - centres[0]).T)[0]
    projected = sample._replace(points=sample.points @ axes)
    price = math.log1p(2 * (dimensions + 1) / events)  # what a centre gains by chance
    merits = {
        count: _likelihood(projected, labels, blur) - price * count
        for count, labels in zip(counts, clusterings, strict=True)
    }
    if merits.get(present, -math.inf) + price * (present - 1) > merits[1] + _CLEAR_GAIN:
        merits[present] += 2 * price  # Clear clusters are easier to keep than to find.
    best = 1
    for count in counts:
        margin = _LEAST_GAIN if best == 1 or count == segments else _CLEAR_GAIN
        if merits[count] > merits[best] + margin:
            best = count
    # Where the likelihood is flat, its peak is chance, and would change with the events' order.
    is_flat = merits[segments] > max(merits[best] - _CLEAR_GAIN, merits[1])
    if is_flat and best < segments and best not in elbows:
        best = segments
    return Choice(best, at_elbow=best in elbows)


def _elbows(sses: Floats, most: int, held: int) -> list[int]:
    """Where the slope of log SSE against log k drops. Without groups it is about constant."""
    counts = np.arange(2, min(most, int((len(sses) - 1) / _WINDOW)) + 1)
    fewer = np.minimum(np.round(counts / _WINDOW), counts - 1).astype(int)
    more = np.ceil(counts * _WINDOW).astype(int)
    before = np.log(sses[fewer] / sses[counts]) / np.log(counts / fewer)
    after = np.log(sses[counts] / sses[more]) / np.log(more / counts)
    bent = counts[before > np.where(counts == held, _HELD_ELBOW, _ELBOW) * after]
    # A bend spans several k. Its corner is where one cluster's gain most exceeds the next one's.
    gains = -np.diff(sses) + _ROUNDING * sses[1:]
    bends = np.split(bent, np.flatnonzero(np.diff(bent) > 1) + 1)
    return [int(ks[(gains[ks - 1] / gains[ks]).argmax()]) for ks in bends if len(ks)]


def _segments(sses: Floats, present: int, is_text: bool) -> int:
    """The k at which the unexplained share of the variance falls to k / 40; for text, to 1 / 6.

    Where a curve crosses a line depends far less on the events' order than where it peaks does.
    """
    counts = np.arange(1, len(sses))
    allowed = 1 / 6 if is_text else counts / _MOST_SEGMENTS
    crossing = float(np.interp(0.0, allowed - sses[1:] / sses[1], counts))
    return present if abs(crossing - present) < max(1, present / 20) else round(crossing)


def _refined(sample: WeightedPoints, labels: Ints) -> Ints:
    """Ward's borders are rough, so a few rounds of Lloyd's algorithm move them."""
    for _ in range(_LLOYD_ROUNDS):
        means = _means(sample, labels)
        nearest = (np.square(means).sum(axis=1) - 2 * sample.points @ means.T).argmin(axis=1)
        if (nearest == labels).all():
            break
        labels = np.unique(nearest, return_inverse=True)[1]
    return labels


def _likelihood(sample: WeightedPoints, labels: Ints, blur: float) -> float:
    """An event's log-likelihood, with its label, under Gaussians that differ in place and scale.

    The label's share makes it futile to cut up a blob or an even spread, however that is stretched.
    `blur` is added to the scatter in every direction.
    """
    offsets, weights = sample.points - _means(sample, labels)[labels], sample.weights
    shares = np.bincount(labels, weights) / weights.sum()
    scatters, axes = np.linalg.eigh(offsets.T * weights @ offsets)
    scatters = np.abs(scatters) + blur
    # Each cluster's variance, as a multiple of the common one:
    own = np.bincount(labels, np.square(offsets @ axes) @ (1 / scatters) * weights) / shares
    sizes = (own + (blur / scatters).sum()) / len(scatters)
    sizes += _POOLING * (1 - sizes)
    return float(
        shares @ (np.log(shares) - len(axes) * np.log(sizes) / 2) - np.log(scatters).sum() / 2
    )


def _means(sample: WeightedPoints, labels: Ints) -> Matrix:
    members = np.zeros((labels.max() + 1, len(labels)))
    members[labels, np.arange(len(labels))] = sample.weights
    return members @ sample.points / members.sum(axis=1, keepdims=True)  # type: ignore[no-any-return]
