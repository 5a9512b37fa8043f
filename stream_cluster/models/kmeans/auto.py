"""How many clusters a summary holds.

Ward's agglomeration of the summary gives a clustering for every k at once. Each is rated by its
likelihood as a mixture of round Gaussians, less a price for each cluster, as in BIC.
"""

import math

import numpy as np

from stream_cluster.common.arrays import Floats, Indices, Matrix
from stream_cluster.compiled import NONE, entry, kernel
from stream_cluster.compiled.simd import HUGE, LANES
from stream_cluster.models import metrics
from stream_cluster.models.kmeans.clustering import Clustering
from stream_cluster.models.kmeans.geometry import smallest
from stream_cluster.models.kmeans.state import KMeansState
from stream_cluster.models.kmeans.summary import confirmed_partner, forget_costs, merge_points

MOST_CLUSTERS = 120

_MOST_ROUGH_CLUSTERS = 24
_EVENTS_PER_CLUSTER = 5
_FEW_VALUES = 8
_LOOKAHEAD = 1.5
_POOLING = 0.1  # the share of a cluster's variance that comes from all clusters' mean variance
# In nats for each event and dimension:
_PRICE = 0.001  # of a cluster; BIC's own price vanishes on a long stream
_STEEP_PRICE = 0.012
_FLAT = 0.015
_SHARP = 0.5
_ROUGHNESS = 0.004


