"""One line's path: find its key's habit for its kind, and see whether anything is amiss.

A key's habits are a linked list, with the latest first. So a key takes only the room that it
needs, common kinds are found at once, and the last one is the one to forget.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from stream_cluster.common.arrays import Flags, Floats, Ints
from stream_cluster.compiled import entry, inline, kernel
from stream_cluster.models.firsts import EVENTS_FOR_A_FIRST, share_kept, surprise_at_a_first
from stream_cluster.models.logs.floods import (
    MINUTE,
    RATE,
    SETTLES_AFTER,
    WINDOWS,
    count_line,
    end_flood,
    forget_counts,
)
from stream_cluster.models.logs.stops import GAPS, lateness, note_line

MOST_HABITS = 4096  # of a key
END = 0  # of a list. The habit at that index is no key's, and begins the list of free ones.
CAUSES = ("", "new", "flood", "stopped")
NOTHING, NEW, FLOOD, STOPPED = range(len(CAUSES))
OVER, LASTS, SETTLED = range(3)  # what has become of a key's latest flood or stop

_FLAG_EVERY = 0.5  # seconds of a flood. A flag for each line would slow a run when it is busiest.
_SEARCH_EVERY = MINUTE / 4
_SETTLED_SCORE = 4  # A stop counts as normal once it is this late, and has lasted long enough.

HABIT = np.dtype(
    [("next", "i4"), ("level", "i4"), ("kind", "i8"), ("rate", RATE), ("gaps", GAPS)], align=True
)
KEY = np.dtype(
    [
        ("head", "i4"),
        ("habits", "i4"),
        ("lines", "i8"),
        ("recent_lines", "f8"),  # faded, like `recent_firsts`
        ("recent_firsts", "f8"),
        ("clock", "f8"),  # at its latest line, or 0
        ("now", "f8"),  # the seconds since its first line, which never go back
        ("rate", RATE),  # of all its lines together
        ("flooded_until", "f8"),  # by any one kind
        ("next_flag", "f8"),  # of a flood
        ("next_search", "f8"),  # for kinds that have stopped...
        ("has_stopped", "?"),  # ...and whether there were any
        ("has_settled", "?"),
    ],
    align=True,
)
SIGHT = np.dtype(
    [
        ("cause", "i4"),
        ("spell", "i4"),  # OVER, LASTS or SETTLED
        ("score", "f8"),
        ("kind", "i8"),  # to blame
        ("lines", "f8"),  # the key's so far; for a flood, those in the window
        ("seconds", "f8"),  # a flood's window, or the length of a stop
        ("usual", "f8"),  # a flood's count, or a stop's gap
    ],
    align=True,
)


class Lines(NamedTuple):
    """A column each, with a row for each line."""

    keys: Ints
    kinds: Ints
    levels: Ints
    is_inherited: Flags
    clock: Floats  # its key's
    sights: Any  # to be filled in


class Rules(NamedTuple):
    threshold: float
    judges_pace: bool
    seconds_per_line: float  # 0 if the lines have times


@entry
def learn_lines(keys: Any, habits: Any, lines: Lines, rules: Rules, row: int) -> int:
    """From `row` on, while a habit is free. Returns the row reached."""
    while row < len(lines.keys) and habits[END].next != END:
        key, sight, level = keys[lines.keys[row]], lines.sights[row], lines.levels[row]
        _set_clock(key, lines.clock[row], rules)
        habit = habits[_bring_to_front(key, habits, lines.kinds[row])]
        is_first = level > habit.level and not lines.is_inherited[row]
        habit.level = max(habit.level, level)
        if rules.judges_pace:
            _judge_pace(key, habit, habits, sight, rules.threshold)
        if is_first:
            _see_first(key, sight, habit.kind)
        elif rules.judges_pace and key.now >= key.next_search:
            _search_for_stops(key, habits, sight, rules.threshold)
        lasts = key.has_stopped or key.now < max(key.flooded_until, key.rate.until)
        sight.spell = LASTS if lasts else SETTLED if key.has_settled else OVER
        kept = share_kept(key.lines)
        key.recent_lines = kept * key.recent_lines + 1
        key.recent_firsts = kept * key.recent_firsts + is_first
        key.lines += 1
        row += 1
    return row


@entry
def judge_lines(keys: Any, habits: Any, lines: Lines) -> None:
    """Each by itself, with nothing learnt. A line whose key is negative is left alone."""
    for row in range(len(lines.keys)):
        if lines.keys[row] >= 0 and not lines.is_inherited[row]:
            key = keys[lines.keys[row]]
            at = key.head
            while at != END and habits[at].kind != lines.kinds[row]:
                at = habits[at].next
            if at == END or lines.levels[row] > habits[at].level:
                _see_first(key, lines.sights[row], lines.kinds[row])


@entry
def list_habits(heads: Ints, habits: Any, indices: Ints) -> None:
    """Those of these lists, one after another."""
    count = 0
    for at in heads:
        while at != END:
            indices[count], at, count = at, habits[at].next, count + 1


@inline
def _set_clock(key: Any, clock: float, rules: Rules) -> None:
    if rules.seconds_per_line:
        key.now += rules.seconds_per_line
    elif math.isfinite(clock):
        if key.clock:
            key.now += min(max(clock - key.clock, 0.0), 1e9)
        key.clock = clock


@inline
def _bring_to_front(key: Any, habits: Any, kind: int) -> int:
    before, at = END, key.head
    while at != END and habits[at].kind != kind and habits[at].next != END:
        before, at = at, habits[at].next
    is_new = at == END or habits[at].kind != kind
    if is_new and key.habits < MOST_HABITS:
        at, key.habits = habits[END].next, key.habits + 1
        habits[END].next = habits[at].next
        habits[at].next, key.head = key.head, at
    elif before != END:
        habits[before].next = habits[at].next
        habits[at].next, key.head = key.head, at
    if is_new:
        habits[at].kind, habits[at].level, habits[at].gaps.lines = kind, -1, 0
    return int(at)


@inline
def _see_first(key: Any, sight: Any, kind: int) -> None:
    sight.cause, sight.kind, sight.lines = NEW, kind, key.lines
    youth = max(1 - key.lines / EVENTS_FOR_A_FIRST, 0.0)  # A young log is forgiven less.
    sight.score = surprise_at_a_first(key.recent_lines, key.recent_firsts + youth)


@inline
def _judge_pace(key: Any, habit: Any, habits: Any, sight: Any, threshold: float) -> None:
    now, whole, own = key.now, key.rate, habit.rate
    if not habit.gaps.lines:
        forget_counts(own, now)
    elif habit.gaps.told:
        key.next_search = now
    if whole.until and _has_ended(key, whole):
        _end_floods_within(key, habits)
    if own.until:
        _has_ended(key, own)
    if count_line(own, now, habit.level > 0, threshold):
        own.blamed = whole.blamed if whole.until else habit.kind
        key.has_settled, key.next_flag = False, now
    if count_line(whole, now, False, threshold):
        whole.blamed, key.has_settled = _busiest(key, habits, whole.scale), False
    key.flooded_until = max(key.flooded_until, own.until)
    note_line(habit.gaps, now, key.lines, now < max(key.flooded_until, whole.until))
    if now < key.next_flag:
        return
    if own.until:
        _see_flood(key, own, sight)
    elif whole.until and now >= key.flooded_until:  # No one kind is to blame.
        _see_flood(key, whole, sight)


@inline
def _see_flood(key: Any, rate: Any, sight: Any) -> None:
    key.next_flag = key.now + _FLAG_EVERY
    sight.cause, sight.kind, sight.score = FLOOD, rate.blamed, rate.score
    sight.lines, sight.usual, sight.seconds = rate.lines, rate.usual, WINDOWS[rate.scale]


@kernel
def _has_ended(key: Any, rate: Any) -> bool:
    is_normal = key.now <= rate.until and key.now - rate.began > SETTLES_AFTER
    if is_normal or key.now > rate.until:
        end_flood(rate, is_normal)
        key.has_settled |= is_normal
    return not rate.until


@kernel
def _end_floods_within(key: Any, habits: Any) -> None:
    """The kinds that rose with the whole log end with it, or a rare one might page again late."""
    at, key.flooded_until = key.head, 0.0
    while at != END:
        rate = habits[at].rate
        if not rate.until or rate.began >= key.rate.began:
            end_flood(rate, key.has_settled)
        key.flooded_until = max(key.flooded_until, rate.until)
        at = habits[at].next


@kernel
def _busiest(key: Any, habits: Any, scale: int) -> int:
    """The kind that is furthest above its usual count."""
    at, busiest, most = key.head, habits[key.head].kind, 0.0
    while at != END and key.now - habits[at].gaps.last < WINDOWS[scale]:
        counts = habits[at].rate.counts[scale]
        if counts.count + counts.before - 2 * counts.second > most:
            busiest, most = habits[at].kind, counts.count + counts.before - 2 * counts.second
        at = habits[at].next
    return int(busiest)


@kernel
def _search_for_stops(key: Any, habits: Any, sight: Any, threshold: float) -> None:
    """This line is flagged for one that is missing: when it is overdue, and each time again."""
    at, key.has_stopped, key.next_search = key.head, False, key.now + _SEARCH_EVERY
    while at != END:
        gaps = habits[at].gaps
        score = lateness(gaps, key.now, key.lines)
        if gaps.told and score > _SETTLED_SCORE * threshold and key.now - gaps.last > SETTLES_AFTER:
            key.has_settled |= gaps.told < math.inf
            gaps.told = math.inf
        elif score > gaps.told + threshold and sight.cause != STOPPED:
            sight.cause, sight.kind, sight.score = STOPPED, habits[at].kind, score
            sight.seconds = key.now - gaps.last
            sight.usual = (gaps.last - gaps.first) / (gaps.lines - 1)
            gaps.told, key.has_settled = score, False
        key.has_stopped |= 0 < gaps.told < math.inf
        at = habits[at].next
