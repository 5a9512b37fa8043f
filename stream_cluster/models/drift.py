"""The recent arrival errors: their mean, and whether they have jumped."""

import math

import numpy as np

from stream_cluster.common.arrays import Floats
from stream_cluster.compiled import Struct, inline
from stream_cluster.compiled.bits import quotient, remainder
from stream_cluster.models.threshold import BLOCK

_BLOCKS = 64
_RECENT_BLOCKS = 2
_DRIFT_SHOWN_BLOCKS = 20
_TOLERANCE = 0.2  # a rise in the logarithm of the mean distance that is not drift
_ALARM = 0.4  # the sum of rises beyond that which is


class RecentErrors(Struct):
    """Sums over blocks of events, in rings. Plain distances are the steadier test of drift."""

    events: int
    squares: Floats
    distances: Floats


def new_recent_errors() -> RecentErrors:
    return RecentErrors(squares=np.zeros(_BLOCKS), distances=np.zeros(_BLOCKS))


@inline
def note_error(recent: RecentErrors, squared_distance: float) -> None:
    block = quotient(recent.events, BLOCK) % _BLOCKS
    if remainder(recent.events, BLOCK) == 0:
        recent.squares[block] = recent.distances[block] = 0.0
    recent.squares[block] += squared_distance
    recent.distances[block] += math.sqrt(squared_distance)
    recent.events += 1


def recent_mse(recent: RecentErrors) -> float | None:
    if not recent.events:
        return None
    last = (recent.events - 1) // BLOCK
    blocks = range(max(last - _RECENT_BLOCKS, 0), last + 1)
    squares = sum(float(recent.squares[block % _BLOCKS]) for block in blocks)
    return squares / (recent.events - blocks.start * BLOCK)


def has_drifted(recent: RecentErrors) -> bool:
    """Whether the Page-Hinkley test, run over the ring, fires in the last few blocks."""
    finished = recent.events // BLOCK
    blocks = np.arange(max(finished - _BLOCKS + 1, 1), finished)
    errors = np.log(recent.distances[blocks % _BLOCKS] + 1e-300)
    return any(page_hinkley(errors.tolist(), _TOLERANCE, _ALARM)[-_DRIFT_SHOWN_BLOCKS:])


def page_hinkley(values: list[float], tolerance: float, alarm: float) -> list[bool]:
    """For each value, whether the mean has risen. The test starts again each time it fires.

    E. S. Page, Continuous inspection schemes, 1954.
    """
    fired = []
    count, mean, excess = 0, 0.0, 0.0
    for value in values:
        count += 1
        mean += (value - mean) / count
        excess = max(excess + value - mean - tolerance, 0.0)
        fired.append(excess > alarm)
        if fired[-1]:
            count, mean, excess = 0, 0.0, 0.0
    return fired
