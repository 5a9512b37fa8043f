"""Whether a steady kind of line has stopped while the rest of the log goes on.

A gap is measured twice, in seconds and in the key's other lines, and must be too long in both.
"""

from typing import Any

import numpy as np

from stream_cluster.compiled import inline, kernel
from stream_cluster.models.logs.floods import DAY, HALF_LIFE, MINUTE

_TIMES_LONGEST = 5
_FEWEST_LINES = 20
_LIMITS_LIVED = 4  # A steady kind has come for so many times its limit...
_SHORTEST_LIFE = 10 * MINUTE  # ...and for this long, and for a day or half of its key's life.

GAPS = np.dtype(
    [
        ("first", "f8"),
        ("last", "f8"),
        ("last_line", "i8"),
        ("lines", "i8"),
        ("longest", "f4"),
        ("most_between", "f4"),
        ("outage", "f4"),  # the latest gap that was too long. It is learnt if another is as long.
        ("told", "f4"),  # the score at which the present gap was last flagged, or 0
    ]
)
Gaps = Any


@inline
def note_line(gaps: Gaps, now: float, line: int, is_flooded: bool) -> None:
    if not gaps.lines:
        gaps.first, gaps.longest, gaps.most_between, gaps.outage = now, 0, 0, 0
    else:
        gap, between = now - gaps.last, float(line - gaps.last_line)
        if gap > limit_of(gaps) and is_steady(gaps):
            learnt, gaps.outage = min(gap, gaps.outage), gap
            gap, between = learnt, between * learnt / gap
        kept = HALF_LIFE / (HALF_LIFE + gap)
        gaps.longest = max(kept * gaps.longest, gap)
        gaps.most_between = max(kept * gaps.most_between, 1.0 if is_flooded else between)
    gaps.last, gaps.last_line, gaps.lines, gaps.told = now, line, gaps.lines + 1, 0


@inline
def limit_of(gaps: Gaps) -> float:
    return float(max(_TIMES_LONGEST * gaps.longest, MINUTE))


@inline
def is_steady(gaps: Gaps) -> bool:
    """Times are counted from the key's first line."""
    needed = max(_LIMITS_LIVED * limit_of(gaps), _SHORTEST_LIFE, min(gaps.last / 2, DAY))
    return bool(gaps.lines >= _FEWEST_LINES and gaps.last - gaps.first >= needed)


@kernel
def lateness(gaps: Gaps, now: float, line: int) -> float:
    """The present gap as a ratio to its limit."""
    if not is_steady(gaps):
        return 0.0
    by_lines = (line - gaps.last_line) / max(_TIMES_LONGEST * gaps.most_between, _FEWEST_LINES)
    return float(min((now - gaps.last) / limit_of(gaps), by_lines))
