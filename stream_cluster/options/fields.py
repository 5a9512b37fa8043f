"""The options that say which fields of a record matter."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from stream_cluster.common.spans import SpanLike
from stream_cluster.errors import UsageError

Scale = Literal["none", "standard", "robust"]


@dataclass(frozen=True, kw_only=True)
class Fields:
    """Which fields of a record are used, and for what. Lists are stored as tuples of text."""

    features: Sequence[str] = ()
    """Fields to cluster on, as a,b,c.d (dots reach into nested JSON). Default: the numeric ones."""

    ignore: Sequence[str] = ()
    """Fields to leave out when the features are chosen for you."""

    time: str | None = None
    """Field with each event's time. DATE,TIME joins two fields."""

    time_format: str | None = None
    """How times are written: a pattern such as '%d/%m/%Y %H:%M', iso, excel, s, ms, us or ns."""

    max_gap: SpanLike | None = None
    """Reject an event this far ahead of the latest time. Default: 30 days or 100 windows."""

    key: str | None = None
    """Run one independent model for each value of this field."""

    forget_keys_after: SpanLike | None = None
    """Drop the model of a key that has been silent for this long."""

    keep: Sequence[str] = ()
    """Fields to copy into each verdict."""

    where: Sequence[str] = ()
    """Use only records with FIELD=VALUE. Repeat it for more fields, or for more values of one."""

    missing: Sequence[str] = ()
    """A value that stands for 'no reading', such as -200. May be repeated."""

    scale: Scale = "none"
    """Put features on one scale: by mean and deviation (standard), or by quartiles (robust)."""

    def __post_init__(self) -> None:
        for option in ("features", "ignore", "keep"):
            listed = ",".join(_texts(getattr(self, option))).split(",")
            names = tuple(name.strip() for name in listed if name.strip())
            object.__setattr__(self, option, names)
        object.__setattr__(self, "missing", _texts(self.missing))
        object.__setattr__(self, "where", _texts(self.where))
        for condition in self.where:
            split_condition(condition, "--where")
        _check_choice("--scale", self.scale, get_args(Scale))
        if self.time_format and not self.time:
            raise UsageError("--time-format needs --time, to name the field it describes")


def split_condition(condition: str, option: str) -> tuple[str, str]:
    """Split `FIELD=VALUE`. `option` is the setting, for the error."""
    field, equals, value = condition.partition("=")
    if not equals or not field.strip():
        raise UsageError(f"{option} must look like FIELD=VALUE, not {condition!r}")
    return field.strip(), value.strip()


def _texts(value: object) -> tuple[str, ...]:
    """One value, a list of them or a mapping of conditions, as the command line spells them."""
    if value is None:
        return ()
    if isinstance(value, Mapping):
        return tuple(f"{name}={text}" for name, wanted in value.items() for text in _texts(wanted))
    if isinstance(value, str) or not hasattr(value, "__iter__"):
        return (str(value).lower() if isinstance(value, bool) else str(value),)
    return tuple(text for item in value for text in _texts(item))


def _check_choice(option: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise UsageError(f"{option} must be one of {', '.join(choices)}, not {value!r}")
