"""Counting what became of the records, and handing verdicts and reports to whoever wants them."""

import logging
from collections.abc import Iterable

from stream_cluster.engine.context import Context
from stream_cluster.pipeline import Batch, Stage
from stream_cluster.snapshot import State

log = logging.getLogger("stream_cluster")


class Counter(Stage):
    def __init__(self, context: Context) -> None:
        self._context = context
        self._dropped_keys = 0  # in this run

    def process(self, batch: Batch) -> Iterable[Batch]:
        tally, events = self._context.state.tally, batch.events
        late_records = sum(reject.late for reject in batch.rejects)
        tally.records += len(batch.rows)
        tally.events += len(events)
        tally.anomalies += len(batch.verdicts.explanations)
        tally.rejected += len(batch.rejects) - late_records
        tally.filtered += batch.filtered
        tally.late += batch.late + late_records
        if batch.dropped_keys:
            self._count_dropped_keys()
        if events.stream_clock is not None and len(events):
            tally.time = float(events.stream_clock[-1])
        if batch.progress.lag is not None:
            self._context.progress = batch.progress
        return (batch,)

    def _count_dropped_keys(self) -> None:
        state, before = self._context.state, self._dropped_keys
        self._dropped_keys = count = state.figures().get("dropped_keys", 0)
        state.tally.dropped_keys += count - before
        if count > before and (not before or len(str(count)) > len(str(before))):
            log.warning(
                f"There are more keys than --max-keys {self._context.options.fields.max_keys:,}, "
                f"so the longest idle are dropped: {state.tally.dropped_keys:,} so far. One that "
                "comes back starts afresh."
            )


class Reporter(Stage):
    """Shows observers each batch, and gives them and `--reports` each report."""

    name = "reporter"

    def __init__(self, context: Context) -> None:
        self._context, self._observers = context, context.observers

    def restore(self, saved: State | None) -> None:
        self._reported = saved["reported"] if saved else None  # the counts at the last report

    def snapshot(self) -> State:
        return {"reported": self._reported}

    def wants_report(self, events: int) -> bool:
        is_watched = any(observer.wants_reports for observer in self._observers)
        return is_watched or "reports" in self._context.outputs.sinks

    def process(self, batch: Batch) -> Iterable[Batch]:
        for observer in self._observers if len(batch.events) else ():
            observer.judged(batch)
        if batch.report_due and self.wants_report(0):
            reports, self._reported = self._context.reports(), self._counts()
            self._context.outputs.write_reports(reports)
            for observer in self._observers:
                observer.reported(reports, final=False)
        return (batch,)

    def saved(self) -> None:
        for observer in self._observers:
            observer.saved()

    def finish(self) -> None:
        """This report follows the last snapshot, so a longer input carries on as if unbroken."""
        reports = self._context.final_reports
        assert reports is not None
        if self._reported != self._counts():
            self._context.outputs.write_reports(reports)

    def _counts(self) -> list[int]:
        tally = self._context.state.tally
        return [tally.events, tally.rejected]
