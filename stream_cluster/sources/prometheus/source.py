"""A query's samples as a source.

Steps are the multiples of `step` since 1970, and records come by time and then by series. So the
time and series of the last record are an exact position, however the range was cut into pages.
"""

import logging
import math
import time
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from threading import Event

import numpy as np

from stream_cluster.common.outage import Answer, ClientError, RefusedError
from stream_cluster.errors import RunError, StoppedError, UsageError
from stream_cluster.formats.prometheus_results import sample_records
from stream_cluster.formats.records import BATCH_BYTES, Records, row_numbers
from stream_cluster.options import Kafka
from stream_cluster.schema.times import iso_time
from stream_cluster.sources.background import Background
from stream_cluster.sources.base import Position, Progress, peeked
from stream_cluster.sources.prometheus.address import Address
from stream_cluster.sources.prometheus.pages import Page, Pager
from stream_cluster.sources.prometheus.server import Samples, Server
from stream_cluster.sources.resumable import NO_RECORDS

log = logging.getLogger("stream_cluster")

_STEPS_OF_HISTORY = 12_000  # At the usual step that is eight days, so a whole week and a day.
_EARLIEST_SECONDS = 366 * 86_400  # The API does not tell how far back a server's data go.
_QUIET_SECONDS = 3.0
_PAGES_AHEAD = 2  # so that the server works while the engine does


