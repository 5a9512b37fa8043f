"""The options for Kafka topics, of which a Prometheus source shares the first two."""

import os
import re
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal
from urllib.parse import unquote, urlsplit

from stream_cluster.common.spans import parse_span
from stream_cluster.errors import UsageError
from stream_cluster.options.checking import OptionGroup

ClientName = Literal["kafka-python", "confluent"]

_MILLISECONDS_FROM = 1e11  # as seconds this would be the year 5138, as milliseconds 1973


def is_kafka_address(name: object) -> bool:
    return isinstance(name, str) and name.lower().startswith("kafka:/")


def is_prometheus_address(name: object) -> bool:
    return isinstance(name, str) and bool(re.match(r"(?i)prometheuss?:/", name))


@dataclass(frozen=True, kw_only=True)
class Kafka(OptionGroup):
    """For topics, and the first two for Prometheus. In Python, `--from` is spelled `from_`."""

    from_: str | None = None
    (
        "Where a first run starts: earliest, latest, a time as 2030-01-31T12:00Z, or how long "
        "ago, as 2d. Default: earliest for a topic, and 12,000 steps ago for Prometheus."
    )

    until_end: bool = False
    """Stop at what was the end when the run started."""

    partitions: Sequence[str] = ()
    """Read only these partitions, as 0,1. This is how several workers share a topic."""

    group: str | None = None
    """Commit offsets to this consumer group after each snapshot, for lag tools to see."""

    accept_loss: bool = False
    """Carry on with a warning when unread events are gone, or the topic was replaced."""

    schema_registry: str | None = None
    """The URL of the registry, for values framed as Avro, Protobuf or JSON Schema."""

    kafka_option: Sequence[str] = field(default=(), repr=False)
    """A client setting as NAME=VALUE, such as security_protocol=SSL. May be repeated."""

    kafka_client: ClientName = "kafka-python"
    """The client library. confluent is faster, and needs the extra of that name."""

    def __post_init__(self) -> None:
        settings = client_options(self.kafka_option)
        super().__post_init__()
        if self.schema_registry is not None:
            # Credentials move to the settings, which are never shown.
            url, credentials = _registry(self.schema_registry)
            object.__setattr__(self, "schema_registry", url)
            if credentials:
                settings += (f"schema_registry_basic_auth_user_info={credentials}",)
        object.__setattr__(self, "kafka_option", settings)
        object.__setattr__(self, "partitions", _partitions(self.partitions))
        self.start_time()

    def start_time(self) -> int | None:
        """The time in `--from`, in epoch milliseconds. One without a zone is in UTC."""
        if self.from_ in (None, "earliest", "latest"):
            return None
        text = str(self.from_).strip()
        with suppress(UsageError):
            if (ago := parse_span(text, "--from")).timed:
                return round(1000 * max(0, time.time() - ago.length))
        try:
            if text.replace(".", "", 1).isdigit() and float(text) >= 1e8:
                number = float(text)
                seconds = number / 1000 if number >= _MILLISECONDS_FROM else number
                moment = datetime.fromtimestamp(seconds, UTC)
            else:
                moment = datetime.fromisoformat(text)
        except (ValueError, OverflowError, OSError):
            raise UsageError(
                "--from must be earliest, latest, a duration such as 2d, a time such as "
                f"2030-01-31T12:00Z, or seconds or milliseconds since 1970, not {text!r}"
            ) from None
        return max(0, round(1000 * moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()))

    def source_options(self) -> list[str]:
        """Those that were given and make no sense for a file."""
        names = ("from_", "until_end", "partitions", "group", "accept_loss", "schema_registry")
        return [name.rstrip("_") for name in names if getattr(self, name) != getattr(Kafka, name)]


class _ObjectSetting(str):
    """NAME= for a setting that cannot be text, such as a token provider."""

    value: object


def split_setting(setting: str) -> tuple[str, object]:
    name, _, text = setting.partition("=")
    return name, setting.value if isinstance(setting, _ObjectSetting) else text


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
    if not isinstance(value, str | int | float | list | tuple | os.PathLike):
        setting = _ObjectSetting(f"{name}=")
        setting.value = value
        return [setting]
    parts = value if isinstance(value, list | tuple) else [value]
    return [f"{name}={'.'.join(map(str, parts))}"]


def _registry(given: str) -> tuple[str, str]:
    """A URL without its USER:PASSWORD, and those. The error does not repeat the text."""
    scheme, _, rest = given.partition("://")
    credentials, _, place = rest.rpartition("@")  # a secret may hold a slash
    url = f"{scheme}://{place}".rstrip("/")
    with suppress(ValueError):
        parts = urlsplit(url)
        is_plain = not (parts.query or parts.fragment) and parts.port != 0
        if parts.scheme in ("http", "https") and parts.hostname and is_plain:
            return url, unquote(credentials)
    raise UsageError("--schema-registry must be a URL, such as https://registry:8081")


def _partitions(given: Sequence[str]) -> tuple[str, ...]:
    listed = ",".join(given)
    names = tuple(name.strip() for name in listed.split(",") if name.strip())
    if not all(name.isdecimal() for name in names):
        raise UsageError(f"--partitions takes numbers, such as 0,1, not {listed!r}")
    return names
