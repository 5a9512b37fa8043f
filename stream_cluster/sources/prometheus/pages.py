"""Walking along a query's steps, in ranges that both the server and our memory can bear."""

import logging
import math
from collections.abc import Iterator
from threading import Event
from typing import NamedTuple

from stream_cluster.common.outage import ClientError, Outage, RefusedError
from stream_cluster.schema.times import iso_time
from stream_cluster.sources.prometheus.server import (
    NO_SAMPLES,
    ClashError,
    NotPrometheusError,
    QueryError,
    Samples,
    Server,
    SlowError,
)

log = logging.getLogger("stream_cluster")

_MOST_STEPS = 10_000  # Prometheus refuses more than 11,000.
_SAMPLES_IN_A_PAGE = 100_000
_SECONDS_BETWEEN_TRIES = 1.0
_SECONDS_BETWEEN_LOOKS = 0.2  # at the clock, for the next step


class Page(NamedTuple):
    samples: Samples
    until: int  # the first step that lies beyond it


class Pager:
    """Its calls block, through outages too, until `closed` is set."""

    def __init__(self, server: Server, *, gives_up: bool) -> None:
        self._server, self._step = server, server.address.step
        self.outage = Outage(server.address.server, gives_up=gives_up)
        self.samples_in_a_step = 0.0  # lately
        self._series_now = 0

    def probe(self, closed: Event) -> Iterator[Samples]:
        """The latest step alone, which shows a wrong address or query before anything is done."""
        while not closed.is_set():
            try:
                samples = self._server.samples(latest := self._server.latest_step(), latest)
            except ClientError as error:
                if isinstance(error, NotPrometheusError) and not self.outage.is_on:
                    raise RefusedError(error) from None
                self._wait_out(error, closed)
            else:
                self.outage.ended()
                self.samples_in_a_step = self._series_now = len(samples.series)
                yield samples
                return

    def pages(self, first: int, end: float, closed: Event) -> Iterator[Page]:
        """From the step `first`, up to but without `end`."""
        server, step = self._server, self._step
        allowed, last_clash = _MOST_STEPS, None
        while first < end and not closed.is_set():
            # Empty history must not lead to a range so long that today's series would swamp it.
            fitting = _SAMPLES_IN_A_PAGE / max(self.samples_in_a_step, self._series_now, 1)
            due = (min(server.latest_step(), end - step) - first) // step + 1
            if (count := int(min(allowed, math.ceil(fitting), due))) <= 0:
                closed.wait(_SECONDS_BETWEEN_LOOKS)
                continue
            until = first + count * step
            try:
                samples = server.samples(first, until - step)
            except ClientError as error:
                if count > 1 and isinstance(error, QueryError | SlowError):
                    allowed = count // 2
                    continue
                if not isinstance(error, ClashError):
                    self._wait_out(error, closed)
                    continue
                if last_clash != first - step:
                    log.warning("Skipping steps from %s, which fail: %s", iso_time(first), error)
                samples, last_clash = NO_SAMPLES, first  # To ask again would fail for ever.
            self.outage.ended()
            self.samples_in_a_step = len(samples.times) / count
            yield Page(samples, until)
            first, allowed = until, min(_MOST_STEPS, allowed + allowed // 16 + 1)

    def _wait_out(self, error: ClientError, closed: Event) -> None:
        if isinstance(error, RefusedError):
            raise error
        if not closed.is_set():
            self.outage.failed(error)
            self.outage.give_up_if_long()
            closed.wait(_SECONDS_BETWEEN_TRIES)
