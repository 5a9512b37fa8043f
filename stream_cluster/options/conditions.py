"""Conditions on a record's fields, as `--where`, `--mute` and `--delete-when` spell them."""

import re
from typing import NamedTuple

from stream_cluster.errors import UsageError

ORDERINGS = ("<", "<=", ">", ">=")

_CONDITION = re.compile(r"([^=<>~]+?)(!=|<=|>=|==|=|<|>|~)(.*)", re.DOTALL)
_NUMBER_OR_DATE = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|\d{4}-\d\d-\d\d.*")


class Condition(NamedTuple):
    field: str
    operator: str
    value: str


def parse_condition(text: str, option: str) -> Condition:
    """`option` is the setting, for the error."""
    found = _CONDITION.fullmatch(text)
    if not found or not found[1].strip():
        raise UsageError(
            f"{option} must look like FIELD=VALUE, or have one of != < <= > >= ~, not {text!r}"
        )
    condition = Condition(found[1].strip(), found[2].replace("==", "="), found[3].strip())
    if condition.operator in ORDERINGS and not _NUMBER_OR_DATE.fullmatch(condition.value):
        raise UsageError(
            f"{option} {text!r}: {condition.operator} needs a number, or a date such as 2030-01-31"
        )
    return condition
