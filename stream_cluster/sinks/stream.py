"""Outputs that cannot be taken back: standard output, named pipes and devices."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from stream_cluster.errors import OutputClosedError, RunError, UsageError
from stream_cluster.sinks.base import SinkPosition
from stream_cluster.sinks.lines import Lines


class StreamSink:
    """Appends to `path`, or to standard output if that is None."""

    _file: BinaryIO

    def __init__(self, path: Path | None) -> None:
        self._target = path
        self._csv = path is not None and path.suffix.lower() == ".csv"
        self._written = 0

    def resume(self, saved: SinkPosition | None) -> None:
        pass

    def open(self, *, replaying: bool) -> None:
        try:
            self._file = self._target.open("ab", buffering=0) if self._target else sys.stdout.buffer
        except OSError as error:
            raise UsageError(f"cannot write {self._target}: {error.strerror}") from None

    def write(self, lines: Lines) -> None:
        pending = memoryview(lines.encode(csv=self._csv, first=not self._written))
        with self._failures_explained():
            while pending:  # a signal, or a disk that is filling up, cuts a write short
                count = self._file.write(pending)
                self._written += count
                pending = pending[count:]
            self._file.flush()

    def position(self) -> SinkPosition:
        return {}

    def confirm(self) -> None:
        pass

    def close(self) -> None:
        if self._target:
            self._file.close()

    @contextmanager
    def _failures_explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            name = self._target or "standard output"
            reader_left = self._target is None and isinstance(error, BrokenPipeError)
            failure = OutputClosedError if reader_left else RunError
            raise failure(f"cannot write {name}: {error.strerror}") from error
