"""A baseline and a threshold from the summary alone, for when past scores cannot give them.

That is so in warm-up, and just after a lasting change.
"""

import numpy as np

from stream_cluster.common.arrays import Flags, Floats
from stream_cluster.compiled import entry
from stream_cluster.models.kmeans.baseline import (
    VISITED_REGULARLY,
    refresh,
    score_point,
)
from stream_cluster.models.kmeans.state import KMeansState
from stream_cluster.models.threshold import BLOCK, set_provisional


def accept_change(state: KMeansState) -> None:
    """Make the last block of events count for as much as all before it."""
    history = state.baseline.history[: state.clustering.size]
    # What was normal stays so, or the end of an outage would be flagged like its start.
    is_new = history["opened_at"] >= state.arrival.id - 2 * BLOCK
    history["visits"][~is_new] |= VISITED_REGULARLY
    history["recent_hits"] *= BLOCK / max(history["recent_hits"].sum(), BLOCK)
    hits = _settle_hits(state)
    set_provisional(state.arrival.threshold, _rescore(state, is_new | (hits > 0), hits))
    state.arrival.threshold.block[:] = 0.0


def end_warm_up(state: KMeansState) -> Floats:
    """Work out the baseline from all events so far, and return about what they would score."""
    _settle_hits(state)
    hits = state.baseline.history["recent_hits"][: state.clustering.size]
    return _rescore(state, hits > 0, hits)


def _settle_hits(state: KMeansState) -> Floats:
    """Count the newest hits as recent without waiting, and return them."""
    history = state.baseline.history[: state.clustering.size]
    hits: Floats = history["new_hits"] + history["pending_hits"]
    history["recent_hits"] += hits
    history["new_hits"] = history["pending_hits"] = 0.0
    state.baseline.recent_total = history["recent_hits"].sum()
    return hits


def _rescore(state: KMeansState, stale: Flags, hits: Floats) -> Floats:
    """Refresh the micro-clusters that are `stale`, and estimate a score for each hit."""
    clustering, alarms = state.clustering, np.zeros(len(hits))
    _refresh_and_score(state, stale, alarms)
    counts = hits.round().astype(np.int64)
    micros = np.arange(len(hits)).repeat(counts)
    variances = clustering.scatters[micros] / clustering.weights[micros]
    # A micro-cluster's events lie about its mean, the farthest few in an exponential tail.
    ranks = counts.cumsum()[micros] - np.arange(len(micros))
    tails = np.sqrt(variances / clustering.dimensions) * np.log(counts[micros] / ranks)
    # Events that the baseline was made from lie a little closer to it than new ones will.
    margin = 1 + 5 / max(len(micros), 1)
    return margin * (np.sqrt(alarms[micros] ** 2 + variances) + tails)  # type: ignore[no-any-return]


@entry
def _refresh_and_score(state: KMeansState, stale: Flags, alarms: Floats) -> None:
    baseline, clustering = state.baseline, state.clustering
    for micro in range(len(stale)):
        if stale[micro]:
            refresh(baseline, clustering, micro, state.arrival.id)
            point = clustering.points[micro]
            alarms[micro] = score_point(baseline, clustering.metric, point, micro)[1]
