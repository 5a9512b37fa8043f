"""A step that may remember, and a row of such steps."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import ClassVar

from stream_cluster.pipeline.batch import Batch
from stream_cluster.schema import Schema
from stream_cluster.snapshot import State


class Stage:
    """Override what you need. What a stage does must not depend on where batches end."""

    name: ClassVar[str | None] = None  # if set, `snapshot` is stored under it
    learns: ClassVar[bool] = False  # whether it starts again when a live source's features change
    reads_labels: ClassVar[bool] = False  # whether it needs the clusters of keys in warm-up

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
        """Take on a snapshot, or start afresh. It is called before the first batch."""

    def reset(self, schema: Schema) -> None:
        """Forget all events: they will come again, with other features."""
        self.restore(None)

    def wants_report(self, events: int) -> bool:
        """Whether a batch should end here, with `report_due` set, if the schedule allows."""
        return False

    def revision(self) -> int:
        """A count that grows when its snapshot changes although no record has come."""
        return 0

    def wants_snapshot(self) -> bool:
        """Whether its latest changes should not wait for the next scheduled snapshot."""
        return False

    def figures(self) -> dict[str, int]:
        """Counts for `/metrics`. It is called from another thread."""
        return {}

    def drain(self) -> None:
        """Wait for its work on other threads, since the run is ending."""

    def saved(self) -> None:
        """A snapshot is safely stored."""

    def finish(self) -> None:
        """The run has ended well, and has taken its last snapshot."""

    def close(self) -> None:
        """The run has ended, well or not."""


class Pipeline:
    """Each piece that a stage gives goes through all later stages before the next is made."""

    def __init__(self, stages: Sequence[Stage], saved: dict[str, State]) -> None:
        self.stages = stages
        for stage in stages:
            stage.restore(saved.get(stage.name or ""))

    def process(self, batch: Batch) -> None:
        deque(self.results(batch), maxlen=0)

    def results(self, batch: Batch, start: int = 0) -> Iterator[Batch]:
        """The pieces that come out of the last stage."""
        if start == len(self.stages):
            yield batch
        elif batch.is_replay:
            self._replay(batch, start)
        else:
            for piece in self.stages[start].process(batch):
                yield from self.results(piece, start + 1)

    def flush(self) -> None:
        deque(self.flushed(), maxlen=0)

    def flushed(self) -> Iterator[Batch]:
        for index, stage in enumerate(self.stages):
            for piece in stage.flush():
                yield from self.results(piece, index + 1)

    def drain(self) -> None:
        for stage in self.stages:
            stage.drain()

    def figures(self) -> dict[str, int]:
        return {name: count for stage in self.stages for name, count in stage.figures().items()}

    def snapshot(self) -> dict[str, State]:
        return {stage.name: stage.snapshot() for stage in self.stages if stage.name}

    def _replay(self, batch: Batch, start: int) -> None:
        """Its events have had their verdicts, so only the stages that learn see them."""
        learning = [stage for stage in self.stages[start:] if stage.learns]
        for stage in learning:
            stage.reset(batch.schema)
        pieces = [batch]
        for stage in learning:
            pieces = [result for piece in pieces for result in stage.process(piece)]
