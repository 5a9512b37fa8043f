"""A topic as a sink. A snapshot waits for its sends, so each line arrives at least once."""

import logging
import time
from collections import deque
from collections.abc import Callable
from contextlib import closing
from threading import Lock
from typing import NamedTuple

from stream_cluster.common.outage import ClientError, Outage
from stream_cluster.errors import RunError
from stream_cluster.kafka.address import Address
from stream_cluster.kafka.client import Receipt
from stream_cluster.kafka.connecting import connecting, make_client, wait_for_topic
from stream_cluster.kafka.shortening import shortened
from stream_cluster.options.kafka import Kafka
from stream_cluster.sinks import Keyed, Lines, SinkPosition

log = logging.getLogger("stream_cluster")

# The clients would queue without end, so the run waits whenever this much is unconfirmed.
MOST_UNCONFIRMED_LINES = 20_000
MOST_UNCONFIRMED_BYTES = 32 * 2**20

_LINES_PER_SEND = 1_000
_FRAMING_BYTES = 200  # that the protocol adds to a message
_SECONDS_BEFORE_WARNING = 3.0
_SECONDS_BETWEEN_CHECKS = 0.002


class _Sent(NamedTuple):
    receipt: Receipt
    lines_before: int
    bytes_before: int
    when: float


class KafkaSink:
    """See `stream_cluster.sinks.Sink`. If `in_order`, every line goes to partition 0."""

    def __init__(
        self,
        address: str,
        options: Kafka,
        stopped: Callable[[], bool] = lambda: False,
        *,
        in_order: bool = False,
    ) -> None:
        self._address, self._stopped = Address.parse(address), stopped
        self._outage = Outage(str(self._address), gives_up=options.until_end)
        self._client = make_client(self._address, options)
        self._partition = 0 if in_order else None
        self._unconfirmed: deque[_Sent] = deque()
        self._checking = Lock()
        self._lines = self._bytes = 0
        self._begun = self._is_stalled = False
        self._failure: str | None = None
        self._last_shortened = ""

    def resume(self, saved: SinkPosition | None) -> None:
        with connecting(self._address):
            admin, _ = wait_for_topic(self._client, self._outage, self._stopped)
            admin.close()
        self._begun = saved == {"topic": self._address.topic, "begun": True}

    def open(self, *, replaying: bool) -> None:
        with connecting(self._address):
            self._writer = self._client.writer()

    def write(self, lines: Lines) -> None:
        values = lines.encode(csv=False, first=not self._begun).split(b"\n")[:-1]
        keys = lines.keys() if isinstance(lines, Keyed) else []
        keys = [None] * (len(values) - len(keys)) + keys  # A header comes first, and has no key.
        self._begun = True
        self._shorten(keys, values)
        for start in range(0, len(values), _LINES_PER_SEND):
            part = slice(start, start + _LINES_PER_SEND)
            self._wait(self._lines - MOST_UNCONFIRMED_LINES, self._bytes - MOST_UNCONFIRMED_BYTES)
            try:
                receipt = self._writer.send(keys[part], values[part], self._partition)
            except ClientError as error:
                raise self._failed(error) from None
            self._unconfirmed.append(_Sent(receipt, self._lines, self._bytes, time.monotonic()))
            self._lines += len(values[part])
            self._bytes += sum(map(len, values[part]))

    def position(self) -> SinkPosition:
        return {"topic": self._address.topic, "begun": self._begun}

    def confirm(self) -> None:
        self._wait(self._lines, 0)

    def close(self) -> None:
        with closing(self._writer):
            if not self._failure:
                self.confirm()

    def _shorten(self, keys: list[bytes | None], values: list[bytes]) -> None:
        """A message that is too long would stop the run, and again at every restart."""
        room = self._client.settings.message_bytes - _FRAMING_BYTES
        longest_key = max(map(len, filter(None, keys)), default=0)
        if longest_key + max(map(len, values), default=0) <= room:
            return
        for row, (key, value) in enumerate(zip(keys, values, strict=True)):
            if len(key or b"") + len(value) > room:
                keys[row] = key = key and key[: room // 4]
                values[row], fields = shortened(value, room - len(key or b""))
                what = ", ".join(fields[:5]) or "the key"
                if what != self._last_shortened:
                    log.warning(
                        f"A line of {len(value):,} bytes is too long for {self._address}, so "
                        f"{what!r} was shortened. If the topic takes longer ones, raise "
                        "max_request_size with --kafka-option."
                    )
                self._last_shortened = what

    def _wait(self, lines: int, size: int) -> None:
        """Return when the first so many lines, and the first so many bytes, are confirmed."""
        while (sent := self._oldest()) and (sent.lines_before < lines or sent.bytes_before < size):
            time.sleep(_SECONDS_BETWEEN_CHECKS)

    def _oldest(self) -> _Sent | None:
        """The oldest send that is unconfirmed. The stream's thread and the snapshot's both ask."""
        with self._checking:
            if self._failure:
                raise RunError(self._failure)
            try:
                while self._unconfirmed and self._unconfirmed[0].receipt.is_confirmed():
                    self._unconfirmed.popleft()
            except ClientError as error:
                raise self._failed(error) from None
            oldest = self._unconfirmed[0] if self._unconfirmed else None
            stalled = bool(oldest and time.monotonic() - oldest.when > _SECONDS_BEFORE_WARNING)
            if stalled and not self._is_stalled:
                log.warning(f"{self._address} is slow or down. Waiting for it to confirm lines.")
            elif self._is_stalled and not stalled:
                log.info(f"{self._address} has caught up. Carrying on.")
            self._is_stalled = stalled
            return oldest

    def _failed(self, error: ClientError) -> RunError:
        """No later snapshot may claim the lines that were lost, so the failure is kept."""
        self._failure = (
            f"cannot write {self._address}: {error}. With --state, the same command sends the "
            "missing lines again"
        )
        return RunError(self._failure)
