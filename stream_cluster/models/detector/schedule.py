"""Telling a job from an outage: spells of strange values that come at even gaps are a job."""

import math
from typing import Any

import numpy as np

from stream_cluster.compiled import inline, kernel
from stream_cluster.models.detector.settings import (
    DAY,
    DEPENDABLE,
    HOUR,
    JOBS,
    LEEWAY,
    LONGEST_LEEWAY,
    MOST_CHANCE,
    MOST_SKIPPED,
    SPELLS,
)

_SHRINKING = 1 / 8  # of the way to the latest run
_SHORTEST_MONTH = 28 * DAY
_DAYS_OFF = 7  # by which the gap between two monthly runs may differ from the last

SPELL = np.dtype(
    [
        ("start", "f8"),
        ("length", "f8"),
        ("lowest", "f8"),  # the departures from the usual value
        ("highest", "f8"),
    ]
)
JOB = np.dtype(
    [
        ("period", "f8"),  # 0 if there is no job in this place
        ("run", SPELL),  # the latest
        ("seen_at", "f8"),  # when it last showed, even faintly
        ("doubted_until", "f8"),  # The clocks have changed, and it may keep to either time.
        ("runs", "i8"),
        ("streak", "i8"),  # the latest that came in a row
        ("rested_after", "i8"),  # the streak before this one
    ]
)
SCHEDULE = np.dtype(
    [
        ("expires", "f8"),  # when the last of the jobs is forgotten
        ("is_open", "i8"),
        ("spell", SPELL),  # the latest
        ("spells", "i8"),
        ("starts", "f8", SPELLS),  # a ring, of the spells that no job explains
        ("sizes", "f8", SPELLS),
        ("jobs", JOB, JOBS),
    ]
)
Schedule = Any


@inline
def has_jobs(schedule: Schedule, time: float) -> bool:
    return bool(time < schedule.expires)


@kernel
def is_on_schedule(schedule: Schedule, time: float, departure: float, gap: float) -> bool:
    """Whether a job is due, and this is at most about twice its size. Events come every `gap`."""
    for job in schedule.jobs:
        room = job.run.highest - job.run.lowest
        if _is_due(job, time, gap) and job.run.lowest - room <= departure <= job.run.highest + room:
            return True
    return False


@kernel
def missed_run(schedule: Schedule, before: float, time: float, gap: float) -> float:
    """The size of a dependable job whose time ran out between these two readings, or else 0."""
    for job in schedule.jobs:
        due = job.run.start + job.period
        deadline = (
            due + job.run.length / 2 + _own_leeway(job, time, gap) + _days_off(job.period) * DAY
        )
        is_over = due <= before <= deadline < time and job.seen_at < due - job.period / 2
        if is_over and job.streak >= DEPENDABLE and job.streak != job.rested_after:
            return _size(job.run)
    return 0.0


@inline
def learn_schedule(
    schedule: Schedule, time: float, departure: float, gap: float, is_strange: bool
) -> None:
    spell = schedule.spell
    if schedule.is_open and time > spell.start + spell.length + LONGEST_LEEWAY + gap:
        _close_spell(schedule, gap)
    is_run = has_jobs(schedule, time) and _look_for_runs(schedule, time, departure, gap, is_strange)
    if is_strange or is_run:
        if not schedule.is_open:
            schedule.is_open, spell.start, spell.lowest, spell.highest = 1, time, 0.0, 0.0
        spell.length = time - spell.start
        spell.lowest, spell.highest = min(spell.lowest, departure), max(spell.highest, departure)


@kernel
def clear_schedule(schedule: Schedule) -> None:
    schedule.expires, schedule.is_open, schedule.spells = -math.inf, 0, 0
    for job in schedule.jobs:
        job.period, job.streak = 0.0, 0


@kernel
def _look_for_runs(
    schedule: Schedule, time: float, departure: float, gap: float, is_strange: bool
) -> bool:
    """A job that has come to look normal has still run."""
    is_run = False
    for job in schedule.jobs:
        size, share = _size(job.run), 1 / 4 if is_strange else 1 / 2
        if departure * size >= share * size * size and _is_due(job, time, gap):
            job.seen_at = time
            is_run |= size != 0  # An empty field or a category has no size to be known by.
    return is_run


@kernel
def _close_spell(schedule: Schedule, gap: float) -> None:
    spell, schedule.is_open = schedule.spell, 0
    stalest = schedule.jobs[0]
    for job in schedule.jobs:
        if _is_due(job, spell.start, gap):
            if job.seen_at >= spell.start:  # If not, something else happened at the job's hour.
                _add_run(schedule, job)
            return
        if _expiry(job) < _expiry(stalest):
            stalest = job
    period, runs = _find_period(schedule, gap)
    if runs:
        stalest.runs = stalest.streak = runs - 1
        stalest.period, stalest.rested_after, stalest.doubted_until = period, 0, -math.inf
        stalest.run.start, stalest.seen_at = spell.start - period, spell.start
        stalest.run.length = stalest.run.lowest = stalest.run.highest = 0.0
        _add_run(schedule, stalest)
    schedule.starts[schedule.spells % SPELLS] = spell.start
    schedule.sizes[schedule.spells % SPELLS] = _size(spell)
    schedule.spells += 1


