"""What is wrong, in one plain sentence and in the user's units."""

import math
from typing import Any

from stream_cluster.alerts.silence import Notice
from stream_cluster.models.results import Finding
from stream_cluster.schema import Key

_LONGEST_QUOTE = 120
_UNITS = (("day", 86_400), ("hour", 3600), ("minute", 60), ("second", 1))

_BY_CAUSE = {
    "value": "{name} is {observed}, usually about {expected}",
    "hour": "{name} is {observed}, usually about {expected} at this hour",
    "step": "{name} has jumped to {observed}, from about {expected}",
    "level": "{name} has averaged {observed} over {events} events, usually about {expected}",
    "noise": "{name} moves by about {observed} from one event to the next, usually by {expected}",
    "flat": "{name} has been stuck at {observed} for {events} events",
    "empty": "{name} has been empty for {events} events",
    "new": "{name} is {observed}, which is new after {events} events",
    "rare": "{name} is {observed}, and such rare values have become common",
}


def about_flag(features: list[dict[str, Any]], finding: Finding | None, *, timed: bool) -> str:
    """`features` are those of an anomaly line, the most to blame first."""
    first = features[0]
    if finding and finding.cause == "combination":
        values = [f"{one['name']} is {shown(one['value'])}" for one in features[:2]]
        return f"{' and '.join(values)}, which do not usually go together"
    is_text = isinstance(first["value"], str)
    observed = finding.observed if finding and not is_text else first["value"]
    cause = finding.cause if finding else "value"
    name = first["name"]
    if finding and finding.is_rate and cause != "empty":
        name = f"the rise of {name} {'per second' if timed else 'per event'}"
    if cause == "value" and observed is None:
        return f"{name} is unlike that of other events"
    if cause == "value" and first["expected"] is None:
        return f"{name} is {shown(observed)}, unlike other events"
    template = _BY_CAUSE[cause].replace("about ", "") if is_text else _BY_CAUSE[cause]
    observed, expected = _told_apart(observed, first["expected"])
    events = f"{finding.events:,}" if finding else 1
    return template.format(name=name, observed=observed, expected=expected, events=events)


def about_silence(notice: Notice) -> str:
    if not notice.is_over:
        usual = duration(notice.usual).removeprefix("1 ")
        return f"no events for {duration(notice.seconds)}, usually about one every {usual}"
    after = f", after {duration(notice.seconds)}" if notice.seconds > 0 else ""
    return f"events are coming again{after}"


def about_calm(name: str, flagged: int) -> str:
    return f"{name} is no longer unusual, after {flagged:,} flagged event{'s' * (flagged != 1)}"


def addressed(key: Key, sentence: str) -> str:
    return sentence if key is None else f"{clipped(key)}: {sentence}"


def shown(value: float | str | None, digits: int = 3) -> str:
    if value is None or isinstance(value, str):
        return "empty" if value is None else f'"{clipped(value)}"'
    if 10 ** (digits - 1) <= abs(value) < 1e15 or value == 0:
        return f"{value + 0.0:,.0f}"
    return f"{value:,.{digits}g}"


def clipped(text: str) -> str:
    return text if len(text) <= _LONGEST_QUOTE else text[: _LONGEST_QUOTE - 1] + "…"


def duration(seconds: float) -> str:
    """In the largest unit of which there are about two or more, or exactly one."""
    for unit, length in _UNITS:
        count = seconds / length
        if count >= 1.95 or math.isclose(count, 1, rel_tol=0.05):
            return f"1 {unit}" if round(count) == 1 else f"{count:,.0f} {unit}s"
    return f"{seconds:.2g} seconds"


def _told_apart(observed: Any, expected: Any) -> tuple[str, str]:
    """With as few digits as show the difference."""
    for digits in range(3, 16):
        if shown(observed, digits) != shown(expected, digits):
            return shown(observed, digits), shown(expected, digits)
    return shown(observed), shown(expected)
