"""How many clusters a summary holds, and which of its micro-clusters are strays.

Each of Ward's clusterings is rated by its likelihood, less a price for each cluster, as in BIC.
Round blobs show as a peak in that curve, and other separate groups as an elbow. Where the fit only
keeps rising, k is where further clusters gain less than the average one.
"""

import math

import numpy as np

from stream_cluster.common.arrays import Flags, Floats
from stream_cluster.models.kmeans.curve import Curve, best_count, fit_curve, free_dimensions
from stream_cluster.models.kmeans.state import KMeansState
from stream_cluster.models.kmeans.strays import event_weight, find_strays
from stream_cluster.models.kmeans.ward import WeightedPoints, labels_at

LATEST_EVENTS = 48

_FEW_CLUSTERS = 24  # the most that a table without round blobs gets
_TOPICS_PER_DIMENSION = 4  # Text may have more: this many for each dimension that it spreads in...
_DIMENSIONS_WITHOUT_TOPICS = 18  # ...beyond these.
_FADED = 1e-3  # of an event: a lighter micro-cluster is left out
_LOOKAHEAD = 1.5  # A peak at k is judged by the fits at k times this, and at k over this.
_PEAK = 0.1  # the most gain just after a peak, against that just before
_FAR_APART = 0.7  # of the whole variance: the gap between two different kinds of text
# Gains in fit, in nats for each event and dimension:
_FLAT = 0.004  # counts as none
_SHARP = 0.5  # is lost at an elbow
_PLAIN_GAIN = 0.15  # shows groups even in a few events


def natural_count(state: KMeansState) -> tuple[int, Flags]:
    """The number of clusters that the summary supports, and the strays that it leaves out."""
    clustering, size, present = state.clustering, state.clustering.size, state.clustering.count
    weights, scatters = clustering.weights[:size], clustering.scatters[:size]
    event = event_weight(state)
    summary = WeightedPoints(
        clustering.metric, clustering.points[:size], weights / event, scatters / event
    )
    curve, strays = _fit_without_strays(summary)
    count = present
    if curve:
        count = _choose(curve, present)
    elif state.latest_count:  # The summary has faded to too little, so the latest events decide.
        count = 1
    return max(count, _latest_count(state, count)), strays


def _latest_count(state: KMeansState, in_summary: int) -> int:
    """The groups that are plain in the latest events.

    Under a half-life the summary may hold too few events to show them, or trails that overlap.
    """
    points, present = state.latest[: state.latest_count], state.clustering.count
    weights, scatters = np.ones(len(points)), np.zeros(len(points))
    sample = WeightedPoints(state.clustering.metric, points, weights, scatters)
    if not len(points) or not (curve := _fit_without_strays(sample)[0]):
        return 1
    if 1 < curve.best <= in_summary:
        return curve.best
    merits = curve.fits - curve.price * (np.arange(len(curve.fits)) - 1)
    held = min(present, len(merits) - 1)
    if merits[curve.best] > max(merits[held], 0) + _PLAIN_GAIN:
        return curve.best
    return held if merits[held] > -_PLAIN_GAIN else 1


def _fit_without_strays(sample: WeightedPoints) -> tuple[Curve | None, Flags]:
    strays = sample.weights < _FADED * min(sample.weights.max(), 1)
    curve = fit_curve(sample.only(~strays))
    if curve and curve.best > 1:
        found = find_strays(curve.sample, labels_at(curve.tree, curve.best), curve.floor)
        if found.any():
            strays[~strays] = found
            curve = fit_curve(sample.only(~strays))
    return curve, strays


def _choose(curve: Curve, present: int) -> int:
    """The k at the curve's peak, else at its elbow, else where its gains dwindle."""
    fits, price, best = curve.fits, curve.price, curve.best
    has_peak = _has_peak(curve, present)
    if not has_peak:
        if elbow := _sharp_elbow(fits, present):
            return elbow
        price, best = _where_gains_dwindle(curve)
    if best > 1 and _is_one_gaussian(curve, fits[best], present):
        return 1
    # So that k does not flicker, a change must gain a cluster's price and a share of the whole
    # fit. Without a peak the choice is less sure, so the share is half a cluster's, up to 5%.
    share = 0.01 if has_peak else min(0.5 / best, 0.05)
    gain = fits[best] - fits[min(present, len(fits) - 1)] - price * (best - present)
    is_worth_changing = gain > max(price, fits[best] * share) or present > 2 * best
    return best if is_worth_changing else present


