"""The user's client settings, which may hold secrets."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from stream_cluster.errors import UsageError
from stream_cluster.options.kafka import split_setting

ENVIRONMENT_PREFIX = "STREAM_CLUSTER_KAFKA_"
_REGISTRY_PREFIX = "schema_registry_"

# kafka-python's names, and librdkafka's for the same. Either spelling works with either client.
LIBRDKAFKA_NAMES = {
    "sasl_plain_username": "sasl_username",
    "sasl_plain_password": "sasl_password",
    "ssl_cafile": "ssl_ca_location",
    "ssl_certfile": "ssl_certificate_location",
    "ssl_keyfile": "ssl_key_location",
    "ssl_crlfile": "ssl_crl_location",
    "ssl_password": "ssl_key_password",
    "ssl_ciphers": "ssl_cipher_suites",
    "fetch_max_wait_ms": "fetch_wait_max_ms",
    "max_request_size": "message_max_bytes",
    "delivery_timeout_ms": "message_timeout_ms",
    "sasl_mechanism": "sasl_mechanisms",
}
_USUAL_NAMES = {theirs: ours for ours, theirs in LIBRDKAFKA_NAMES.items()}
_SECRET_NAME = re.compile(
    r"password|passphrase|secret|token|jaas|_pem|bearer_config|proxy|user_info"
)
_RESERVED = {
    "bootstrap_servers": "the brokers are named in the address",
    "group_id": "use --group",
    "auto_offset_reset": "use --from, or --accept-loss",
    "enable_auto_commit": "offsets are committed after each snapshot",
    "enable_partition_eof": "it is needed to find the end of a partition",
    "allow_auto_create_topics": "topics are never created",
    "transactional_id": "outputs are not written in transactions",
    "delivery_report_only_error": "every send has to be confirmed",
    "key_deserializer": "keys are read as they are",
    "value_deserializer": "pass a decoder to Engine",
    "key_serializer": "keys are written as they are",
    "value_serializer": "values are written as JSON",
}


class Settings:
    """Values by kafka-python's names. An option overrides the environment."""

    def __init__(self, options: Sequence[str]) -> None:
        pairs: list[tuple[str, object]] = [
            (name.removeprefix(ENVIRONMENT_PREFIX), value)
            for name, value in os.environ.items()
            if name.startswith(ENVIRONMENT_PREFIX) and value
        ]
        pairs += [split_setting(option) for option in options]
        self._all = {_usual_name(name): value for name, value in pairs}
        self.values = {n: v for n, v in self._all.items() if not n.startswith(_REGISTRY_PREFIX)}
        self.of_registry = {
            name.removeprefix(_REGISTRY_PREFIX): str(value)
            for name, value in self._all.items()
            if name not in self.values
        }
        if reserved := self.values.keys() & _RESERVED:
            name = min(reserved)
            raise UsageError(f"the Kafka option {name} cannot be set: {_RESERVED[name]}")
        if "0" in (self.values.get("acks"), self.values.get("request_required_acks")):
            raise UsageError("the Kafka option acks cannot be 0: every send has to be confirmed")
        for name in ("ssl_cafile", "ssl_certfile", "ssl_keyfile", "ssl_crlfile"):
            if name in self.values and not Path(str(self.values[name])).exists():
                raise UsageError(f"the Kafka option {name} names a file that does not exist")
        self.request_seconds = max(3.0, self._number("request_timeout_ms", 0) / 1000)
        self.connect_seconds = max(8.0, self.request_seconds)
        self.message_bytes = self._number("max_request_size", 1_000_000)

    def without_secrets(self, text: str) -> str:
        for name, value in self._all.items():
            if value and isinstance(value, str) and _SECRET_NAME.search(name):
                text = text.replace(value, "***").replace(repr(value)[1:-1], "***")
        return text

    def _number(self, name: str, default: int) -> int:
        text = str(self.values.get(name, default))
        if not text.isdecimal():
            raise UsageError(f"the Kafka option {name} cannot be {text!r}")
        return int(text)


def _usual_name(name: str) -> str:
    name = re.sub(r"[.-]", "_", name.strip().lower())
    return _USUAL_NAMES.get(name, name)
