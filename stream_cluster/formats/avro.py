"""Avro container files, and the form of a schema in which any Avro is read."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import orjson

from stream_cluster.common.extras import needed
from stream_cluster.errors import UsageError
from stream_cluster.formats.base import BinaryFormat, FileBatches
from stream_cluster.formats.json_records import JsonRecords
from stream_cluster.formats.json_values import json_record
from stream_cluster.formats.logical_types import CONNECT_TYPES, is_known, meaning
from stream_cluster.formats.records import in_batches
from stream_cluster.formats.refusals import read_as
from stream_cluster.options.reading import Reading

_RECORDS_IN_BATCH = 4096
_OWN_TYPE = "stream-cluster"  # the logical type under which fastavro hands a value to `meaning`


def lenient(schema: Any, connect_types: Mapping[str, str] = CONNECT_TYPES) -> Any:
    """The schema without what fastavro may refuse although the bytes can be read.

    Defaults go, since no reader needs them. A logical type's name moves to `meaning`.
    """
    if isinstance(schema, list):
        return [lenient(one, connect_types) for one in schema]
    if not isinstance(schema, dict):
        return schema
    node = {key: one for key, one in schema.items() if key not in ("default", "logicalType")}
    for key in node.keys() & {"type", "fields", "items", "values"}:
        node[key] = lenient(node[key], connect_types)
    name = schema.get("logicalType") or connect_types.get(schema.get("connect.name", ""))
    if is_known(name):
        from fastavro.read import LOGICAL_READERS

        LOGICAL_READERS[f"{node['type']}-{_OWN_TYPE}"] = _meaning
        node |= {"logicalType": _OWN_TYPE, "meaning": name}
    return node


def _meaning(value: Any, writer_schema: Any, _reader_schema: Any) -> Any:
    return meaning(writer_schema["meaning"], value, writer_schema)


class _LenientFile:
    """A container file, read as if its header held the lenient schema."""

    def __init__(self, file: IO[bytes]) -> None:
        import fastavro

        header: Any = fastavro.schemaless_reader(file, fastavro.read.HEADER_SCHEMA, None)
        schema = orjson.loads(header["meta"]["avro.schema"])
        header["meta"]["avro.schema"] = orjson.dumps(lenient(schema))
        self._header, self._blocks = io.BytesIO(), file
        fastavro.schemaless_writer(self._header, fastavro.read.HEADER_SCHEMA, header)
        self._header.seek(0)

    def read(self, size: int) -> bytes:
        return self._header.read(size) or self._blocks.read(size)


def _read(path: Path, reading: Reading) -> FileBatches:
    with needed("registry", UsageError):
        import fastavro
    with path.open("rb") as file, read_as("Avro"):
        reader = fastavro.reader(_LenientFile(file))  # type: ignore[arg-type]
        rows = (row if isinstance(row, dict) else {"x0": row} for row in reader)
        for lines in in_batches(map(json_record, rows), _RECORDS_IN_BATCH):
            yield JsonRecords.of(lines), file.tell() / path.stat().st_size


FORMAT = BinaryFormat(rb"Obj\x01", _read)
