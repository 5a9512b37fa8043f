"""The options that say how a source is read and which of its fields matter."""

import codecs
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from stream_cluster.errors import UsageError
from stream_cluster.spans import SpanLike

Scale = Literal["none", "standard", "robust"]
Format = Literal["csv", "tsv", "jsonl", "json", "parquet"]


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


@dataclass(frozen=True, kw_only=True)
class Reading:
    """How records are taken from a source."""

    format: Format | None = None
    """The input's format. Default: told from its content."""

    separator: str | None = None
    """The character between CSV cells ('tab' for a tab). Default: told from the first lines."""

    encoding: str = "utf-8"
    """The input's text encoding, such as cp1252 or utf-16."""

    limit: int | None = None
    """Stop after this many records."""

    batch_size: int = 131_072
    """The most records handled at once. It never changes the results."""

    follow: bool = False
    """Wait for more lines at the end of the file, as tail -F does."""

    sort: bool = False
    """Put a finite input in order of --time first."""

    speed: float | None = None
    """Pace a replay by event time: 1 is real time, 60 is a minute each second."""

    def __post_init__(self) -> None:
        if self.format is not None:
            _check_choice("--format", self.format, get_args(Format))
        if self.separator in ("tab", r"\t"):
            object.__setattr__(self, "separator", "\t")
        if self.separator is not None and (
            len(self.separator.encode()) != 1 or self.separator in '"\r\n'
        ):
            raise UsageError(f"--separator must be one plain character, not {self.separator!r}")
        try:
            "".encode(self.encoding)
            object.__setattr__(self, "encoding", codecs.lookup(self.encoding).name)
        except LookupError:
            raise UsageError(f"--encoding {self.encoding!r} is not a known encoding") from None
        for option in ("limit", "batch_size", "speed"):
            value = getattr(self, option)
            if value is not None and not value > 0:
                raise UsageError(f"--{option.replace('_', '-')} must be above 0, not {value}")
        if self.sort and self.follow:
            raise UsageError("--sort needs the whole input, so it cannot go with --follow")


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
