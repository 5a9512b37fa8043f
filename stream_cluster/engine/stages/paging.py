"""Handing each batch's incident lines to the `--notify` addresses."""

from collections.abc import Callable, Iterable

from stream_cluster.alerts.delivery import Delivery
from stream_cluster.pipeline import Batch, Line, Stage
from stream_cluster.snapshot import State


class Paging(Stage):
    """`link` gives an incident's address on the dashboard, if one is served."""

    name = "paging"

    def __init__(
        self,
        delivery: Delivery,
        link: Callable[[str], str | None],
        stopped: Callable[[], bool],
        *,
        has_state: bool,
        is_live: bool,
    ) -> None:
        self._delivery, self._link, self._stopped = delivery, link, stopped
        self._has_state, self._is_live = has_state, is_live
        self._lines = 0

    @property
    def revision(self) -> int:
        """It grows as lines are made and delivered, which may happen while no record comes."""
        return self._lines + self._delivery.delivered()

    @property
    def is_urgent(self) -> bool:
        """After a crash, a live source may not give an unsent line's events again."""
        return self._is_live and bool(self._delivery.senders)

    def restore(self, saved: State | None) -> None:
        if saved:
            self._delivery.restore(saved)
        self._delivery.start()

    def snapshot(self) -> State:
        return self._delivery.snapshot()

    def process(self, batch: Batch) -> Iterable[Batch]:
        self._lines += len(batch.incidents)
        if self._delivery.senders:
            lines = list(map(self._linked, batch.incidents))
            self._delivery.send(lines, caught_up=batch.is_caught_up)
        return (batch,)

    def drain(self) -> None:
        self._delivery.drain(has_state=self._has_state, stopped=self._stopped)

    def conclude(self) -> None:
        """It may fail the run, so it comes last of all."""
        self._delivery.conclude(has_state=self._has_state, was_stopped=self._stopped())

    def _linked(self, line: Line) -> Line:
        link = self._link(line["incident"])
        return line if link is None else line | {"link": link}
