"""Follow a growing file through rotation and truncation, as `tail -F` does."""

import logging
import os
import re
import time
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import BinaryIO

from stream_cluster.errors import UsageError
from stream_cluster.formats.detection import read_stream
from stream_cluster.formats.parquet import is_parquet
from stream_cluster.formats.streams import BLOCK_BYTES
from stream_cluster.sources.base import IDLE_WAIT, Position
from stream_cluster.sources.files import FileSource, blaming, for_file, next_part, read_file
from stream_cluster.sources.resumable import Step, Steps, counted, part_start, resumed, rewound

_POLL = 0.004
_REMEMBERED_BYTES = 256

log = logging.getLogger("stream_cluster")


class FollowedSource(FileSource):
    """Files in order, of which the last never ends."""

    finite = False
    _first: Position | None = None

    def position(self) -> Position:
        """Until the followed file is reached, its first record is noted, to know it again by."""
        position = super().position()
        reached = position["taken"] and len(position.get("finished", [])) + 1 == len(self.paths)
        if reached or position.get("first"):
            return position
        self._first = self._first or self._after_first_record()
        return position | {"first": self._first}

    def _after_first_record(self) -> Position | None:
        steps = self._steps_of(self.paths[-1], part_start())
        with closing(steps), suppress(UsageError, OSError):
            for step in filter(None, steps):
                return step.split(1)[0].after
        return None

    def _read_file(self, index: int, position: Position) -> Steps:
        path = self.paths[index]
        if index + 1 < len(self.paths):
            yield from super()._read_file(index, position)
            return
        with blaming(path):
            known = position if position["taken"] else position.get("first") or position
            replaced = not self._continues(path, known)
            yield None
            while True:
                if replaced:
                    position = yield from self._catch_up(path, position, known)
                position = known = yield from _tracking(self._tail(path, position), position)
                replaced = True

    def _tail(self, path: Path, position: Position) -> Iterator[Step | None]:
        with path.open("rb", buffering=0) as file:
            if is_parquet(file.read(8)):
                raise UsageError("--follow needs lines of text, and this is a Parquet file")
            file.seek(0)
            blocks = _growth(file, path)
            batches = read_stream(blocks, for_file(path, self.reading), tuple(position["header"]))
            steps = counted(((records, None) for records in batches), rewound(position))
            yield from resumed(steps, position, live=True) if position["taken"] else steps

    def _steps_of(self, path: Path, position: Position, *, quiet: bool = False) -> Steps:
        steps = counted(read_file(path, self.reading, position), rewound(position))
        return resumed(steps, position, quiet=quiet)

    def _continues(self, path: Path, position: Position) -> bool:
        try:
            next(self._steps_of(path, position, quiet=True))
        except (UsageError, OSError):
            return False
        return True

    def _catch_up(
        self, path: Path, position: Position, known: Position
    ) -> Generator[Step | None, None, Position]:
        """Read on from `position` in the rotated files. The old one is that which holds `known`."""
        rotated = _rotated(path) if known["taken"] else []
        old = next((file for file in reversed(rotated) if self._continues(file, known)), None)
        if old is None:
            log.warning(
                "%s was truncated or replaced, and is read from its start. "
                "Any lines added to the old one since it was last read cannot be found.",
                path,
            )
            return next_part(position)
        log.info("%s was rotated to %s.", path, old.name)
        for file in rotated[rotated.index(old) :]:
            steps = filter(None, self._steps_of(file, position))
            position = next_part((yield from _tracking(steps, position)))
        return position


def _tracking(
    steps: Iterator[Step | None], position: Position
) -> Generator[Step | None, None, Position]:
    for step in steps:
        position = step.after if step else position
        yield step
    return position


def _rotated(path: Path) -> list[Path]:
    """Files such as app.log.1, app.log.2.gz and app-20240131.log, oldest first."""
    stamp = r"[._-](?:\d[\dT_.:-]*|old|bak)"
    name, stem, suffix = map(re.escape, (path.name, path.stem, path.suffix))
    pattern = re.compile(rf"(?:{name}{stamp}|{stem}{stamp}{suffix})(?:\.gz|\.zst)?")
    files = [file for file in path.parent.iterdir() if pattern.fullmatch(file.name)]
    # Among files of one age, a higher number is older.
    files.sort(key=lambda file: (len(file.name), file.name), reverse=True)
    return sorted(files, key=lambda file: file.stat().st_mtime_ns)


def _growth(file: BinaryIO, path: Path) -> Iterator[bytes]:
    """Blocks as they are written. It ends when the file is cut short, or another takes its name."""
    tail, waited = b"", 0.0
    while True:
        # Looked at before the read, so that the old file's last lines are not missed.
        moved = _has_successor(file, path)
        offset = file.tell()
        file.seek(offset - len(tail))
        seen, block = file.read(len(tail)), file.read(BLOCK_BYTES)
        if seen != tail or (moved and not block):
            return
        if block or waited >= IDLE_WAIT:
            tail, waited = (tail + block[-_REMEMBERED_BYTES:])[-_REMEMBERED_BYTES:], 0.0
            yield block
        else:
            time.sleep(_POLL)
            waited += _POLL


def _has_successor(file: BinaryIO, path: Path) -> bool:
    """An empty new file does not count, as the writer may still be using the old one."""
    try:
        named = path.stat()
    except FileNotFoundError:
        return False
    return named.st_size > 0 and not os.path.samestat(named, os.fstat(file.fileno()))
