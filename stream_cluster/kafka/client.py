"""What is asked of a client library. Each of the two has a module that provides it."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple, Protocol

from stream_cluster.common.arrays import Ints
from stream_cluster.common.outage import ClientError
from stream_cluster.kafka.address import Address
from stream_cluster.kafka.settings import Settings

EARLIEST, LATEST = -2, -1  # the protocol's stand-ins for a time
POLL_RECORDS = 10_000

Offsets = dict[int, int]  # by partition


class OutOfRangeError(ClientError):
    """The broker no longer has, or never had, an offset that was asked for."""


class Fetched(NamedTuple):
    """Consecutive messages of one partition."""

    partition: int
    offsets: Ints
    timestamps: Ints  # epoch milliseconds
    keys: list[bytes | None] | None  # None unless they were asked for
    values: list[bytes | None]
    schema_ids: list[bytes | None]  # from their headers; empty unless they were asked for


class FetchOptions(NamedTuple):
    with_keys: bool
    with_schema_ids: bool
    until_end: bool

    @property
    def wait_ms(self) -> int:
        """How long a broker may hold a fetch open. It answers as soon as it has a message."""
        return 10 if self.until_end else 500


class TopicIdentity(NamedTuple):
    """What tells a topic from another of its name. An old broker gives no ids."""

    cluster_id: str | None = None
    topic_id: str | None = None

    def differs(self, other: "TopicIdentity") -> bool:
        return self.cluster_differs(other) or _known_to_differ(self.topic_id, other.topic_id)

    def cluster_differs(self, other: "TopicIdentity") -> bool:
        return _known_to_differ(self.cluster_id, other.cluster_id)


def _known_to_differ(first: str | None, second: str | None) -> bool:
    return first is not None and second is not None and first != second


class TopicDescription(NamedTuple):
    leaders: dict[int, int]  # the broker of each partition, or -1. Empty if there is no such topic
    identity: TopicIdentity


class Admin(Protocol):
    """Asks about the topic, on a connection where no fetch is in the way."""

    def describe(self) -> TopicDescription: ...

    def topics(self) -> Collection[str]: ...

    def offsets(self, partitions: Collection[int], when: int) -> Offsets:
        """The first offsets at or after a time. A partition that has none is left out."""

    def commit(self, offsets: Offsets) -> None: ...

    def close(self) -> None: ...


class Reader(Protocol):
    def assign(self, offsets: Offsets) -> None:
        """Read just these partitions, from these offsets. None of them is paused."""

    def poll(self, seconds: float, most: int) -> list[Fetched]:
        """Up to `most` messages, as soon as there is one."""

    def reached(self, partition: int) -> int:
        """An offset before which every message was polled. It passes offsets that hold none."""

    def pause(self, partitions: Iterable[int]) -> None: ...

    def resume(self, partitions: Iterable[int]) -> None: ...

    def close(self) -> None: ...


class Receipt(Protocol):
    def is_confirmed(self) -> bool:
        """Whether the broker has all of these messages. ClientError if one has failed for good."""


class Writer(Protocol):
    def send(
        self, keys: Sequence[bytes | None], values: Sequence[bytes], partition: int | None
    ) -> Receipt: ...

    def close(self) -> None:
        """Give up whatever is unconfirmed."""


class Client(Protocol):
    address: Address
    settings: Settings

    def admin(self) -> Admin: ...

    def reader(self, options: FetchOptions) -> Reader: ...

    def writer(self) -> Writer: ...


def schema_ids(headers: Sequence[Any]) -> list[bytes | None]:
    """From each message's list of headers, the one in which a serializer may name its schema."""
    if not any(headers):
        return []
    return [dict(pairs).get("__value_schema_id") if pairs else None for pairs in headers]
