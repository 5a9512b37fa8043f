"""A step that may remember, and a row of such steps."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import ClassVar

from stream_cluster.pipeline.batch import Batch
from stream_cluster.snapshot import State


class Stage:
    """Override what you need. What a stage does must not depend on where batches end."""

    name: ClassVar[str | None] = None  # If it has one, its snapshot is stored under it.

    def process(self, batch: Batch) -> Iterable[Batch]:
        """The batch, changed or in pieces. An idle source gives empty ones, many a second."""
        return (batch,)

    def flush(self) -> Iterable[Batch]:
        """What is still held back, when no more records will come."""
        return ()

    def snapshot(self) -> State:
        """A copy of all that it remembers, as plain values and arrays."""
        return {}

    def restore(self, saved: State | None) -> None:
        """Take on a snapshot, or start afresh."""


class Pipeline:
    """Each piece that a stage gives goes through all later stages before the next is made."""

    def __init__(self, stages: Sequence[Stage], saved: dict[str, State]) -> None:
        self._stages = stages
        for stage in stages:
            if stage.name:
                stage.restore(saved.get(stage.name))

    def process(self, batch: Batch) -> None:
        deque(self.results(batch), maxlen=0)

    def results(self, batch: Batch, start: int = 0) -> Iterator[Batch]:
        """The pieces that come out of the last stage."""
        if start == len(self._stages):
            yield batch
        else:
            for piece in self._stages[start].process(batch):
                yield from self.results(piece, start + 1)

    def flush(self) -> None:
        deque(self.flushed(), maxlen=0)

    def flushed(self) -> Iterator[Batch]:
        for index, stage in enumerate(self._stages):
            for piece in stage.flush():
                yield from self.results(piece, index + 1)

    def snapshot(self) -> dict[str, State]:
        return {stage.name: stage.snapshot() for stage in self._stages if stage.name}
