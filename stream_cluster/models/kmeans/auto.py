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
from stream_cluster.models.kmeans.ward import Sample, labels_at

LATEST_EVENTS = 48

_FEW_CLUSTERS = 24  # the most that a table without round blobs gets
_FADED = 1e-3  # of an event
_LOOKAHEAD = 1.5
_PEAK = 0.1  # the most gain just after a peak, against that just before
# In nats for each event and dimension:
_FLAT = 0.004
_SHARP = 0.5
_PLAIN_GAIN = 0.15


def natural_count(state: KMeansState) -> tuple[int, Flags]:
    """The number of clusters that the summary supports, and the strays that it leaves out."""
    clustering, size, present = state.clustering, state.clustering.size, state.clustering.count
    weights, scatters = clustering.weights[:size], clustering.scatters[:size]
    event = event_weight(state)
    summary = Sample(clustering.metric, clustering.points[:size], weights / event, scatters / event)
    curve, strays = _fit_without_strays(summary)
    count = _choose(curve, present) if curve else 1 if state.latest_count else present
    return max(count, _latest_count(state, count)), strays


def _latest_count(state: KMeansState, in_summary: int) -> int:
    """The groups that are plain in the latest events.

    Under a half-life the summary may hold too few events to show them, or trails that overlap.
    """
    points, present = state.latest[: state.latest_count], state.clustering.count
    ones = np.ones(len(points))
    sample = Sample(state.clustering.metric, points, ones, 0 * ones)
    if not len(points) or not (curve := _fit_without_strays(sample)[0]):
        return 1
    if 1 < curve.best <= in_summary:
        return curve.best
    merits = curve.fits - curve.price * (np.arange(len(curve.fits)) - 1)
    held = min(present, len(merits) - 1)
    if merits[curve.best] > max(merits[held], 0) + _PLAIN_GAIN:
        return curve.best
    return held if merits[held] > -_PLAIN_GAIN else 1


def _fit_without_strays(sample: Sample) -> tuple[Curve | None, Flags]:
    strays = sample.weights < _FADED * min(sample.weights.max(), 1)
    curve = fit_curve(sample.only(~strays))
    if curve and curve.best > 1:
        found = find_strays(curve.sample, labels_at(curve.tree, curve.best), curve.floor)
        if found.any():
            strays[~strays] = found
            curve = fit_curve(sample.only(~strays))
    return curve, strays


def _choose(curve: Curve, present: int) -> int:
    """Near-ties go to the `present` count."""
    fits, price, best, most = curve.fits, curve.price, curve.best, len(curve.fits) - 1
    has_peak = _has_peak(curve, leniency=2 if 3 * present > 2 * best else 1)
    if not has_peak:
        if elbow := _sharp_elbow(fits, present):
            return elbow
        # Text spreads in many dimensions, and has room for many topics.
        room = 4 * int(curve.dimensions - 18) if curve.is_text else 0
        span = min(max(_FEW_CLUSTERS, room), most)
        share = np.clip(_FEW_CLUSTERS / span, 0.4, 1)
        price = max(price, share * fits[span] / span)
        best = best_count(fits[: span + 1], price)
    if best > 1 and _is_one_gaussian(curve, fits[best], present):
        return 1
    gain = fits[best] - fits[min(present, most)] - price * (best - present)
    inertia = max(price, fits[best] * (0.01 if has_peak else min(0.5 / best, 0.05)))
    return best if gain > inertia or present > 2 * best else present


def _has_peak(curve: Curve, leniency: float) -> bool:
    fits, best = curve.fits, curve.best
    ahead = min(math.ceil(best * _LOOKAHEAD), len(curve.sample.weights))
    if curve.is_text and ahead == len(curve.sample.weights) < len(fits) and _are_far_apart(curve):
        return True  # Nearly every distinct line is a template of its own.
    gain_before = fits[best] - fits[max(int(best / _LOOKAHEAD), 1)]
    # Among many clusters, a curve that merely flattens could pass for a peak.
    share = _PEAK if best <= _FEW_CLUSTERS else _PEAK / 3
    tolerance = leniency * max(share * gain_before, _FLAT)
    return bool(ahead < len(fits) and fits[ahead] - fits[best] <= tolerance)


def _are_far_apart(curve: Curve) -> bool:
    """Whether the last clusters before the best count differ by more than a word or two."""
    variance = (curve.tree.costs.sum() + curve.sample.scatters.sum()) / curve.sample.weights.sum()
    axes = curve.tree.axes[int(curve.best / _LOOKAHEAD) : curve.best]
    return bool(np.median(np.square(axes).sum(axis=1)) > 0.7 * variance)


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
    tolerance = (0.003 + 2 / events) / min(present, 2)  # stricter on the way back to one
    if anderson_darling(offsets @ (axis / (np.abs(axis).max() or 1.0)), shares) > tolerance:
        return False
    variances = np.full(dimensions, scatters.sum() / events / dimensions + 1e-300)
    between = np.linalg.svd(offsets * np.sqrt(shares)[:, None], compute_uv=False)[:dimensions] ** 2
    variances[: len(between)] += between
    luck = dimensions / min(events, len(points))  # what a fitted covariance gains by chance
    return bool((np.log(variances.mean()) - np.log(variances).mean()) / 2 - luck / 4 > rival_gain)


def anderson_darling(offsets: Floats, shares: Floats) -> float:
    """The statistic A² for each event, of weighted values with mean zero, against a normal law."""
    order = offsets.argsort()
    scaled = offsets[order] / (math.sqrt(2 * shares @ offsets**2) or 1.0)
    normal = np.clip([(1 + math.erf(z)) / 2 for z in scaled.tolist()], 1e-12, 1 - 1e-12)
    below = shares[order].cumsum() - shares[order] / 2
    return float(
        -1 - 2 * shares[order] @ (below * np.log(normal) + (1 - below) * np.log(1 - normal))
    )
