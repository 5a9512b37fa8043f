"""Conditions on a record's fields, as `--where`, `--mute` and `--delete-when` spell them."""

import re
from typing import NamedTuple

from stream_cluster.errors import UsageError

ORDERINGS = ("<", "<=", ">", ">=")
TIME_OF_DAY = re.compile(r"([01]?\d|2[0-4]):([0-5]\d)(?::([0-5]\d))?")

_CONDITION = re.compile(r"([^=<>~]+?)(!=|<=|>=|==|=|<|>|~)(.*)", re.DOTALL)
_NUMBER_OR_DATE = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|\d{4}-\d\d-\d\d.*")
# A condition up to the last "and" that comes before the next operator, and all after that.
_CONJUNCTION = re.compile(
    r"([^=<>~]+[=<>~].*?)\s+and\s+((?:(?!\sand\s)[^=<>~])+[=<>~].*)", re.DOTALL | re.IGNORECASE
)


class Condition(NamedTuple):
    field: str
    operator: str
    value: str


def parse_conditions(text: str, option: str) -> list[Condition]:
    """`A and B`. An "and" that no condition follows is part of a value: `dish=fish and chips`."""
    conditions = []
    while found := _CONJUNCTION.fullmatch(text):
        conditions.append(parse_condition(found[1], option))
        text = found[2]
    return [*conditions, parse_condition(text, option)]


def parse_condition(text: str, option: str) -> Condition:
    """`option` is the setting, for the error."""
    found = _CONDITION.fullmatch(text)
    if not found or not found[1].strip():
        raise UsageError(
            f"{option} must look like FIELD=VALUE, or have one of != < <= > >= ~, not {text!r}"
        )
    condition = Condition(found[1].strip(), found[2].replace("==", "="), found[3].strip())
    is_ordered = _NUMBER_OR_DATE.fullmatch(condition.value) or (
        option == "--mute" and TIME_OF_DAY.fullmatch(condition.value)
    )
    if condition.operator in ORDERINGS and not is_ordered:
        raise UsageError(
            f"{option} {text!r}: {condition.operator} needs a number, or a date such as 2030-01-31"
        )
    return condition
