"""The one type check of options, whether they were typed, read from TOML or given in Python."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from datetime import date, timedelta
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from stream_cluster.errors import UsageError

_WORDS = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    Path: "a path",
    timedelta: "a duration",
}


@dataclass(frozen=True, kw_only=True)
class OptionGroup:
    """Holds each option to its annotation. A `Sequence[str]` is stored as a tuple of text.

    A subclass with rules of its own calls this `__post_init__` first.
    """

    def __post_init__(self) -> None:
        for option in fields(self):
            if (value := getattr(self, option.name)) is not option.default:
                object.__setattr__(self, option.name, checked(option.name, option.type, value))


def checked(name: str, annotation: Any, value: Any) -> Any:
    """The value as the first type in the annotation that fits it, or UsageError."""
    kinds = _kinds(annotation)
    if Sequence[str] in kinds and not (value is None and type(None) in kinds):
        return texts(value)
    if type(value) is kinds[0]:
        return value

    import msgspec  # Most commands start sooner without it.

    for spelling in _spellings(value, is_path=Path in kinds):
        for kind in kinds:
            with suppress(msgspec.ValidationError):
                return msgspec.convert(spelling, kind)
    words = [
        str(word)
        for kind in kinds
        if kind is not type(None)
        for word in (get_args(kind) if get_origin(kind) is Literal else [_WORDS.get(kind, kind)])
    ]
    *others, last = ["a path"] if Path in kinds else words
    wanted = f"{', '.join(others)} or {last}" if others else last
    # A secret is text, so it is refused only inside something else, which is not shown.
    shown = (
        repr(value) if isinstance(value, str | int | float | None) else f"a {type(value).__name__}"
    )
    raise UsageError(f"{spelled(name)} must be {wanted}, not {shown}")


def from_command_line(annotation: Any, text: str) -> object:
    """What was typed, as a config file would hold it: a number, if the option wants one."""
    kinds = _kinds(annotation)
    if kinds[0] is not str and (int in kinds or float in kinds):
        for number in (int, float):
            with suppress(ValueError):
                return number(text)
    return text


def texts(value: object) -> tuple[str, ...]:
    """One value, a list of them or a mapping of conditions, as the command line spells them."""
    if value is None:
        return ()
    if isinstance(value, Mapping):
        return tuple(f"{name}={text}" for name, wanted in value.items() for text in texts(wanted))
    if isinstance(value, str) or not isinstance(value, Iterable):
        return (str(value).lower() if isinstance(value, bool) else str(value),)
    return tuple(text for item in value for text in texts(item))


def spelled(option: str) -> str:
    """An option's name as the command line spells it."""
    return "-k" if option == "k" else "--" + option.rstrip("_").replace("_", "-")


def _kinds(annotation: Any) -> list[Any]:
    if get_origin(annotation) is Annotated:
        return _kinds(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return [kind for member in get_args(annotation) for kind in _kinds(member)]
    return [annotation]


def _spellings(value: Any, *, is_path: bool) -> list[object]:
    """The value, then what else it can only mean: 1e6 a whole number, 7 a field's name."""
    if getattr(value, "shape", None) == ():  # a NumPy scalar
        value = value.item()
    spellings = [value]
    if isinstance(value, float) and value.is_integer():
        spellings.append(int(value))
    if isinstance(value, os.PathLike):
        spellings.append(os.fspath(value))
    if isinstance(value, int | float | date) and not (is_path and isinstance(value, bool)):
        spellings += texts(value)
    return spellings
