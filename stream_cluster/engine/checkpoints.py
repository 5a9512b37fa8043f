"""Taking snapshots in the one order that is safe at every step.

1. Between two batches, copy the models and note where the source and the sinks stand.
2. Confirm the sinks, so that no snapshot claims a line that a crash could still lose.
3. Write the snapshot, atomically.
4. Only then tell the source, which may pass its position on to a broker.

Only step 1 holds up the stream. Steps 2 and 3 run on a thread of their own.
"""

import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

from stream_cluster.common.spans import Span
from stream_cluster.engine.folder import StateFolder
from stream_cluster.sinks import Sink
from stream_cluster.snapshot import State

_DEFAULT_SECONDS = 30.0
_DEFAULT_SHARE_OF_TIME = 0.05  # the most that snapshots may take, unless a schedule is given


class Checkpoints:
    def __init__(self, folder: StateFolder, every: Span | None, sinks: Iterable[Sink]) -> None:
        self._folder = folder
        self._every = every
        self._sinks = list(sinks)
        self._writer = ThreadPoolExecutor(1, thread_name_prefix="snapshot")
        self._pending: tuple[Future[None], Callable[[], None]] | None = None
        self._last_taken = time.monotonic()
        self._last_cost = 0.0

    def is_due(self, records: int) -> bool:
        """Whether to take one now, after `records` in all, of which some are not saved yet."""
        if self._every and not self._every.timed:
            return records % self._every.length == 0
        default = max(_DEFAULT_SECONDS, self._last_cost / _DEFAULT_SHARE_OF_TIME)
        interval = self._every.length if self._every else default
        return self._pending is None and time.monotonic() - self._last_taken >= interval

    def take(self, capture: Callable[[], State], then: Callable[[], None]) -> None:
        """Store what `capture` gives. `settle` calls `then` once that is done."""
        self.settle(wait=True)
        self._last_taken = time.monotonic()
        self._pending = self._writer.submit(self._store, capture()), then

    def take_and_wait(self, capture: Callable[[], State], then: Callable[[], None]) -> None:
        self.settle(wait=True)
        self._last_taken = time.monotonic()
        self._store(capture())
        then()

    def settle(self, *, wait: bool) -> None:
        """Finish with the snapshot being written, raising its error if it failed."""
        if self._pending and (wait or self._pending[0].done()):
            (stored, then), self._pending = self._pending, None
            stored.result()
            then()

    def close(self) -> None:
        self._writer.shutdown()

    def _store(self, state: State) -> None:
        for sink in self._sinks:
            sink.confirm()
        self._folder.write(state)
        self._last_cost = time.monotonic() - self._last_taken
