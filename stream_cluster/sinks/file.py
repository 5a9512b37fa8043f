"""Output files, which follow a rotation, and which a resumed run cuts back to its snapshot.

A file is cut back only while it is as the state left it. One that was rotated or edited is
appended to, so a crash may then repeat some lines, but nothing is lost.
"""

import logging
import mmap
import os
import re
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, cast

from stream_cluster.errors import UsageError
from stream_cluster.sinks.lines import Lines
from stream_cluster.sinks.stream import SinkPosition, StreamSink

log = logging.getLogger("stream_cluster")

OWN_FILE_BYTES = 16 * 2**20

_FINGERPRINT_BYTES = 4096
_FIRST_NAME = re.compile(rb'\{"[\w@-]*"|\w+')  # of a JSON line, or of a CSV header
_SECONDS_FOR_LOGROTATE = 0.1  # to create the new file, which it fails to do if we are first


class FileSink(StreamSink):
    _mode = 0o666

    def __init__(self, path: Path, *, overwrite: bool) -> None:
        super().__init__(path)
        self._path = path
        self._overwrite = overwrite
        self._checkpointed: int | None = None  # the size at the snapshot, if the file still fits it
        self._replace = self._has_checked_columns = False

    def resume(self, saved: SinkPosition | None) -> None:
        with self._content(self._path) as content:
            same_path = saved is not None and saved.get("path") == str(self._path.resolve())
            if saved and (same_path or saved["size"] > 0) and _holds(content, saved):
                self._checkpointed = saved["size"]
            elif saved and same_path and content.find(saved.get("opening", "").encode()) >= 0:
                return  # rotated or edited, but it has lines like ours
            elif content and not self._overwrite:
                cause = (
                    "no longer holds the lines that this state wrote to it"
                    if same_path
                    else "is not empty"
                )
                raise UsageError(f"{self._path} {cause}. Pass --overwrite to replace it")
            else:
                self._replace = True

    def open(self, *, replaying: bool) -> None:
        try:
            self._file = self._open_path()
        except OSError as error:
            raise UsageError(f"cannot write {self._path}: {error.strerror}") from None
        with self._content(self._path) as content:
            kept = self._bytes_to_keep(content, replaying)
            is_cut = kept < len(content)
            is_open_ended = kept > 0 and content[kept - 1 : kept] != b"\n"
        if is_cut:
            self._file.truncate(kept)
        if is_open_ended:
            self._put(b"\n")

    def write(self, lines: Lines) -> None:
        is_empty = not self._follow_rotation()
        if self._csv and self._checkpointed and not is_empty and not self._has_checked_columns:
            self._check_columns(lines)
        self._put(lines.encode(csv=self._csv, first=is_empty))

    def position(self) -> SinkPosition:
        size = self._follow_rotation()
        start = max(0, size - _FINGERPRINT_BYTES)
        return {
            "path": str(self._path.resolve()),
            "size": size,
            "fingerprint": zlib.crc32(self._read(start, size)),
            "opening": _first_name(self._read(0, 100)).decode(),
        }

    def confirm(self) -> None:
        with self._failures_explained():
            os.fsync(self._file.fileno())

    def _check_columns(self, lines: Lines) -> None:
        header = lines.encode(csv=True, first=True).partition(b"\n")[0]
        with self._content(self._path) as content:
            if content.find(header + b"\n") < 0:
                raise UsageError(
                    f"{self._path} has other columns than this run writes. Move it away, or name "
                    "another file"
                )
        self._has_checked_columns = True

    def _bytes_to_keep(self, content: bytes, replaying: bool) -> int:
        if self._replace:
            return 0
        if self._checkpointed is None:
            return len(content)
        whole = content.rfind(b"\n") + 1  # A line that a crash tore always goes.
        ours, last = _line_before(content, self._checkpointed), _line_before(content, whole)
        if self._csv:
            is_ours = b"," in last or b'"' in last
        else:
            is_ours = last.startswith(_first_name(ours) if ours else b'{"')
        # Later lines stay if their events will not come again, or if someone else added them.
        return self._checkpointed if replaying and is_ours else whole

    def _follow_rotation(self) -> int:
        """Write to whichever file now has the name, and return its size."""
        with self._failures_explained():
            held = os.fstat(self._file.fileno())
            try:
                if os.path.samestat(held, self._path.stat()):
                    return held.st_size
            except FileNotFoundError:
                time.sleep(_SECONDS_FOR_LOGROTATE)
            return self._reopen()

    def _reopen(self) -> int:
        self.confirm()
        # The descriptor keeps its number, since the snapshot's thread may be about to sync it.
        with self._open_path() as fresh:
            os.dup2(fresh.fileno(), self._file.fileno(), inheritable=False)
        return os.fstat(self._file.fileno()).st_size

    def _open_path(self) -> BinaryIO:
        def opener(path: str, flags: int) -> int:
            return os.open(path, flags, self._mode)

        return open(self._path, "a+b", buffering=0, opener=opener)

    def _read(self, start: int, stop: int) -> bytes:
        with self._failures_explained():
            self._file.seek(start)
            return self._file.read(stop - start)

    @contextmanager
    def _content(self, path: Path) -> Iterator[bytes]:
        """The file's bytes, without reading those that are not looked at."""
        if not path.exists() or not path.stat().st_size:
            yield b""
            return
        with (
            self._failures_explained(),
            path.open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
        ):
            yield cast(bytes, content)


