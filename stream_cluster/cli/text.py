"""Users' text and figures, made fit for a terminal."""

from collections.abc import Sequence

_MOST_LISTED = 6
_BARS = "▁▂▃▄▅▆▇█"


def printable(value: object) -> str:
    """One line, with control characters spelled out so that they cannot drive the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(value))


def figure(value: float | str | None) -> str:
    """Four significant digits, and no exponent for everyday sizes."""
    if value is None or isinstance(value, str):
        return value or "-"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"


def counted(count: int, one: str, many: str | None = None) -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def listed(items: list[str]) -> str:
    return ", ".join(items if len(items) <= _MOST_LISTED else [*items[:_MOST_LISTED], "…"])


def sparkline(values: Sequence[float]) -> str:
    """Bars that rise from zero to the largest value."""
    top = max(values, default=0) or 1
    return "".join(_BARS[round(value / top * (len(_BARS) - 1))] for value in values)
