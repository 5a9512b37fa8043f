"""A thread that keeps up with a topic, so that the stream never waits for a question to a broker.

A poll looks the same on an idle topic as with the broker down. This is what tells them apart.
"""

import logging
import math
import time
from collections.abc import Collection
from contextlib import ExitStack
from threading import Event, Lock, Thread

from stream_cluster.errors import UsageError
from stream_cluster.kafka.client import (
    LATEST,
    REQUEST_SECONDS,
    Client,
    ClientError,
    Offsets,
    find_topic,
)

log = logging.getLogger("stream_cluster")

_SECONDS_BETWEEN_LOOKS = 1.0
_SECONDS_BETWEEN_WARNINGS = 30.0


class TopicMonitor:
    """`ends` has the end offset of each partition that is to be read, new ones included."""

    def __init__(self, client: Client, chosen: Collection[int], group: str | None) -> None:
        self._address, self._chosen, self._group = client.address, set(chosen), group
        self._admin = client.admin()
        self._admin_lock = Lock()
        with ExitStack() as on_failure:
            on_failure.callback(self._admin.close)
            self.leaders = find_topic(self._admin, self._address)
            for missing in sorted(self._chosen - self.leaders.keys()):
                raise UsageError(
                    f"--partitions: {self._address.topic} has no partition {missing}. "
                    f"It has {len(self.leaders)}, numbered from 0"
                )
            self.ends = self.offsets(self._chosen or self.leaders, LATEST)
            on_failure.pop_all()
        self.trouble: tuple[float, str] | None = None  # since when the broker fails, and how
        self._warned = -math.inf
        self._saved: Offsets = {}
        self._committed: Offsets = {}
        self._commit_failed = self._closing = False
        self._woken = Event()
        self._thread = Thread(target=self._run, name="stream-cluster kafka", daemon=True)
        self._thread.start()

    def offsets(self, partitions: Collection[int], when: int) -> Offsets:
        with self._admin_lock:
            return self._admin.offsets(partitions, when)

    def commit(self, offsets: Offsets) -> None:
        if self._group:
            self._saved = offsets
            self._woken.set()

    def close(self) -> None:
        self._closing = True
        self._woken.set()
        self._thread.join(2 * REQUEST_SECONDS)
        if self._saved != self._committed:
            log.warning(f"The group {self._group} lacks the last offsets. The snapshot has them.")

    def _run(self) -> None:
        next_look = time.monotonic() + _SECONDS_BETWEEN_LOOKS
        while not self._closing:
            self._woken.wait(next_look - time.monotonic())
            self._woken.clear()
            with self._admin_lock:
                self._commit()
                if time.monotonic() >= next_look and not self._closing:
                    self._look()
                    next_look = time.monotonic() + _SECONDS_BETWEEN_LOOKS
        self._commit()
        self._admin.close()

    def _look(self) -> None:
        try:
            leaders = self._admin.leaders()
            if not leaders:
                raise ClientError("the topic is gone")
            for partition, leader in leaders.items():
                if self.leaders.get(partition, leader) != leader and leader not in (None, -1):
                    log.info(f"Broker {leader} now leads {self._address.topic}/{partition}.")
            self.leaders = leaders
            self.ends = self._admin.offsets(self._chosen or leaders, LATEST)
        except ClientError as error:
            now = time.monotonic()
            self.trouble = (self.trouble[0] if self.trouble else now), str(error)
            if now - self._warned >= _SECONDS_BETWEEN_WARNINGS:
                self._warned = now
                log.warning(f"Cannot reach {self._address}: {error}. Waiting for it to come back.")
        else:
            if self.trouble:
                log.info(f"{self._address} is back. Carrying on.")
            self.trouble, self._warned = None, -math.inf

    def _commit(self) -> None:
        """The group's offsets are only for others to see, so a failure never stops the run."""
        offsets = self._saved
        if offsets == self._committed or self.trouble:
            return
        try:
            self._admin.commit(offsets)
        except ClientError as error:
            if not self._commit_failed:
                log.warning(f"Cannot commit offsets to the group {self._group}: {error}.")
            self._commit_failed = True
        else:
            self._committed, self._commit_failed = offsets, False
