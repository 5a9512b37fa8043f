"""The one rule for event time. Whatever comes later trusts it.

Each key has a clock, which follows the key's records. A record that is far from the clock moves it
only once others bear it out. Ahead, that takes the key's next record, or the stream. Behind, it
takes more records in a row than have agreed with the clock, or a few while the stream moves on.

The stream's time is one that most of the latest keys have reached. A key on its own can move it
on at an ordinary pace, but cannot make it leap. A stream without keys is one key.
"""

import math
from typing import NamedTuple

import numpy as np

from stream_cluster.common.arrays import Flags, Floats, Ints, Matrix
from stream_cluster.compiled import entry, inline, kernel
from stream_cluster.schema.order import MOST_DISORDER

# A clock is a row of numbers. Snapshots hold it in this layout.
_NOW = 0
_SUPPORT = 1  # the records that have agreed with it since it last leapt
_LATEST = 2  # the latest record's time, right or wrong
_BEHIND = 3  # the latest records in a row that were far behind...
_BEHIND_SINCE = 4  # ...and the stream's time at the first of them
_USUAL_GAP = 5
_GAP_COUNT = 6
_GAPS = 7  # a ring of the latest steps forward
_RING = 16
CLOCK = _GAPS + _RING

# A voter is one of the latest keys. Its row is a clock, and then these.
_TURN = CLOCK  # when it was last heard, as a count of records...
_HEARD_AT = CLOCK + 1  # ...and by the stream's time
_MOVED_AT = CLOCK + 2  # the turn at which its clock last moved
_LONG_STEP = CLOCK + 3  # the longest of late, each being remembered for a few times its length
_PACED = CLOCK + 4  # the time to which its ordinary steps have led
VOTER = CLOCK + 5
VOTERS = 7
LOOKAHEAD = 15  # records, for those who can wait for them

_USUAL_GAPS = 20  # A step of more than this many is far...
_SHARE_OF_HORIZON = 0.1  # ...unless it is too short to matter.
_FIRST_GAP = 86_400.0  # seconds: the longest that is taken on trust where nothing sets a scale
_FEW = 4
_MOST_SUPPORT = 1000


class Horizons(NamedTuple):
    """The shortest and longest of the windows, half-lives and the like that run on a clock."""

    shortest: float = 0.0
    longest: float = math.inf
    max_gap: float = math.inf


class Timing(NamedTuple):
    """A column each, with a row for each event."""

    now: Floats  # its clock, after it
    corrections: Floats  # unless NaN, the time at which the key's event before it really came


@entry
def advance_keys(
    clocks: Matrix,
    rows: Ints,
    times: Floats,
    stream: Floats,
    in_step: Flags,
    horizons: Horizons,
    out: Timing,
) -> None:
    """Move each event's clock on. `stream` and `in_step` are what `advance_stream` gave."""
    for event in range(len(times)):
        clock = clocks[rows[event]]
        out.corrections[event] = _hear(clock, times[event], stream[event], in_step[event], horizons)
        out.now[event] = clock[_NOW]


@entry
def advance_stream(
    clock: Floats,
    voters: Matrix,
    seated: Ints,
    keys: Ints,
    times: Floats,
    horizons: Horizons,
    now: Floats,
    in_step: Flags,
) -> None:
    """Fill in the stream's time after each event, and whether the event's own is near it.

    Keys are numbers here, and `seated` has that of each voter.
    """
    turn = 0.0
    for voter in voters:
        turn = max(turn, voter[_TURN])
    for event in range(len(times)):
        voter, time = voters[_seat(voters, seated, keys[event])], times[event]
        if clock[_SUPPORT] == 0:
            clock[_NOW] = time
        if voter[_SUPPORT] == 0:
            voter[_NOW], voter[_PACED] = time, min(time, clock[_NOW])
        before = voter[_NOW]
        _hear(voter, time, math.nan, False, horizons)
        turn += 1
        step = _ordinary_part(voter[_NOW] - before, voters, voter, turn, clock[_NOW])
        lately = turn - 2 * VOTERS
        if voter[_TURN]:
            lately = min(lately, voter[_TURN])
        voter[_TURN], voter[_HEARD_AT] = turn, clock[_NOW]

        if _is_outvoted(clock, voters, voter, lately, horizons):
            clock[_NOW] = voter[_NOW]
        paced = min(voter[_PACED], clock[_NOW]) + step
        reached = time
        if paced < time:  # Its own pace does not explain this time, so the others must.
            reached = min(_reached_by_most(voters, voter, clock[_NOW], horizons), time)
        voter[_PACED] = min(max(paced, reached), voter[_NOW])
        _step(clock, max(reached, voter[_PACED]))
        now[event] = clock[_NOW]
        in_step[event] = abs(time - clock[_NOW]) <= _tolerance(clock, horizons)


