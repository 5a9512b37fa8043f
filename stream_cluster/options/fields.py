"""The options that say which fields of a record matter."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal
from zoneinfo import ZoneInfo

from stream_cluster.common.spans import SpanLike, parse_span
from stream_cluster.errors import UsageError
from stream_cluster.options.checking import OptionGroup, spelled
from stream_cluster.options.conditions import parse_conditions


@dataclass(frozen=True, kw_only=True)
class Fields(OptionGroup):
    """Which fields of a record are used, and for what."""

    features: Sequence[str] = ()
    (
        "What to cluster on, as a,b.c,log(d),rate(e),category(f),words(g). With --every also "
        "count(), sum(a), mean(a), max(a), p95(a) and distinct(a). Default: the measurements."
    )

    ignore: Sequence[str] = ()
    """Fields to leave out when the features are chosen for you."""

    time: str | None = None
    """Field with each event's time. DATE,TIME joins two fields."""

    time_format: str | None = None
    """How times are written: a pattern such as '%d/%m/%Y %H:%M', iso, excel, s, ms, us or ns."""

    timezone: str | None = None
    (
        "A zone such as Europe/Berlin, for days and weeks and for times that name none. Default: "
        "the offset that the records carry, else UTC."
    )

    every: SpanLike | None = None
    """Judge buckets of this much event time (30s, 5m, 1h) in place of single records."""

    max_gap: SpanLike | None = None
    """Reject a lone event this far ahead of the others. Default: judge it at the present time."""

    key: Sequence[str] = ()
    """Run one independent model for each value of this field, or of several, as a,b."""

    forget_keys_after: SpanLike | None = None
    """Drop the model of a key that has been silent for this long."""

    max_keys: int = 1_000_000
    """Keep at most this many keys; the longest idle are dropped. Default: 1000000."""

    keep: Sequence[str] = ()
    """Fields to copy into each verdict."""

    describe: str | None = None
    """A text field whose words describe each cluster. Default: the text beside an embedding."""

    profile: Sequence[str] = ()
    """Other fields to describe each cluster by: a number's mean and median, or common values."""

    where: Sequence[str] = ()
    (
        "Use only records with FIELD=VALUE, or with != < <= > >= or ~ (a regular expression). "
        "Join several with 'and', or repeat it."
    )

    missing: Sequence[str] = ()
    (
        "A value that stands for 'no reading', such as -200. May be repeated. Default: a negative "
        "whole number that recurs far below the rest."
    )

    incomplete: Literal["fill", "reject"] | None = None
    (
        "For a record with at least half of the features: fill in typical values, or reject it. "
        "Default with --features: fill, but reject for dbscan, hdbscan and haversine."
    )

    scale: Literal["auto", "none", "standard", "robust"] = "auto"
    (
        "auto (the default) evens out unlike spreads and heavy tails. standard goes by mean and "
        "deviation, robust by quartiles, and none keeps the units."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for option in ("features", "ignore", "key", "keep", "profile"):
            names = (name.strip() for name in ",".join(getattr(self, option)).split(","))
            object.__setattr__(self, option, tuple(filter(None, names)))
        for condition in self.where:
            parse_conditions(condition, "--where")
        for option in ("every", "max_gap"):
            value = getattr(self, option)
            if value is not None and not parse_span(value, spelled(option)).timed:
                raise UsageError(f"{spelled(option)} must be a duration such as 5m, not {value}")
        if self.forget_keys_after is not None:
            parse_span(self.forget_keys_after, "--forget-keys-after")
        if self.timezone is not None:
            try:
                ZoneInfo(self.timezone)
            except (KeyError, ValueError, OSError):
                raise UsageError(
                    f"--timezone takes a name such as Europe/Berlin or UTC, not {self.timezone!r}"
                ) from None
        if self.max_keys < 1:
            raise UsageError(f"--max-keys must be above 0, not {self.max_keys}")
        if self.time_format and not self.time:
            raise UsageError("--time-format needs --time, to name the field it describes")
        for option in ("describe", "profile"):
            if getattr(self, option) and self.every:
                raise UsageError(f"--{option} takes fields of single records, so leave out --every")