class OwnFileSink(FileSink):
    """A file of the state's own: never refused, private, and rotated when it is full."""

    _mode = 0o600

    def __init__(self, path: Path) -> None:
        super().__init__(path, overwrite=False)
        self._previous = path.with_suffix(f".previous{path.suffix}")
        self._rotated_since_snapshot: SinkPosition | None = None
        self._has_warned = False

    def resume(self, saved: SinkPosition | None) -> None:
        with self._content(self._path) as content, self._content(self._previous) as previous:
            if saved and _holds(content, saved):
                self._checkpointed = saved["size"]
            elif saved and _holds(previous, saved) and saved["size"] < len(previous):
                self._rotated_since_snapshot = saved

    def open(self, *, replaying: bool) -> None:
        if self._rotated_since_snapshot and replaying:
            with self._failures_explained():
                self._previous.replace(self._path)
            self._checkpointed = self._rotated_since_snapshot["size"]
        super().open(replaying=replaying)
        with suppress(OSError):  # some file systems have no modes
            self._path.chmod(self._path.stat().st_mode & self._mode)

    def write(self, lines: Lines) -> None:
        data = lines.encode(csv=False, first=False)
        start = 0
        while start < len(data):
            room = OWN_FILE_BYTES - self._follow_rotation()
            if room <= 0:
                self._rotate()
                continue
            # The line that fills the file is its last, whatever the size of the batches.
            stop = data.find(b"\n", start + room - 1) + 1 or len(data)
            self._put(data[start:stop])
            start = stop

    def _rotate(self) -> None:
        if not self._has_warned:
            log.warning(
                f"{self._path} is full. Its lines move to {self._previous.name}, in place of any "
                "older ones. To keep them all, name a file with --rejects."
            )
        self._has_warned = True
        with self._failures_explained():
            self._path.replace(self._previous)
            self._reopen()


def _holds(content: bytes, saved: SinkPosition) -> bool:
    end = saved["size"]
    tail = content[max(0, end - _FINGERPRINT_BYTES) : end]
    return bool(len(content) >= end and zlib.crc32(tail) == saved["fingerprint"])


def _line_before(content: bytes, end: int) -> bytes:
    return content[content.rfind(b"\n", 0, max(0, end - 1)) + 1 : end]


def _first_name(line: bytes) -> bytes:
    found = _FIRST_NAME.match(line)
    return found[0] if found else b""
