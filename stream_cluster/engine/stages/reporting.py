"""Counting what became of the records, and handing verdicts and reports to whoever wants them."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace

from stream_cluster.engine.observer import IncidentObserver, Observer
from stream_cluster.engine.outputs import Outputs
from stream_cluster.engine.reports import Reports
from stream_cluster.engine.state import RunState
from stream_cluster.pipeline import Batch, Stage
from stream_cluster.snapshot import State

log = logging.getLogger("stream_cluster")


class Counter(Stage):
    def __init__(self, state: RunState, max_keys: int) -> None:
        self._state, self._max_keys = state, max_keys
        self._next_warning = 0  # at this count of dropped keys

    def process(self, batch: Batch) -> Iterable[Batch]:
        tally, events = self._state.tally, batch.events
        late_records = sum(reject.late for reject in batch.rejects)
        tally.records += len(batch.rows)
        tally.events += len(events)
        tally.anomalies += len(batch.verdicts.explanations)
        tally.rejected += len(batch.rejects) - late_records
        tally.filtered += batch.filtered
        tally.late += batch.late + late_records
        tally.dropped_keys += batch.keys_over_limit
        if batch.keys_over_limit and tally.dropped_keys >= self._next_warning:
            self._next_warning = 10 * tally.dropped_keys
            log.warning(
                f"There are more keys than --max-keys {self._max_keys:,}, so the longest idle are "
                f"dropped: {tally.dropped_keys:,} so far. One that comes back starts afresh."
            )
        if events.stream_clock is not None and len(events):
            tally.time = float(events.stream_clock[-1])
        return (batch,)


class Reporter(Stage):
    """Shows observers each batch, and gives them and `--reports` each report."""

    name = "reporter"

    def __init__(
        self, state: RunState, outputs: Outputs, observers: Sequence[Observer], lag: int | None
    ) -> None:
        self._state, self._outputs, self._observers, self._lag = state, outputs, observers, lag
        self._reported: list[int] | None = None  # the counts at the last report

    @property
    def wants_reports(self) -> bool:
        is_watched = any(observer.wants_reports for observer in self._observers)
        return is_watched or "reports" in self._outputs.sinks

    def restore(self, saved: State | None) -> None:
        self._reported = saved["reported"] if saved else None

    def snapshot(self) -> State:
        return {"reported": self._reported}

    def process(self, batch: Batch) -> Iterable[Batch]:
        if batch.progress.lag is not None:
            self._lag = batch.progress.lag
        for observer in self._observers:
            if batch.incidents and isinstance(observer, IncidentObserver):
                observer.alerted(batch.incidents)
            if len(batch.events):
                observer.judged(batch)
        if batch.report_due and self.wants_reports:
            reports, self._reported = self.reports(), self._counts()
            self._outputs.write_reports(reports)
            for observer in self._observers:
                observer.reported(reports, final=False)
        return (batch,)

    def reports(self) -> Reports:
        return replace(self._state.reports(), lag=self._lag)

    def conclude(self, reports: Reports) -> None:
        """This report follows the last snapshot, so a longer input carries on as if unbroken."""
        for observer in self._observers:
            observer.reported(reports, final=True)
        if self._reported != self._counts() and not self._state.is_learning_pass:
            self._outputs.write_reports(reports)

    def _counts(self) -> list[int]:
        return [self._state.tally.events, self._state.tally.rejected]
