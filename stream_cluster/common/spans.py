"""Lengths of stream, counted in events or in seconds."""

import re
from datetime import timedelta
from numbers import Integral
from typing import NamedTuple

from stream_cluster.errors import UsageError

SpanLike = int | str | timedelta

_UNIT_SECONDS = {"ms": 1e-3, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 604800}
_TERM = re.compile(r"(\d+(?:\.\d+)?) ?(ms|min|s|m|h|d|w) ?")


class Span(NamedTuple):
    length: float
    timed: bool  # seconds if true, else events


def parse_span(value: SpanLike, name: str) -> Span:
    """Read `5000`, `"5000"`, `"1h30m"` or a timedelta. `name` is the setting, for the error."""
    span = Span(0, timed=False)
    if isinstance(value, timedelta):
        span = Span(value.total_seconds(), timed=True)
    elif isinstance(value, Integral) or (isinstance(value, str) and value.isdecimal()):
        span = Span(int(value), timed=False)
    elif isinstance(value, str) and not _TERM.sub("", value):
        seconds = sum(float(count) * _UNIT_SECONDS[unit] for count, unit in _TERM.findall(value))
        span = Span(seconds, timed=True)
    if span.length <= 0:
        raise UsageError(
            f"{name} must be a positive number of events or a duration such as "
            f"30s, 10m, 2h or 7d, not {value!r}"
        )
    return span


def spell_span(span: Span | None) -> int | str | None:
    """The one spelling that snapshots keep, whichever was given."""
    if span is None:
        return None
    return f"{span.length:.6f}".rstrip("0").rstrip(".") + "s" if span.timed else int(span.length)
