"""Arrow's stream format, a few messages at a time. Polars would read all of them at once."""

from collections.abc import Iterator
from struct import unpack_from
from typing import BinaryIO

import polars as pl

from stream_cluster.errors import UsageError
from stream_cluster.formats.records import BATCH_BYTES

_MARK = b"\xff\xff\xff\xff"  # before each message's length, but for those of Arrow before 0.15
_END = _MARK + bytes(4)
_RECORD_BATCH = 3  # the type of such a message


def stream_frames(file: BinaryIO) -> Iterator[pl.DataFrame]:
    """Each frame is read as a stream of its own, with the schema and dictionaries in front."""
    front: dict[int | None, bytes] = {}  # the schema, and then each dictionary by its id
    batches, growth = bytearray(), float(BATCH_BYTES)

    def frame() -> pl.DataFrame:
        return pl.read_ipc_stream(b"".join([*front.values(), batches, _END]))

    for message, metadata in _messages(file):
        root = unpack_from("<I", metadata)[0]
        is_batch = _value(metadata, root, 1, "B") == _RECORD_BATCH
        if is_batch:
            batches += message
        # Batches may be compressed, so they are expected to grow as much as the last ones did.
        if batches and (not is_batch or len(batches) * growth >= BATCH_BYTES):
            yield (last := frame())
            batches, growth = bytearray(), max(last.estimated_size() / len(batches), 1)
        if not front:
            front[None] = message
        elif not is_batch:
            header = _place(metadata, root, 2) + _value(metadata, root, 2, "I")
            number, is_delta = _value(metadata, header, 0, "q"), _value(metadata, header, 2, "B")
            front[number] = front[number] + message if is_delta else message
    if batches:
        yield frame()


def _messages(file: BinaryIO) -> Iterator[tuple[bytes, bytes]]:
    """Each whole message, and its metadata. The mark at the end is optional."""

    def read(size: int) -> bytes:
        if len(data := file.read(size)) < size:
            raise UsageError("the Arrow stream is cut short")
        return data

    while length := file.read(4):
        length = read(4) if length == _MARK else length
        if not (metadata := read(unpack_from("<i", length)[0])):
            return
        body = read(_value(metadata, unpack_from("<I", metadata)[0], 3, "q"))
        yield b"".join([_MARK, length, metadata, body]), metadata


def _place(flatbuffer: bytes, table: int, field: int) -> int:
    """Where a field of this table lies, or 0 if it has its default."""
    index = table - unpack_from("<i", flatbuffer, table)[0]
    if 4 + 2 * field >= unpack_from("<H", flatbuffer, index)[0]:
        return 0
    offset: int = unpack_from("<H", flatbuffer, index + 4 + 2 * field)[0]
    return offset and table + offset


def _value(flatbuffer: bytes, table: int, field: int, code: str) -> int:
    place = _place(flatbuffer, table, field)
    return place and int(unpack_from(f"<{code}", flatbuffer, place)[0])
