"""The three ways that JSON is cut: by the line, as a stream of documents, or as one table."""

import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain

import numpy as np
import orjson

from stream_cluster.errors import UsageError
from stream_cluster.formats.base import Batches, Head, Known, TextFormat, TooEarlyError
from stream_cluster.formats.framing import filled_lines
from stream_cluster.formats.json_records import JsonRecords, is_json, parse_json, structure
from stream_cluster.formats.json_values import json_bytes
from stream_cluster.formats.json_wrappers import (
    SHAPES,
    VOTING_LINES,
    WHOLE_VALUES,
    inner_records,
    place_of,
    records_path,
    rows_of,
    top_value,
    value_at,
)
from stream_cluster.formats.lines import SPACE, TOO_LONG, LineBuffer, LineRecords, UnreadableError
from stream_cluster.formats.recordings import is_recording, stored_header, stored_positions
from stream_cluster.formats.records import MAX_RECORD_BYTES, in_batches
from stream_cluster.options.reading import Reading

_MAX_TABLE_BYTES = 256 * 2**20
_ROWS_IN_BATCH = 32_768
_OPENS_ARRAY = re.compile(rb"\s*\[\s*([\[{\]]|$)|\s*\[[ \r]*\n")
_ONE_LINE = bytes.maketrans(b"\r\n", b"  ")

log = logging.getLogger("stream_cluster")


def _is_table(head: Head) -> bool:
    """Whether the records are spread over the columns of one document."""
    top = top_value(head)
    if top is None or not top.is_alone or (path := records_path(head)) in ("", WHOLE_VALUES):
        return False
    found = value_at(top.value, path)
    if isinstance(found, list):
        return len(found) > 1 and not any(isinstance(row, dict | list) for row in found)
    return isinstance(found, dict)


def _is_documents(head: Head) -> bool:
    """Lines are preferred where there are several, since a bad one then spoils only itself."""
    if _OPENS_ARRAY.match(head.data):
        if not (head.lines or head.ended or len(head.data) > 1000):
            raise TooEarlyError
        by_lines = len(head.lines) > 1 or not head.ended
        by_lines &= head.reading.records != WHOLE_VALUES and bool(head.lines)
        return not (by_lines and re.match(rb"\s*\[\s*\{", head.data) and is_json(head.lines[0]))
    if head.lines and head.lines[0].strip() == b"{":
        return True
    top = top_value(head)
    if top is None or not isinstance(top.value, dict) or records_path(head) == WHOLE_VALUES:
        return False
    if top.is_alone and place_of(records_path(head)):
        return isinstance(value_at(top.value, records_path(head)), list) or not top.is_whole
    return top.is_whole and bool(head.lines) and not is_json(head.lines[0])


def _is_lines(head: Head) -> bool:
    if len(head.data) > MAX_RECORD_BYTES and b"\n" not in head.data[: MAX_RECORD_BYTES + 2]:
        raise UsageError(f"the first line is {TOO_LONG}")
    lines = [line.strip() for line in head.lines[:VOTING_LINES]]
    votes = sum(
        re.match(rb'\x1e?\{\s*["}]', line) is not None or (line[:1] == b"[" and is_json(line))
        for line in lines
    )
    return bool(lines) and 4 * votes >= len(lines)


def _read_lines(blocks: Iterator[bytes], reading: Reading, known: Known) -> Batches:
    batches = (inner_records(lines, reading.records or "")[0] for lines in filled_lines(blocks))
    return _replayed(known.earlier.cut(JsonRecords.of([]), batches))


def _read_documents(blocks: Iterator[bytes], reading: Reading, known: Known) -> Batches:
    path = reading.records or ""
    # The head comes as one block, so the first shows what the top values are.
    first = next(blocks)
    in_array, blocks = first.lstrip().startswith(b"["), chain([first], blocks)
    del first
    if (place := place_of(path)) and not in_array:
        blocks, in_array, path = _lists_at(blocks, place), True, path if path in SHAPES else ""
    batches = _split_documents(blocks, in_array=in_array)
    yield from _replayed(JsonRecords(inner_records(lines, path)[0]) for lines in batches)


