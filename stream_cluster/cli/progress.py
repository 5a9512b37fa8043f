"""How far a run has come: a live view in a terminal, and a line now and then in a log."""

import time
from datetime import timedelta
from typing import Self

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from stream_cluster.cli.live_view import LiveView
from stream_cluster.cli.text import counted
from stream_cluster.engine import Batch, Observer, RunState, Status, Tally

_SECONDS_BETWEEN_FRAMES = 0.25
_SECONDS_BETWEEN_LOG_LINES = 10.0


class ProgressDisplay(Observer):
    """Drawn on the engine's own thread, since a second one would fight it for the GIL."""

    reads_labels = False

    def __init__(self, console: Console, *, animate: bool) -> None:
        self._console = console
        self._live = (
            Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False)
            if animate and console.is_terminal
            else None
        )
        self._began = self._drawn = time.monotonic()
        self._events_before = 0
        self._first: tuple[float, Status, int] | None = None  # when, with what count of records
        self._tally = Tally()
        self._view = LiveView()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._live:
            self._live.stop()

    def started(self, state: RunState) -> None:
        self._tally, self._events_before = state.tally, state.tally.events
        self._began = self._drawn = time.monotonic()

    def judged(self, batch: Batch) -> None:
        if self._live:
            self._view.judged(batch)

    def progressed(self, status: Status) -> None:
        self._tally, now = status.tally, time.monotonic()
        # Rates are measured from the end of the first batch, which may have had to compile.
        if self._first is None or self._first[1].learning_pass != status.learning_pass:
            if self._first:
                self._events_before = 0
            self._first = now, status, status.tally.records
        pause = _SECONDS_BETWEEN_FRAMES if self._live else _SECONDS_BETWEEN_LOG_LINES
        if now - self._drawn < pause:
            return
        self._drawn = now
        line = self._describe(status, now)
        if self._live:
            fraction = status.progress.fraction
            row = Table.grid(padding=(0, 1))
            row.add_row(ProgressBar(None if fraction is None else 1, fraction or 0, 20), line)
            self._live.start()
            self._live.update(Group(row, *self._view.lines(status.state)), refresh=True)
        else:
            self._console.print(line, soft_wrap=True)

    def closing_line(self) -> str:
        """What this run did, as opposed to all runs of its state."""
        events, seconds = self._tally.events - self._events_before, time.monotonic() - self._began
        if not events:
            return "No new events."
        # An input that does not end may have kept the run waiting for most of that time.
        is_finite = self._first and self._first[1].progress.fraction is not None
        rate = f" ({events / seconds:,.0f}/s)" if is_finite else ""
        return f"Judged {counted(events, 'event')} in {seconds:.2f} s{rate}."

    def _describe(self, status: Status, now: float) -> str:
        assert self._first is not None
        since, first, records = self._first
        tally, fraction, lag = status.tally, status.progress.fraction, status.progress.lag
        parts = [("learning: " if status.learning_pass else "") + counted(tally.events, "event")]
        if now > since:
            parts.append(f"{(tally.records - records) / (now - since):,.0f}/s")
        if fraction is not None:
            parts.append(f"{fraction:.0%}")
            if (gained := fraction - (first.progress.fraction or 0)) > 0:
                left = (1 - fraction) / gained * (now - since)
                parts.append(f"{timedelta(seconds=round(left))} left")
        if lag is not None:
            parts.append(f"lag {lag:,}")
        parts.append(f"{tally.anomalies:,} flagged")
        if tally.rejected:
            parts.append(f"{tally.rejected:,} rejected")
        return ", ".join(parts)
