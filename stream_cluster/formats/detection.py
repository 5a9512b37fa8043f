"""Tell an input's format, and turn its bytes into batches of records."""

import codecs
import re
from collections.abc import Generator, Iterable, Iterator
from itertools import chain
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Literal

from stream_cluster.errors import UsageError
from stream_cluster.formats.csv_layout import HEAD_LINES, find_layout
from stream_cluster.formats.csv_records import CsvRecords
from stream_cluster.formats.framing import (
    SPACE,
    join_quoted,
    split_documents,
    split_lines,
    without_blanks,
)
from stream_cluster.formats.json_records import JsonRecords
from stream_cluster.formats.lines import NOT_TEXT, TOO_LONG, Lines
from stream_cluster.formats.parquet import PARQUET_MAGIC, is_parquet, read_parquet
from stream_cluster.formats.recordings import is_recording, stored_header, stored_positions
from stream_cluster.formats.records import MAX_RECORD_BYTES, Records
from stream_cluster.formats.streams import as_utf8, first_bytes, unpacked
from stream_cluster.options.reading import Reading

_HEAD_BYTES = 256 * 1024  # looked at to tell the format, if it holds a few lines

# None stands for a source that is idle.
Batches = Iterator[Records | None]

_Kind = Literal["csv", "lines", "array", "objects"]  # the last is JSON objects spread over lines


def read_stream(raw: Iterator[bytes], reading: Reading, earlier: tuple[str, ...]) -> Batches:
    """The records in these blocks. `earlier` is the header of the input before this one."""
    blocks = unpacked(raw)
    head = yield from _idling(first_bytes(blocks, [PARQUET_MAGIC]))
    if reading.format == "parquet" or (reading.format is None and is_parquet(head)):
        # A Parquet file is read from its end, so it must all be there first.
        with NamedTemporaryFile() as spool:
            for block in chain([head], blocks):
                spool.write(block)
                yield None
            spool.flush()
            yield from (records for records, _ in read_parquet(Path(spool.name)))
        return
    text = as_utf8(chain([head], blocks), reading.encoding)
    head, kind = b"", None
    for block in text:
        head = (head + block).removeprefix(codecs.BOM_UTF8).lstrip(b"\0")
        if kind := _kind(head, reading, ended=False):
            break
        if not block:
            yield None
    kind = kind or _kind(head, reading, ended=True)
    text = chain([head], text)
    if b"\r" in head[:_HEAD_BYTES].rstrip() and b"\n" not in head[:_HEAD_BYTES].rstrip():
        text = (block.replace(b"\r", b"\n") for block in text)
    del head
    if kind == "csv":
        yield from _csv_batches(split_lines(text), reading, earlier)
    elif kind == "lines":
        yield from _json_batches(map(without_blanks, split_lines(text)))
    else:
        yield from _json_batches(split_documents(text, in_array=kind == "array"))


def _idling(waiting: Generator[bytes, None, bytes]) -> Generator[None, None, bytes]:
    try:
        while True:
            next(waiting)
            yield None
    except StopIteration as finished:
        return bytes(finished.value)


def _kind(head: bytes, reading: Reading, *, ended: bool) -> _Kind | None:
    """None while it is too early to say."""
    start = head[: MAX_RECORD_BYTES + 2].lstrip()
    lines = [line.strip() for line in start[:_HEAD_BYTES].splitlines()[:20] if line.strip()]
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or (
        _looks_binary(start[:400]) and not start.startswith((b"{", b"["))
    ):
        raise UsageError(f"this is not CSV, JSON or Parquet, or it is {NOT_TEXT}")
    whole_line = ended or re.search(rb"\n|\r.", start) is not None
    opens_array = re.match(rb"\[\s*([\[{\]\n]|$)", start) is not None
    if reading.format in (None, "json") and opens_array and (whole_line or len(start) > 1000):
        return "array"
    if not whole_line:
        if len(start) > MAX_RECORD_BYTES:
            raise UsageError(f"the first line is {TOO_LONG}")
        return None
    if reading.format in ("csv", "tsv") or (reading.separator and not reading.format):
        return "csv"
    if reading.format != "jsonl" and lines[:1] == [b"{"]:
        return "objects"
    as_json = sum(re.match(rb'\{\s*["}]|\[[-\d\s].*\]$', line) is not None for line in lines)
    if reading.format or (lines and 4 * as_json >= len(lines)):
        return "lines"
    # A lone line of words may be a title above either format.
    return "csv" if ended or len(lines) > 1 or re.search(rb"^[-+.\d]|[,;\t]", start) else None


def _looks_binary(start: bytes) -> bool:
    return b"\0" in start.partition(b"\n")[0] or start.count(b"\0") >= 8


def _json_batches(batches: Iterable[Lines]) -> Batches:
    recording, started = None, False
    for lines in batches:
        if len(lines) and not started:
            started = True
            if is_recording(lines.data):
                recording = stored_header(lines.pick([0])[0])
                lines = lines.slice(1, len(lines))
        records = JsonRecords(lines)
        if recording is not None and len(records):
            records.recording = recording
            records.positions = stored_positions(records)
        yield records if len(records) else None


def _csv_batches(batches: Iterator[Lines], reading: Reading, earlier: tuple[str, ...]) -> Batches:
    separator = reading.separator or ("\t" if reading.format == "tsv" else None)
    head, found = Lines(b""), None
    for lines in batches:
        if len(lines):
            head = Lines(head.data + lines.data) if len(head) else lines
            top = _top(head)
            found = find_layout(top, separator, earlier, patient=len(top) == len(head))
            if found:
                break
        yield None
    found = found or find_layout(_top(head), separator, earlier, patient=False)
    if found is None:
        return
    layout, above = found
    batches = chain([head.slice(above, len(head))], batches)
    del head
    for rows in join_quoted(batches, layout.separator, len(layout.names)):
        rows = without_blanks(rows, SPACE + b'"' + layout.separator.encode())
        yield CsvRecords(rows, layout) if len(rows) else None


def _top(lines: Lines) -> list[str]:
    """The first lines, not counting blank ones and comments; fewer if they are very wide."""
    top: list[str] = []
    counted = size = 0
    while len(top) < len(lines) and counted < HEAD_LINES and (size < _HEAD_BYTES or counted < 5):
        line = lines.pick([len(top)])[0]
        top.append(line[:MAX_RECORD_BYTES].decode(errors="surrogateescape") + "\n")
        if line.strip() and not line.startswith(b"#"):
            counted, size = counted + 1, size + len(line)
    return top
