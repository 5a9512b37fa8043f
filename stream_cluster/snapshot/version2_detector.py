"""Release 0.3.0's detector kept other signals, intervals in place of eras, and no jobs.

Both versions store arrays of records as bytes, so both layouts are spelled out here.
"""

from typing import Any

import numpy as np

Tree = dict[str, Any]

_DAY, _LEEWAY = 86_400.0, 1200.0
_BLOCKS, _ERAS, _HOURS, _JOBS, _RECENT, _WEEK = 64, 64, 506, 4, 32, 168
# The value, the mean of 4 for the held value, the departure from the day, the step,
# the mean of 16, and the step again for the jolt.
_KEPT_VIEWS = [0, 4, 1, 3, 5, 3]


def _layout(**fields: Any) -> np.dtype[Any]:
    return np.dtype(list(fields.items()), align=True)


_PEAKS = _layout(blocks="i8", falling="64f8", block_of="64u1")
_RUN, _COUNTER = "V608", "V48"  # as they were

_INTERVALS = _layout(count="i8", starts="13f8", ends="13f8")
_OLD_VIEW = _layout(
    **{"seen": "i8", "outside": "i8", "block_low": "f8", "block_high": "f8", "limits": "10f8"},
    **{"recent": "64f8", "known": _INTERVALS, "fresh": _INTERVALS, "highs": _PEAKS, "lows": _PEAKS},
)
_OLD_SEASONS = _layout(slot="i8", count="i8", total="f8", expected="23f8", means="1010f8")
_OLD_SERIES = _layout(
    **{"column": "i8", "level": "f8", "has_fractions": "i8", "counter": _COUNTER},
    **{"empty": _RUN, "flat": _RUN, "seasons": _OLD_SEASONS},
)
_OLD_SCHEDULE = _layout(spells="i8", starts="32f8", ends="32f8", lowest="32f8", highest="32f8")

_SIDE = _layout(block_peak="f8", edge="f8", rare="f8", typical="f8", peaks=_PEAKS, eras="64f8")
_VIEW = _layout(seen="i8", era="i8", above=_SIDE, below=_SIDE)
_SEASONS = _layout(
    **{"hour": "i8", "count": "i8", "total": "f8", "hours": "i8", "period": "i8", "base": "f8"},
    **{"expected": "3f8", "means": "506f8", "errors": "506f8", "base_errors": "506f8"},
)
_SERIES = _layout(
    **{"column": "i8", "level": "f8", "held": "f8", "finest": "f8", "recent": "32f8"},
    **{"has_fractions": "i8", "counter": _COUNTER, "empty": _RUN, "flat": _RUN},
    seasons=_SEASONS,
)
_JOB = _layout(period="f8", run="4f8", seen_at="f8", doubted_until="f8", runs="i8", streaks="2i8")
_SCHEDULE = _layout(
    **{"expires": "f8", "is_open": "i8", "spell": "4f8", "spells": "i8"},
    **{"starts": "32f8", "sizes": "32f8", "jobs": (_JOB, _JOBS)},
)
_CROWD = _layout(block_peak="f8", peaks=_PEAKS)


def _category(firsts: str, view: np.dtype[Any]) -> np.dtype[Any]:
    return _layout(head="V24", firsts=firsts, middle="V632", rarities=view, tail="V12288")


def upgrade_detector(learnt: Tree, events: int) -> None:
    stream, joint = learnt["stream"], learnt["joint"]
    old_views = _records(stream["views"], _OLD_VIEW).reshape(-1, 8)
    series = _series(_records(stream["series"], _OLD_SERIES), old_views[:, 0])
    categories = _categories(_records(stream["categories"], _category("3f8", _OLD_VIEW)))
    schedules = _records(stream["schedules"], _OLD_SCHEDULE)[: len(series) + len(categories)]
    distances = _records(joint["views"], _OLD_VIEW)[1 : 2 if np.size(joint["factor"]) else 1]
    joint["views"] = _views(distances).view(np.uint8)
    records = {
        "series": series,
        "views": _views(old_views[:, _KEPT_VIEWS].ravel()),
        "categories": categories,
        "schedules": _schedules(schedules),
        "crowd": np.zeros(1 if len(series) > 1 else 0, _CROWD),
    }
    learnt["stream"] = (
        {name: stream[name] for name in ("time", "usual_gap", "gaps")}
        | {"clock_change": 0.0, "era": 0, "era_event": events, "era_time": stream["time"]}
        | {name: array.view(np.uint8) for name, array in records.items()}
    )


def _records(stored: Any, layout: np.dtype[Any]) -> Any:
    return np.frombuffer(np.asarray(stored).tobytes(), layout)


