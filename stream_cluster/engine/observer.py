"""Watching a run without taking part in it."""

from typing import Any, NamedTuple

from stream_cluster.engine.judged import Judged
from stream_cluster.engine.reports import Reports, Tally
from stream_cluster.engine.standing import Standing
from stream_cluster.schema import Survey
from stream_cluster.sources import Progress


class Status(NamedTuple):
    tally: Tally  # the run's own, which goes on changing
    progress: Progress
    batch_seconds: float  # spent on judging and writing the last batch
    learning_pass: bool  # the first pass of `--two-pass`
    standing: Standing  # to read the models, and only until the call returns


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

    def wants_glance(self, events: int) -> bool:
        """Whether to stop for `glanced` where a report is due, after this many events."""
        return False

    def glanced(self, standing: Standing) -> None:
        """A chance to read some of the models, for less than a report on all would cost."""

    def progressed(self, status: Status) -> None:
        """After each batch, and several times a second while the source is idle."""

    def saved(self) -> None:
        """A snapshot is safely stored."""

    def memory(self) -> Any:
        """A copy of what to keep: JSON values and arrays."""
        return None
