"""The option that says who is told of incidents."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field

from stream_cluster.options.checking import OptionGroup

NOTIFY_VARIABLE = "STREAM_CLUSTER_NOTIFY"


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