def _views(old: Any) -> Any:
    views = np.zeros(len(old), _VIEW)
    views["seen"] = old["seen"]
    for was, view in zip(old, views, strict=True):
        count = was["known"]["count"]
        starts, ends = was["known"]["starts"][:count], was["known"]["ends"][:count]
        recent = was["recent"][: was["seen"]]  # The latest signals had not joined the intervals.
        _fill_side(view["above"], was["highs"], np.r_[starts, recent], np.r_[ends, recent])
        _fill_side(view["below"], was["lows"], -np.r_[ends, recent], -np.r_[starts, recent])
    has_begun = old["seen"] % 32 > 0
    views["above"]["block_peak"] = np.where(has_begun, old["block_high"], -np.inf)
    views["below"]["block_peak"] = np.where(has_begun, -old["block_low"], -np.inf)
    return views


def _fill_side(side: Any, peaks: Any, starts: Any, ends: Any) -> None:
    """The eras get heights that are spread over the intervals beyond the band."""
    side["peaks"], side["eras"], held = peaks, -np.inf, min(peaks["blocks"], _BLOCKS)
    side["rare"], side["edge"], side["typical"] = peaks["falling"][
        [held // 16, held // 4, held * 3 // 4]
    ]
    if held < 3:
        side["edge"] = ends.max(initial=-np.inf)
    is_beyond = ends >= side["edge"]
    heights = np.unique(np.linspace(np.maximum(starts, side["edge"]), ends, 6)[:, is_beyond])
    if len(heights):  # The highest are the last to be overwritten.
        side["eras"] = heights[np.linspace(0, len(heights) - 1, _ERAS).round().astype(int)]


def _series(old: Any, values: Any) -> Any:
    series = np.zeros(len(old), _SERIES)
    for name in ("column", "level", "has_fractions", "counter", "empty", "flat"):
        series[name] = old[name]
    for was, view, now in zip(old, values, series, strict=True):
        places = np.arange(max(view["seen"] - _RECENT, 0), view["seen"])
        now["recent"][places % _RECENT] = recent = view["recent"][places % 64]
        now["held"] = np.median(recent[-5:]) if len(recent) else 0.0
        changes = np.abs(np.diff(recent))
        now["finest"] = changes[changes > 0].min() if changes.any() else 0.0
        _fill_seasons(now["seasons"], was["seasons"])
    return series


def _fill_seasons(seasons: Any, old: Any) -> None:
    """Half hours are paired, and each lag's error is measured on the last week."""
    seasons["hour"], seasons["count"], seasons["total"] = (
        old["slot"] // 2,
        old["count"],
        old["total"],
    )
    slots = 2 * (seasons["hour"] - np.arange(1, _HOURS - 2))[:, None] + [0, 1]
    means = np.full(2 * _HOURS, np.nan)
    means[1 : _HOURS - 2] = _mean(old["means"][slots % 1010])
    hours = np.arange(1, _WEEK + 1)
    bases = _mean(means[hours[:, None] + np.arange(1, 25)])
    errors = np.abs(means[hours] - means[np.arange(_HOURS)[:, None] + hours])
    base_errors = np.where(np.isnan(errors), np.nan, np.abs(means[hours] - bases))
    seasons["errors"], seasons["base_errors"] = np.nansum([errors, base_errors], axis=2) / _WEEK
    seasons["means"], seasons["expected"] = means[:_HOURS], np.nan
    seasons["base"] = np.nan_to_num(_mean(means[1:25]))
    seasons["hours"] = np.isfinite(means).sum()


def _mean(values: Any) -> Any:
    """Along the last axis, of those that are not NaN."""
    counts = np.isfinite(values).sum(axis=-1)
    return np.nansum(values, axis=-1) / np.where(counts, counts, np.nan)


def _categories(old: Any) -> Any:
    categories = np.zeros(len(old), _category("f8", _VIEW))
    for name in ("head", "middle", "tail"):
        categories[name] = old[name]
    categories["firsts"], categories["rarities"] = old["firsts"][:, 0], _views(old["rarities"])
    return categories


def _schedules(old: Any) -> Any:
    """A spell that came a day or a week after another is the latest run of a job."""
    schedules = np.zeros(len(old), _SCHEDULE)
    for was, now in zip(old, schedules, strict=True):
        now["spells"], now["starts"] = was["spells"], was["starts"]
        now["sizes"] = np.where(was["highest"] > -was["lowest"], was["highest"], was["lowest"])
        starts, jobs = was["starts"][: max(was["spells"], 0)], list[tuple[float, int]]()
        for spell in np.argsort(-starts).tolist():
            gaps = starts[spell] - starts
            periods = [one for one in (_DAY, 7 * _DAY) if (np.abs(gaps - one) <= _LEEWAY).any()]
            phases = [(gaps[other] + _LEEWAY) % period for period, other in jobs]
            if periods and all(phase > 2 * _LEEWAY for phase in phases):
                jobs.append((periods[0], spell))
        for job, (period, spell) in zip(now["jobs"], jobs, strict=False):
            start = starts[spell]
            job["run"] = (
                start,
                was["ends"][spell] - start,
                was["lowest"][spell],
                was["highest"][spell],
            )
            job["period"], job["seen_at"], job["runs"] = period, start, 5  # It may skip runs.
            now["expires"] = max(now["expires"], start + 4.5 * period)
    return schedules
