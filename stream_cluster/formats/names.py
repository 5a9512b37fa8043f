"""Field names: loose matching, dotted paths, and names for values that have none."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

TEXT_FIELD = "text"  # for strings that come without a name
MESSAGE_NAME = re.compile(r"(?i)(^|[ ._@])(message|msg|text|log|body)$")

_MAX_LOOSE_DOTS = 4


def folded(name: str) -> str:
    """The same for names that differ only in letter case or stray spaces."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def match_names(wanted: Sequence[str], present: Sequence[str]) -> dict[str, int]:
    """The index in `present` of each wanted name that is there; an exact match comes first."""
    exact = {name: index for index, name in enumerate(present)}
    if all(name in exact for name in wanted):
        return {name: exact[name] for name in wanted}
    loose = {folded(name): index for name, index in reversed(exact.items())}
    found = {name: exact.get(name, loose.get(folded(name))) for name in wanted}
    return {name: index for name, index in found.items() if index is not None}


@lru_cache(maxsize=64)
def positional_names(width: int) -> tuple[str, ...]:
    return tuple(f"x{index}" for index in range(width))


def distinct_names(given: list[str], width: int) -> tuple[str, ...]:
    """Names for the columns under this header, of which none is empty or comes twice."""
    names: dict[str, None] = {}
    copies: Counter[str] = Counter()
    is_headed = any(given)
    for index, fallback in enumerate(positional_names(width)):
        name = stem = " ".join(given[index].split()) if index < len(given) else ""
        if not name:
            name = stem = f"column {index + 1}" if is_headed else fallback
        while name in names:
            copies[stem] += 1
            name = f"{stem}_{copies[stem] + 1}"
        names[name] = None
    return tuple(names)


def named_row(row: Sequence[Any]) -> dict[str, Any]:
    return dict(zip(positional_names(len(row)), row, strict=True))


def key_paths(name: str) -> list[tuple[str, ...]]:
    """Every way to read a dotted name, since a dot may be a step down or part of a key."""
    parts = name.split(".")
    if len(parts) > _MAX_LOOSE_DOTS + 1:
        return [(name,), tuple(parts)]
    return [(name,)] + [
        (".".join(parts[:cut]), *rest)
        for cut in range(1, len(parts))
        for rest in key_paths(".".join(parts[cut:]))
    ]


def leaves(record: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Each value that is not itself an object, under its dotted name."""
    pending = [("", iter(record.items()))]
    while pending:
        prefix, items = pending[-1]
        for key, value in items:
            if isinstance(value, dict) and value:
                pending.append((f"{prefix}{key}.", iter(value.items())))
                break
            yield prefix + key, value
        else:
            pending.pop()
