"""Handing incident lines to `--incidents`, and to observers that want them."""

from collections.abc import Iterable, Sequence

from stream_cluster.engine.context import Context
from stream_cluster.engine.observer import Observer
from stream_cluster.pipeline import Batch, Line, Stage


class IncidentObserver(Observer):
    """A run that has one groups its flags into incidents, whatever its options."""

    def alerted(self, lines: Sequence[Line]) -> None:
        """Incidents have opened, got worse or been resolved. No event need have come."""


class IncidentWriter(Stage):
    def __init__(self, context: Context) -> None:
        self._outputs = context.outputs
        self.observers = [one for one in context.observers if isinstance(one, IncidentObserver)]

    def process(self, batch: Batch) -> Iterable[Batch]:
        if lines := batch.incidents:
            # In a topic the lines of one incident must share a partition, to stay in order.
            self._outputs.write(
                "incidents", lines, lambda: [(line["key"] or "").encode() for line in lines]
            )
            for observer in self.observers:
                observer.alerted(lines)
        return (batch,)