def stream_times(times: Floats, keys: Ints) -> Floats:
    """The stream's time after each of these events, by a new clock. Keys are numbers."""
    now, in_step = np.empty(len(times)), np.empty(len(times), np.bool_)
    voters, seated = np.zeros((VOTERS, VOTER)), np.full(VOTERS, -1)
    advance_stream(np.zeros(CLOCK), voters, seated, keys, times, Horizons(), now, in_step)
    return now


def is_far(steps: Floats, clock: Floats) -> Flags:
    """Which of these steps forward a clock would doubt, with what it knows by now."""
    return steps > _USUAL_GAPS * float(clock[_USUAL_GAP])


def borne_out(times: Floats, before: float) -> Floats:
    """The rule for those who know no keys yet, but can look ahead. `before` precedes `times`.

    A time counts as far as the next record bears it out, and only if most that follow reach it.
    If the next has no time, or one that is behind, the one after it is asked.
    """
    count = len(times)
    padded = np.concatenate([[before], times, np.full(LOOKAHEAD, np.inf)])
    previous, following, after_that = padded[:count], padded[2:][:count], padded[3:][:count]
    is_odd = np.isnan(following) | (following < previous)
    counted = np.fmin(times, np.where(is_odd, after_that, following))
    earlier = np.zeros(count, np.int8)
    for later in range(1, LOOKAHEAD + 1):
        earlier += padded[1 + later :][:count] < times
    return np.where(np.isnan(times) | (earlier > LOOKAHEAD // 2), -np.inf, counted)


# One key's clock


@kernel
def _hear(clock: Floats, time: float, stream: float, in_step: bool, horizons: Horizons) -> float:
    """Returns the time of the record before, if this one shows that it was right. Else NaN."""
    if clock[_SUPPORT] == 0:
        clock[_NOW] = clock[_LATEST] = time
    previous, correction, tolerance = clock[_LATEST], math.nan, _tolerance(clock, horizons)
    clock[_LATEST] = time
    if min(previous, time) > clock[_NOW] + tolerance and time >= previous - tolerance:
        if previous - clock[_NOW] <= horizons.max_gap:  # or else that record was rejected
            correction = previous
        _leap(clock, previous, 1.0)
        tolerance = _tolerance(clock, horizons)

    lead = time - clock[_NOW]
    if lead < -tolerance:
        if clock[_BEHIND] == 0 or abs(time - previous) > -lead / 2:
            clock[_BEHIND], clock[_BEHIND_SINCE] = 0, stream
        clock[_BEHIND] += 1
        is_stuck = time == previous and clock[_SUPPORT] >= _FEW
        outweighs = clock[_BEHIND] > min(clock[_SUPPORT], _MOST_SUPPORT) and not is_stuck
        keeps_pace = clock[_BEHIND] >= _FEW and abs(stream - clock[_BEHIND_SINCE]) > tolerance
        if not (outweighs or keeps_pace):
            return correction
        clock[_NOW], clock[_SUPPORT] = max(previous, time), clock[_BEHIND]
        correction = previous
    elif lead <= tolerance:
        _step(clock, time)
    elif _is_sparse(clock, horizons) and lead <= horizons.max_gap:
        _leap(clock, time, 1.0)
    elif in_step:
        _step(clock, time)
    clock[_BEHIND] = 0
    return correction


@inline
def _tolerance(clock: Floats, horizons: Horizons) -> float:
    """How far a lone record may move the clock."""
    usual = clock[_USUAL_GAP]
    most = horizons.shortest if 0 < horizons.shortest >= usual else horizons.longest
    far = _USUAL_GAPS * usual if clock[_GAP_COUNT] else _FIRST_GAP
    return float(min(max(far, _SHARE_OF_HORIZON * horizons.shortest), most, horizons.max_gap))


@inline
def _is_sparse(clock: Floats, horizons: Horizons) -> bool:
    """If each event finds the window empty anyway, a leap loses nothing and is taken at once."""
    usual = clock[_USUAL_GAP] if clock[_GAP_COUNT] or clock[_SUPPORT] > 1 else math.inf
    return bool(usual > horizons.longest)


@inline
def _leap(clock: Floats, time: float, support: float) -> None:
    _step(clock, time)
    clock[_SUPPORT] = support


@kernel
def _step(clock: Floats, time: float) -> None:
    clock[_SUPPORT] += 1
    if time > clock[_NOW]:
        count, gaps = int(clock[_GAP_COUNT]), clock[_GAPS:CLOCK]
        gaps[count % _RING] = time - clock[_NOW]
        clock[_NOW], clock[_GAP_COUNT] = time, count + 1
        if count < _RING or count % (4 * _RING) == 0:
            clock[_USUAL_GAP] = _upper_quartile(gaps[: min(count + 1, _RING)])


@kernel
def _upper_quartile(values: Floats) -> float:
    """Of two values or more, never the largest, which one wrong time may have made."""
    quartile = math.inf
    for value in values:
        larger = 0
        for other in values:
            larger += other > value
        if larger <= max(len(values) // 4, 1):
            quartile = min(quartile, value)
    return quartile


# The vote on the stream's time


@inline
def _seat(voters: Matrix, seated: Ints, key: int) -> int:
    """A key that has no seat takes that of the voter who was heard longest ago."""
    oldest = 0
    for seat in range(VOTERS):
        if seated[seat] == key:
            return seat
        if voters[seat, _TURN] < voters[oldest, _TURN]:
            oldest = seat
    seated[oldest] = key
    voters[oldest, :] = 0.0
    return oldest


@inline
def _ordinary_part(step: float, voters: Matrix, speaker: Floats, turn: float, now: float) -> float:
    """As much of a step as is like the key's earlier ones, and like those of keys heard since."""
    if step <= 0:
        return step
    like = speaker[_LONG_STEP]
    for voter in voters:
        is_behind = now - voter[_LATEST] > max(_USUAL_GAPS * voter[_USUAL_GAP], MOST_DISORDER)
        if speaker[_MOVED_AT] < voter[_TURN] != speaker[_TURN] and not is_behind:
            like = min(like, voter[_USUAL_GAP])
    speaker[_LONG_STEP], speaker[_MOVED_AT] = max(step, speaker[_LONG_STEP] - step / _FEW), turn
    return float(min(step, 2 * like))


@inline
def _is_present(voter: Floats, speaker: Floats, now: float, horizons: Horizons) -> bool:
    """A key that the stream has left far behind has no vote."""
    usual = voter[_USUAL_GAP] if voter[_GAP_COUNT] else speaker[_USUAL_GAP]
    silence = min(abs(now - voter[_HEARD_AT]), abs(now - voter[_LATEST]))
    is_gone = usual > 0 and silence > max(_USUAL_GAPS * usual, horizons.shortest, MOST_DISORDER)
    return bool(voter[_TURN] > 0 and not is_gone)


@kernel
def _reached_by_most(voters: Matrix, speaker: Floats, now: float, horizons: Horizons) -> float:
    """The lower median of the voters' latest times. A lone voter goes by its clock."""
    present, count = 0, 0  # a bit for each seat, and their number
    for seat in range(VOTERS):
        if _is_present(voters[seat], speaker, now, horizons):
            present, count = present | 1 << seat, count + 1
    if count == 1:
        return float(speaker[_NOW])
    median = -math.inf
    for seat in range(VOTERS):
        time, votes = voters[seat, _LATEST], 0
        if present >> seat & 1 and time > median:
            for other in range(VOTERS):
                votes += present >> other & (voters[other, _LATEST] >= time)
            if 2 * votes > count:
                median = time
    return median


@kernel
def _is_outvoted(
    clock: Floats, voters: Matrix, speaker: Floats, lately: float, horizons: Horizons
) -> bool:
    """Whether most voters have been heard since the turn `lately`, far behind with the speaker.

    One record makes half a vote.
    """
    tolerance = _tolerance(speaker, horizons)
    if clock[_NOW] - speaker[_NOW] <= tolerance:
        return False
    balance = 0.0
    for voter in voters:
        if _is_present(voter, speaker, clock[_NOW], horizons):
            vote = min(voter[_SUPPORT], 2.0)
            agrees = voter[_TURN] > lately and abs(voter[_NOW] - speaker[_NOW]) <= tolerance
            balance += vote if agrees else -vote
    return balance > 0
