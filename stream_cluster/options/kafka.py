"""The options for reading and writing Kafka topics."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal, get_args

from stream_cluster.errors import UsageError

ClientName = Literal["kafka-python", "confluent"]

_MILLISECONDS_FROM = 1e11  # as seconds this would be the year 5138, as milliseconds 1973


def is_kafka_address(name: object) -> bool:
    return isinstance(name, str) and name.lower().startswith("kafka:/")


@dataclass(frozen=True, kw_only=True)
class Kafka:
    """For `kafka://HOST:PORT/TOPIC`. In Python, `--from` is spelled `from_`."""

    from_: str = "earliest"
    """Where a first run starts: earliest (the default), latest, or a time as 2030-01-31T12:00Z."""

    until_end: bool = False
    """Stop at the end offsets seen at the start."""

    partitions: Sequence[str] = ()
    """Read only these partitions, as 0,1. This is how several workers share a topic."""

    group: str | None = None
    """Commit offsets to this consumer group after each snapshot, for lag tools to see."""

    accept_loss: bool = False
    """Carry on with a warning when retention has removed events that were not read yet."""

    kafka_option: Sequence[str] = field(default=(), repr=False)
    """A client setting as NAME=VALUE, such as security_protocol=SSL. May be repeated."""

    kafka_client: ClientName = "kafka-python"
    """The client library. confluent is faster, and needs the extra of that name."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "partitions", _partitions(self.partitions))
        object.__setattr__(self, "kafka_option", client_options(self.kafka_option))
        if self.kafka_client not in get_args(ClientName):
            raise UsageError(
                f"--kafka-client must be kafka-python or confluent, not {self.kafka_client!r}"
            )
        self.start_time()

    def start_time(self) -> int | None:
        """The time in `--from`, in epoch milliseconds. One without a zone is in UTC."""
        text = str(self.from_).strip()
        if text in ("earliest", "latest"):
            return None
        try:
            if text.replace(".", "", 1).isdigit() and float(text) >= 1e8:
                number = float(text)
                seconds = number / 1000 if number >= _MILLISECONDS_FROM else number
                moment = datetime.fromtimestamp(seconds, UTC)
            else:
                moment = datetime.fromisoformat(text)
        except (ValueError, OverflowError, OSError):
            raise UsageError(
                "--from must be earliest, latest, a time such as 2030-01-31T12:00Z, or seconds or "
                f"milliseconds since 1970, not {text!r}"
            ) from None
        return max(0, round(1000 * moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()))

    def source_options(self) -> list[str]:
        """Those that were given and make sense only when a topic is read."""
        names = ("from_", "until_end", "partitions", "group", "accept_loss")
        return [name.rstrip("_") for name in names if getattr(self, name) != getattr(Kafka, name)]


def client_options(given: Any) -> tuple[str, ...]:
    """NAME=VALUE texts, from one of them, a list or a mapping. Errors never show a value."""
    if isinstance(given, Mapping):
        return tuple(text for name, value in given.items() for text in _setting_texts(name, value))
    texts = (given,) if isinstance(given, str) else tuple(given or ())
    if not all(isinstance(text, str) and text.find("=") > 0 for text in texts):
        raise UsageError("--kafka-option must look like NAME=VALUE")
    return texts


def _setting_texts(name: str, value: Any) -> list[str]:
    if isinstance(value, Mapping):  # TOML reads sasl.username as a table within a table
        return [f"{name}.{text}" for text in client_options(value)]
    parts = value if isinstance(value, list | tuple) else [value]
    return [f"{name}={'.'.join(map(str, parts))}"]


def _partitions(given: Any) -> tuple[str, ...]:
    listed = str(given) if isinstance(given, str | int) else ",".join(map(str, given or ()))
    names = tuple(name.strip() for name in listed.split(",") if name.strip())
    if not all(name.isdecimal() for name in names):
        raise UsageError(f"--partitions takes numbers, such as 0,1, not {listed!r}")
    return names
