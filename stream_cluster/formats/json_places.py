"""Find where the records lie in JSON, from the start of the input."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from stream_cluster.errors import UsageError
from stream_cluster.formats.base import HEAD_BYTES, Head, TooEarlyError
from stream_cluster.formats.json_records import json_or_none, structure
from stream_cluster.formats.json_values import json_bytes
from stream_cluster.formats.json_wrappers import (
    ROOT,
    SHAPES,
    WHOLE_VALUES,
    is_measurement,
    rows_of,
    value_at,
)
from stream_cluster.formats.names import leaves
from stream_cluster.formats.recordings import is_recording
from stream_cluster.formats.records import MAX_RECORD_BYTES

_USUAL_PLACES = ("Records", "logEvents")
_FEW = 10  # rows. A list of fewer may be part of a record
_MANY = 100  # rows
_LONGER_THAN_A_VECTOR = 5000
VOTING_LINES = 20


class TopValue(NamedTuple):
    """The first JSON value of an input, or as much of it as has come."""

    value: Any
    is_whole: bool
    is_alone: bool  # whether it is a document of its own, rather than the first of many


@lru_cache(maxsize=1)
def top_value(head: Head) -> TopValue | None:
    start = head.data[: MAX_RECORD_BYTES + 2].lstrip()
    if not re.match(rb"\x1e?\{|\[\s*[-\d]", start) or head.reading.records == WHOLE_VALUES:
        return None
    if len(head.lines) > 1 and (value := json_or_none(head.lines[0])) is not None:
        return TopValue(value, is_whole=True, is_alone=False)
    text, end = _first_document(start)
    if (value := json_or_none(text)) is None:
        return None
    if end is not None and start[end:].strip():
        return TopValue(value, is_whole=True, is_alone=False)
    is_alone = head.ended or len(head.data) > MAX_RECORD_BYTES
    if not is_alone and b"\n" not in start[end or len(start) :]:
        # It is still coming. One with this many rows is taken for a document, so that it streams.
        if end is not None or max(_places(value).values(), default=0) < _MANY:
            raise TooEarlyError
        is_alone = True
    return TopValue(value, end is not None, is_alone)


@lru_cache(maxsize=1)
def records_path(head: Head) -> str:
    """The dotted path, or nothing if the top values are the records or lists of them."""
    given, top = head.reading.records, top_value(head)
    if top is None or is_recording(head.data):
        return given or ""
    values = [top.value, *filter(None, map(json_or_none, head.lines[1:VOTING_LINES]))]
    values = values[:1] if top.is_alone else values
    places = _places(top.value)
    if given:
        found = given == ROOT or any(value_at(value, given) is not None for value in values)
        if found or not top.is_whole or given in SHAPES:
            return given
        raise UsageError(f"--records: there is nothing at {given!r}. {_choices(places)}")
    if isinstance(top.value, list):
        # On one line of a stream, these numbers are a vector.
        is_file = head.is_named(".json") or len(head.lines) > 1
        is_series = len(top.value) >= (_FEW if is_file else _LONGER_THAN_A_VECTOR)
        return ROOT if top.is_alone and is_series else ""
    if usual := _usual_place(top.value):
        return usual
    if not top.is_alone:
        places = {path: rows for path, rows in places.items() if _only_wrap(values, path)}
    most = max(places.values(), default=0)
    places = {path: rows for path, rows in places.items() if rows >= _FEW or _FEW * rows > most}
    if len(places) > 1:
        raise UsageError(f"the records could lie in several places. {_choices(places)}")
    if top.is_alone and not places and len(head.data) > HEAD_BYTES:
        raise UsageError(
            "this is one large JSON object, with no list of records near its start. "
            "Say where they lie with --records PATH"
        )
    path = next(iter(places), "")
    return path if most >= _FEW or path == ROOT or _only_wrap(values, path) else ""


def _first_document(data: bytes) -> tuple[bytes, int | None]:
    """The first value and where it ends. If it does not, it is closed at its last comma."""
    offsets, signs, steps = structure(data)
    after = np.cumsum(steps)
    if len(ends := offsets[after <= 0]):
        return data[: ends[0] + 1], int(ends[0]) + 1
    if not len(commas := np.flatnonzero(signs == ord(","))):
        return b"{}", None
    last = commas[-1]
    lowest_later = np.minimum.accumulate(after[last::-1])[::-1]
    still_open = signs[: last + 1][(steps[: last + 1] > 0) & (after[: last + 1] == lowest_later)]
    closers = still_open[::-1].tobytes().translate(bytes.maketrans(b"[{", b"]}"))
    return data[: offsets[last]] + closers, None


def _choices(places: dict[str, int]) -> str:
    choices = [f"--records {path[:80]!r} ({rows:,} seen)" for path, rows in places.items()]
    return "Choose " + ", or ".join([*choices[:10], "--records . for each top value as it is"])


def _usual_place(value: Any) -> str | None:
    if not isinstance(value, dict):
        return None
    if value.get("type") in ("FeatureCollection", "Feature"):
        return "features"
    if "schema" in value and isinstance(value.get("data"), list):
        return "data"
    for path in (*_USUAL_PLACES, *SHAPES):
        rows = value_at(value, path)
        if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows[:1]):
            continue
        if path not in SHAPES or (SHAPES[path](rows[0]) if rows else "." in path):
            return path
    return None


def _places(value: Any) -> dict[str, int]:
    """Each path that leads to rows, with their number."""
    return dict(_walk(value, ""))


def _walk(value: Any, path: str) -> Iterator[tuple[str, int]]:
    if isinstance(value, list):
        nested = value and isinstance(value[0], dict | list)
        if nested or len(value) >= _LONGER_THAN_A_VECTOR:
            yield path or ROOT, len(value)
    elif isinstance(value, dict):
        inner = [
            place
            for key, part in value.items()
            if isinstance(part, dict | list)
            for place in _walk(part, f"{path}.{key}" if path else key)
        ]
        rows = sum(1 for _ in rows_of(value) or ())
        is_split = rows > 1 and "columns" in value
        if is_split or (rows >= _FEW and rows >= max((count for _, count in inner), default=0)):
            yield path or ROOT, rows
        else:
            yield from inner


def _only_wrap(values: list[Any], path: str) -> bool:
    """Whether these values hold little else than a list of objects there."""
    votes = 0
    for value in values:
        rows = value_at(value, path)
        if isinstance(value, dict) and isinstance(rows, list):
            measured = any(is_measurement(*leaf) or _is_prose(leaf[1]) for leaf in leaves(value))
            inside = [leaf for row in rows if isinstance(row, dict) for leaf in leaves(row)]
            fills = 2 * len(json_bytes(rows)) > len(json_bytes(value))
            votes += not measured and (
                any(is_measurement(*leaf) for leaf in inside) or (fills and bool(inside))
            )
    return 2 * votes > len(values)


def _is_prose(value: object) -> bool:
    return isinstance(value, str) and value.count(" ") > 1 and not value[:1].isdecimal()
