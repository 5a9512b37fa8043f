"""Batches from a source, each with the position that follows it."""

import math
from collections import deque
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from threading import Lock

from stream_cluster.engine.pacing import Pacer
from stream_cluster.engine.settings import span_of
from stream_cluster.engine.state import RunState
from stream_cluster.errors import UsageError
from stream_cluster.options import Options
from stream_cluster.pipeline import Batch
from stream_cluster.sources import Position, Source

_BATCHES_AHEAD = 4  # so that the reader keeps going while the engine loads its kernels
_FEW_RECORDS = 200  # A read of a backlog gives more.


class Reader:
    def __init__(self, state: RunState, source: Source, options: Options) -> None:
        self._state, self._source = state, source
        reading, every = options.reading, span_of(options.running.snapshot_every)
        largest = state.models.fitter.template.needs.largest_batch
        self._batch_size = min(reading.batch_size, largest or reading.batch_size)
        self._count = state.tally.records
        # A rewound source is the same input, so its limit counts what earlier runs read of it.
        self._limit = (reading.limit or math.inf) + (0 if self._source.rewindable else self._count)
        # Within one run, a file that is still being written may outgrow the first pass a little.
        learnt = state.resume_point and self._count and state.resume_point.learnt
        self._most_judged = learnt or math.inf
        self._stride = int(every.length) if every and not every.timed else None
        is_paced = reading.speed and not state.is_learning_pass
        self._pacer = Pacer(self._source, self._state, reading.speed or 1) if is_paced else None
        self._is_live = not source.finite or reading.speed is not None
        self._source_in_use = Lock()
        self.is_exhausted = False  # The source has ended, and not only the limit been reached.

    def batches(self) -> Generator[tuple[Batch, Position]]:
        """For files, the next batches are read and decoded while the caller judges this one."""
        if not (self._source.paths and self._source.rewindable) or self._pacer:
            yield from iter(self._read, None)
            return
        with ThreadPoolExecutor(1, thread_name_prefix="reader") as reader:
            coming = deque(reader.submit(self._read) for _ in range(_BATCHES_AHEAD))
            while batch := coming.popleft().result():
                coming.append(reader.submit(self._read))
                yield batch

    def stop(self) -> bool:
        """True if nothing is left to judge. What a pipe has given up cannot be read again."""
        if self._source.rewindable:
            return True
        self._pacer = None
        self._source.stop()
        return False

    def commit(self, position: Position) -> None:
        with self._source_in_use:
            self._source.commit(position)

    def _read(self) -> tuple[Batch, Position] | None:
        extractor, source = self._state.extractor, self._source
        size = int(min(self._batch_size, extractor.most_records, self._limit - self._count))
        if size <= 0:
            return None
        if self._stride:  # A batch ends where a snapshot is due.
            size = min(size, self._stride - self._count % self._stride)
        with self._source_in_use:
            size = min(size, self._pacer.allowance()) if self._pacer else size
            records = source.read(size) if size else None
            if size and records is None:
                self.is_exhausted = True
                return None
            position, progress = source.position(), source.progress()
        batch = extractor.nothing() if records is None else extractor.extract(records)
        batch.progress, waiting = progress, len(batch.rows) + (progress.lag or 0)
        batch.is_caught_up = self._is_live and waiting < min(_FEW_RECORDS, self._batch_size)
        self._count += len(batch.rows)
        if self._count > self._most_judged:
            raise UsageError(
                f"this state's first pass learnt only {self._most_judged:,} records, and the input "
                "goes on; --two-pass needs a new --state folder to learn the rest"
            )
        if self._pacer:
            self._pacer.advance(len(batch.rows))
        return batch, position