@kernel
def _add_run(schedule: Schedule, job: Any) -> None:
    """A job grows at once, and shrinks slowly."""
    spell, run = schedule.spell, job.run
    periods = _periods(job, spell.start)
    if periods:
        if periods > 1:
            job.rested_after, job.streak = job.streak, 0
        job.runs, job.streak = job.runs + 1, job.streak + 1
        run.start = spell.start
    length = spell.start + spell.length - run.start
    run.length = max(length, run.length + _SHRINKING * (length - run.length))
    run.lowest = min(spell.lowest, run.lowest + _SHRINKING * (spell.lowest - run.lowest))
    run.highest = max(spell.highest, run.highest + _SHRINKING * (spell.highest - run.highest))
    schedule.expires = max(schedule.expires, _expiry(job))


@kernel
def _find_period(schedule: Schedule, gap: float) -> tuple[float, int]:
    """The period that chance explains least, and its runs so far; or none, if chance may well.

    The chance of a run is that of some spell starting so near to its time. A gap of whole days
    needs no other gap to be compared with.
    """
    held, start = min(schedule.spells, SPELLS), schedule.spell.start
    best, runs_of_best, least_chance = 0.0, 0, MOST_CHANCE
    spacing = (start - _earlier(schedule, held)) / max(held, 1)
    for back in range(1, held + 1):
        earlier = _earlier(schedule, back)
        period, runs, chance = start - earlier, 2, float(back)  # So many were tried.
        if period <= 0 or not _is_alike(schedule, back):
            continue
        days = np.rint(period / DAY) * DAY
        if days and abs(period - days) <= LONGEST_LEEWAY:
            period, chance = days, chance * (2 * abs(period - days) + gap) / min(spacing, DAY)
        for further in range(back + 1, held + 1):
            miss = abs(_lateness(earlier - _earlier(schedule, further) - period, period))
            if miss <= _leeway(period, gap) and _is_alike(schedule, further):
                earlier, runs = _earlier(schedule, further), runs + 1
                chance *= (2 * miss + gap) / spacing
        if chance < least_chance:
            best, runs_of_best, least_chance = period, runs, chance
    return best, runs_of_best


@inline
def _earlier(schedule: Schedule, back: int) -> float:
    return float(schedule.starts[(schedule.spells - back) % SPELLS])


@inline
def _is_alike(schedule: Schedule, back: int) -> bool:
    """Whether that spell's size and the latest's are within a factor of two."""
    one, other = _size(schedule.spell), schedule.sizes[(schedule.spells - back) % SPELLS]
    return bool(abs(one - other) <= min(abs(one), abs(other)))


@kernel
def _is_due(job: Any, time: float, gap: float) -> bool:
    """Whether the time is within a run, which may be a little early, late or long."""
    if not time < _expiry(job):
        return False
    periods = _periods(job, time)
    late = time - job.run.start - periods * job.period
    late = _lateness(late, job.period) if periods else late
    leeway = _own_leeway(job, time, gap)
    return bool(-leeway <= late <= 1.5 * job.run.length + leeway)


@inline
def _periods(job: Any, time: float) -> float:
    """From the latest run to the one that is nearest to the time."""
    return float(np.rint((time - job.run.start - job.run.length / 2) / job.period))


@inline
def _lateness(seconds: float, period: float) -> float:
    """Months differ in length, so a monthly run keeps only its time of day."""
    most = _days_off(period)
    return float(seconds - min(max(np.rint(seconds / DAY), -most), most) * DAY)


@inline
def _days_off(period: float) -> float:
    return float(_DAYS_OFF if period >= _SHORTEST_MONTH else 0)


@inline
def _leeway(period: float, gap: float) -> float:
    return max(min(LEEWAY * period, LONGEST_LEEWAY), gap)


@inline
def _own_leeway(job: Any, time: float, gap: float) -> float:
    return _leeway(job.period, gap) + (HOUR if time < job.doubted_until else 0.0)


@inline
def _expiry(job: Any) -> float:
    """A job that has hardly been seen may skip no run."""
    skipped = min(job.runs - 2, MOST_SKIPPED)
    return float(job.run.start + (skipped + 1.5) * job.period if job.period else -math.inf)


@inline
def _size(run: Any) -> float:
    return float(run.highest if run.highest > -run.lowest else run.lowest)
