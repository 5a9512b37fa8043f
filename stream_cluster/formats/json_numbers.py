"""The numbers in lines of JSON that nobody has asked for by name.

Polars reads only the fields that it is given. So a kernel goes through the bytes as well, and looks
up a hash of each number's dotted name. It passes over arrays, and need not know if a line is valid.
"""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import orjson
import polars as pl

from stream_cluster.common.arrays import Indices, Ints
from stream_cluster.compiled import NONE, entry, inline, kernel, release_gil, retake_gil
from stream_cluster.compiled.searching import first_of
from stream_cluster.formats.lines import NEWLINE, LineBuffer
from stream_cluster.formats.numerals import read_numbers
from stream_cluster.formats.records import NO_NUMBERS, number_table

_SPACE = ord(" ")  # stands in for a newline, or the like, in what is copied to lines
_QUOTE, _BACKSLASH, _DOT, _COMMA, _COLON, _MINUS, _ZERO, _NINE = b'"\\.,:-09'
_OBJECT, _OBJECT_END, _ARRAY, _ARRAY_END = b"{}[]"
_DEEPEST = 32
_LONGEST_NAME, _LONGEST_NUMERAL = 1000, 40  # bytes
_SHORTEST_PAIR = len('""0')  # in a broken line
_BYTES_FOR_A_NAME = 32  # on average
_WORTH_A_THREAD = 100_000  # bytes
_BASIS, _PRIME = -0x340D631B7BDDDCDB, 0x100000001B3  # of the hash FNV-1a

_START, _STOP, _HASH = range(3)  # of a name on the path; the hash is of those before it
_NAMES, _NAME_BYTES, _NUMBERS, _NUMERAL_BYTES = range(4)

Bytes = Any


class _Found(NamedTuple):
    table: Ints  # a hash in each row that is in use, with its name's index plus one
    names: Bytes  # a line each
    rows: Indices  # for each number
    fields: Indices
    numerals: Bytes  # a line each
    filled: Ints
    path: Ints  # the names of the objects that are open, and then that of the value