def natural_count(state: KMeansState) -> int:
    """The number of clusters that the summary supports. Near-ties go to the present one."""
    clustering, present = state.clustering, state.clustering.count
    points, weights = clustering.points[: clustering.size], clustering.weights[: clustering.size]
    events = float(state.arrival.id)
    if state.fading.half_life:
        events = min(events, weights.sum() / state.fading.unit)
    # Near the summary's own resolution any data looks flat, unless its points are exact.
    resolved = (
        clustering.size // 2 if clustering.scatters[: clustering.size].any() else clustering.size
    )
    most = int(min(resolved, events // _EVENTS_PER_CLUSTER, MOST_CLUSTERS * _LOOKAHEAD))
    if most < 2:
        return present
    dimensions = _free_dimensions(clustering.metric, points)
    fits, axis = _fit_curve(state, most, dimensions)
    price = max(_PRICE, (1 + 2 / dimensions) * math.log(events) / (2 * events))
    best = _best_count(fits, price)
    # Real clusters show as a peak. Data that is not made of round blobs fits better and better
    # with every split, and there only a high price keeps k useful.
    ahead = min(math.ceil(best * _LOOKAHEAD), clustering.size)
    tolerance = _FLAT * (2 if 3 * present > 2 * best else 1)
    is_rough = ahead > most or fits[ahead] - fits[best] > tolerance
    if is_rough:
        if elbow := _sharp_elbow(fits, present):
            return elbow
        price = max(price, _STEEP_PRICE)
        best = _best_count(fits[: _MOST_ROUGH_CLUSTERS + 1], price)
    if best > 1 and _is_one_gaussian(clustering, axis, events, fits[best] - fits[1], dimensions):
        return 1
    gain = fits[best] - fits[min(present, most)] - price * (best - present)
    inertia = max(price, (0.1 if is_rough else 0.01) * (fits[best] - fits[1]))
    return best if gain > inertia or (is_rough and present > 2 * _MOST_ROUGH_CLUSTERS) else present


def _best_count(fits: Floats, price: float) -> int:
    """The smallest k that is as good as any, to within the roughness of Ward's method."""
    merits = (fits - price * np.arange(len(fits)))[: MOST_CLUSTERS + 1]
    return int((merits >= merits.max() - _ROUGHNESS).argmax())


def _sharp_elbow(fits: Floats, present: int) -> int | None:
    """Groups that lie well apart but are not round show as a bend in the rising curve."""
    counts = np.arange(2, min(len(fits) // 2, _MOST_ROUGH_CLUSTERS + 1))
    # What the last doubling of k gained beyond what the next would, and the same for one cluster.
    bends = 2 * fits[counts] - fits[counts // 2] - fits[2 * counts]
    corners = 2 * fits[counts] - fits[counts - 1] - fits[counts + 1]
    needed = np.where(counts == present, _SHARP / 2, _SHARP)
    elbows = counts[(bends > needed) & (corners > needed / 2)]
    return int(elbows[-1]) if len(elbows) else None


def _free_dimensions(metric: int, points: Matrix) -> int:
    spans = np.ptp(points, axis=0)
    constraints = (metric >= metrics.COSINE) + (metric == metrics.CORRELATION)
    return max(int((spans > 1e-6 * spans.max()).sum()) - constraints, 1)


def _fit_curve(state: KMeansState, most: int, dimensions: int) -> tuple[Floats, Floats]:
    """The fit for each k up to `most`, and the line between the last two clusters."""
    clustering = state.clustering
    summary = clustering.export("points", "weights", "scatters")
    if clustering.size > _FEW_VALUES and state.baseline.resolution < math.inf:
        # Whole numbers stand for the steps around them, or each would be a perfect cluster.
        clustering.scatters += clustering.weights * state.baseline.resolution / 8
    fits, axis = np.full(most + 1, -math.inf), np.zeros(clustering.points.shape[1])
    left = np.arange(clustering.size + LANES, dtype=np.int32) % clustering.size
    _agglomerate(clustering, left, state.merge_costs, dimensions, fits, axis)
    for name, saved in summary.items():
        getattr(clustering, name)[:] = saved
    return fits, axis


@entry
def _agglomerate(
    clustering: Clustering,
    left: Indices,
    costs: Floats,
    dimensions: int,
    fits: Floats,
    axis: Floats,
) -> None:
    """Merge the summary down to one point, which uses it up."""
    forget_costs(costs)
    for count in range(clustering.size, 0, -1):
        if count < len(fits):
            fits[count] = _fit(clustering, left[:count], dimensions)
        if count == 1:
            return
        while True:
            point = smallest(costs, clustering.size)
            partner = confirmed_partner(
                clustering, clustering.weights, costs, point, (left, 0, count)
            )
            if partner != NONE:
                break
        for j in range(len(axis)):
            axis[j] = clustering.points[point, j] - clustering.points[partner, j]
        merge_points(clustering, point, partner)
        costs[partner] = HUGE
        for place in range(count):
            left[place] = left[count - 1] if left[place] == partner else left[place]


@kernel
def _fit(clustering: Clustering, clusters: Indices, dimensions: int) -> float:
    """The log-likelihood for each event and dimension, up to a constant."""
    weight = scatter = likelihood = 0.0
    for cluster in clusters:
        weight += clustering.weights[cluster]
        scatter += clustering.scatters[cluster]
    for cluster in clusters:
        share = max(clustering.weights[cluster] / weight, 1e-300)
        own = clustering.scatters[cluster] / clustering.weights[cluster]
        variance = (1 - _POOLING) * own + _POOLING * scatter / weight + 1e-300
        likelihood += share * (math.log(share) / dimensions - math.log(variance) / 2)
    return likelihood


def _is_one_gaussian(
    clustering: Clustering, axis: Floats, events: float, rival_gain: float, dimensions: int
) -> bool:
    """Whether one slanted Gaussian explains what round ones need several clusters for.

    It must pass G-means' Anderson-Darling test along the split axis, and fit at least as well.
    """
    shares = clustering.weights[: clustering.size] / clustering.weights[: clustering.size].sum()
    offsets = clustering.points[: clustering.size] - shares @ clustering.points[: clustering.size]
    tolerance = (0.003 + 2 / events) / min(clustering.count, 2)  # stricter on the way back to one
    if anderson_darling(offsets @ (axis / (np.abs(axis).max() or 1.0)), shares) > tolerance:
        return False
    within = (
        clustering.scatters[: clustering.size].sum() / clustering.weights[: clustering.size].sum()
    )
    variances = np.full(dimensions, within / dimensions + 1e-300)
    between = np.linalg.svd(offsets * np.sqrt(shares)[:, None], compute_uv=False)[:dimensions] ** 2
    variances[: len(between)] += between
    luck = dimensions / min(events, clustering.size)  # what a fitted covariance gains by chance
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
