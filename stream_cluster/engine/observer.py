"""Watching a run without taking part in it."""

from typing import Any, NamedTuple

from stream_cluster.decode import Survey
from stream_cluster.engine.judged import Judged
from stream_cluster.engine.reports import Reports, Tally
from stream_cluster.sources import Progress


class Status(NamedTuple):
    tally: Tally  # the run's own, which goes on changing
    progress: Progress
    batch_seconds: float  # spent on judging and writing the last batch
    learning_pass: bool  # the first pass of `--two-pass`


class Observer:
    """Override what you need. Every call is made on the engine's thread, so return quickly."""

    wants_reports = False  # scheduled reports are only made if someone wants them
    memory_name: str | None = None  # if set, `memory()` is kept in snapshots under this name

    def started(self, survey: Survey, tally: Tally, memory: Any) -> None:
        """Before the first batch. `memory` is what the resumed snapshot held, or None."""

    def judged(self, batch: Judged) -> None:
        """Verdicts, with their `anomaly_lines` and `change_lines`."""

    def reported(self, reports: Reports, *, final: bool) -> None:
        """A scheduled report, or the one at the end, which no snapshot covers."""

    def progressed(self, status: Status) -> None:
        """After each batch, and several times a second while the source is idle."""

    def saved(self) -> None:
        """A snapshot is safely stored."""

    def memory(self) -> Any:
        """A copy of what to keep: JSON values and arrays."""
        return None