def other_numbers(lines: LineBuffer, known: Collection[str]) -> pl.DataFrame:
    """See `Records.other_numbers`."""
    model = LineBuffer(orjson.dumps(dict.fromkeys(known, 0)) + b"\n")
    size, slots = len(model.data) + len(lines.data), 1 << (4 * len(known) + 1000).bit_length()
    while True:
        found = _Found(
            np.zeros((slots, 2), np.int64),
            np.empty(slots * _BYTES_FOR_A_NAME, np.uint8),
            np.empty(size // _SHORTEST_PAIR, np.int32),
            np.empty(size // _SHORTEST_PAIR, np.int32),
            np.empty(size, np.uint8),
            np.zeros(4, np.int64),
            np.empty((_DEEPEST + 1, 3), np.int64),
        )
        fits = _scan(model.codes, model.edges, len(known), found)
        if fits and _scan(lines.codes, lines.edges, found.filled[_NAMES], found):
            break
        slots *= 8
    if not (count := found.filled[_NUMBERS]):
        return NO_NUMBERS
    names = LineBuffer(found.names[: found.filled[_NAME_BYTES]].tobytes()).text()
    if len(escaped := names.str.contains("\\", literal=True).arg_true()):
        names.scatter(escaped, ('"' + names[escaped] + '"').str.json_path_match("$").fill_null(""))
    values = read_numbers(
        LineBuffer(found.numerals[: found.filled[_NUMERAL_BYTES]].tobytes()).text()
    )
    fields = found.fields[:count]
    values = np.where(names.is_in(list(known)).to_numpy()[fields], np.nan, values[:, 0])
    return number_table(found.rows[:count], names.gather(fields), values)


@entry
def _scan(codes: Bytes, edges: Ints, known: int, found: _Found) -> bool:
    """Note the numbers, but for those of the first `known` names. False if room ran out."""
    gil, fits, row = release_gil(len(codes) >= _WORTH_A_THREAD), True, 0
    while fits and row < len(edges) - 1:
        fits = _scan_line(codes, edges[row], edges[row + 1] - 1, row, known, found)
        row += 1
    retake_gil(gil)
    return fits


@inline
def _scan_line(codes: Bytes, at: int, end: int, row: int, known: int, found: _Found) -> bool:
    while at < end and (codes[at] < _QUOTE or codes[at] > 127):  # spaces, or a byte-order mark
        at += 1
    if codes[at] != _OBJECT:
        return True
    path, depth = found.path, 0
    path[0, _HASH] = _BASIS
    while True:
        at = first_of(codes, at, end, _QUOTE, _OBJECT_END)
        if at == end or (codes[at] == _OBJECT_END and not depth):
            return True
        if codes[at] == _OBJECT_END:
            at, depth = at + 1, depth - 1
            continue
        name, at = at + 1, _end_of_string(codes, at + 1, end)
        path[depth, _START], path[depth, _STOP] = name, at
        at = min(at + 1, end)
        while at < end and (codes[at] == _COLON or codes[at] <= _SPACE):
            at += 1
        code, start, stop = codes[at], at, NONE
        if code == _QUOTE:
            start, stop = at + 1, _end_of_string(codes, at + 1, end)
            at = stop + 1
        elif code == _OBJECT and depth < _DEEPEST:
            path[depth + 1, _HASH] = (_hashed(codes, path, depth) ^ _DOT) * _PRIME
            depth += 1
        elif code in (_OBJECT, _ARRAY):
            at = _end_of_nest(codes, at + 1, end)
        if _opens_numeral(codes[start]) and stop - start <= _LONGEST_NUMERAL:
            field = _field_of(_hashed(codes, path, depth), codes, depth, found)
            if field == NONE:
                return False
            if field >= known:
                if stop == NONE:
                    at = stop = first_of(codes, at, end, _COMMA, _OBJECT_END)
                _note(row, field, codes[start:stop], found)


@inline
def _opens_numeral(code: int) -> bool:
    return _ZERO <= code <= _NINE or code == _MINUS


@inline
def _end_of_string(codes: Bytes, at: int, end: int) -> int:
    at = first_of(codes, at, end, _QUOTE, _BACKSLASH)
    while codes[at] == _BACKSLASH:
        at = first_of(codes, at + 2, end, _QUOTE, _BACKSLASH)
    return at


@kernel
def _end_of_nest(codes: Bytes, at: int, end: int) -> int:
    """Past the bracket that closes the one before `at`."""
    depth = 1
    while at < end and depth:
        code = codes[at]
        if code == _QUOTE:
            at = _end_of_string(codes, at + 1, end)
        elif code in (_OBJECT, _ARRAY):
            depth += 1
        elif code in (_OBJECT_END, _ARRAY_END):
            depth -= 1
        at += 1
    return at


@inline
def _hashed(codes: Bytes, path: Ints, depth: int) -> int:
    hashed = path[depth, _HASH]
    for at in range(path[depth, _START], path[depth, _STOP]):
        hashed = (hashed ^ codes[at]) * _PRIME
    return int(hashed)


@inline
def _field_of(hashed: int, codes: Bytes, depth: int, found: _Found) -> int:
    """The index of the name on the path. NONE if it is new and there is no room."""
    table = found.table
    slot = (hashed ^ (hashed >> 32)) & (len(table) - 1)
    while table[slot, 1] and table[slot, 0] != hashed:
        slot = (slot + 1) & (len(table) - 1)
    if not table[slot, 1] and _add_name(codes, depth, found):
        table[slot, 0], table[slot, 1] = hashed, found.filled[_NAMES]
    return int(table[slot, 1] - 1)


@kernel
def _add_name(codes: Bytes, depth: int, found: _Found) -> bool:
    """One that is too long is cut off."""
    filled, path, names = found.filled, found.path, found.names
    at, last = filled[_NAME_BYTES], filled[_NAME_BYTES] + _LONGEST_NAME
    if 2 * filled[_NAMES] >= len(found.table) or last + _DEEPEST >= len(names):
        return False
    for level in range(depth + 1):
        for place in range(path[level, _START], path[level, _STOP]):
            if at >= last:
                break
            names[at] = max(codes[place], _SPACE)
            at += 1
        names[at] = _DOT if level < depth else NEWLINE
        at += 1
    filled[_NAMES], filled[_NAME_BYTES] = filled[_NAMES] + 1, at
    return True


@inline
def _note(row: int, field: int, numeral: Bytes, found: _Found) -> None:
    count, at = found.filled[_NUMBERS], found.filled[_NUMERAL_BYTES]
    found.rows[count], found.fields[count] = row, field
    for place in range(len(numeral)):
        found.numerals[at + place] = max(numeral[place], _SPACE)
    found.numerals[at + len(numeral)] = NEWLINE
    found.filled[_NUMBERS], found.filled[_NUMERAL_BYTES] = count + 1, at + len(numeral) + 1
