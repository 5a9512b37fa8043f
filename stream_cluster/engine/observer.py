"""Watching a run without taking part in it."""

from collections.abc import Sequence
from typing import NamedTuple

from stream_cluster.engine.reports import Reports, Tally
from stream_cluster.engine.state import RunState
from stream_cluster.pipeline import Batch, Line
from stream_cluster.sources import Progress


class Status(NamedTuple):
    tally: Tally  # the run's own, which goes on changing
    progress: Progress
    batch_seconds: float  # spent on judging and writing the last batch
    learning_pass: bool  # the first pass of `--two-pass`
    state: RunState  # to read the models, and only until the call returns


class Observer:
    """Override what you need. Every call is made on the engine's thread, so return quickly."""

    wants_reports = False  # scheduled reports are only made if someone wants them
    reads_labels = True  # If it looks only at anomalies, young keys can wait for their models.

    def started(self, state: RunState) -> None:
        """Before the first batch."""

    def judged(self, batch: Batch) -> None:
        """Events and `verdicts`, with their `anomaly_lines` and `change_lines`."""

    def reported(self, reports: Reports, *, final: bool) -> None:
        """A scheduled report, or the one at the end, which no snapshot covers."""

    def progressed(self, status: Status) -> None:
        """After each batch, and several times a second while the source is idle."""

    def saved(self) -> None:
        """A snapshot is safely stored."""


class IncidentObserver(Observer):
    """A run that has one groups its flags into incidents, whatever its options."""

    def alerted(self, lines: Sequence[Line]) -> None:
        """Incidents have opened, got worse or been resolved. No event need have come."""
