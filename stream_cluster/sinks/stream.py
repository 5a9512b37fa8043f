"""What every sink offers, and outputs that cannot be taken back, such as pipes and devices."""

import json
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, Protocol

from stream_cluster.errors import OutputClosedError, RunError, UsageError
from stream_cluster.sinks.lines import Lines

_BEYOND_PLAIN_ASCII = re.compile(r"[^\t\n -~]")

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


class StreamSink:
    """Appends to `path`, or to standard output if that is None."""

    _file: BinaryIO

    def __init__(self, path: Path | None) -> None:
        self._target = path
        self._csv = path is not None and path.suffix.lower() == ".csv"
        self._is_empty = True

    def resume(self, saved: SinkPosition | None) -> None:
        pass

    def open(self, *, replaying: bool) -> None:
        try:
            self._file = self._target.open("ab", buffering=0) if self._target else sys.stdout.buffer
        except OSError as error:
            raise UsageError(f"cannot write {self._target}: {error.strerror}") from None

    def write(self, lines: Lines) -> None:
        data = lines.encode(csv=self._csv, first=self._is_empty)
        self._is_empty &= not data
        self._put(_fit_for_a_terminal(data) if self._file.isatty() else data)

    def position(self) -> SinkPosition:
        return {}

    def confirm(self) -> None:
        pass

    def close(self) -> None:
        if self._target:
            self._file.close()

    def _put(self, data: bytes) -> None:
        pending = memoryview(data)
        with self._failures_explained():
            while pending:  # a signal, or a disk that is filling up, cuts a write short
                pending = pending[self._file.write(pending) :]
            self._file.flush()

    @contextmanager
    def _failures_explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            name = self._target or "standard output"
            reader_left = self._target is None and isinstance(error, BrokenPipeError)
            failure = OutputClosedError if reader_left else RunError
            raise failure(f"cannot write {name}: {error.strerror}") from error


def _fit_for_a_terminal(data: bytes) -> bytes:
    """The same JSON, with escapes for the characters that drive a terminal or reorder its text."""

    def spelled(match: re.Match[str]) -> str:
        return match[0] if match[0].isprintable() else json.dumps(match[0])[1:-1]

    return _BEYOND_PLAIN_ASCII.sub(spelled, data.decode()).encode()
