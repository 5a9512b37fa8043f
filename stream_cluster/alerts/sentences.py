"""What is wrong, in plain sentences and in the user's units."""

import math
from collections.abc import Sequence
from typing import Any

from stream_cluster.models.logs.levels import level_in_text
from stream_cluster.models.results import Finding, PatternFinding
from stream_cluster.schema import Key

_SLIGHT = 0.02  # of the usual value: a difference that would not seem worth an alert
_MOST_SENTENCES, _MOST_NAMES = 5, 40
_LONGEST_QUOTE = 120
_LONGEST_KEY = 400  # Two series may differ only in the last of many labels.
_UNITS = (("day", 86_400), ("hour", 3600), ("minute", 60), ("second", 1))

_BY_CAUSE = {
    "value": "{name} is {observed}, usually about {expected}",
    "hour": "{name} is {observed}, usually about {expected} at this hour",
    "missed": "{name} is {observed}, and has missed its regular turn at about {expected}",
    "combination": "{name} is {observed}, usually about {expected} when the rest is as it is",
    "step": "{name} has jumped to {observed}, from about {expected}",
    "level": "{name} has averaged {observed} over {events} events, usually about {expected}",
    "flat": "{name} has been stuck at {observed} for {events} events",
    "empty": "{name} has been empty for {events} events",
    "new": "{name} is {observed}, which is new after {events} events",
    "rare": "{name} is {observed}, and such rare values have become common",
}


def about_flag(features: list[dict[str, Any]], finding: Finding | None, *, timed: bool) -> str:
    """`features` are those of an anomaly line, the most to blame first."""
    first = features[0]
    if finding and finding.pattern:
        return _about_pattern(first, finding, finding.pattern, timed=timed)
    is_text = isinstance(first["value"], str)
    observed = finding.observed if finding and not is_text else first["value"]
    cause = finding.cause if finding else "value"
    name = first["name"]
    if finding and finding.is_rate and cause != "empty":
        name = rise_of(name, timed=timed)
    if cause == "combination" and len(features) > 1:
        other = features[1]
        return (
            f"{name} is {shown(observed)} while {other['name']} is {shown(other['value'])}, "
            "which do not usually go together"
        )
    if cause == "value" and observed is None:
        return f"{name} is unlike that of other events"
    if cause in ("value", "combination") and first["expected"] in (None, observed):
        return f"{name} is {shown(observed)}, unlike other events"
    template = _BY_CAUSE[cause].replace("about ", "") if is_text else _BY_CAUSE[cause]
    expected = first["expected"]
    if finding and cause == "value" and abs(observed - expected) < _SLIGHT * abs(expected):
        template += " and seldom that far from it"
    observed, expected = _told_apart(observed, expected)
    events = f"{finding.events:,}" if finding else 1
    return template.format(name=name, observed=observed, expected=expected, events=events)


def _about_pattern(
    feature: dict[str, Any], finding: Finding, pattern: PatternFinding, *, timed: bool
) -> str:
    name, line, like = feature["name"], feature["value"], shown(pattern.template)
    if finding.cause == "new":
        level = f" at level {pattern.level}" if pattern.level and not level_in_text(line) else ""
        return f"{name} is {shown(line)}{level}, which is new after {finding.events:,} events"
    length, usual = (
        duration(one) if timed else f"{one:,.0f} lines" for one in (pattern.length, pattern.usual)
    )
    if finding.cause == "stopped":
        every = usual.removeprefix("1 ")
        return f"{name} has had no {like} for {length}, usually about one every {every}"
    figures = f"{finding.events:,} lines in {length}, usually up to {pattern.usual:,.0f}"
    return f"{name} is flooded with {like}: {figures}"


def about_pace(name: str, cause: str, template: str) -> str:
    verb = "is still flooded with" if cause == "flood" else "still has no"
    return f"{name} {verb} {shown(template)}"


def rise_of(name: str, *, timed: bool) -> str:
    return f"the rise of {name} {'per second' if timed else 'per event'}"


def summed_up(flags: Sequence[dict[str, Any]], ending: str | None) -> str:
    """The first few of these flags' sentences, and the features of the rest."""
    parts = [flag["text"] for flag in flags[:_MOST_SENTENCES]]
    if rest := flags[_MOST_SENTENCES:]:
        names = [feature["name"] for flag in rest for feature in flag["features"][:1]]
        parts.append(f"and {len(rest):,} more, in {_listed(names, _MOST_NAMES)}")
    news = "; ".join(parts)
    return f"{ending}. Also flagged: {news}" if ending and news else ending or news


def about_silence(seconds: float, usual: float) -> str:
    every = duration(usual).removeprefix("1 ")
    return f"no events for {duration(seconds)}, usually about one every {every}"


def about_return(seconds: float) -> str:
    return f"events are coming again, after {duration(seconds)}"


def about_end(is_silent: bool) -> str:
    why = "it has been silent so long that it counts as gone" if is_silent else "it is forgotten"
    return f"{why}, so its incident is closed"


def about_calm(names: Sequence[str], flagged: int) -> str:
    verb, noun = "are" if len(set(names)) > 1 else "is", "event" if flagged == 1 else "events"
    return f"{_listed(names, 3)} {verb} no longer unusual, after {flagged:,} flagged {noun}"


def about_level(name: str, now: float, usual: float) -> str:
    return "{} is still about {}, was {}".format(name, *_told_apart(now, usual))


def about_settling(states: Sequence[str]) -> str:
    rest = len(states) - _MOST_SENTENCES
    shown = "; ".join(states[:_MOST_SENTENCES]) + (f"; and {rest:,} more" if rest > 0 else "")
    return f"{shown}. That now counts as normal"


def addressed(key: Key, sentence: str) -> str:
    return sentence if key is None else f"{clipped(key, _LONGEST_KEY)}: {sentence}"


def shown(value: float | str | None, digits: int = 3) -> str:
    if value is None or isinstance(value, str):
        return "empty" if value is None else f'"{clipped(value)}"'
    if 10 ** (digits - 1) <= abs(value) < 1e15 or value == 0:
        return f"{value + 0.0:,.0f}"
    if 1e-9 <= abs(value) < 1e-4:  # which would otherwise get an exponent
        return f"{value:.{digits - 1 - math.floor(math.log10(abs(value)))}f}".rstrip("0")
    return f"{value:,.{digits}g}"


def clipped(text: str, longest: int = _LONGEST_QUOTE) -> str:
    return text if len(text) <= longest else text[: longest - 1] + "…"


def duration(seconds: float) -> str:
    """In the largest unit of which there are about two or more, or exactly one."""
    for unit, length in _UNITS:
        count = seconds / length
        if count >= 1.95 or math.isclose(count, 1, rel_tol=0.05):
            return f"1 {unit}" if round(count) == 1 else f"{count:,.0f} {unit}s"
    return f"{seconds:.2g} seconds"


def _listed(names: Sequence[str], most: int) -> str:
    *others, last = list(dict.fromkeys(names)) or ["it"]
    if len(others) >= most:
        others, last = others[: most - 1], f"{len(others) - most + 2:,} others"
    return f"{', '.join(others)} and {last}" if others else last


def _told_apart(observed: Any, expected: Any) -> tuple[str, str]:
    """With as few digits as show the difference."""
    if isinstance(observed, float) and isinstance(expected, float):
        # A mean of zeros never quite forgets an earlier reading.
        expected = 0.0 if abs(expected) < 1e-3 * min(abs(observed), 10) else expected
    for digits in range(3, 16):
        first, second = shown(observed, digits), shown(expected, digits)
        if first != second:
            return first, second
    return shown(observed), shown(expected)
