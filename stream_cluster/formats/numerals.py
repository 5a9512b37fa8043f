"""Numbers written as text: decimal commas, grouped thousands, units, arrays in brackets."""

import re
from collections.abc import Iterable
from enum import Enum

import numpy as np
import polars as pl

from stream_cluster.common.arrays import Floats

# Durations become seconds, sizes bytes, and the other units lose their prefix.
_MICRO = "u\u00b5\u03bc"
_SECONDS = {"ns": 1e-9, "ms": 1e-3, "s": 1, "h": 3600} | {f"{m}s": 1e-6 for m in _MICRO}
_SECONDS |= {
    f"{word}{plural}": seconds
    for words, seconds in [
        ("msec millisecond", 1e-3),
        ("sec second", 1),
        ("min minute", 60),
        ("hr hour", 3600),
        ("day", 86_400),
        ("week", 604_800),
    ]
    for word in words.split()
    for plural in ("", "s")
}
_LARGE = {"": 1, "k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9, "T": 1e12, "P": 1e15}
_BINARY = {f"{letter}i": 1024.0**power for power, letter in enumerate("KMGTP", 1)}
_SMALL = {"m": 1e-3, "n": 1e-9} | dict.fromkeys(_MICRO, 1e-6)
_DIGITAL = ["B", "B/s", "bit", "bit/s", "bits/sec", "b/s", "bps", "Bps", "bytes", "Bytes"]
_PHYSICAL = ["Hz", "W", "Wh", "V", "A", "Pa", "J", "g", "m"]
_UNSCALED = "% \u00b0 \u00b0C \u00b0F \u20ac \u00a3 $ dB dBm ppm rpm bar psi lx km/h m/s mph"
_RATES = "/s req/s ops/s io/s rd/s wr/s p/s c/s rps qps"

_UNITS: dict[str, float] = {
    **{p + unit: size for unit in _DIGITAL for p, size in (_LARGE | _BINARY).items()},
    **{p + unit: size for unit in _PHYSICAL for p, size in (_LARGE | _SMALL).items()},
    **{
        f"{p}{unit}".strip(): size
        for unit in ["", *_RATES.split()]
        for p, size in {"": 1, "K ": 1e3, "M ": 1e6, "Mil ": 1e6, "Bil ": 1e9}.items()
    },
    **dict.fromkeys(_UNSCALED.split(), 1),
    **{"cm": 1e-2, "hPa": 1e2, "mbar": 1e-3, "k": 1e3},
    **_BINARY,
    **_SECONDS,
}
# Without a space, most single letters make a name: seat 12A, 5G, or 5m, which may be minutes.
_SUFFIXES = {
    space + unit: float(size)
    for unit, size in _UNITS.items()
    for space in ("", " ", "\u00a0", "\u202f")
    if unit and (space or len(unit) > 1 or unit in "shB" or not unit.isalpha())
}
_LETTERS = "".join(set("".join(_SUFFIXES)))
_CURRENCY = "^([+-]?)[$\u20ac\u00a3\u00a5] ?"
_GO_DURATION = r"^(?:([0-9]+)h)?([0-9]+)m([0-9]+(?:\.[0-9]+)?)s$"  # 1h2m3.5s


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
    text = _without_unit(text.strip())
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
        cell = cell if cell[-1:].isdecimal() else _without_unit(cell)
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


def _without_unit(text: str) -> str:
    if text[-1:].isdecimal() and text.lstrip("+-")[:1].isdecimal():
        return text
    if go := re.match(_GO_DURATION, text):
        return go[3]
    number = text.rstrip(_LETTERS)
    return number if text[len(number) :] in _SUFFIXES else re.sub(_CURRENCY, r"\1", text)


def _with_units(text: pl.Series, mark: Mark) -> pl.Series:
    """Null where there is no known unit."""
    text = text.str.strip_chars()
    number = text.str.strip_chars_end(_LETTERS)
    size = text.str.strip_prefix(number).replace_strict(
        _SUFFIXES, default=None, return_dtype=pl.Float64
    )
    if (priced := text.str.contains(_CURRENCY)).any():
        number = text.str.replace(_CURRENCY, "${1}").zip_with(priced, number)
        size = size.set(priced, 1)
    # What is left has no unit, so that `read_numbers` does not come here with it again and again.
    rows = (
        size.is_not_null() & ~number.str.contains("[A-DF-Za-df-z$\u20ac\u00a3\u00a5]")
    ).arg_true()
    values = pl.Series(dtype=pl.Float64).extend_constant(None, len(text))
    if len(rows):
        plain = pl.Series(read_numbers(number.gather(rows), None, mark)[:, 0], nan_to_null=True)
        size = size.gather(rows)
        # Dividing by 1000 gives 0.009 for 9 ms, where multiplying by 0.001 would be a bit off.
        values.scatter(rows, (plain * size).zip_with(size >= 1, plain / (1 / size).round()))
    if len(rows := text.str.contains(_GO_DURATION).arg_true()):
        parts = text.gather(rows).str.extract_groups(_GO_DURATION).struct.unnest()
        hours, minutes, seconds = parts.cast(pl.Float64).fill_null(0)
        values.scatter(rows, 3600 * hours + 60 * minutes + seconds)
    return values
