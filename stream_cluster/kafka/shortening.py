"""A line of JSON cut down to a size. Short fields stay whole, and long ones share what is left."""

import math
from typing import Any

import orjson

_NOTE_BYTES = 500  # kept free, to name the fields that were cut
_MOST_DEPTH = 8


def shortened(line: bytes, size: int) -> tuple[bytes, list[str]]:
    """The line in at most `size` bytes, and the fields that were cut, which it lists too."""
    if len(line) <= size:
        return line, []
    cut: dict[str, None] = {}
    try:
        record = _fitted(orjson.loads(line), size - _NOTE_BYTES, (), cut) or {}
    except orjson.JSONDecodeError:  # nested too deep
        record, cut = {}, {"*": None}
    names = list(cut)
    while _size({"shortened": names}) > _NOTE_BYTES:
        del names[len(names) // 2 :]
    return orjson.dumps(record | {"shortened": names}), names


def _fitted(value: Any, size: float, path: tuple[str, ...], cut: dict[str, None]) -> Any:
    """Text is cut at its end. A list or object that cannot be cut part by part becomes null."""
    if _size(value) <= size:
        return value
    if isinstance(value, dict | list) and len(path) < _MOST_DEPTH:
        members: dict[Any, Any] = dict(value if isinstance(value, dict) else enumerate(value))
        sizes = {name: _size(member) for name, member in members.items()}
        cuttable = [name for name, member in members.items() if _is_cuttable(member)]
        blank = {name: None if _is_cuttable(member) else member for name, member in members.items()}
        room = size - _size(blank if isinstance(value, dict) else list(blank.values()))
        if room >= 0:
            for done, name in enumerate(sorted(cuttable, key=sizes.__getitem__)):
                share = _size(None) + room // (len(cuttable) - done)
                inner = (*path, name if isinstance(value, dict) else "")
                members[name] = _fitted(members[name], share, inner, cut)
                room -= _size(members[name]) - _size(None)
            return members if isinstance(value, dict) else list(members.values())
    cut[".".join(filter(None, path)) or "*"] = None
    if not isinstance(value, str):
        return None
    while value and (excess := _size(value) / size) > 1:
        value = value[: int(len(value) / excess * 0.99)]
    return value


def _is_cuttable(value: object) -> bool:
    return isinstance(value, str | list | dict)


def _size(value: object) -> float:
    try:
        return len(orjson.dumps(value))
    except orjson.JSONEncodeError:  # nested too deep
        return math.inf
