"""Taking snapshots in the one order that is safe at every step.

1. Between two batches, copy the stages' state and note where the source and the sinks stand.
2. Confirm the sinks, so that no snapshot claims a line that a crash could still lose.
3. Write the snapshot, atomically.
4. Only then tell the source, which may pass its position on to a broker.

The stream waits only for step 1. Steps 2 and 3 run on a thread of their own, which also copies
the models of the keys that have not changed since.
"""

import math
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple

from stream_cluster.common.spans import Span
from stream_cluster.engine.folder import StateFolder
from stream_cluster.engine.outputs import Outputs
from stream_cluster.engine.stages.paging import Paging
from stream_cluster.engine.state import RunState
from stream_cluster.pipeline import Pipeline
from stream_cluster.snapshot import State
from stream_cluster.sources import Position

_DEFAULT_SECONDS = 30.0
_DEFAULT_SHARE_OF_TIME = 0.05  # the most that snapshots may take, unless a schedule is given
_URGENT_SHARE_OF_TIME = 0.25


class _Counts(NamedTuple):
    """While these stay the same, a new snapshot would tell nothing new."""

    records: int
    events: int
    paging: int


class Checkpoints:
    """Without a folder it stores nothing."""

    def __init__(
        self,
        state: RunState,
        pipeline: Pipeline,
        outputs: Outputs,
        paging: Paging,
        folder: StateFolder | None,
        every: Span | None,
        on_saved: Callable[[Position], None],
    ) -> None:
        assert state.resume_point is not None
        self._state, self._point, self._pipeline = state, state.resume_point, pipeline
        self._outputs, self._paging, self._folder = outputs, paging, folder
        self._every, self._on_saved = every, on_saved
        self._writer = ThreadPoolExecutor(1, thread_name_prefix="snapshot")
        self._pending: tuple[Future[None], Position] | None = None
        self._last_taken, self._last_cost = time.monotonic(), 0.0
        self._saved_counts = self._counts()
        self._requests = 0
        self._is_sound = True  # False in mid-batch, when the stages disagree on what has come

    def begin(self) -> None:
        """A snapshot comes before any output, so that a resumed run knows the files as its own."""
        if not self._outputs.positions().items() <= self._point.sinks.items():
            self.take(wait=True)

    @contextmanager
    def moving_to(self, position: Position) -> Iterator[None]:
        """Around the work on a batch. If that fails, no snapshot follows."""
        self._is_sound = False
        yield
        self._point.source, self._is_sound = position, True

    def take_if_due(self, requests: int) -> None:
        """`requests` counts the snapshots that the caller has asked for."""
        self._settle(wait=False)
        if self._requests != requests:
            self._requests = requests
            self._outputs.positions()  # With no folder too, files let go of old names.
            self.take(wait=False)
        elif self._counts() != self._saved_counts and self._is_due():
            self.take(wait=False)

    def _is_due(self) -> bool:
        records, every = self._state.tally.records, self._every
        affordable = self._last_cost / _DEFAULT_SHARE_OF_TIME
        interval = every.length if every else max(_DEFAULT_SECONDS, affordable)
        if every and not every.timed:
            if records % every.length == 0 and records != self._saved_counts.records:
                return True
            interval = math.inf
        if self._paging.is_urgent and self._paging.revision != self._saved_counts.paging:
            interval = min(interval, self._last_cost / _URGENT_SHARE_OF_TIME)
        return self._pending is None and time.monotonic() - self._last_taken >= interval

    def take(self, *, wait: bool) -> None:
        if self._folder:
            self._settle(wait=True)
            self._last_taken, self._saved_counts = time.monotonic(), self._counts()
            self._point.sinks = self._point.sinks | self._outputs.positions()
            self._state.stages |= self._pipeline.snapshot()
            stored = self._writer.submit(
                self._store, self._folder, self._state.snapshot(lazily=True)
            )
            self._pending = stored, self._point.source
            self._settle(wait=wait)

    def end(self, *, save: bool) -> None:
        with self._writer:
            if save and self._is_sound and self._counts() != self._saved_counts:
                self.take(wait=True)
            self._settle(wait=True)

    def _counts(self) -> _Counts:
        return _Counts(self._state.tally.records, self._state.tally.events, self._paging.revision)

    def _settle(self, *, wait: bool) -> None:
        """Finish with the snapshot being written, raising its error if it failed."""
        if self._pending and (wait or self._pending[0].done()):
            (stored, position), self._pending = self._pending, None
            stored.result()
            self._on_saved(position)

    def _store(self, folder: StateFolder, state: State) -> None:
        for sink in self._outputs.sinks.values():
            sink.confirm()
        folder.write(state)
        self._last_cost = time.monotonic() - self._last_taken
