"""The rows inside Debezium's change events and Kafka Connect's `schema` and `payload`."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import orjson

from stream_cluster.formats.logical_types import as_json, meaning
from stream_cluster.kafka.messages import DELETE, ROW, TEXT, TOMBSTONE, TRUNCATE, UNREADABLE

DELETED_FIELD = "__deleted"  # Debezium's ExtractNewRecordState can mark a deleted row with it
_VARIABLE_DECIMAL = "io.debezium.data.VariableScaleDecimal"


def needs_unwrapping(text: bytes) -> bool:
    value = _parsed(text)
    if not isinstance(value, dict):
        return False
    is_row = DELETED_FIELD in value or any(map(_is_variable_decimal, value.values()))
    return is_row or _is_change(value) or _has_schema(value)


def unwrapped(text: bytes, types: Mapping[str, str], named: Collection[str]) -> tuple[int, bytes]:
    """The kind and the value of what a message holds.

    `types` are those of Connect to read. An envelope stays if one of its parts is `named`.
    """
    value = _parsed(text)
    if not isinstance(value, dict):
        return TEXT, text
    payload = _payload(value, types)
    try:
        if payload is None:
            return TOMBSTONE, b""
        if "payload" in named:
            return ROW, as_json(value | {"payload": payload})
        if not _is_change(payload) or "after" in named or "before" in named:
            is_deleted = isinstance(payload, dict) and payload.get(DELETED_FIELD) in ("true", True)
            return DELETE if is_deleted else ROW, as_json(payload)
        if payload["op"] == "t":
            return TRUNCATE, b""
        if payload["op"] == "d":
            return DELETE, as_json(_row(payload.get("before")))
        if payload.get("after") is None:
            return UNREADABLE, f"a change event without a row (op {payload['op']!r:.20})".encode()
        return ROW, as_json(_row(payload["after"]))
    except orjson.JSONEncodeError:
        return UNREADABLE, b"nested too deep"


def key_fields(text: bytes, types: Mapping[str, str]) -> bytes | None:
    """A change event's key is the primary key of its row. None if the key has no fields."""
    with suppress(orjson.JSONEncodeError):
        if fields := _row(_payload(_parsed(text), types)):
            return as_json(fields)
    return None


def _parsed(text: bytes | str) -> Any:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        return None


def _is_change(value: Any) -> bool:
    if not isinstance(value, dict) or "op" not in value:
        return False
    has_connector = isinstance(value.get("source"), dict) and "connector" in value["source"]
    return has_connector or "after" in value or "before" in value


def _has_schema(value: Any) -> bool:
    is_pair = isinstance(value, dict) and value.keys() == {"schema", "payload"}
    return is_pair and isinstance(value["schema"], dict | None)


def _is_variable_decimal(value: Any) -> bool:
    is_pair = isinstance(value, dict) and value.keys() == {"scale", "value"}
    return is_pair and isinstance(value["scale"], int) and isinstance(value["value"], str)


def _row(value: Any) -> dict[str, Any]:
    row = _parsed(value) if isinstance(value, str) else value  # MongoDB's documents are text
    return row if isinstance(row, dict) else {}


def _payload(value: Any, types: Mapping[str, str]) -> Any:
    """With the meaning of each encoded value. Without a schema, only one type can be told."""
    if _has_schema(value):
        return _by_schema(value["payload"], value["schema"], types)
    if _VARIABLE_DECIMAL in types and isinstance(value, dict):
        rows = [value.get("before"), value.get("after")] if _is_change(value) else [value]
        for row in (row for row in rows if isinstance(row, dict)):
            for name, field in row.items():
                if type(field) is dict and _is_variable_decimal(field):
                    row[name] = meaning(types[_VARIABLE_DECIMAL], field, {})
    return value


def _by_schema(value: Any, schema: Any, types: Mapping[str, str]) -> Any:
    with suppress(AttributeError, KeyError, TypeError, RecursionError):  # It may not fit the value.
        if schema.get("name") in types:
            return meaning(types[schema["name"]], value, schema)
        if schema["type"] == "array":
            return [_by_schema(item, schema["items"], types) for item in value]
        if schema["type"] == "map":
            return {key: _by_schema(one, schema["values"], types) for key, one in value.items()}
        for field in schema["fields"] if value else ():
            is_plain = "name" not in field and field["type"] not in ("struct", "array", "map")
            if not is_plain and value.get(name := field["field"]) is not None:
                value[name] = _by_schema(value[name], field, types)
    return value
