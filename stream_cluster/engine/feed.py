"""Decoded batches from a source, each with the position that follows it."""

import math
from collections import deque
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from threading import Lock
from typing import NamedTuple

from stream_cluster.engine.pacing import Pacer
from stream_cluster.schema import Decoded, Decoder
from stream_cluster.sources import Position, Progress, Source

_BATCHES_AHEAD = 4  # so that the reader keeps going while the engine loads its kernels


class Batch(NamedTuple):
    size: int  # in records
    decoded: Decoded | None  # None if the source is idle
    position: Position
    progress: Progress


@dataclass
class Feed:
    source: Source
    decoder: Decoder
    batch_size: int
    count: int  # records read so far
    limit: float = math.inf  # the count to stop at
    stride: int | None = None  # a batch ends at each multiple of this count
    pacer: Pacer | None = None

    def __post_init__(self) -> None:
        self._source_in_use = Lock()

    def batches(self) -> Generator[Batch]:
        """For files, the next batches are read and decoded while the caller judges this one."""
        if not (self.source.paths and self.source.rewindable) or self.pacer:
            yield from iter(self._read, None)
            return
        with ThreadPoolExecutor(1, thread_name_prefix="reader") as reader:
            coming = deque(reader.submit(self._read) for _ in range(_BATCHES_AHEAD))
            while batch := coming.popleft().result():
                coming.append(reader.submit(self._read))
                yield batch

    def commit(self, position: Position) -> None:
        with self._source_in_use:
            self.source.commit(position)

    def _read(self) -> Batch | None:
        size = int(min(self.batch_size, self.limit - self.count))
        if size <= 0:
            return None
        if self.stride:
            size = min(size, self.stride - self.count % self.stride)
        with self._source_in_use:
            if self.pacer and not (size := min(size, self.pacer.allowance())):
                return Batch(0, None, self.source.position(), self.source.progress())
            records = self.source.read(size)
            if records is None:
                return None
            position, progress = self.source.position(), self.source.progress()
        self.count += len(records)
        if self.pacer:
            self.pacer.advance(len(records))
        decoded = self.decoder.decode(records) if len(records) else None
        return Batch(len(records), decoded, position, progress)
