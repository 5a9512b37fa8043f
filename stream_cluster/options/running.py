"""The options that say how a run learns and keeps its state."""

import os
from dataclasses import dataclass, field

from stream_cluster.common.spans import SpanLike, parse_span
from stream_cluster.errors import UsageError
from stream_cluster.options.checking import OptionGroup, spelled
from stream_cluster.options.conditions import parse_condition
from stream_cluster.options.writing import Target

TOMBSTONE_FIELD = "@tombstone"  # true for a Kafka message without a value
EVERY_ENTITY = "@every entity"  # that of an event which deletes them all, as a truncate does

TOKEN_VARIABLE = "STREAM_CLUSTER_TOKEN"


@dataclass(frozen=True, kw_only=True)
class Running(OptionGroup):
    """Learning, schedules, state and serving."""

    alert_rate: float | None = None
    """The share of a steady stream to flag as anomalies. Default: 0.001."""

    report_every: SpanLike | None = None
    """Events or time between reports. Default: often at first, then ever more rarely."""

    state: Target | None = None
    """A folder for snapshots. With it, the same command carries on where it stopped."""

    snapshot_every: SpanLike | None = None
    """Records or wall time between snapshots. Default: 30s."""

    start_from: Target | None = None
    """Begin with the model, features and scaling of this state folder or saved model."""

    freeze: bool = False
    """Judge events without learning them."""

    two_pass: bool = False
    """Learn a finite input, then judge all of it with the final model."""

    serve: str | int | None = None
    """Serve a live dashboard and metrics at [HOST:]PORT. The host defaults to 127.0.0.1."""

    serve_token: str | None = field(default=None, repr=False)
    """What clients of --serve must present. Default: the variable STREAM_CLUSTER_TOKEN."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.serve is not None:
            self.address()
        for option in ("report_every", "snapshot_every"):
            if (value := getattr(self, option)) is not None:
                parse_span(value, spelled(option))
        if self.alert_rate is not None and not 0 <= self.alert_rate <= 0.5:
            raise UsageError(f"--alert-rate must be between 0 and 0.5, not {self.alert_rate}")
        if self.snapshot_every is not None and self.state is None:
            raise UsageError("--snapshot-every needs --state, a folder to keep the snapshots in")
        if self.freeze and self.two_pass:
            raise UsageError("--two-pass learns and --freeze does not: use one of them")

    def address(self) -> tuple[str, int]:
        """The host and port of `serve`."""
        host, _, port = str(self.serve).rpartition(":")
        if not (port.isdecimal() and len(port) <= 5 and int(port) <= 65535):
            raise UsageError(f"--serve takes [HOST:]PORT, such as 8050, not {self.serve!r}")
        return host.strip("[]").lower() or "127.0.0.1", int(port)

    def token(self) -> str | None:
        return self.serve_token or os.environ.get(TOKEN_VARIABLE)


@dataclass(frozen=True, kw_only=True)
class Entities(OptionGroup):
    """Events that move or remove a stored point. For dbscan and hdbscan."""

    entity: str | None = None
    """A field that names a thing, such as a vehicle. Its later event replaces its point."""

    delete_when: str | None = None
    """An event with FIELD=VALUE removes its entity's point."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.delete_when is not None:
            parse_condition(self.delete_when, "--delete-when")
            if self.entity is None:
                raise UsageError("--delete-when needs --entity, to say whose point is removed")
        elif self.is_message_key:
            object.__setattr__(self, "delete_when", f"{TOMBSTONE_FIELD}=true")

    @property
    def is_message_key(self) -> bool:
        return self.entity is not None and self.entity.casefold() == "@key"
