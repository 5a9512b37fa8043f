"""Telling from a result that eps is far off."""

from collections.abc import Sequence

from stream_cluster.models.results import Report

_FEWEST_POINTS = 100
_NEARLY_ALL = 0.9


def advice_on_eps(reports: Sequence[Report], eps: float) -> str | None:
    """If DBSCAN ended as nearly all noise or as one blob, which way to move eps."""
    noise = sum(report.noise for report in reports)
    sizes = [[cluster.size for cluster in report.clusters] for report in reports]
    stored = noise + sum(map(sum, sizes))
    largest = sum(max(of_key, default=0) for of_key in sizes)
    if stored < _FEWEST_POINTS:
        return None
    if noise > _NEARLY_ALL * stored:
        return (
            f"Nearly all points are noise ({noise / stored:.0%}). "
            f"Try a larger --eps than {eps:.4g}, or a smaller --min-samples."
        )
    if largest > _NEARLY_ALL * stored:
        return (
            f"Nearly all points are in one cluster ({largest / stored:.0%}). "
            f"If you expected several, try a smaller --eps than {eps:.4g}."
        )
    return None
