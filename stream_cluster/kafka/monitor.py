"""A thread that keeps up with a topic, so that the stream never waits for a question to a broker.

A poll looks the same on an idle topic as with the broker down. This is what tells them apart.
"""

import logging
import time
from collections.abc import Callable, Collection
from contextlib import ExitStack
from functools import partial
from threading import Event, Lock, Thread

from stream_cluster.common.outage import Answer, ClientError, Outage
from stream_cluster.errors import UsageError
from stream_cluster.kafka.client import LATEST, Client, Offsets
from stream_cluster.kafka.connecting import wait_for_topic
from stream_cluster.options.kafka import Kafka

log = logging.getLogger("stream_cluster")

_SECONDS_BETWEEN_LOOKS = 1.0


class TopicMonitor:
    """`ends` has the end offset of each partition that is to be read, new ones included."""

    def __init__(self, client: Client, options: Kafka, stopped: Callable[[], bool]) -> None:
        self.address, self._group = client.address, options.group
        self._chosen = set(map(int, options.partitions))
        self._stopped, self._request_seconds = stopped, client.settings.request_seconds
        self.outage = Outage(str(self.address), gives_up=options.until_end)
        self._admin, (self.leaders, self.identity) = wait_for_topic(client, self.outage, stopped)
        self._admin_lock = Lock()
        with ExitStack() as on_failure:
            on_failure.callback(self._admin.close)
            if missing := self._chosen - self.leaders.keys():
                raise UsageError(
                    f"--partitions: {self.address.topic} has no partition {min(missing)}. "
                    f"It has {len(self.leaders)}, numbered from 0"
                )
            self.ends = self.offsets(self._chosen or self.leaders, LATEST)
            on_failure.pop_all()
        self._saved: Offsets = {}
        self._committed: Offsets = {}
        self._commit_failed = self._closing = False
        self._woken = Event()
        self._thread = Thread(target=self._run, name="stream-cluster kafka", daemon=True)
        self._thread.start()

    def offsets(self, partitions: Collection[int], when: int) -> Offsets:
        return self._retried(partial(self._admin.offsets, partitions, when))

    def refresh(self) -> None:
        self._retried(self._look)

    def commit(self, offsets: Offsets) -> None:
        if self._group:
            self._saved = offsets
            self._woken.set()

    def close(self) -> None:
        self._closing = True
        self._woken.set()
        self._thread.join(2 * self._request_seconds)
        if self._saved != self._committed:
            log.warning(f"The group {self._group} lacks the last offsets. The snapshot has them.")

    def _retried(self, ask: Callable[[], Answer]) -> Answer:
        with self._admin_lock:
            return self.outage.until_answered(ask, self._stopped)

    def _run(self) -> None:
        next_look = time.monotonic() + _SECONDS_BETWEEN_LOOKS
        while not self._closing:
            self._woken.wait(next_look - time.monotonic())
            self._woken.clear()
            with self._admin_lock:
                self._commit()
                if time.monotonic() >= next_look and not self._closing:
                    try:
                        self._look()
                    except ClientError as error:
                        self.outage.failed(error)
                    else:
                        self.outage.ended()
                    next_look = time.monotonic() + _SECONDS_BETWEEN_LOOKS
        self._commit()
        self._admin.close()

    def _look(self) -> None:
        leaders, identity = self._admin.describe()
        if not leaders:
            raise ClientError("the topic is gone")
        for partition, leader in leaders.items():
            if self.leaders.get(partition, leader) != leader and leader >= 0:
                log.info(f"Broker {leader} now leads {self.address.topic}/{partition}.")
        self.leaders, self.identity = leaders, identity
        self.ends = self._admin.offsets(self._chosen or leaders, LATEST)

    def _commit(self) -> None:
        """The group's offsets are only for others to see, so a failure never stops the run."""
        offsets = self._saved
        if offsets == self._committed or self.outage.is_on:
            return
        try:
            self._admin.commit(offsets)
        except ClientError as error:
            if not self._commit_failed:
                log.warning(f"Cannot commit offsets to the group {self._group}: {error}.")
            self._commit_failed = True
        else:
            self._committed, self._commit_failed = offsets, False
