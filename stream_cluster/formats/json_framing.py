"""Cut JSON documents into records as they stream by, however they are spread over lines."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress

import numpy as np
import orjson
from numpy.typing import NDArray

from stream_cluster.common.arrays import Ints
from stream_cluster.errors import UsageError
from stream_cluster.formats.lines import SPACE, TOO_LONG, LineBuffer
from stream_cluster.formats.records import MAX_RECORD_BYTES

_ONE_LINE = bytes.maketrans(b"\r\n", b"  ")

log = logging.getLogger("stream_cluster")


def split_documents(blocks: Iterable[bytes], *, in_array: bool) -> Iterator[LineBuffer]:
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


def lists_at(blocks: Iterable[bytes], path: str) -> Iterator[bytes]:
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


def first_document(data: bytes) -> tuple[bytes, int | None]:
    """The first value and where it ends. If it does not, it is closed at its last comma."""
    offsets, signs, steps = structure(data)
    after = np.cumsum(steps)
    if len(ends := offsets[after <= 0]):
        return data[: ends[0] + 1], int(ends[0]) + 1
    if not len(commas := np.flatnonzero(signs == ord(","))):
        return b"{}", None
    last = commas[-1]
    lowest_later = np.minimum.accumulate(after[last::-1])[::-1]
    still_open = signs[: last + 1][(steps[: last + 1] > 0) & (after[: last + 1] == lowest_later)]
    closers = still_open[::-1].tobytes().translate(bytes.maketrans(b"[{", b"]}"))
    return data[: offsets[last]] + closers, None


def _key(before_bracket: bytes) -> str:
    with suppress(orjson.JSONDecodeError):
        return str(orjson.loads(before_bracket.rstrip(b": \t\r\n")))
    return ""


def _within_limit(rest: bytes) -> bytes:
    if len(rest) > MAX_RECORD_BYTES and len(rest := rest.strip()) > MAX_RECORD_BYTES:
        raise UsageError(f"a JSON value is {TOO_LONG}, or a quote or bracket is not closed")
    return rest


def structure(data: bytes) -> tuple[Ints, NDArray[np.uint8], NDArray[np.int8]]:
    """The brackets and commas outside strings: their offsets, codes and effect on the depth."""
    if b"\\" in data:
        data = data.replace(b"\\\\", b"__").replace(b'\\"', b"__")
    marked = data.translate(bytes(code in b'"[]{},' for code in range(256)))
    offsets = np.flatnonzero(np.frombuffer(marked, bool))
    signs = np.frombuffer(data, np.uint8)[offsets]
    quotes = signs == ord('"')
    outside = np.flatnonzero(~(quotes | np.logical_xor.accumulate(quotes)))
    steps = np.zeros(256, np.int8)
    steps[list(b"[{")], steps[list(b"]}")] = 1, -1
    return offsets[outside], signs[outside], steps[signs[outside]]
