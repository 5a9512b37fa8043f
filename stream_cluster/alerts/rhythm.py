"""How often a key or a stream is heard from, and so how long a silence is too long."""

import math

import numpy as np

from stream_cluster.common.arrays import Floats
from stream_cluster.compiled import entry, kernel

# A rhythm is a row of numbers. Snapshots hold it in this layout.
LAST = 0  # the time of the latest event, or NaN
USUAL = 1  # the mean gap
LIMIT = 2  # for the gap that has just begun; infinite until there is a rhythm
_DEVIATION = 3
_GAPS = 4
_PAUSES = 5
_RING = 10  # pauses are remembered, each with its start and its length
_STARTS, _LENGTHS = 6, 6 + _RING
# A clock may trail its events. These are their own times: the latest, and the first after a pause.
_SEEN, _AHEAD = 6 + 2 * _RING, 7 + 2 * _RING
# The limit as a mean over time, and not over gaps, of which a flood has very many.
_CALM_LIMIT, _HEARD_FOR = 8 + 2 * _RING, 9 + 2 * _RING
RHYTHM = 10 + 2 * _RING

_USUAL_GAPS, _DEVIATIONS = 10, 14  # Their sum is 10 gaps for a heartbeat, and 20 for random times.
_SHORTEST = 1.0  # seconds
_REGULAR = 0.25  # of the usual gap: a smaller deviation is a heartbeat's
# A visitor who clicks a few dozen times and leaves has no rhythm.
_FEWEST_REGULAR, _FEWEST_IRREGULAR = 16, 200
_RECENT_REGULAR, _RECENT_IRREGULAR = 200, 1000  # usual gaps
_HOUR, _DAY = 3600.0, 86_400.0
_CALM_MEMORY = 3 * _HOUR


def new_rhythm(extra: int = 0) -> Floats:
    rhythm = np.zeros(RHYTHM + extra)
    rhythm[LAST], rhythm[LIMIT] = math.nan, math.inf
    rhythm[_SEEN], rhythm[_AHEAD] = -math.inf, math.inf
    return rhythm


@entry
def hear_once(rhythm: Floats, time: float) -> None:
    hear(rhythm, time, time - rhythm[LAST], 0.0)


@kernel
def hear(rhythm: Floats, time: float, gap: float, offset: float) -> None:
    """An event came at `time`, after `gap`. Habits go by local time, which is `offset` ahead."""
    if gap > 0:
        if is_pause(rhythm, gap):
            place = int(rhythm[_PAUSES]) % _RING
            rhythm[_STARTS + place], rhythm[_LENGTHS + place] = rhythm[LAST] + offset, gap
            rhythm[_PAUSES] += 1
            gap = 3 * rhythm[USUAL]  # It counts for little, but a slower pace is learnt in the end.
        rhythm[_GAPS] += 1
        share = 1 / min(rhythm[_GAPS], 256)
        rhythm[USUAL] += share * (gap - rhythm[USUAL])
        rhythm[_DEVIATION] += share * (abs(gap - rhythm[USUAL]) - rhythm[_DEVIATION])
        rhythm[_HEARD_FOR] = min(rhythm[_HEARD_FOR] + gap, max(_CALM_MEMORY, gap))
        change = _recent_limit(rhythm) - rhythm[_CALM_LIMIT]
        rhythm[_CALM_LIMIT] += change * gap / rhythm[_HEARD_FOR]
        is_regular = rhythm[_DEVIATION] < _REGULAR * rhythm[USUAL]
        rhythm[LIMIT] = math.inf
        if rhythm[_GAPS] >= (_FEWEST_REGULAR if is_regular else _FEWEST_IRREGULAR):
            rhythm[LIMIT] = max(_plain_limit(rhythm), 2 * _habit(rhythm, time + offset, is_regular))
    rhythm[LAST] = time


def last_seen(rhythm: Floats) -> float:
    return float(max(rhythm[LAST], rhythm[_SEEN]))


@kernel
def true_gap(rhythm: Floats, time: float, stamp: float) -> tuple[float, float]:
    """The start and length of the gap before an event, which is dated `stamp`. Call `hear` next."""
    if stamp > rhythm[LAST] + rhythm[LIMIT]:
        rhythm[_AHEAD] = min(rhythm[_AHEAD], stamp)
    start = max(rhythm[LAST], rhythm[_SEEN])
    end = rhythm[_AHEAD] if rhythm[_AHEAD] <= time + rhythm[LIMIT] else time
    if time > rhythm[LAST]:
        rhythm[_AHEAD] = math.inf
    if time <= stamp <= time + rhythm[LIMIT]:
        rhythm[_SEEN] = stamp
    return start, max(end - start, rhythm[USUAL])


@kernel
def is_pause(rhythm: Floats, gap: float) -> bool:
    """Whether the gap is no part of the rhythm, though it may be a habit."""
    return bool(rhythm[_GAPS] >= _FEWEST_REGULAR and gap > _plain_limit(rhythm))


@kernel
def patience(rhythm: Floats) -> float:
    """The silence after which a key counts as gone: as long as it was heard, within bounds."""
    lived = min(max(rhythm[_GAPS] * rhythm[USUAL], 4 * _HOUR), _DAY)
    limit = rhythm[LIMIT] if rhythm[LIMIT] < math.inf else _plain_limit(rhythm)
    return float(max(lived, 3 * limit))


@kernel
def _plain_limit(rhythm: Floats) -> float:
    """A faster pace counts only once it has lasted, so the calm after a flood is no silence."""
    return float(max(_recent_limit(rhythm), rhythm[_CALM_LIMIT]))


@kernel
def _recent_limit(rhythm: Floats) -> float:
    return float(max(_USUAL_GAPS * rhythm[USUAL] + _DEVIATIONS * rhythm[_DEVIATION], _SHORTEST))


@kernel
def _habit(rhythm: Floats, time: float, is_regular: bool) -> float:
    """The length of a pause that has come twice, lately or at this time of day."""
    lately = max((_RECENT_REGULAR if is_regular else _RECENT_IRREGULAR) * rhythm[USUAL], _HOUR)
    longest = second = 0.0
    for place in range(min(int(rhythm[_PAUSES]), _RING)):
        ago, length = time - rhythm[_STARTS + place], rhythm[_LENGTHS + place]
        off_the_hour = abs(ago - _DAY * np.rint(ago / _DAY))
        if ago - length < lately or off_the_hour < _HOUR / 2:
            longest, second = max(longest, length), max(second, min(longest, length))
    return second
