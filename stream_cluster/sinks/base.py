"""What every sink offers."""

from typing import Any, Protocol

from stream_cluster.sinks.lines import Lines

# How far a sink has written, in JSON values only. It is kept in snapshots.
SinkPosition = dict[str, Any]


class Sink(Protocol):
    """A place for lines. Making one changes nothing, so that a run can still be refused."""

    def resume(self, saved: SinkPosition | None) -> None:
        """Plan to go on from a snapshot's position, or afresh. UsageError if that loses data."""

    def open(self, *, replaying: bool) -> None:
        """Get ready to write. If `replaying`, lines past the saved position will come again."""

    def write(self, lines: Lines) -> None:
        """Pass these lines on at once, or raise RunError."""

    def position(self) -> SinkPosition:
        """The place just after the last line written."""

    def confirm(self) -> None:
        """Return when all lines so far are safely stored. The snapshot's thread calls this."""

    def close(self) -> None: ...
