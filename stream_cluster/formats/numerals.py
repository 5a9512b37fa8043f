"""Numbers written as text: decimal commas, grouped thousands, units, arrays in brackets."""

import re
from collections.abc import Iterable
from enum import Enum

import numpy as np
import polars as pl

from stream_cluster.common.arrays import Floats
from stream_cluster.formats.units import with_units, without_unit


class Mark(Enum):
    """How to read 1.234 and 1,234. Other spellings speak for themselves."""

    POINT = "1.234 has decimals; 1,234 has thousands"
    COMMA = "1,234 has decimals; 1.234 has thousands"
    EITHER = "both have decimals"
    UNKNOWN = "1.234 has decimals; 1,234 is refused"


_SPACERS = " '\u00a0\u202f\u2019"
_LEAD = r"[+-]?[1-9]\d{0,2}"
_GROUPED_BY_COMMAS = rf"^{_LEAD}(?:(?:,\d{{3}}){{2,}}|(?:,\d{{3}})+\.\d+)$"
_GROUPED_BY_POINTS = rf"^{_LEAD}(?:(?:\.\d{{3}}){{2,}}|(?:\.\d{{3}})+,\d+)$"
_GROUPED_BY_SPACES = rf"^{_LEAD}(?:[{_SPACERS}]\d{{3}})+(?:[.,]\d+)?$"
_DOUBTFUL_POINT = rf"^{_LEAD}\.\d{{3}}$"
DOUBTFUL_COMMA = rf"^{_LEAD},\d{{3}}$"
_BOOKKEEPERS_MINUS = r"^(?:\((\d[^()]*)\)|(\d[^-]*)-)$"
_PLAIN = r"^[+\-\u2212]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][+-]?\d+)?$"
_OCTET = r"(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_ADDRESS = rf"^{_OCTET}(?:\.{_OCTET}){{3}}$"
_NUMERAL = re.compile(f"{_PLAIN}|{_GROUPED_BY_COMMAS}|{_GROUPED_BY_POINTS}|{_GROUPED_BY_SPACES}")
_PLAIN_NUMERAL = re.compile(_PLAIN)
_DOUBTFUL = re.compile(f"{_DOUBTFUL_POINT}|{DOUBTFUL_COMMA}")


def is_numeral(text: str) -> bool:
    if _PLAIN_NUMERAL.match(text):
        return True
    text = without_unit(text.strip())
    if text.count(".") == 3 and re.match(_ADDRESS, text):
        return False
    return _NUMERAL.match(text) is not None or (
        (negative := re.match(_BOOKKEEPERS_MINUS, text)) is not None
        and _NUMERAL.match(negative[1] or negative[2]) is not None
    )


def decimal_mark(cells: Iterable[str]) -> Mark | None:
    """The mark that these cells show beyond doubt, if they do."""
    votes = {".": 0, ",": 0}
    for cell in cells:
        cell = cell if cell[-1:].isdecimal() else without_unit(cell)
        last = max(cell.rfind("."), cell.rfind(","))
        if last >= 0 and is_numeral(cell) and not _DOUBTFUL.match(cell.strip()):
            mark = cell[last]
            # A mark that occurs twice groups thousands, so the other one is the decimal mark.
            votes[mark if cell.count(mark) == 1 else ".,".replace(mark, "")] += 1
    if not any(votes.values()):
        return None
    return Mark.COMMA if votes[","] > votes["."] else Mark.POINT


def read_numbers(text: pl.Series, length: int | None = None, mark: Mark = Mark.UNKNOWN) -> Floats:
    """A row for each text, with NaN where it is no number, or no array of that length."""
    if length is not None:
        items = text.str.replace_all('"', "", literal=True).str.strip_chars("[]{}() \t\n")
        items = items.str.replace_all(r"\s*[,;]\s*|\s+", ",")
        return read_arrays(items.str.split(",").cast(pl.List(pl.Float64), strict=False), length)
    values = _cast(text, mark)
    for spelling in (_with_units, _spelled_out):
        if values.null_count() > text.null_count():
            rows = (values.is_null() & text.is_not_null()).arg_true()
            values = values.scatter(rows, spelling(text.gather(rows), mark))
    return values.to_numpy().reshape(-1, 1)


def read_arrays(lists: pl.Series, length: int) -> Floats:
    """A row for each list of floats, with NaN where it has another length."""
    fits = (lists.list.len() == length).fill_null(False)
    matrix = np.full((len(lists), length), np.nan)
    if fits.any():
        matrix[fits.to_numpy()] = lists.filter(fits).explode().to_numpy().reshape(-1, length)
    return matrix


def _cast(text: pl.Series, mark: Mark) -> pl.Series:
    # Where commas mark decimals, points are ruled out: they may group thousands.
    plain = text.str.replace_many([".", ","], ["_", "."]) if mark is Mark.COMMA else text
    return plain.cast(pl.Float64, strict=False)


def _with_units(text: pl.Series, mark: Mark) -> pl.Series:
    return with_units(
        text, lambda number: pl.Series(read_numbers(number, None, mark)[:, 0], nan_to_null=True)
    )


def _spelled_out(cells: pl.Series, mark: Mark) -> pl.Series:
    text = (
        pl.col("text")
        .str.normalize("NFKC")
        .str.strip_chars()
        .str.replace("\u2212", "-", literal=True)
        .str.replace(_BOOKKEEPERS_MINUS, "-${1}${2}")
        .str.to_lowercase()
    )
    commas = _GROUPED_BY_COMMAS + (f"|{DOUBTFUL_COMMA}" if mark is Mark.POINT else "")
    points = _GROUPED_BY_POINTS + (f"|{_DOUBTFUL_POINT}" if mark is Mark.COMMA else "")
    ungrouped = (
        pl.when(text.str.contains(_ADDRESS) & (mark is not Mark.COMMA))
        .then(None)
        .when(text.str.contains(commas))
        .then(text.str.replace_all(",", "", literal=True))
        .when(text.str.contains(points))
        .then(text.str.replace_all(".", "", literal=True))
        .when(text.str.contains(_GROUPED_BY_SPACES))
        .then(text.str.replace_all(f"[{_SPACERS}]", ""))
        .when(~text.str.contains(DOUBTFUL_COMMA) | (mark is not Mark.UNKNOWN))
        .then(text.replace({"true": "1", "false": "0"}))
    )
    number = ungrouped.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    return cells.to_frame("text").select(number).to_series()
