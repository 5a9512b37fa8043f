"""Numbers with units. Durations become seconds, sizes bytes, and the others lose their prefix."""

import re
from collections.abc import Callable

import polars as pl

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
_PLAIN = "% \u00b0 \u00b0C \u00b0F \u20ac \u00a3 $ dB dBm ppm rpm bar psi lx km/h m/s mph"
_RATES = "/s req/s ops/s io/s rd/s wr/s p/s c/s rps qps"

_UNITS: dict[str, float] = {
    **{p + unit: size for unit in _DIGITAL for p, size in (_LARGE | _BINARY).items()},
    **{p + unit: size for unit in _PHYSICAL for p, size in (_LARGE | _SMALL).items()},
    **{
        f"{p}{unit}".strip(): size
        for unit in ["", *_RATES.split()]
        for p, size in {"": 1, "K ": 1e3, "M ": 1e6, "Mil ": 1e6, "Bil ": 1e9}.items()
    },
    **dict.fromkeys(_PLAIN.split(), 1),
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


def without_unit(text: str) -> str:
    if text[-1:].isdecimal() and text.lstrip("+-")[:1].isdecimal():
        return text
    if go := re.match(_GO_DURATION, text):
        return go[3]
    number = text.rstrip(_LETTERS)
    return number if text[len(number) :] in _SUFFIXES else re.sub(_CURRENCY, r"\1", text)


def with_units(text: pl.Series, read: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """Null where there is no known unit. `read` gives the numbers in front of the units."""
    text = text.str.strip_chars()
    number = text.str.strip_chars_end(_LETTERS)
    size = text.str.strip_prefix(number).replace_strict(
        _SUFFIXES, default=None, return_dtype=pl.Float64
    )
    if (priced := text.str.contains(_CURRENCY)).any():
        number = text.str.replace(_CURRENCY, "${1}").zip_with(priced, number)
        size = size.set(priced, 1)
    # What is left has no unit, so that `read` does not come here with it again and again.
    rows = (
        size.is_not_null() & ~number.str.contains("[A-DF-Za-df-z$\u20ac\u00a3\u00a5]")
    ).arg_true()
    values = pl.Series(dtype=pl.Float64).extend_constant(None, len(text))
    if len(rows):
        plain, size = read(number.gather(rows)), size.gather(rows)
        # Dividing by 1000 gives 0.009 for 9 ms, where multiplying by 0.001 would be a bit off.
        values.scatter(rows, (plain * size).zip_with(size >= 1, plain / (1 / size).round()))
    if len(rows := text.str.contains(_GO_DURATION).arg_true()):
        parts = text.gather(rows).str.extract_groups(_GO_DURATION).struct.unnest()
        hours, minutes, seconds = parts.cast(pl.Float64).fill_null(0)
        values.scatter(rows, 3600 * hours + 60 * minutes + seconds)
    return values