def _where_gains_dwindle(curve: Curve) -> tuple[float, int]:
    """A cluster is priced at the average gain of those allowed. Returns that price, and k."""
    allowed = _FEW_CLUSTERS
    if curve.is_text:
        topics = _TOPICS_PER_DIMENSION * int(curve.dimensions - _DIMENSIONS_WITHOUT_TOPICS)
        allowed = max(allowed, topics)
    allowed = min(allowed, len(curve.fits) - 1)
    discount = np.clip(_FEW_CLUSTERS / allowed, 0.4, 1)  # where many are allowed
    price = max(curve.price, discount * curve.fits[allowed] / allowed)
    return price, best_count(curve.fits[: allowed + 1], price)


def _has_peak(curve: Curve, present: int) -> bool:
    """Whether the fit all but stops rising at the best count."""
    fits, best, points = curve.fits, curve.best, len(curve.sample.weights)
    ahead = min(math.ceil(best * _LOOKAHEAD), points)
    if ahead >= len(fits):
        return False
    if curve.is_text and ahead == points and _are_far_apart(curve):
        return True  # Nearly every distinct line is a template of its own.
    gain_before = fits[best] - fits[max(int(best / _LOOKAHEAD), 1)]
    # Among many clusters, a curve that merely flattens could pass for a peak.
    share = _PEAK if best <= _FEW_CLUSTERS else _PEAK / 3
    tolerance = max(share * gain_before, _FLAT)
    if present * _LOOKAHEAD > best:  # A peak that k has already reached is easier to keep.
        tolerance *= 2
    return bool(fits[ahead] - fits[best] <= tolerance)


def _are_far_apart(curve: Curve) -> bool:
    """Whether the last clusters before the best count differ by more than a word or two."""
    variance = (curve.tree.costs.sum() + curve.sample.scatters.sum()) / curve.sample.weights.sum()
    axes = curve.tree.axes[int(curve.best / _LOOKAHEAD) : curve.best]
    return bool(np.median(np.square(axes).sum(axis=1)) > _FAR_APART * variance)


def _sharp_elbow(fits: Floats, present: int) -> int | None:
    """Groups that lie well apart but are not round show as a bend in the rising curve."""
    counts = np.arange(2, min(len(fits) // 2, _FEW_CLUSTERS + 1))
    # What the last doubling of k gained beyond what the next would, and the same for one cluster.
    bends = 2 * fits[counts] - fits[counts // 2] - fits[2 * counts]
    corners = 2 * fits[counts] - fits[counts - 1] - fits[counts + 1]
    needed = np.where(counts == present, _SHARP / 2, _SHARP)
    elbows = counts[(bends > needed) & (corners > needed / 2)]
    return int(elbows[-1]) if len(elbows) else None


def _is_one_gaussian(curve: Curve, rival_gain: float, present: int) -> bool:
    """Whether one slanted Gaussian explains what round ones need several clusters for.

    It must pass G-means' Anderson-Darling test along the split axis, and fit at least as well.
    """
    metric, points, weights, scatters = curve.sample
    events, axis, dimensions = weights.sum(), curve.tree.axes[1], free_dimensions(metric, points)
    shares = weights / events
    offsets = points - shares @ points
    tolerance = 0.003 + 2 / events
    if present > 1:  # The way back to one cluster is harder than staying there.
        tolerance /= 2
    if _anderson_darling(offsets @ (axis / (np.abs(axis).max() or 1.0)), shares) > tolerance:
        return False
    variances = np.full(dimensions, scatters.sum() / events / dimensions + 1e-300)
    between = np.linalg.svd(offsets * np.sqrt(shares)[:, None], compute_uv=False)[:dimensions] ** 2
    variances[: len(between)] += between
    luck = dimensions / min(events, len(points))  # what a fitted covariance gains by chance
    gain_over_round = (np.log(variances.mean()) - np.log(variances).mean()) / 2
    return bool(gain_over_round - luck / 4 > rival_gain)


def _anderson_darling(offsets: Floats, shares: Floats) -> float:
    """The statistic A² for each event, of weighted values with mean zero, against a normal law."""
    order = offsets.argsort()
    scaled = offsets[order] / (math.sqrt(2 * shares @ offsets**2) or 1.0)
    normal = np.clip([(1 + math.erf(z)) / 2 for z in scaled.tolist()], 1e-12, 1 - 1e-12)
    below = shares[order].cumsum() - shares[order] / 2
    return float(
        -1 - 2 * shares[order] @ (below * np.log(normal) + (1 - below) * np.log(1 - normal))
    )
