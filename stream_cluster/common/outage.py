"""Waiting for a service that does not answer, and saying so."""

import logging
import math
import time
from collections.abc import Callable
from typing import TypeVar

from stream_cluster.errors import StoppedError

log = logging.getLogger("stream_cluster")

Answer = TypeVar("Answer")

OUTAGE_SECONDS = 120.0
_SECONDS_BETWEEN_WARNINGS = 30.0
_SECONDS_BETWEEN_TRIES = 0.2


class ClientError(Exception):
    """A call to a service failed. The message has the cause, and no secret."""


class RefusedError(ClientError):
    """The service will not allow it, so to try again is no use."""


class Outage:
    """A run that is to stop at its source's end `gives_up` after a while. A live one never does."""

    def __init__(self, service: str, *, gives_up: bool) -> None:
        self._service, self._gives_up, self._cause = service, gives_up, ""
        self._since, self._warned = math.inf, -math.inf

    @property
    def is_on(self) -> bool:
        return self._since < math.inf

    def failed(self, cause: object) -> None:
        now = time.monotonic()
        self._since, self._cause = min(self._since, now), str(cause)
        if now - self._warned >= _SECONDS_BETWEEN_WARNINGS:
            self._warned = now
            log.warning(f"Cannot reach {self._service}: {cause}. Waiting for it.")

    def ended(self) -> None:
        if self.is_on:
            log.info(f"{self._service} is back. Carrying on.")
        self._since, self._warned = math.inf, -math.inf

    def give_up_if_long(self) -> None:
        if self._gives_up and time.monotonic() - self._since > OUTAGE_SECONDS:
            raise ClientError(
                f"no answer from {self._service} for {OUTAGE_SECONDS:.0f} s ({self._cause})"
            )

    def until_answered(self, ask: Callable[[], Answer], stopped: Callable[[], bool]) -> Answer:
        while True:
            try:
                answer = ask()
            except RefusedError:
                raise
            except ClientError as error:
                if stopped():
                    raise StoppedError from None
                self.failed(error)
                self.give_up_if_long()
                time.sleep(_SECONDS_BETWEEN_TRIES)
            else:
                self.ended()
                return answer
