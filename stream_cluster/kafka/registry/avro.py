"""Avro payloads of any schema, one at a time."""

import io
from collections.abc import Iterable, Mapping
from typing import Any

import fastavro
import orjson

from stream_cluster.formats.avro import lenient
from stream_cluster.formats.logical_types import as_json


class AvroSchema:
    def __init__(
        self, text: str, references: Iterable[str], connect_types: Mapping[str, str]
    ) -> None:
        *others, own = (lenient(orjson.loads(one), connect_types) for one in (*references, text))
        self.named: dict[str, Any] = {}
        for other in others:
            fastavro.parse_schema(other, self.named)
        # Only a parsed record remembers the types that it refers to. This one adds no bytes.
        field = {"name": "value", "type": own}
        wrapper = {"type": "record", "name": "StreamClusterMessage", "fields": [field]}
        parsed: Any = fastavro.parse_schema(wrapper, self.named)
        self._wrapper, self.parsed = parsed, parsed["fields"][0]["type"]

    def as_json(self, payload: bytes) -> bytes:
        stream = io.BytesIO(payload)
        wrapped: Any = fastavro.schemaless_reader(stream, self._wrapper, None)
        if stream.read(1):
            raise ValueError("bytes are left over")
        return as_json(wrapped["value"])
