"""A thread that takes one receiver's messages to it, in order, and tries until each is taken."""

import logging
import math
import threading
import time
import zlib
from collections.abc import Collection, Sequence

from stream_cluster.alerts.outbox import Message, Situation, line_count
from stream_cluster.alerts.receivers import DeliveryError, Receiver

log = logging.getLogger("stream_cluster")

_FIRST_RETRY_SECONDS = 0.25
_LONGEST_RETRY_SECONDS = 30.0
_LONGEST_RETRY_AFTER = 900.0
_TRIES_BEFORE_ALARM = 3
_SECONDS_BETWEEN_WARNINGS = 600.0


class Sender:
    """`name` stands for the address in the log, and `tag` in a snapshot."""

    def __init__(self, receiver: Receiver, name: str, address: str) -> None:
        self.name, self.address = name, address
        # Two bytes tell a run's addresses apart, and are too few to give one away.
        self.tag = zlib.crc32(address.encode()) & 0xFFFF
        self.delivered = self.failures = 0  # since the start of the run
        self.error: DeliveryError | None = None  # of the latest attempt
        self._receiver, self._outbox = receiver, receiver.outbox
        self._changed = threading.Condition()
        self._tries = 0  # failed ones, of the first message
        self._retry_at = 0.0
        self._warned_at = -math.inf
        self._is_draining = self._is_closed = False

    @property
    def is_refused(self) -> bool:
        """Whether it has been refused often enough to be sure."""
        error = self.error
        return error is not None and error.refused and self._tries > _TRIES_BEFORE_ALARM

    def start(self, unsent: Sequence[Message], situation: Situation) -> None:
        self._outbox.join(unsent, situation, time.time())
        # A daemon, so that a receiver that never answers cannot keep the process alive.
        threading.Thread(target=self._work, name="notify", daemon=True).start()

    def add(self, lines: Sequence[Message], *, caught_up: bool) -> None:
        with self._changed:
            self._outbox.add(lines, time.time(), caught_up=caught_up)
            if lines or caught_up:
                self._changed.notify_all()

    def erase(self, entities: Collection[str]) -> None:
        with self._changed:
            self._outbox.erase(entities)

    def unsent(self) -> list[Message]:
        with self._changed:
            return self._outbox.unsent()

    def drain(self) -> None:
        """No more lines will come, so nothing waits for them."""
        with self._changed:
            self._is_draining = True
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()

    def _work(self) -> None:
        while (message := self._next()) is not None:
            try:
                self._receiver.send(message)
            except DeliveryError as error:
                self._failed(error)
            except Exception as error:  # A fault in a library must not end all paging in silence.
                self._failed(DeliveryError(f"sending failed ({type(error).__name__})"))
            else:
                self._delivered()

    def _next(self) -> Message | None:
        with self._changed:
            while not self._is_closed:
                now = time.time()
                held = self._outbox.due(now, is_draining=self._is_draining) - now
                wait = max(held, self._retry_at - time.monotonic())
                if wait <= 0:
                    return self._outbox.take(now, is_draining=self._is_draining)
                self._changed.wait(min(wait, threading.TIMEOUT_MAX))
        return None

    def _delivered(self) -> None:
        with self._changed:
            waiting = len(self._outbox.unsent())
            self._outbox.delivered(time.time())
            self.delivered += waiting - len(self._outbox.unsent())
            self.error, self._tries = None, 0
        if self._warned_at > -math.inf:
            log.info(f"{self.name} takes messages again.")
            self._warned_at = -math.inf

    def _failed(self, error: DeliveryError) -> None:
        now = time.monotonic()
        with self._changed:
            self.error = error
            self.failures += 1
            self._tries += 1
            back_off = min(
                _FIRST_RETRY_SECONDS * 2 ** min(self._tries - 1, 20), _LONGEST_RETRY_SECONDS
            )
            self._retry_at = now + max(back_off, min(error.wait, _LONGEST_RETRY_AFTER))
            is_lasting = self._tries >= _TRIES_BEFORE_ALARM
            self._outbox.failed(for_its_content=is_lasting and error.bad_message)
            waiting = line_count(self._outbox.unsent())
        if (is_lasting or error.refused) and now - self._warned_at >= _SECONDS_BETWEEN_WARNINGS:
            self._warned_at = now
            log.log(
                logging.ERROR if error.refused else logging.WARNING,
                f"Nobody is being paged through {self.name}: {error}. "
                f"Trying again; incident lines waiting: {waiting:,}.",
            )