class PrometheusSource:
    """See `stream_cluster.sources.Source`. `stopped` ends a wait for the server."""

    rewindable = True
    paths: Sequence[Path] = ()

    def __init__(self, address: str, options: Kafka, stopped: Callable[[], bool]) -> None:
        self._address, self._stopped, self.finite = (
            Address.parse(address),
            stopped,
            options.until_end,
        )
        self._server, step = Server(self._address), self._address.step
        self._pager = Pager(self._server, gives_up=self.finite)
        self._closed = Event()
        self._coming: Background[Page] | None = None
        self._ready: deque[Page] = deque()
        self._probe()
        self._present = self._server.latest_step() + step  # the first step that is not history
        self._is_history, self._count = True, 0
        # Records up to this time and series have been read. No series is named "".
        self._time, self._series = _first_step(options, self._present - step, step), ""
        self._began = self._fetched_until = self._time

    def read(self, limit: int) -> Records | None:
        if self._is_history and self._time >= self._present:
            # The change has a batch to itself, so that no batch is part history.
            self._is_history = False
            if not self.finite:
                log.info(f"The history is read. Following {self._address.server}.")
            return NO_RECORDS
        if not self._ready and not self._has_ended:
            self._pull()
        if not self._ready:
            return None if self._has_ended else NO_RECORDS
        samples, until = self._ready.popleft()
        records = _records(samples, limit, self._count)
        if (count := len(records)) < len(samples.times):
            self._ready.appendleft(Page(samples.take(slice(count, None)), until))
            self._time = int(samples.times[count - 1])
            self._series = samples.series[samples.owners[count - 1]]
        else:
            self._time, self._series = until, ""
        self._count += count
        return records

    def peek(self, limit: int) -> Iterator[Records]:
        return peeked(self._records_ahead(limit), limit)

    def position(self) -> Position:
        return {
            "query": self._address.query,
            "step": self._address.step,
            "time": self._time,
            "series": self._series,
            "count": self._count,
            "is_history": self._is_history,
        }

    def seek(self, position: Position) -> None:
        query, step = position.get("query"), position.get("step")
        if (query, step) != (self._address.query, self._address.step):
            other = f"the query {query} with step={step}s" if query else "another input"
            raise UsageError(
                f"this state has read {other}. To keep its model, pass its folder to "
                "--start-from, with a new --state"
            )
        self.close()
        self._closed, self._coming, self._ready = Event(), None, deque()
        self._time, self._series = position["time"], position["series"]
        self._count, self._is_history = position["count"], position["is_history"]
        self._began = self._fetched_until = self._time

    def commit(self, position: Position) -> None:
        """The server keeps no note of its readers."""

    def stop(self) -> None:
        """Nothing is owed: what was fetched but not read is still on the server."""

    def progress(self) -> Progress:
        pager, step, fraction = self._pager, self._address.step, None
        end = self._present if self.finite else self._server.latest_step() + step
        steps = 0 if pager.outage.is_on else max(end - self._fetched_until, 0) // step
        lag = sum(len(page.samples.times) for page in self._ready)
        if self.finite:
            fraction = min(1, (self._time - self._began) / max(end - self._began, 1))
        return Progress(fraction, lag + round(steps * pager.samples_in_a_step), self._is_history)

    def close(self) -> None:
        self._closed.set()
        if self._coming:
            self._coming.close()

    @property
    def _has_ended(self) -> bool:
        return self.finite and self._fetched_until >= self._present

    def _probe(self) -> None:
        address, notice_at, ended = self._address, time.monotonic() + _QUIET_SECONDS, Event()
        probe = _in_background(self._pager.probe(ended))
        try:
            while not (answers := probe.take(1)):
                if self._stopped():
                    raise StoppedError
                if time.monotonic() > notice_at and not self._pager.outage.is_on:
                    notice_at = math.inf
                    log.info(f"Waiting for {address.server}.")
        except ClientError as error:
            kind = UsageError if isinstance(error, RefusedError) else RunError
            raise kind(self._explained(error)) from None
        finally:
            ended.set()
            probe.close()
        if not answers[0].series:
            log.warning("%s", f"At present {address.server} has no series for {address.query}")

    def _records_ahead(self, most: int) -> Iterator[Records]:
        index, count = 0, self._count
        while index < len(self._ready) or not self._has_ended:
            if index < len(self._ready):
                samples, index = self._ready[index].samples, index + 1
                while len(samples.times):
                    yield (records := _records(samples, most, count))
                    samples, count = samples.take(slice(len(records), None)), count + len(records)
            else:
                # The backlog is all of the history, however long the server takes over it.
                if self._fetched_until >= self._present or self._stopped():
                    yield NO_RECORDS
                self._pull()

    def _pull(self) -> None:
        """Make more pages ready, or wait a moment for them."""
        if self._coming is None:
            if self._is_history and self._time < self._present:
                log.info(f"Reading history from {iso_time(self._time)}.")
            self._coming = _in_background(self._pages(self._time, self._series, self._closed))
        try:
            arrived = self._coming.take(_PAGES_AHEAD) or []
        except ClientError as error:
            raise RunError(self._explained(error)) from None
        for page in arrived:
            if self._ready and not len(page.samples.times) and self._fetched_until > self._present:
                # Empty pages would pile up while a run waits for its first record.
                self._ready[-1] = self._ready[-1]._replace(until=page.until)
            else:
                self._ready.append(page)
            self._fetched_until = page.until

    def _pages(self, first: int, series_read: str, closed: Event) -> Iterator[Page]:
        pages = self._pager.pages(first, self._present, closed)
        if not self.finite:
            pages = chain(pages, self._pager.pages(max(first, self._present), math.inf, closed))
        for samples, until in pages:
            known = bisect_right(samples.series, series_read)
            is_new = (samples.times > first) | (samples.owners >= known)
            yield Page(samples.take(np.flatnonzero(is_new)), until)

    def _explained(self, error: ClientError) -> str:
        return f"cannot read {self._address.query} from {self._address.server}: {error}"


def _in_background(answers: Iterator[Answer]) -> Background[Answer]:
    return Background(answers, count=lambda _: 1, size=lambda _: 0, stopped=lambda: False)


def _first_step(options: Kafka, latest: int, step: int) -> int:
    if (milliseconds := options.start_time()) is not None:
        return math.ceil(milliseconds / 1000 / step) * step
    back = {"latest": 0, "earliest": _EARLIEST_SECONDS // step, None: _STEPS_OF_HISTORY}
    return max(latest - back[options.from_] * step, 0)


def _records(samples: Samples, limit: int, number: int) -> Records:
    """The first of the samples, as many as fit a batch."""
    # A record has its labels twice, and little else.
    fitting = BATCH_BYTES // (2 * max(map(len, samples.series), default=0) + 100) + 1
    head = samples.take(slice(min(limit, fitting)))
    if not len(head.times):
        return NO_RECORDS
    present, owners = np.unique(head.owners, return_inverse=True)
    labels = [head.labels[owner] for owner in present]
    records = sample_records(labels, owners, head.times, head.values)
    records.positions = row_numbers(len(records), number)
    return records
