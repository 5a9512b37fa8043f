"""The one rule for event time: a record's time counts once another record bears it out.

A record that leaps far ahead is judged at the present time. If the next one has leapt too, the
stream did pause: the clock follows, and the first record gets its own time back. Likewise a clock
that rests on a few records is put back when more records say that those were wrong. So is one that
any number of records made leap, once more than that many have carried on from where it was.
"""

import math
from typing import NamedTuple

import numpy as np

from stream_cluster.common.arrays import Floats, Ints, Matrix
from stream_cluster.compiled import entry, kernel

# A clock is a row of numbers. Snapshots hold it in this layout.
_NOW = 0
_SUPPORT = 1  # the records that have agreed with it since it last leapt
_DOUBTED = 2  # the last record's time, if that was not trusted
_DISSENT = 3  # the latest records in a row that were far behind
_USUAL_GAP = 4
_GAP_COUNT = 5
_GAPS = 6  # a ring of the latest steps forward
_RING = 16
_LEFT = _GAPS + _RING  # the time that it leapt from, if it has

NEW_CLOCK = np.zeros(_LEFT + 1)
NEW_CLOCK[[_DOUBTED, _LEFT]] = math.nan

_USUAL_GAPS = 20  # A step of more than this many is a leap...
_SHARE_OF_HORIZON = 0.1  # ...unless it is too short to matter.
_SETTLED = 8  # records, after which those far behind are simply late
_BEYOND_DOUBT = 1000  # records, after which one leap is no part of the next


class Horizons(NamedTuple):
    """The shortest and longest of the windows, half-lives and the like that run on a clock."""

    shortest: float = 0.0
    longest: float = math.inf
    max_gap: float = math.inf


class Timing(NamedTuple):
    """A column each, with a row for each event."""

    trusted: Floats  # the time to judge it at
    corrections: Floats  # unless NaN, the time at which the event before it really came
    now: Floats  # the clock after it
    witnessed: Floats  # the same, but NaN where the clock rests on that event alone


def restored(clocks: Matrix) -> Matrix:
    """Older snapshots lack the last column, and so know of no leap."""
    return np.pad(clocks, [(0, 0), (0, int(clocks.shape[1] == _LEFT))], constant_values=math.nan)


def borne_out(times: Floats) -> Floats:
    """The same rule for those who can look ahead: no time is later than the one that follows.

    The first and the last have one neighbour, whose time they take if they are far from it.
    """
    trusted: Floats = np.minimum(times, np.append(times[1:], np.inf))
    steps = np.diff(times[1:-1])
    if (steps > 0).any():
        leap = _USUAL_GAPS * np.quantile(steps[steps > 0], 0.75)
        for end, neighbour in ((0, 1), (-1, -2)):
            if abs(trusted[end] - trusted[neighbour]) > leap:
                trusted[end] = trusted[neighbour]
    return trusted


@entry
def advance(
    clocks: Matrix, rows: Ints, times: Floats, witnesses: Floats, horizons: Horizons, out: Timing
) -> None:
    """Move each event's clock on. `witnesses` is empty, or has the stream's sure time."""
    for event in range(len(times)):
        clock, time = clocks[rows[event]], times[event]
        out.corrections[event] = math.nan
        if clock[_SUPPORT] == 0:
            clock[_NOW] = time
        tolerance = _tolerance(clock, horizons)
        doubted, clock[_DOUBTED] = clock[_DOUBTED], math.nan
        if min(doubted, time) > clock[_NOW] + tolerance and time >= doubted - tolerance:
            if doubted - clock[_NOW] <= horizons.max_gap:  # or else that record was rejected
                out.corrections[event] = doubted
            _leap(clock, doubted, 1.0)
            tolerance = _tolerance(clock, horizons)

        lead = time - clock[_NOW]
        is_behind = lead < -tolerance and clock[_SUPPORT] < _SETTLED
        carries_on = lead < -tolerance and time >= clock[_LEFT] - tolerance
        clock[_DISSENT] = clock[_DISSENT] + 1 if is_behind or carries_on else 0
        previous = doubted if is_behind else time  # A late record's time was not kept.
        if clock[_DISSENT] > clock[_SUPPORT] and abs(time - previous) < -lead / 2:
            out.corrections[event] = previous
            clock[_NOW], clock[_SUPPORT], clock[_DISSENT] = max(previous, time), 2, 0
            clock[_LEFT] = math.nan
        elif is_behind:
            clock[_DOUBTED] = time
        elif carries_on:
            pass  # It is late, and no support for the leap.
        elif lead <= tolerance:
            _step(clock, time)
        elif len(witnesses) and abs(time - witnesses[event]) <= tolerance:
            _leap(clock, time, min(clock[_SUPPORT] + 1, _SETTLED))
        elif _is_sparse(clock, horizons) and lead <= horizons.max_gap:
            _leap(clock, time, 1.0)
        else:
            clock[_DOUBTED] = time
        out.trusted[event] = time if math.isnan(clock[_DOUBTED]) else clock[_NOW]
        out.now[event] = clock[_NOW]
        out.witnessed[event] = clock[_NOW] if clock[_SUPPORT] > 1 else math.nan


@kernel
def _tolerance(clock: Floats, horizons: Horizons) -> float:
    """How far a lone record may move the clock."""
    usual = clock[_USUAL_GAP]
    most = horizons.shortest if 0 < horizons.shortest >= usual else horizons.longest
    least = _SHARE_OF_HORIZON * horizons.shortest
    return float(min(max(_USUAL_GAPS * usual, least), most, horizons.max_gap))


@kernel
def _is_sparse(clock: Floats, horizons: Horizons) -> bool:
    """If each event finds the window empty anyway, a leap loses nothing and is taken at once."""
    usual = clock[_USUAL_GAP] if clock[_GAP_COUNT] or clock[_SUPPORT] > 1 else math.inf
    return bool(usual > horizons.longest)


@kernel
def _leap(clock: Floats, time: float, support: float) -> None:
    if math.isnan(clock[_LEFT]) or clock[_SUPPORT] >= _BEYOND_DOUBT:
        clock[_LEFT] = clock[_NOW]
    _step(clock, time)
    clock[_SUPPORT] = support


@kernel
def _step(clock: Floats, time: float) -> None:
    clock[_SUPPORT] += 1
    if time > clock[_NOW]:
        count, gaps = int(clock[_GAP_COUNT]), clock[_GAPS:_LEFT]
        gaps[count % _RING] = time - clock[_NOW]
        clock[_NOW], clock[_GAP_COUNT] = time, count + 1
        if count < _RING or count % (4 * _RING) == 0:
            clock[_USUAL_GAP] = _upper_quartile(gaps[: min(count + 1, _RING)])


@kernel
def _upper_quartile(values: Floats) -> float:
    quartile = math.inf
    for value in values:
        larger = 0
        for other in values:
            larger += other > value
        if larger <= len(values) // 4:
            quartile = min(quartile, value)
    return quartile
