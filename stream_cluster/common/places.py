"""Places on a map: telling latitude from longitude by their names, and outlining a group."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from stream_cluster.common.arrays import Matrix

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_COORDINATES = (
    re.compile(r"[xy]?lats?|.*latitud.*"),
    re.compile(r"[xy]?(lon|lng|long)s?|.*longitud.*"),
)


def place_order(names: Sequence[object]) -> tuple[int, int] | None:
    """The indices of the latitude and of the longitude, or None if the names do not tell.

    Of just two names, one that tells is enough.
    """
    kinds = [_coordinate(str(name)) for name in names]
    if kinds in ([0, None], [None, 1]):
        return 0, 1
    if kinds in ([1, None], [None, 0]):
        return 1, 0
    return (kinds.index(0), kinds.index(1)) if kinds.count(0) == kinds.count(1) == 1 else None


def _coordinate(name: str) -> int | None:
    """0 for a latitude and 1 for a longitude. In `lat_lon.lat`, the last word counts."""
    for word in reversed(_WORD.findall(name)):
        for kind, pattern in enumerate(_COORDINATES):
            if pattern.fullmatch(word.lower()):
                return kind
    return None


def outline(places: Matrix) -> dict[str, Any]:
    """The convex hull as GeoJSON. It is cut in two at the date line, as RFC 7946 asks."""
    east, west = places[places[:, 0] >= 0], places[places[:, 0] < 0]
    is_across = len(east) and len(west) and east[:, 0].min() > 90 and west[:, 0].max() < -90
    if is_across and np.abs(places[:, 0]).max() <= 180:
        return {"type": "MultiPolygon", "coordinates": [[_ring(east)], [_ring(west)]]}
    return {"type": "Polygon", "coordinates": [_ring(places)]}


def _ring(places: Matrix) -> list[list[float]]:
    """Anticlockwise and closed, by Andrew's monotone chain. A point or a line gets a thin box."""

    def chain(points: list[list[float]]) -> list[list[float]]:
        hull: list[list[float]] = []
        for x, y in points:
            while len(hull) > 1:
                (ax, ay), (bx, by) = hull[-2:]
                if (bx - ax) * (y - ay) > (by - ay) * (x - ax):
                    break
                hull.pop()
            hull.append([x, y])
        return hull[:-1]

    ordered = np.unique(places, axis=0).tolist()
    ring = chain(ordered) + chain(ordered[::-1])
    if len(ring) < 3:
        left, bottom = (places.min(axis=0) - 1e-6).tolist()
        right, top = (places.max(axis=0) + 1e-6).tolist()
        ring = [[left, bottom], [right, bottom], [right, top], [left, top]]
    return [*ring, ring[0]]
