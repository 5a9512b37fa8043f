"""Telling latitude from longitude by their names."""

import re
from collections.abc import Sequence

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
