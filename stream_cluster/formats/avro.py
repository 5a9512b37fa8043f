"""Avro container files."""

from pathlib import Path

from stream_cluster.common.extras import needed
from stream_cluster.errors import UsageError
from stream_cluster.formats.base import BinaryFormat, FileBatches
from stream_cluster.formats.json_records import JsonRecords
from stream_cluster.formats.json_values import json_record
from stream_cluster.formats.records import in_batches
from stream_cluster.formats.refusals import read_as
from stream_cluster.options.reading import Reading

_RECORDS_IN_BATCH = 4096


def _read(path: Path, reading: Reading) -> FileBatches:
    with needed("registry", UsageError):
        import fastavro
    with path.open("rb") as file, read_as("Avro"):
        rows = (row if isinstance(row, dict) else {"x0": row} for row in fastavro.reader(file))
        for lines in in_batches(map(json_record, rows), _RECORDS_IN_BATCH):
            yield JsonRecords.of(lines), file.tell() / path.stat().st_size


FORMAT = BinaryFormat(rb"Obj\x01", _read)
