"""Waiting for a broker or a registry that does not answer, and saying so."""

import logging
import math
import time

from stream_cluster.kafka.client import ClientError

log = logging.getLogger("stream_cluster")

OUTAGE_SECONDS = 120.0  # after which a run that should end gives up; a live one never does
_SECONDS_BETWEEN_WARNINGS = 30.0


class Outage:
    def __init__(self, service: str) -> None:
        self._service, self._cause = service, ""
        self._since, self._warned = math.inf, -math.inf

    @property
    def is_on(self) -> bool:
        return self._since < math.inf

    def failed(self, cause: object) -> None:
        now = time.monotonic()
        self._since, self._cause = min(self._since, now), str(cause)
        if now - self._warned >= _SECONDS_BETWEEN_WARNINGS:
            self._warned = now
            log.warning(f"Cannot reach {self._service}: {cause}. Waiting for it to come back.")

    def ended(self) -> None:
        if self.is_on:
            log.info(f"{self._service} is back. Carrying on.")
        self._since, self._warned = math.inf, -math.inf

    def give_up_if_long(self) -> None:
        if time.monotonic() - self._since > OUTAGE_SECONDS:
            raise ClientError(
                f"no answer from {self._service} for {OUTAGE_SECONDS:.0f} s ({self._cause})"
            )
