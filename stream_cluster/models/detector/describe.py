"""A detector's clusters, changes and flags, for people."""

import math
from typing import Any

import numpy as np

from stream_cluster.common.arrays import Ints
from stream_cluster.models.detector.evidence import CAUSES
from stream_cluster.models.detector.state import BORN, DIED, MERGED, Clusters, Stream
from stream_cluster.models.results import Change, ChangeKind, ClusterReport, Explanation, Finding

_KINDS: dict[int, ChangeKind] = {BORN: "born", MERGED: "merged", DIED: "died"}


def take_changes(clusters: Clusters) -> list[Change]:
    """Those since the last call, in order."""
    noted, clusters.change_count = clusters.changes[: clusters.change_count].tolist(), 0
    return [
        Change(_KINDS[kind], cluster, (absorbed,) if kind == MERGED else (), event)
        for kind, cluster, absorbed, event in noted
    ]


def explain(nearest: Ints, evidence: Any) -> list[Explanation]:
    """From the evidence on each column of the flagged events."""
    gaps = np.where(evidence["cause"] < len(CAUSES), evidence["score"], 0.0)
    worst = evidence[np.arange(len(gaps)), gaps.argmax(axis=1)]
    causes = [CAUSES[cause] for cause in worst["cause"].tolist()]
    figures = (worst[name].tolist() for name in ("observed", "events", "is_rate"))
    findings = map(Finding, causes, *figures)
    return list(map(Explanation, nearest.tolist(), evidence["expected"].copy(), gaps, findings))


def describe(stream: Stream) -> tuple[list[ClusterReport], float | None]:
    """The clusters, and their Davies-Bouldin index. A category stands at its commonest value."""
    count, categories = stream.clusters.count, stream.categories
    means, squares = stream.clusters.moments[:count].transpose(1, 0, 2)
    sizes, sses = stream.clusters.sizes[:count], squares.sum(axis=1)
    centres = np.empty((count, len(stream.series) + len(categories)))
    centres[:, stream.series["column"]] = means
    centres[:, categories["column"]] = categories["commonest"]

    radii = np.sqrt(sses / sizes)
    distances = np.linalg.norm(means[:, None] - means, axis=2) + np.diag([math.inf] * count)
    clusters = map(
        ClusterReport,
        stream.clusters.ids[:count].tolist(),
        sizes.astype(int).tolist(),
        centres.tolist(),
        sses.tolist(),
        radii.tolist(),
        [None] * count,
        distances.min(axis=1).tolist() if count > 1 else [None] * count,
    )
    if count < 2 or not distances.all():
        return list(clusters), None
    return list(clusters), float(((radii[:, None] + radii) / distances).max(axis=1).mean())
