"""Avro payloads of any schema, one at a time."""

import io
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import fastavro
import orjson

from stream_cluster.formats.json_values import json_text


class AvroSchema:
    def __init__(self, text: str, references: Mapping[str, str]) -> None:
        self.named: dict[str, Any] = {}
        for reference in references.values():
            fastavro.parse_schema(orjson.loads(reference), self.named)
        self.parsed = fastavro.parse_schema(orjson.loads(text), self.named)

    def as_json(self, payload: bytes) -> bytes:
        stream = io.BytesIO(payload)
        record = fastavro.schemaless_reader(stream, self.parsed, None)
        if stream.read(1):
            raise ValueError("bytes are left over")
        return orjson.dumps(record, default=_plain, option=orjson.OPT_NAIVE_UTC)


def _plain(value: object) -> object:
    if isinstance(value, Decimal):
        return orjson.Fragment(f"{value:f}")
    return json_text(value) if isinstance(value, bytes) else str(value)
