"""From the bytes of a file, a pipe or a zip archive to batches of records."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PurePath
from tempfile import NamedTemporaryFile
from typing import IO, cast
from zipfile import ZipFile

from stream_cluster.errors import UsageError
from stream_cluster.formats import streams
from stream_cluster.formats.base import (
    HEAD_BYTES,
    Batches,
    BinaryFormat,
    FileBatches,
    Head,
    Known,
    TooEarlyError,
)
from stream_cluster.formats.catalogue import (
    FORMATS,
    JSON_FORMATS,
    binary_format,
    read_text,
    settled,
    text_dialect,
)
from stream_cluster.formats.earlier import Earlier
from stream_cluster.formats.records import Dialect, Records
from stream_cluster.formats.refusals import UNREADABLE_BINARY, read_as, refuse
from stream_cluster.formats.streams import as_utf8, decompressed, decompressor, peek, spooling
from stream_cluster.options.reading import Reading

_SIGNATURE_BYTES = 512
_ZIP = "zip"
_ZIP_SIGNATURE = rb"PK\x03\x04(?!.{26}mimetype)|PK\x05\x06"


def read_file(path: Path, reading: Reading, known: Known) -> Iterator[tuple[Records | None, float]]:
    """Batches, each with the share of the file that has been read."""
    with path.open("rb") as file:
        start = file.peek(_SIGNATURE_BYTES)
        if not decompressor(start) and (name := _whole_file_format(start, reading)):
            yield from _read_binary(path, name, reading, known)
            return
        size = streams.BLOCK_BYTES // 8 if decompressor(start) else streams.BLOCK_BYTES
        for records in read_stream(iter(lambda: file.read(size), b""), reading, known):
            yield records, file.tell() / max(os.fstat(file.fileno()).st_size, file.tell(), 1)


def read_stream(blocks: Iterator[bytes], reading: Reading, known: Known) -> Batches:
    """The records in these blocks. An empty block means that the source is idle."""
    start, blocks = yield from peek(blocks, _signature)
    if make := decompressor(start):
        start, blocks = yield from peek(decompressed(blocks, make), _signature)
    if name := _whole_file_format(start, reading):
        if name == _ZIP and known.is_member:
            raise UsageError("this is an archive inside an archive; unpack the outer one")
        yield from _read_spooled(blocks, name, reading, known)
        return
    refuse(UNREADABLE_BINARY, start)

    def tell(data: bytes, ended: bool) -> tuple[Dialect, bool]:
        top = data[:HEAD_BYTES].rstrip()
        if not (top or ended):
            raise TooEarlyError
        lone_returns = b"\r" in top and b"\n" not in top
        data = data.replace(b"\r", b"\n") if lone_returns else data
        return _dialect(Head(data, reading, ended, known.name), known), lone_returns

    text = as_utf8(blocks, reading.encoding)
    (dialect, lone_returns), text = yield from peek(text, tell, is_text=True)
    if lone_returns:
        text = (block.replace(b"\r", b"\n") for block in text)
    for records in read_text(text, settled(reading, dialect), known):
        if records:
            records.dialect = dialect
        yield records or None


def _signature(start: bytes, ended: bool) -> bytes:
    """The first bytes, once there are enough to know any binary format by, or a line of text."""
    has_line = b"\n" in start or b"\r" in start
    if len(start) < _SIGNATURE_BYTES and not (ended or has_line or decompressor(start)):
        raise TooEarlyError
    return start[:_SIGNATURE_BYTES]


def _dialect(head: Head, known: Known) -> Dialect:
    """An input is read on as it was begun, unless the options now say otherwise."""
    reading, begun = head.reading, known.dialect
    if known.earlier.is_plain:
        as_then = replace(head, reading=replace(reading, records=reading.records or "."))
        return text_dialect(as_then, ["json", "jsonl", "csv"])
    return begun if begun and _is_allowed(begun, reading) else text_dialect(head)


def _is_allowed(dialect: Dialect, reading: Reading) -> bool:
    """Whether the options leave room for it."""
    name = dialect.format.rpartition(":")[2]
    if reading.records not in (None, dialect.records):
        return False
    if reading.pattern is not None or name == "pattern":
        return reading.pattern is not None and name == "pattern"
    if reading.format == "json":
        return name in JSON_FORMATS
    return reading.format in (None, name, dialect.format)


def _read_spooled(blocks: Iterator[bytes], name: str, reading: Reading, known: Known) -> Batches:
    """A binary format is not read from front to back, so it must all be there first."""
    with spooling(f"{name} input"), NamedTemporaryFile() as spool:
        for block in blocks:
            spool.write(block)
            yield None
        spool.flush()
        yield from (records for records, _ in _read_binary(Path(spool.name), name, reading, known))


def _whole_file_format(start: bytes, reading: Reading) -> str | None:
    is_workbook = reading.format == "xlsx" or binary_format(start, Reading()) == "xlsx"
    if re.match(_ZIP_SIGNATURE, start, re.DOTALL) and not is_workbook:
        return _ZIP
    return binary_format(start, reading)


def _read_binary(path: Path, name: str, reading: Reading, known: Known) -> FileBatches:
    if name != _ZIP:
        yield from cast(BinaryFormat, FORMATS[name]).read(path, reading)
        return
    known = Known(earlier=Earlier(records=known.earlier.records), is_member=True)
    for member, blocks, share in _members(path):
        try:
            for records in read_stream(blocks, reading, known._replace(name=member)):
                if records is not None:
                    earlier = known.earlier.after(len(records))
                    known = known._replace(header=records.header, earlier=earlier)
                    yield records, share
        except UsageError as error:
            raise UsageError(f"{member!r}: {error}") from None


def is_data(relative: PurePath) -> bool:
    """Hidden files are not, nor are markers such as Spark's _SUCCESS."""
    return not any(part.startswith((".", "_")) and "=" not in part for part in relative.parts)


def _members(path: Path) -> Iterator[tuple[str, Iterator[bytes], float]]:
    """Each file's name, its blocks, and the share of the archive that lies before it."""
    with read_as("zip"), ZipFile(path) as archive:
        files = [file for file in archive.infolist() if not file.is_dir()]
        for done, file in enumerate(sorted(files, key=lambda file: PurePath(file.filename))):
            if is_data(PurePath(file.filename)):
                with archive.open(file) as member:
                    yield file.filename, _blocks(member), done / len(files)


def _blocks(member: IO[bytes]) -> Iterator[bytes]:
    with read_as("zip"):
        yield from iter(lambda: member.read(streams.BLOCK_BYTES), b"")
