"""Masking log lines, and reading their parameters back."""

from collections.abc import Sequence
from itertools import count
from string import ascii_letters, digits, hexdigits
from typing import Any

import numpy as np
import orjson
import polars as pl

from stream_cluster.compiled import entry
from stream_cluster.models.patterns.template import Template
from stream_cluster.models.text import LONGEST_TEXT, MASK, VALUE, as_series, masked

_LONGEST_LINE = 16 * LONGEST_TEXT  # before masking, so that the end of a long trace is reached

# The frames of a stack trace are values, so its exception tells the pattern.
_INDENTED_LINES = r"(?m:^[ \t]+.*)(?:\n[ \t]+.*)*"
_CALL = r"[A-Za-z0-9_$.<>/]+\([A-Za-z0-9_$]+\.[a-z]+:[0-9][0-9A-Fa-f]*\)"
_ROOT = "_root_"  # In front of a line that is all one path, this keeps it from being masked whole.
_VALUES = f"{_INDENTED_LINES}|{_CALL}|{VALUE}"
_LINE = (
    pl.first().str.head(_LONGEST_LINE).str.strip_chars_start().str.replace(r"^/\S*$", f"{_ROOT}$0")
)
_SHAPE = masked(_LINE, _VALUES).str.strip_prefix(_ROOT).str.head(LONGEST_TEXT)

_OTHER, _LETTER, _HEX_LETTER, _DIGIT = range(4)
_KINDS = np.zeros(256, np.uint8)  # of each byte
for _kind, _members in (_LETTER, ascii_letters), (_HEX_LETTER, hexdigits), (_DIGIT, digits):
    _KINDS[list(_members.encode())] = _kind


def shapes_of(lines: list[str]) -> list[str]:
    """The lines with their values masked. Most lines of a log have the shape of an earlier one."""
    return as_series(lines).to_frame().select_seq(_SHAPE).to_series().to_list()


def shapes_of_many(lines: list[str]) -> list[str]:
    """The same, but quicker where lines repeat but for their numbers."""
    keys = without_numbers(lines)
    distinct = list(set(keys))
    return list(map(dict(zip(distinct, shapes_of(distinct), strict=True)).__getitem__, keys))


def without_numbers(lines: list[str]) -> list[str]:
    """Lines of the same shapes, in which each number is a zero, so that most are seen again.

    This takes a fraction of the time of `shapes_of`.
    """
    joined = MASK.join(lines)
    if joined.count(MASK) != len(lines) - 1 or max(map(len, lines)) > _LONGEST_LINE:
        return lines
    text = np.frombuffer(joined.encode(errors="replace"), np.uint8)
    shorter = np.empty(len(text), np.uint8)
    return str(shorter[: _zero_numbers(text, shorter)].data, "utf-8").split(MASK)


@entry
def _zero_numbers(text: Any, shorter: Any) -> int:
    """A number takes its hexadecimal digits along. The one digit of a name such as ssh2 stays."""
    length, before, is_in_number = 0, _OTHER, False
    for byte in text:
        kind = _KINDS[byte]
        is_in_number = is_in_number and kind >= _HEX_LETTER
        starts_number = kind == _DIGIT and not is_in_number and before in (_OTHER, _DIGIT)
        shorter[length] = ord("0") if starts_number else byte
        length += not is_in_number
        before, is_in_number = kind, is_in_number or starts_number
    return length


def details(notes: np.ndarray) -> pl.DataFrame:
    """Each row of `notes` is a line, and the template that it had on arrival, if any."""
    lines, templates = notes.T.tolist()
    shapes = shapes_of_many(lines)
    values = as_series(lines).to_frame().select(_LINE.str.extract_all(_VALUES)).to_series()
    keys = list(zip(shapes, map(id, templates), strict=True))
    distinct = dict(zip(keys, templates, strict=True))
    forms = {key: template and _forms(template, key[0]) for key, template in distinct.items()}
    texts = {key: template and str(template) for key, template in distinct.items()}

    # Mostly the parameters are just the masked values, which then need not pass through Python.
    plain = {key for key, own in forms.items() if own and _is_plain(own, key[0])}
    others = [row for row, key in enumerate(keys) if key not in plain]
    filled = [
        orjson.dumps([form.format(*own) for form in forms[keys[row]] or ()]).decode()
        for row, own in zip(others, values.gather(others).to_list(), strict=True)
    ]
    sources = np.arange(len(keys))
    sources[others] = len(keys) + np.arange(len(others))
    parameters = pl.concat(
        [values, pl.Series(filled, dtype=pl.String).str.json_decode(values.dtype)]
    )
    template_texts = pl.Series([texts[key] for key in keys], dtype=pl.String)
    return pl.DataFrame({"template": template_texts, "parameters": parameters.gather(sources)})


def _forms(template: Template, shape: str) -> list[str]:
    """For each wildcard, a format string that takes the line's masked values."""
    text, numbers, forms = " ".join(shape.split()), count(), []
    for place in template.places(text) or ():
        first, *rest = text[place].strip().replace("{", "{{").replace("}", "}}").split(MASK)
        forms.append(first + "".join(f"{{{next(numbers)}}}{piece}" for piece in rest))
    return forms


def _is_plain(forms: Sequence[str], shape: str) -> bool:
    return len(shape) < LONGEST_TEXT and all(form == f"{{{n}}}" for n, form in enumerate(forms))
