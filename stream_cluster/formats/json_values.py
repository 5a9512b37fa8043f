"""Python's values as JSON, whatever they are."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from uuid import UUID

import orjson

MAX_DEPTH = 100  # of a record as it is shown. orjson writes no more than 254 levels
_TOO_DEEP = "..."
_JSON_OPTIONS = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS


def json_bytes(value: object) -> bytes:
    return orjson.dumps(value, default=_plain, option=_JSON_OPTIONS)


def json_record(record: Any) -> bytes:
    """A value that JSON cannot hold, such as a 128-bit id, costs the record no other field."""
    with suppress(TypeError):
        return orjson.dumps(record)
    with suppress(TypeError):
        return json_bytes(record)
    fields = record.items() if isinstance(record, dict) else ()
    return b"{%s}" % b",".join(_json_field(key, value) for key, value in fields)


def json_text(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    try:
        return _binary_text(value) if isinstance(value, bytes) else json_bytes(value).decode()
    except TypeError:
        return _ascii(value)


def shallow(value: Any, depth: int = MAX_DEPTH) -> Any:
    """A JSON value without what lies below this depth."""
    if not isinstance(value, dict | list):
        return value
    if not depth:
        return _TOO_DEEP
    if isinstance(value, list):
        return [shallow(item, depth - 1) for item in value]
    return {key: shallow(item, depth - 1) for key, item in value.items()}


def _json_field(key: object, value: object) -> bytes:
    try:
        return json_bytes({key: value})[1:-1]
    except TypeError:
        return json_bytes({ascii(key).strip("'"): _ascii(value)})[1:-1]


def _ascii(value: object) -> str:
    try:
        return ascii(value)
    except RecursionError:
        return _TOO_DEEP


def _binary_text(value: bytes) -> str:
    with suppress(UnicodeDecodeError):
        if (text := value.decode()).isprintable():
            return text
    return str(UUID(bytes=value)) if len(value) == 16 else f"0x{value.hex()}"


def _plain(value: Any) -> object:
    """What orjson has no spelling for."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, bytes):
        return _binary_text(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, float):
        return float(value)
    return value.isoformat() if hasattr(value, "isoformat") else str(value)
