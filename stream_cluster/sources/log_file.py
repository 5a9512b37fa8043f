"""One generation of a followed log. It is held open, so that it may be renamed or deleted."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from stream_cluster.errors import UsageError
from stream_cluster.formats import streams
from stream_cluster.formats.catalogue import binary_format
from stream_cluster.formats.reader import read_stream
from stream_cluster.formats.streams import StoppedError
from stream_cluster.options.reading import Reading
from stream_cluster.sources.base import IDLE_WAIT
from stream_cluster.sources.position import FilePosition
from stream_cluster.sources.resumable import PlacedBatch, PlacedBatches, counted, resumed

_POLL = 0.004
_REMEMBERED_BYTES = 256
_DELETED_FOR = 600  # seconds of silence, after which a deleted file is let go to free its room


class LogFile:
    def __init__(self, path: Path, reading: Reading) -> None:
        self._file, self._reading, self.name = path.open("rb", buffering=0), reading, path.name
        self._opened = self._status()
        self.inode = self._opened.st_ino
        self.position = FilePosition()  # after the last record that was taken from it
        self.is_intact = True  # neither cut short nor overwritten
        self._start = self._at(0, _REMEMBERED_BYTES)
        self._offset = self._empty_reads = 0
        self._late: PlacedBatches | None = None

    def close(self) -> None:
        self._file.close()
        self.is_intact = False

    def holds(self, position: FilePosition) -> bool:
        """Whether it starts with the records that were read up to this position."""
        with suppress(UsageError, OSError):
            next(resumed(self._batches(self._contents(), position), position, quiet=True))
            self._offset = 0  # none of it has been handed on yet
            return True
        return False

    def end(self, like: FilePosition) -> FilePosition:
        """The position after its last record, when it is read as that position's file was."""
        end = like.rewound()
        with suppress(UsageError):
            for batch in filter(None, self._batches(self._contents(), like)):
                end = batch.after
        self._offset = 0
        return end

    def is_copy_of(self, other: "LogFile") -> bool:
        """Whether that file has been copied to this one, and is yet to be emptied."""
        size = self._status().st_size
        end = (max(size - _REMEMBERED_BYTES, 0), min(size, _REMEMBERED_BYTES))
        return other._start.startswith(self._start) and self._at(*end) == other._at(*end)

    def to_its_end(self) -> Iterator[PlacedBatch]:
        return filter(None, resumed(self._batches(self._contents(), self.position), self.position))

    def as_it_grows(self, path: Path, is_unproven: Callable[[], bool]) -> PlacedBatches:
        """Until it is cut short, or another file takes its name.

        A file that has no record to know it by may be filled, copied and emptied unseen. So while
        `is_unproven`, only what it held at first is read, and any change ends the reading.
        """
        if binary_format(self._start, self._reading):
            raise UsageError("--follow needs lines of text, and this is a binary file")
        return self._live(self._growth(path, is_unproven))

    def late_batches(self) -> Iterator[PlacedBatch]:
        """What has come since its end was read, from a writer that has not yet moved on."""
        if not self.is_intact:
            return
        status = self._status()
        if status.st_size > self._offset and self._is_unchanged(b""):
            if self._late is None:
                self._offset, self._late = 0, self._live(iter(self._next_block, None))
            self._empty_reads = 0
            with suppress(UsageError):
                for batch in self._late:
                    if batch:
                        yield batch
                    elif self._empty_reads > 1:  # the first has the reader hand over all it holds
                        return
        elif not status.st_nlink and time.time() > status.st_ctime + _DELETED_FOR:
            self.close()

    def _batches(self, blocks: Iterator[bytes], position: FilePosition) -> PlacedBatches:
        known = position.known(self.name)
        batches = ((records, None) for records in read_stream(blocks, self._reading, known))
        for batch in counted(batches, position.rewound()):
            yield batch and batch.marked(modified=self._status().st_mtime_ns)

    def _live(self, blocks: Iterator[bytes]) -> PlacedBatches:
        batches = self._batches(blocks, self.position)
        return resumed(batches, self.position, live=True) if self.position.taken else batches

    def _contents(self) -> Iterator[bytes]:
        self._offset = 0
        yield from iter(self._next_block, b"")

    def _growth(self, path: Path, is_unproven: Callable[[], bool]) -> Iterator[bytes]:
        self._offset, tail, waited, pauses = 0, b"", 0.0, 0
        while True:
            # Looked at before the read, so that the file's last lines are not missed.
            moved = self._has_successor(path, is_mid_line=tail[-1:] not in b"\n")
            if is_unproven() and self._offset >= self._opened.st_size:
                # Two pauses have the reader hand over any record that it holds back.
                if pauses >= 2 and (moved or self._is_touched()):
                    raise StoppedError
                block, moved = b"", False
            else:
                block = self._next_block(
                    self._opened.st_size - self._offset if is_unproven() else None
                )
            if not self._is_unchanged(tail, len(block)):
                raise StoppedError
            if moved and not block:
                return
            if block or waited >= IDLE_WAIT:
                self._start = self._start or block[:_REMEMBERED_BYTES]
                tail, waited = (tail + block[-_REMEMBERED_BYTES:])[-_REMEMBERED_BYTES:], 0.0
                pauses += not block
                yield block
            else:
                time.sleep(_POLL)
                waited += _POLL

    def _is_touched(self) -> bool:
        now, then = self._status(), self._opened
        return (now.st_size, now.st_mtime_ns) != (then.st_size, then.st_mtime_ns)

    def _is_unchanged(self, tail: bytes, read_since: int = 0) -> bool:
        """Whether its first bytes, and the last that were seen, are still there."""
        seen = self._at(self._offset - read_since - len(tail), len(tail))
        self.is_intact = seen == tail and self._at(0, len(self._start)) == self._start
        return self.is_intact

    def _has_successor(self, path: Path, *, is_mid_line: bool) -> bool:
        """A writer is left to finish its line here, until it has started on the new file."""
        try:
            named = path.stat()
        except FileNotFoundError:
            return False
        return named.st_ino != self.inode and (named.st_size > 0 or not is_mid_line)

    def _next_block(self, most: int | None = None) -> bytes:
        block = self._at(self._offset, min(most or streams.BLOCK_BYTES, streams.BLOCK_BYTES))
        self._offset += len(block)
        self._empty_reads += not block
        return block

    def _at(self, offset: int, size: int) -> bytes:
        self._file.seek(offset)
        return self._file.read(size)

    def _status(self) -> os.stat_result:
        return os.fstat(self._file.fileno())