def _read_table(blocks: Iterator[bytes], reading: Reading, known: Known) -> Batches:
    """No row is whole before the last column has come."""
    data = bytearray()
    for block in blocks:
        data += block
        if len(data) > _MAX_TABLE_BYTES:
            raise UsageError(
                f"a JSON table by columns is read whole, up to {_MAX_TABLE_BYTES // 2**20} MiB; "
                'write it with to_json(orient="records", lines=True)'
            )
        yield None
    try:
        value = value_at(parse_json(bytes(data)), reading.records or "")
    except UnreadableError as error:
        raise UsageError(str(error)) from None
    rows = rows_of(value) or iter([value])
    for lines in in_batches(map(json_bytes, rows), _ROWS_IN_BATCH):
        yield JsonRecords.of(lines)


def _replayed(batches: Iterable[LineRecords]) -> Batches:
    """With a recording's first line taken off, and its stored positions."""
    recording, started = None, False
    for records in batches:
        if len(records) and not started:
            started = True
            if is_recording(records.lines.data):
                recording = stored_header(records.lines.pick([0])[0])
                records = records.slice(1, len(records))
        if recording is not None and len(records):
            records.recording = recording
            records.positions = stored_positions(records)
        yield records if len(records) else None


def _split_documents(blocks: Iterable[bytes], *, in_array: bool) -> Iterator[LineBuffer]:
    """The elements of a JSON array, or objects that follow each other, each put on one line."""
    rest, depth, level = b"", 0, int(in_array)
    for block in blocks:
        data = (rest + block).translate(_ONE_LINE) if block else b""
        offsets, signs, steps = structure(data)
        after = depth + np.cumsum(steps)
        if in_array:
            cuts = (after - steps <= 0) | (after <= 0) | ((after == level) & (signs == ord(",")))
        else:
            cuts = (after <= 0) & (steps <= 0)
        ends = offsets[cuts].tolist()
        if ends:
            # An array's own brackets and commas are dropped; an object keeps its closing brace.
            spans = zip([-1, *ends], ends, strict=False)
            elements = [data[start + 1 : end + 1 - level].strip() for start, end in spans]
            rest, depth = data[ends[-1] + 1 :], int(after[cuts][-1])
            yield LineBuffer.of([element for element in elements if element not in (b"", b",")])
        elif block:
            rest = data
        else:
            yield LineBuffer(b"")
        rest = _within_limit(rest)
    if rest.strip(SPACE):
        log.warning("The JSON is not closed: its last %d bytes count as one record.", len(rest))
        yield LineBuffer.of([rest.strip()])


def _lists_at(blocks: Iterable[bytes], path: str) -> Iterator[bytes]:
    """Only the arrays that lie at this dotted path in each top object."""
    keys: list[str] = []  # under which the open brackets lie, as deep as the path can reach
    rest, depth, copied_level, found = b"", 0, 0, False
    for block in blocks:
        data = rest + block if block else b""
        offsets, signs, steps = structure(data)
        after = depth + np.cumsum(steps)
        shallow = (steps != 0) & (np.minimum(after, after - steps) <= path.count(".") + 1)
        pieces, start = [], 0
        for at in np.flatnonzero(shallow).tolist():
            if steps[at] > 0:
                keys.append(_key(data[offsets[at - 1] + 1 if at else 0 : offsets[at]]))
                if not copied_level and signs[at] == ord("[") and ".".join(keys[1:]) == path:
                    start, copied_level, found = offsets[at], len(keys), True
            elif keys:
                if len(keys) == copied_level:
                    pieces.append(data[start : offsets[at] + 1])
                    copied_level = 0
                keys.pop()
        end = offsets[-1] + 1 if len(offsets) else 0
        if block:
            rest, depth = _within_limit(data[end:]), int(after[-1]) if len(after) else depth
        yield b"".join(pieces) + (data[start:end] if copied_level else b"")
    if copied_level:
        yield rest
    if not found:
        raise UsageError(f"--records: there is no list at {path!r}")


def _key(before_bracket: bytes) -> str:
    with suppress(orjson.JSONDecodeError):
        return str(orjson.loads(before_bracket.rstrip(b": \t\r\n")))
    return ""


def _within_limit(rest: bytes) -> bytes:
    if len(rest) > MAX_RECORD_BYTES and len(rest := rest.strip()) > MAX_RECORD_BYTES:
        raise UsageError(f"a JSON value is {TOO_LONG}, or a quote or bracket is not closed")
    return rest


TABLE = TextFormat(_is_table, read=_read_table, locate=records_path)
DOCUMENTS = TextFormat(_is_documents, read=_read_documents, locate=records_path)
LINES = TextFormat(_is_lines, lambda reading: JsonRecords.of([]), _read_lines, records_path)
