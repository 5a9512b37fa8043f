"""Handing each batch's incident lines to the `--notify` addresses."""

from collections.abc import Callable, Iterable

from stream_cluster.alerts.delivery import Delivery
from stream_cluster.engine.context import Context
from stream_cluster.pipeline import Batch, Line, Stage
from stream_cluster.snapshot import State


class Paging(Stage):
    name = "paging"

    def __init__(
        self,
        delivery: Delivery,
        context: Context,
        stopped: Callable[[], bool],
        link: Callable[[str], str | None],
    ) -> None:
        self._link = link  # from an incident to its address on the dashboard, if one is served
        self._delivery, self._context, self._stopped = delivery, context, stopped
        self._has_state = context.options.running.state is not None
        self._added = self._saved_revision = 0

    def restore(self, saved: State | None) -> None:
        if saved:
            self._delivery.restore(saved)
        self._delivery.start()

    def snapshot(self) -> State:
        self._saved_revision = self.revision()
        return self._delivery.snapshot()

    def process(self, batch: Batch) -> Iterable[Batch]:
        if self._delivery.senders:
            self._delivery.send(
                list(map(self._linked, batch.incidents)), caught_up=self._context.is_caught_up
            )
            self._added += len(batch.incidents)
        return (batch,)

    def revision(self) -> int:
        return self._added + self._delivery.delivered()

    def wants_snapshot(self) -> bool:
        """After a crash, a live source may not give an unsent line's events again."""
        return not self._context.source.finite and self.revision() != self._saved_revision

    def figures(self) -> dict[str, int]:
        return {"failed_deliveries": self._delivery.failures(), "unsent": self._delivery.unsent()}

    def drain(self) -> None:
        self._delivery.drain(has_state=self._has_state, stopped=self._stopped)

    def conclude(self) -> None:
        """It may fail the run, so it comes after every stage has finished."""
        self._delivery.conclude(has_state=self._has_state, was_stopped=self._stopped())

    def close(self) -> None:
        self._delivery.close()

    def _linked(self, line: Line) -> Line:
        link = self._link(line["incident"])
        return line if link is None else line | {"link": link}
