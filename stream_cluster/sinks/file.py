"""Output files, which a resumed run cuts back to where its snapshot left them."""

import mmap
import os
import zlib
from pathlib import Path

from stream_cluster.errors import UsageError
from stream_cluster.sinks.base import SinkPosition
from stream_cluster.sinks.stream import StreamSink

_FINGERPRINT_BYTES = 4096


class FileSink(StreamSink):
    def __init__(self, path: Path, *, overwrite: bool) -> None:
        super().__init__(path)
        self._path = path
        self._overwrite = overwrite
        self._resumed = False

    def resume(self, saved: SinkPosition | None) -> None:
        size = self._path.stat().st_size if self._path.exists() else 0
        same_path = saved is not None and saved.get("path") == str(self._path.resolve())
        if saved and (same_path or saved["size"] > 0) and self._holds(saved, size):
            self._written, self._resumed = saved["size"], True
        elif self._overwrite:
            return
        elif same_path:
            raise UsageError(
                f"{self._path} no longer holds the lines that this state wrote to it. Put it "
                "back, name another file, or pass --overwrite to write only the lines to come"
            )
        elif size:
            raise UsageError(f"{self._path} is not empty. Pass --overwrite to replace it")

    def open(self, *, replaying: bool) -> None:
        super().open(replaying=replaying)
        size = self._path.stat().st_size
        if self._resumed and not replaying and size > self._written:
            # Those events will not come again, so their lines stay. Only a torn one goes.
            with (
                self._path.open("rb") as file,
                mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
            ):
                self._written = content.rfind(b"\n") + 1
        if size > self._written:
            self._file.truncate(self._written)

    def position(self) -> SinkPosition:
        return {
            "path": str(self._path.resolve()),
            "size": self._written,
            "fingerprint": self._fingerprint(self._written),
        }

    def confirm(self) -> None:
        with self._failures_explained():
            os.fsync(self._file.fileno())

    def _holds(self, saved: SinkPosition, size: int) -> bool:
        end = saved["size"]
        return bool(size >= end and self._fingerprint(end) == saved["fingerprint"])

    def _fingerprint(self, end: int) -> int:
        if not end:
            return 0
        with self._failures_explained(), self._path.open("rb") as file:
            start = file.seek(max(0, end - _FINGERPRINT_BYTES))
            return zlib.crc32(file.read(end - start))
