"""The options that say how flags become incidents, and who is told of them."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field

from stream_cluster.common.spans import SpanLike, parse_span
from stream_cluster.options.checking import OptionGroup
from stream_cluster.options.conditions import parse_conditions
from stream_cluster.options.writing import Target

NOTIFY_VARIABLE = "STREAM_CLUSTER_NOTIFY"


@dataclass(frozen=True, kw_only=True)
class Alerts(OptionGroup):
    """Each key's flags are grouped into incidents."""

    incidents: Target | None = None
    """Write a line here when an incident opens, has news or is resolved."""

    quiet_for: SpanLike = 50
    (
        "Resolve an incident after this many of its key's events, or this long, without "
        "a flag. Default: 50."
    )

    flagged_for: SpanLike = 1
    (
        "Open an incident only when its trouble has lasted for this many flagged events, or "
        "this long. Default: 1."
    )

    mute: Sequence[str] = ()
    (
        "Open no incident for events that match, as in 'host=a and time>=02:00 and "
        "time<03:00'. They are still judged and learnt. May be repeated."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        parse_span(self.quiet_for, "--quiet-for")
        parse_span(self.flagged_for, "--flagged-for")
        for text in self.mute:
            parse_conditions(text, "--mute")


@dataclass(frozen=True, kw_only=True)
class Notifying(OptionGroup):
    """Where incidents are sent. An address is a secret."""

    notify: Sequence[str] = field(default=(), repr=False)
    (
        "Send alerts to this webhook, alertmanager:// or Apprise address. May be repeated. "
        "Default: $STREAM_CLUSTER_NOTIFY."
    )

    def addresses(self) -> list[str]:
        return list(dict.fromkeys(self.notify or os.environ.get(NOTIFY_VARIABLE, "").split()))
