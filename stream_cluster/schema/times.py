"""Times as people and programs write them, to seconds since 1970. No offset means UTC."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Literal

import numpy as np
import polars as pl

from stream_cluster.common.arrays import Floats
from stream_cluster.errors import UsageError
from stream_cluster.formats.numerals import Mark, read_numbers
from stream_cluster.formats.stamps import ZONES

_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
_SPREADSHEET_DAYS = (30_000, 60_000)  # from 1982 to 2064
_SPREADSHEET_1970 = 25_569
_LATEST_SECONDS = 1e11  # the year 5138; a larger count is in a finer unit
_EARLIEST_SECONDS = -3e10  # about the year 1000; %Y would take "24" for the year 24

_CLOCKS = (" %H:%M:%S%.f", " %H:%M:%S%.f%#z", " %H:%M", " %H:%M%#z", "")
_LOCAL_CLOCKS = (*_CLOCKS, " %I:%M:%S%.f %p", " %I:%M %p", " %H.%M.%S", " %H.%M")


def _patterns(dates: Sequence[str], clocks: Sequence[str] = _LOCAL_CLOCKS) -> tuple[str, ...]:
    return tuple(date + clock for date in dates for clock in clocks)


# No text matches two patterns of a family differently, so one input may mix them.
_ISO = (
    *_patterns(["%Y-%m-%d"], [clock.replace(" ", "T") for clock in _CLOCKS[:-1]]),
    *_patterns(["%Y-%m-%d"]),
)
ISO_FORMAT = _ISO[0]
_COMPACT = ("%Y%m%dT%H%M%S%.f", "%Y%m%dT%H%M%S%.f%#z", "%Y%m%d%H%M%S", "%Y%m%d")
_COMPACT_LOGS = ("%y%m%d %H%M%S", "%Y%m%d %H%M%S", "%Y%m%d %H:%M:%S%.f", "%Y%m%d-%H:%M:%S%.f")
_WRITTEN = (
    *_patterns(["%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d.%m.%y", "%d %B %Y", "%B %d %Y"]),
    *_patterns(["%d-%b-%Y", "%d-%b-%y", "%A %d %B %Y", "%A %B %d %Y"]),
    "%d/%b/%Y:%H:%M:%S%#z",
    "%a %b %d %H:%M:%S%.f %Y",
    "%a %b %d %H:%M:%S %Y",
    "%a %b %d %H:%M:%S%#z %Y",
    "%Y-%m-%d-%H.%M.%S%.f",
    "%b %d %H:%M:%S%.f",  # syslog's, which has no year
    "%m%d %H:%M:%S%.f",  # nor has glog's
)
_SECONDS = [" %H:%M:%S%.f"]
_DAY_FIRST = _patterns(["%d/%m/%Y", "%d/%m/%y", "%d-%m-%Y", "%d-%m-%y"])
_MONTH_FIRST = _patterns(["%m/%d/%Y", "%m/%d/%y", "%m-%d-%Y", "%m-%d-%y"])
_YEAR_FIRST = _patterns(["%y/%m/%d", "%y-%m-%d"], _SECONDS)
_DAY_AND_MONTH = _patterns(["%d/%m", "%d-%m", "%d.%m"], _SECONDS)
_MONTH_AND_DAY = _patterns(["%m/%d", "%m-%d", "%m.%d"], _SECONDS)
_UNDATED = ("%H:%M:%S%.f",)
_FAMILIES = (
    *(_ISO, _COMPACT, _DAY_FIRST, _MONTH_FIRST, _YEAR_FIRST),
    *(_COMPACT_LOGS, _DAY_AND_MONTH, _MONTH_AND_DAY, _WRITTEN, _UNDATED),
)
_RIVALS = ((_DAY_FIRST, _MONTH_FIRST), (_DAY_AND_MONTH, _MONTH_AND_DAY))

_OFFSETS = {
    f" {name}": f"{int(hours):+03}:{abs(hours) % 1 * 60:02.0f}" for name, hours in ZONES.items()
}
_SHARED_ZONES = ("AST", "CST", "IST")  # Each is the name of several that are in wide use.


def time_text(parts: Sequence[pl.Series]) -> pl.Series:
    """One text from a time field, or from a date field and a time-of-day field."""
    return parts[0] if len(parts) == 1 else parts[0] + " " + parts[1]


def read_times(text: pl.Series, time_format: str) -> Floats:
    """NaN where a text is no time."""
    if time_format == "excel":
        return np.round((read_times(text, "s") - _SPREADSHEET_1970) * 86400, 3)
    if time_format in _PER_SECOND:
        seconds = read_numbers(text, None, Mark.EITHER)[:, 0] / _PER_SECOND[time_format]
        return np.where(np.isfinite(seconds), seconds, np.nan)
    if "%S%.f" in time_format and re.search(r":\d\d,\d+$", str(text.first())):
        text = text.zip_with(
            ~text.str.contains(r"^[^,]*:\d\d,\d+$"), text.str.replace(",", ".", literal=True)
        )
    quick = _fixed_width(time_format, str(text.first()))
    seconds = _by_patterns(text, [quick])
    if quick != time_format and len(others := np.flatnonzero(np.isnan(seconds))):
        seconds[others] = _by_patterns(text.gather(others), [time_format])
    family = next((family for family in _FAMILIES if time_format in family), (time_format,))
    others = np.flatnonzero(np.isnan(seconds))
    if len(others) > text.null_count():
        date = time_format.split(" %H")[0].split(" %I")[0]
        alike = [pattern for pattern in family if pattern.startswith(date)]
        patterns = dict.fromkeys([*(alike or family), *_ISO])
        seconds[others] = _by_patterns(_tidied(text.gather(others)), list(patterns))
    return seconds


def cycle_of(time_format: str | None) -> Literal["year", "day"] | None:
    """After how long these times repeat, if they lack the year or the whole date."""
    if not time_format or "%" not in time_format or re.search("%[YyGsFDcxv+]", time_format):
        return None
    return "year" if re.search("%[dej]", time_format) else "day"


def iso_time(seconds: float, time_format: str | None = None) -> str | None:
    """Without the year, or the date, that times read in this format lack: `--03-31T14:05:00`."""
    try:
        text = (datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds)).isoformat()
    except OverflowError:
        return None
    cycle = cycle_of(time_format)
    if cycle == "year":
        return "-" + text[4:]
    return text.partition("T")[2] if cycle else text


def seconds_of(text: str) -> float:
    """Reads what `iso_time` wrote."""
    if text.startswith("--"):
        text = "1970" + text[1:].replace("-02-29", "-03-01")
    return datetime.fromisoformat(text if "T" in text else f"1970-01-01T{text}").timestamp()


def format_name(time_format: str | None) -> str:
    """A format as a message names it."""
    if time_format in _PER_SECOND:
        return f"{time_format} since 1970"
    return "ISO 8601" if time_format in _ISO else _shown(time_format or "")


class AmbiguousTimeError(UsageError):
    """The user must say which the times are, or how to read them."""


def find_time_format(text: pl.Series, field: str, given: str | None) -> str:
    """The format of most of these times. `given` is --time-format."""
    text = text.drop_nulls()
    if not len(text):
        raise UsageError(f"the time field {field!r} is empty in the first records")
    if given is None or given.lower() == "iso":
        time_format = _guess(text, field) if given is None else _commonest(text, _ISO)
    else:
        time_format = given.replace(".%f", "%.f").replace("%z", "%#z")
        if "%" not in given and given not in (*_PER_SECOND, "excel"):
            raise UsageError(
                "--time-format must be iso, s, ms, us, ns, excel or a pattern such as "
                f"'%d/%m/%Y %H:%M', not {given!r}"
            )
    try:
        if time_format and _count(text, time_format):
            return time_format
    except pl.exceptions.PolarsError as error:
        raise UsageError(f"--time-format {given!r}: {str(error).splitlines()[0]}") from None
    raise UsageError(
        f"cannot read {text[0][:60]!r} in the field {field!r} as a time"
        + (f" with --time-format {given!r}" if given else "; give its pattern with --time-format")
    )


def _guess(text: pl.Series, field: str) -> str | None:
    numbers = read_numbers(text, None, Mark.EITHER)[:, 0]
    numbers = np.abs(numbers[np.isfinite(numbers)])
    if 2 * len(numbers) > len(text):
        dated = text.str.contains(r"^(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d(\d{6})?$").sum()
        if dated > 0.9 * len(numbers):
            return _commonest(text, _COMPACT)
        if _SPREADSHEET_DAYS[0] < numbers.min() and numbers.max() < _SPREADSHEET_DAYS[1]:
            raise AmbiguousTimeError(
                f"{text[0][:60]} in the field {field!r} may count seconds or a spreadsheet's "
                "days; say which with --time-format s or --time-format excel"
            )
        size = np.median(numbers)
        return next(
            (unit for unit, per in _PER_SECOND.items() if size / per < _LATEST_SECONDS), "ns"
        )
    iso = _commonest(text, _ISO)
    if iso and 2 * _count(text, iso) > len(text):
        return iso
    found = [_commonest(text, family) for family in _FAMILIES[1:]]
    counts = {pattern: _count(text, pattern) for pattern in [*found, iso] if pattern}
    if not counts:
        return None
    best = [pattern for pattern, count in counts.items() if count == max(counts.values())]
    year_first = next((pattern for pattern in best if pattern in _YEAR_FIRST), None)
    others = [pattern for pattern in best if pattern != year_first]
    if year_first and all(_path(text, year_first) < _path(text, other) for other in others):
        return year_first
    for rivals in _RIVALS:
        tied = [pattern for family in rivals for pattern in best if pattern in family]
        if len(tied) == 2:
            raise AmbiguousTimeError(
                f"{text[0][:60]!r} in the field {field!r} may have the day or the month first; "
                f"say which with --time-format '{_shown(tied[0])}' or '{_shown(tied[1])}'"
            )
    return best[0]


def _path(text: pl.Series, time_format: str) -> float:
    """How far the times move in all. Days that are read as years make it far longer."""
    return round(float(np.nansum(np.abs(np.diff(read_times(text, time_format))))), 3)


def assumption(text: pl.Series, time_format: str) -> str | None:
    """What had to be assumed to read these times in a format that was found for them."""
    if not len(text := text.drop_nulls()):
        return None
    if zone := next((name for name in _SHARED_ZONES if f" {name}" in text[0]), None):
        return (
            f"{zone} names several time zones, and is read as UTC{_OFFSETS[f' {zone}']}. "
            f"For another, give --timezone, and a --time-format that has {zone} as plain text."
        )
    is_padded = "%y" in time_format[2:] and re.match(r"\d\d\D\d\d\D\d\d ", text[0])
    rival = _commonest(text, _YEAR_FIRST) if is_padded else None
    if rival and _path(text, rival) == _path(text, time_format):
        return (
            f"{text[0][:60]!r} is read with the year last. If the year comes first, give "
            f"--time-format '{_shown(rival)}'."
        )
    return None


def _fixed_width(pattern: str, example: str) -> str:
    """Narrowed to times spelled like `example`, which polars reads ten times as fast."""
    if not pattern.startswith("%Y-%m-%d"):  # That quick reader takes junk for a two-digit year.
        return pattern
    digits = re.search(r":\d\d\.(\d{3}|\d{6}|\d{9})(?!\d)", example)
    pattern = pattern.replace("%.f", f".%{len(digits[1])}f" if digits else "")
    return pattern.replace("%#z", "Z") if example.endswith("Z") else pattern


def _shown(pattern: str) -> str:
    return pattern.replace("%.f", "")


def _commonest(text: pl.Series, patterns: Sequence[str]) -> str | None:
    few = _tidied(text.gather_every(max(len(text) // 50, 1))).to_frame("text")
    counts = few.select(
        _parsed(pattern).count().alias(str(index)) for index, pattern in enumerate(patterns)
    ).row(0)
    return patterns[int(np.argmax(counts))] if any(counts) else None


def _count(text: pl.Series, time_format: str) -> int:
    return int(np.count_nonzero(~np.isnan(read_times(text, time_format))))


def _tidied(text: pl.Series) -> pl.Series:
    """Without the small liberties that would each need patterns of their own."""
    return (
        text.str.strip_chars(" \t[]")
        .str.replace(r"(:\d\d),(\d)", "${1}.${2}")
        .str.replace(r"(\d)(?:st|nd|rd|th)\b", "${1}")
        .str.replace_all(r",?\s+(?:at )?", " ")
        .str.replace(r"^[A-Za-z]{3} ([A-Za-z]+ \d+ [\d:.]+)$", "${1}")  # a weekday, with no year
        .str.replace_many(list(_OFFSETS), list(_OFFSETS.values()))
        .str.replace(r" ?(?:UTC|GMT)( \d{4})?$", "${1}")
        .str.replace(r"(\d) (?:UTC|GMT)?([+-]\d\d)", "${1}${2}")
    )


def _parsed(pattern: str) -> pl.Expr:
    text = pl.col("text")
    if cycle := cycle_of(pattern):
        # A year with a 29 February. The stream's clock then puts each time in its own year.
        dated = cycle == "year"
        text = pl.lit("1972 " if dated else "1970-01-01 ") + text
        pattern = ("%Y " if dated else "%Y-%m-%d ") + pattern
    micros = text.str.to_datetime(
        pattern, time_unit="us", time_zone="UTC", strict=False, cache=False
    ).to_physical()
    return pl.when(micros > _EARLIEST_SECONDS * 1e6).then(micros)


def _by_patterns(text: pl.Series, patterns: Sequence[str]) -> Floats:
    # Only a lazy query sees that `_parsed` uses one expression twice.
    query = text.to_frame("text").lazy().select(pl.coalesce(map(_parsed, patterns)))
    micros = query.collect(engine="in-memory").to_series()
    return np.asarray(micros.cast(pl.Float64).to_numpy() / 1e6)
