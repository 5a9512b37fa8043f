"""The recent spells in which something looked strange, to tell a daily job from an outage."""

from typing import Any

import numpy as np

from stream_cluster.compiled import kernel
from stream_cluster.models.detector.seasons import DAY

_SPELLS = 32
_LEEWAY = 600.0  # seconds by which a job may be early or late
_GROWTH = 2  # times its earlier size that a job may reach
# A spell is on schedule if there was one at this time on each of these days before. They cover a
# daily job, the Monday and Tuesday of one that rests at weekends, and a weekly one.
_DAYS_BEFORE = ((1, 2, 2), (3, 4, 5), (1, 4, 5), (7, 14, 14))

SCHEDULE = np.dtype(
    [
        ("spells", "i8"),
        ("starts", "f8", _SPELLS),  # rings
        ("ends", "f8", _SPELLS),
        ("lowest", "f8", _SPELLS),  # the departures from the usual value
        ("highest", "f8", _SPELLS),
    ]
)
Schedule = Any


@kernel
def note_spell(schedule: Schedule, time: float, departure: float) -> None:
    last = (schedule.spells - 1) % _SPELLS
    if not schedule.spells or time > schedule.ends[last] + 2 * _LEEWAY:
        last = schedule.spells % _SPELLS
        schedule.spells += 1
        schedule.starts[last], schedule.lowest[last], schedule.highest[last] = time, 0.0, 0.0
    schedule.ends[last] = time
    schedule.lowest[last] = min(schedule.lowest[last], departure)
    schedule.highest[last] = max(schedule.highest[last], departure)


@kernel
def is_on_schedule(schedule: Schedule, time: float, departure: float) -> bool:
    for days in _DAYS_BEFORE:
        had_all = True
        for day in days:
            had_all = had_all and _had_spell(schedule, time - day * DAY, departure)
        if had_all:
            return True
    return False


@kernel
def _had_spell(schedule: Schedule, time: float, departure: float) -> bool:
    for spell in range(min(schedule.spells, _SPELLS)):
        if schedule.starts[spell] - _LEEWAY <= time <= schedule.ends[spell] + _LEEWAY:
            lowest, highest = schedule.lowest[spell], schedule.highest[spell]
            room = (_GROWTH - 1) * (highest - lowest)
            if lowest - room <= departure <= highest + room:
                return True
    return False
