"""Handing each batch's incident lines to the `--notify` addresses."""

from collections.abc import Callable, Iterable

from stream_cluster.alerts.delivery import Delivery
from stream_cluster.alerts.incidents import Incidents
from stream_cluster.alerts.outbox import Situation
from stream_cluster.options import Options
from stream_cluster.pipeline import Batch, Line, Stage
from stream_cluster.snapshot import State
from stream_cluster.sources import Source


class Paging(Stage):
    """`link` gives an incident's address on the dashboard, if one is served."""

    name = "paging"

    def __init__(
        self,
        incidents: Incidents,
        delivery: Delivery,
        source: Source,
        link: Callable[[str], str | None],
        stopped: Callable[[], bool],
        *,
        has_state: bool,
    ) -> None:
        self.incidents, self._delivery = incidents, delivery
        self._link, self._stopped, self._has_state = link, stopped, has_state
        self._is_live = not source.finite
        self._is_catching_up = self._is_live and source.rewindable
        self._source, self._is_in_history = source, source.progress().is_history
        self._has_started = False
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
        self._start()

    def snapshot(self) -> State:
        return self._delivery.snapshot()

    def configure(self, options: Options) -> None:
        """Take up other mutes and addresses. If an address is wrong, nothing changes."""
        self._delivery.change(addresses := options.notifying.addresses())
        self.incidents.configure(options.alerts, needs_lines=bool(addresses))
        if self._has_started:
            self._start()

    def process(self, batch: Batch) -> Iterable[Batch]:
        self._lines += len(batch.incidents)
        lines = batch.incidents
        if self._is_in_history:  # Only what is still open at its end is news.
            self._is_in_history = self._source.progress().is_history
            lines = self._open_lines()
        is_caught_up = batch.is_caught_up and not self._is_in_history
        self._is_catching_up &= not is_caught_up
        self._delivery.send(list(map(self._linked, lines)), caught_up=is_caught_up)
        events = batch.events
        if events.deletes is not None and events.entities is not None and events.deletes.any():
            self._delivery.erase(set(events.entities.filter(events.deletes)))
        return (batch,)

    def drain(self) -> None:
        self._delivery.drain(has_state=self._has_state, stopped=self._stopped)

    def conclude(self) -> None:
        """It may fail the run, so it comes last of all."""
        self._delivery.conclude(has_state=self._has_state, was_stopped=self._stopped())

    def _start(self) -> None:
        lines = list(map(self._linked, self._open_lines()))
        self._delivery.start(Situation(self.incidents.schema.key, lines, self._is_catching_up))
        self._has_started = True

    def _open_lines(self) -> list[Line]:
        return [] if self._is_in_history else self.incidents.open_lines()

    def _linked(self, line: Line) -> Line:
        link = self._link(line["incident"])
        return line if link is None else line | {"link": link}
