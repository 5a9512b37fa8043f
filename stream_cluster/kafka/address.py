"""`kafka://HOST:PORT[,HOST:PORT]/TOPIC`."""

import re
from typing import NamedTuple, Self

from stream_cluster.errors import UsageError

_BROKER = re.compile(r"(?P<host>[\w.-]+|\[[0-9a-fA-F:.]+\])(:(?P<port>[0-9]{1,5}))?")
_TOPIC = re.compile(r"[A-Za-z0-9._-]{1,249}")
_USUAL_PORT = 9092
_SHAPE = "a Kafka address looks like kafka://HOST:PORT[,HOST:PORT]/TOPIC"


class Address(NamedTuple):
    brokers: tuple[str, ...]
    topic: str

    @classmethod
    def parse(cls, text: str) -> Self:
        """The errors do not repeat the text, in case it holds a password."""
        if "@" in text or "?" in text:
            raise UsageError(
                "a Kafka address cannot hold a user, a password or settings: give them with "
                "--kafka-option, a config file or environment variables"
            )
        listed, _, topic = text.partition("://")[2].partition("/")
        if not topic:
            raise UsageError(_SHAPE)
        brokers = tuple(map(_broker, listed.split(",")))
        if not _TOPIC.fullmatch(topic):
            raise UsageError("name one topic, with only letters, digits, '.', '_' and '-'")
        return cls(brokers, topic)

    @property
    def servers(self) -> str:
        return ",".join(self.brokers)

    def is_same_topic(self, other: "Address") -> bool:
        return self.topic == other.topic and not set(self.brokers).isdisjoint(other.brokers)

    def __str__(self) -> str:
        return f"kafka://{self.servers}/{self.topic}"


def _broker(name: str) -> str:
    match = _BROKER.fullmatch(name.strip())
    if not match or not 0 < (port := int(match["port"] or _USUAL_PORT)) < 2**16:
        raise UsageError(_SHAPE)
    return f"{match['host']}:{port}"
