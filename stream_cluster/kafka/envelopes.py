"""The rows inside Debezium's change events and Kafka Connect's `schema` and `payload`."""

import base64
from contextlib import suppress
from typing import Any

import orjson

from stream_cluster.kafka.messages import DELETE, ROW, TEXT, UNREADABLE

_DECIMAL = "org.apache.kafka.connect.data.Decimal"


def is_envelope(text: bytes) -> bool:
    value = _parsed(text)
    return _is_change(value) or _has_schema(value)


def unwrapped(text: bytes) -> tuple[int, bytes]:
    """The kind and the value of what a message holds. Anything but an envelope stays as it is."""
    value = _parsed(text)
    if not (_is_change(value) or _has_schema(value)):
        return TEXT, text
    try:
        payload = _payload(value)
        if not _is_change(payload):
            return ROW, orjson.dumps(payload)
        if payload["op"] == "d":
            return DELETE, orjson.dumps(_row(payload.get("before")))
        if payload.get("after") is None:
            return UNREADABLE, f"a change event without a row (op {payload['op']!r:.20})".encode()
        return ROW, orjson.dumps(_row(payload["after"]))
    except orjson.JSONEncodeError:
        return UNREADABLE, b"nested too deep"


def key_fields(text: bytes) -> bytes:
    """A change event's key is the primary key of its row."""
    with suppress(orjson.JSONEncodeError):
        return orjson.dumps(_row(_payload(_parsed(text))))
    return b"{}"


def _parsed(text: bytes | str) -> Any:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        return None


def _is_change(value: Any) -> bool:
    has_rows = isinstance(value, dict) and ("after" in value or "before" in value)
    return isinstance(value, dict) and "op" in value and (has_rows or _has_source(value))


def _has_source(value: dict[str, Any]) -> bool:
    return isinstance(value.get("source"), dict) and "connector" in value["source"]


def _has_schema(value: Any) -> bool:
    is_pair = isinstance(value, dict) and value.keys() == {"schema", "payload"}
    return is_pair and isinstance(value["schema"], dict | None)


def _payload(value: Any) -> Any:
    return _with_decimals(value["payload"], value["schema"]) if _has_schema(value) else value


def _row(value: Any) -> dict[str, Any]:
    row = _parsed(value) if isinstance(value, str) else value  # MongoDB's documents are text
    return row if isinstance(row, dict) else {}


def _with_decimals(value: Any, schema: Any) -> Any:
    """Connect writes a decimal as the base64 of its digits, and its scale in the schema."""
    with suppress(KeyError, TypeError, ValueError, OverflowError, RecursionError):
        if isinstance(value, str) and schema["name"] == _DECIMAL:
            digits = int.from_bytes(base64.b64decode(value), signed=True)
            return orjson.Fragment(
                f"{digits}e{-int(schema['parameters']['scale'])}".removesuffix("e0")
            )
        if isinstance(value, dict):
            fields = {field["field"]: field for field in schema["fields"]}
            return {
                name: _with_decimals(inner, fields[name]) if _may_hold(fields, name) else inner
                for name, inner in value.items()
            }
    return value


def _may_hold(fields: dict[str, Any], name: str) -> bool:
    return name in fields and fields[name]["type"] in ("bytes", "struct")
