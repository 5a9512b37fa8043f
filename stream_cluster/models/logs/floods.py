"""Whether lines come much faster than they have, by counts over a minute and over ten.

The usual count is the second highest so far. So one burst teaches nothing, and a job that runs
every night is learnt by its third.
"""

import math
from typing import Any

import numpy as np

from stream_cluster.compiled import inline, kernel

MINUTE, HOUR, DAY = 60.0, 3600.0, 86_400.0
WINDOWS = (MINUTE, 10 * MINUTE)
HALF_LIFE = 14 * DAY  # of what is usual, so that a weekly job is remembered
SETTLES_AFTER = HOUR

_TIMES_USUAL = 3  # A flood has so many times the usual count...
_MARGIN, _GRAVE_MARGIN = 20, 8  # ...and these many lines more.
_FEWEST_WINDOWS = 5
_SHORTEST_LULL, _STEPS_IN_A_LULL = MINUTE / 2, 5  # that end a flood

_COUNTS = np.dtype(
    [
        ("window", "i4"),  # its number
        ("busy", "i4"),  # how many windows have had lines
        ("count", "f4"),
        ("before", "f4"),  # the count of the window before it
        ("held", "f4"),  # the latest count, or the highest of a flood, which is not yet ranked
        ("highest", "f4"),
        ("second", "f4"),
    ]
)
RATE = np.dtype(
    [
        ("first", "f8"),  # the time from which windows are counted
        ("counts", _COUNTS, len(WINDOWS)),
        # Of a flood. Each line adds a `step` to the time `until` which it lasts; 0 if none does.
        ("until", "f8"),
        ("began", "f8"),
        ("step", "f4"),
        ("score", "f4"),
        ("lines", "f4"),
        ("usual", "f4"),
        ("scale", "i4"),  # which of the windows showed it
        ("blamed", "i8"),  # a kind of line
    ],
    align=True,
)
Rate = Any


@inline
def count_line(rate: Rate, now: float, is_grave: bool, threshold: float) -> bool:
    """Returns whether a flood begins with this line."""
    begins = False
    for scale in range(len(WINDOWS)):
        counts, place = rate.counts[scale], (now - rate.first) / WINDOWS[scale]
        if int(place) != counts.window:
            _next_window(counts, int(place), WINDOWS[scale], rate.until > 0)
        counts.count += 1
        if rate.until or counts.window < _FEWEST_WINDOWS:
            continue
        lines = counts.count + counts.before * (counts.window + 1 - place)  # as if the window slid
        usual = max(counts.second, min(counts.highest, counts.held))
        if counts.busy < _FEWEST_WINDOWS and not is_grave:  # It may only ever come in bursts.
            usual = max(counts.highest, counts.held)
        limit = _TIMES_USUAL * usual + (_GRAVE_MARGIN if is_grave else _MARGIN)
        if lines > threshold * limit:
            begins, rate.began, rate.until = True, now, math.inf
            rate.score, rate.lines, rate.usual, rate.scale = lines / limit, lines, usual, scale
            rate.step = 2 * WINDOWS[scale] / (threshold * limit)  # Half that pace keeps it going.
    if rate.until:
        longest_lull = max(_SHORTEST_LULL, _STEPS_IN_A_LULL * rate.step)
        rate.until = min(rate.until + rate.step, now + longest_lull)
    return begins


@kernel
def end_flood(rate: Rate, is_normal: bool) -> None:
    """Its counts must not set off another. If it `is_normal` now, they are the usual ones."""
    rate.until = 0.0
    for scale in range(len(WINDOWS)):
        counts = rate.counts[scale]
        counts.held, counts.count, counts.before = max(counts.held, counts.count), 0, 0
        if is_normal:
            counts.highest = max(counts.highest, counts.held)


@kernel
def forget_counts(rate: Rate, now: float) -> None:
    rate.first, rate.until = now, 0.0
    for scale in range(len(WINDOWS)):
        counts = rate.counts[scale]
        counts.window = counts.busy = 0
        counts.count = counts.before = counts.held = counts.highest = counts.second = 0


@kernel
def _next_window(counts: Any, window: int, seconds: float, is_flooding: bool) -> None:
    if is_flooding:
        counts.held = max(counts.held, counts.count)
    else:
        kept = 0.5 ** ((window - counts.window) * seconds / HALF_LIFE)
        counts.second = kept * max(counts.second, min(counts.highest, counts.held))
        counts.highest = kept * max(counts.highest, counts.held)
        counts.held, counts.busy = counts.count, counts.busy + 1
    counts.before = counts.count if window == counts.window + 1 else 0
    counts.window, counts.count = window, 0
