"""Local time. An offset is the seconds by which it is ahead of UTC."""

import re

import numpy as np
import polars as pl

from stream_cluster.common.arrays import Floats
from stream_cluster.schema.times import read_times

_WRITTEN_ZONE = r"(\d|[AP]M) ?(?:(?:UTC|GMT)?[+-]\d\d(?::?\d\d)?|Z|[A-Z]{3,5})(\]?| \d{4})$"
_CLOCK_AND_ZONE = r":\d\d(?:[.,]\d+)?(?: ?[AP]M)? ?(?:[+-]\d\d|Z\b|[A-Z]{3,5}\b)"
_FURTHEST = 2.5e11  # seconds from 1970 that a date can be


def offsets_in(zone: str, times: Floats) -> Floats:
    seconds = pl.Series(times.clip(-_FURTHEST, _FURTHEST)).cast(pl.Int64)
    utc = pl.from_epoch(seconds).dt.replace_time_zone("UTC")
    local = utc.dt.convert_time_zone(zone).dt.replace_time_zone(None).dt.epoch("s")
    return (local - seconds).cast(pl.Float64).to_numpy()


def instants_of(zone: str, local: Floats) -> tuple[Floats, Floats]:
    """The first and last moments at which the zone's clocks show these times."""
    before, after = (local - offsets_in(zone, local + days * 86_400) for days in (-1, 1))
    fits_before, fits_after = (one + offsets_in(zone, one) == local for one in (before, after))
    first = np.where(fits_after & ~fits_before, after, before)
    return first, np.where(fits_after, after, first)


def written_offsets(text: pl.Series, times: Floats, time_format: str) -> Floats | None:
    """Those that these texts carry, which were read as `times`. NaN where a text names no zone."""
    first, lengths = str(text[0]), text.str.len_bytes()
    if first.endswith("Z") and text.str.ends_with("Z").all():
        return np.zeros(len(text))
    if re.search(_CLOCK_AND_ZONE, first):
        is_uniform = re.search(r"[+-]\d\d:?\d\d$", first) and text.str.ends_with(first[-6:]).all()
    else:
        is_uniform = lengths.min() == lengths.max()
    shown = text[:1] if is_uniform else text
    has_zone = shown.str.contains(_CLOCK_AND_ZONE).to_numpy()
    if not has_zone.any():
        return None
    bare = shown.str.replace(_WRITTEN_ZONE, "${1}${2}")
    local = read_times(bare, re.sub(" ?%#z", "", time_format))
    offsets = np.where(has_zone, np.nan_to_num(np.round(local - times[: len(shown)])), np.nan)
    return np.broadcast_to(offsets, len(text))
