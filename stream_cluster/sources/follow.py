"""Follow a growing file through rotation and truncation, as `tail -F` does."""

import logging
import time
from collections.abc import Generator, Iterable
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

from stream_cluster.errors import UsageError
from stream_cluster.formats.records import row_numbers
from stream_cluster.formats.streams import CutShortError, StoppedError
from stream_cluster.options.reading import Reading
from stream_cluster.sources.base import IDLE_WAIT, Position
from stream_cluster.sources.files import FileSource, blaming, near_name
from stream_cluster.sources.log_file import LogFile
from stream_cluster.sources.position import FilePosition
from stream_cluster.sources.resumable import ChangedError, PlacedBatch, PlacedBatches
from stream_cluster.sources.rotation import RotatedFile, files_after, rotated_files

_SEARCHED_FOR_LATE_LINES = 3  # files, counting back from the one that was being read

_LOST = (
    "%s was truncated or replaced, and %s. "
    "Any lines that were added to it since it was last read may be lost."
)

log = logging.getLogger("stream_cluster")


class FollowedSource(FileSource):
    """Files in order, of which the last never ends."""

    finite = False
    _first: FilePosition | None = None

    def position(self) -> Position:
        """Until the followed file is reached, its first record is noted, to know it again by."""
        position = self._position
        reached = position.taken and len(position.finished) + 1 == len(self.paths)
        if reached or position.first:
            return position.to_json()
        self._first = self._first or self._after_first_record()
        return replace(position, first=self._first).to_json()

    def _after_first_record(self) -> FilePosition | None:
        with suppress(UsageError, OSError), closing(LogFile(self.paths[-1], self.reading)) as file:
            for batch in file.to_its_end():
                return batch.split(1)[0].after
        return None

    def _read_file(self, index: int, position: FilePosition) -> PlacedBatches:
        if index + 1 < len(self.paths):
            yield from super()._read_file(index, position)
            return
        yield None
        position = replace(position, first=position.first or self._first)
        follower = _Follower(self.paths[index], self.reading, position)
        with blaming(self.paths[index]), closing(follower):
            yield from follower.batches()


class _Follower:
    """Reads each generation of a log in turn, and watches the one before it for late lines."""

    def __init__(self, path: Path, reading: Reading, position: FilePosition) -> None:
        self._path, self._reading, self._count = path, reading, position.count
        own = replace(position, first=None, older=None, newer=None)
        self._newest: FilePosition = position.newer or own
        self._resumed_older: FilePosition | None = own if position.newer else position.older
        # What the newest file that has been read is known by, if it cannot be by its inode.
        self._anchor = self._newest if self._newest.taken else position.first
        self._files: list[LogFile] = []  # the last two that gave records, the newest last
        self._opened: list[LogFile] = []
        self._has_waited = False

    def close(self) -> None:
        self._close_all_but([])

    def batches(self) -> PlacedBatches:
        while True:
            *rotated, current = yield from self._unread_files()
            for file in rotated:
                log.info("%s was rotated to %s.", self._path, file.name)
                # What a compressor has yet to write is read later, as late lines are.
                with suppress(CutShortError):
                    yield from self._merged(file, self._begun(file).to_its_end())
            growing = self._begun(current).as_it_grows(
                self._path, partial(self._is_unproven, current)
            )
            with suppress(StoppedError, ChangedError, CutShortError):
                yield from self._merged(current, growing)

    def _is_unproven(self, file: LogFile) -> bool:
        return self._anchor is not None and file not in self._files

    def _begun(self, file: LogFile) -> LogFile:
        if file not in self._files:
            file.position = replace(self._newest.next_part(), dialect=self._newest.dialect)
        return file

    def _merged(self, file: LogFile, batches: Iterable[PlacedBatch | None]) -> PlacedBatches:
        for batch in batches:
            for other in self._files:
                if other is not file:
                    yield from (self._placed(other, late) for late in other.late_batches())
            yield batch and self._placed(file, batch)

    def _placed(self, file: LogFile, batch: PlacedBatch) -> PlacedBatch:
        """The batch, numbered among those of all files, and with the place in the other file."""
        if file not in self._files:
            self._files = [*self._files[-1:], file]
        older, newer = None, None
        if file is self._files[-1]:
            self._anchor = self._newest = batch.after
            older = self._files[0].position if len(self._files) > 1 else None
        else:
            newer = self._newest
        # A half-written line that is read again keeps its number, if no other has come between.
        again = batch.before.taken < file.position.taken and file.position.count == self._count
        first, records = self._count - 1 if again else self._count, batch.records
        self._count, file.position = first + len(records), batch.after
        if records.recording is None and first != batch.before.count:
            records.positions = row_numbers(len(records), first)
        before = replace(batch.before, count=first, older=older, newer=newer)
        return PlacedBatch(
            records, before, replace(batch.after, count=self._count, older=older, newer=newer)
        )

    def _unread_files(self) -> Generator[None, None, list[LogFile]]:
        """Those with lines yet to be read, oldest first. The last is the one that has the name."""
        while True:
            self._close_all_but(self._files)
            try:
                schemes = rotated_files(self._path)
                current = self._open(self._path)
                holder, later, earlier = self._locate(current, schemes)
                unread = [self._open(file.path) for file in reversed(later)]
                older = self._holder(self._resumed_older, earlier)
            except FileNotFoundError:
                if not (self._files or self._has_waited):
                    log.warning(
                        "Waiting for %s, which is not there yet%s",
                        self._path,
                        near_name(self._path) or ".",
                    )
                    self._has_waited = True
                time.sleep(IDLE_WAIT)
                yield None
                continue
            # A rotation in the meantime may have put other files under these names.
            if _identities(rotated_files(self._path)) == _identities(schemes):
                break
        if unread and unread[-1].is_copy_of(current):
            unread.pop()
        if older and self._resumed_older:
            older.position, self._files = self._resumed_older, [older]
        self._resumed_older = None
        unread = [*self._adopt(holder, current), *unread]
        if holder is not current:
            unread.append(current)
        self._close_all_but([*self._files, *unread])
        return unread

    def _locate(
        self, current: LogFile, schemes: list[list[RotatedFile]]
    ) -> tuple[LogFile | None, list[RotatedFile], list[RotatedFile]]:
        """The file that was being read, the rotated ones after it, and a few from before it."""
        held, anchor = self._held(), self._anchor
        rotated = [file for files in schemes for file in files]
        for file in rotated:
            if held and file.inode == held.inode:
                later = files_after(schemes, file, file.modified)
                return held, self._without_copies(later, file), []
        if anchor is None:
            return None, [], []
        # After a restart it has most likely not moved, and after a rotation it most likely has.
        newest = [file for files in schemes for file in files[:_SEARCHED_FOR_LATE_LINES]]
        if not self._files and current.holds(anchor):
            return current, [], newest
        last_read = self._last_read(anchor, rotated)
        if last_read is None and self._files and current.holds(anchor):
            return current, [], []
        later = files_after(schemes, last_read, anchor.modified)
        if last_read is None:
            # Late lines may have made the file before it look newer.
            older = self._files[0].position if len(self._files) > 1 else self._resumed_older
            return None, [file for file in later if not self._holder(older, [file])], []
        later = self._without_copies(later, last_read)
        if later and later[0].scheme != last_read.scheme:
            log.warning(_LOST, self._path, f"only the copy {last_read.path.name} is left of it")
        own = next(files for files in schemes if last_read in files)
        earlier = own[own.index(last_read) + 1 :][:_SEARCHED_FOR_LATE_LINES]
        return self._open(last_read.path), later, earlier

    def _last_read(self, anchor: FilePosition, rotated: list[RotatedFile]) -> RotatedFile | None:
        """The longest file that starts with what was read."""
        recent = [file for file in rotated if file.modified >= anchor.modified]
        holders = {file: own for file in recent if (own := self._holder(anchor, [file]))}
        if len(holders) < 2:
            # A tool may have given the file an earlier time, such as one in whole seconds.
            others = (one for one in rotated if one not in recent and self._holder(anchor, [one]))
            return next(chain(holders, others), None)
        lengths = {file: holder.end(anchor).taken for file, holder in holders.items()}
        return max(
            holders, key=lambda file: (lengths[file], file.is_surely_rotated, -file.modified)
        )

    def _without_copies(self, files: list[RotatedFile], original: RotatedFile) -> list[RotatedFile]:
        def is_copy(file: RotatedFile) -> bool:
            if self._open(file.path).is_copy_of(self._open(original.path)):
                return True
            alike = self._holder(self._anchor, [file])  # Either may have been compressed.
            return bool(alike and self._holder(alike.end(self._newest), [original]))

        return [file for file in files if not is_copy(file)]

    def _adopt(self, holder: LogFile | None, current: LogFile) -> list[LogFile]:
        """Carry on in the file that holds what was read, unless that has been read to its end."""
        held = self._held()
        if holder is None and self._anchor is not None:
            self._anchor = None
            if not held:
                log.warning(_LOST, self._path, "the old file is gone")
        if holder is None or (held and holder is not current):
            return []
        holder.position = self._newest
        others = [file for file in self._files if file.position is not self._newest]
        self._files = [*others[-1:], holder]
        return [holder]

    def _held(self) -> LogFile | None:
        """The newest file that has been read, if it is still open and as it was."""
        return next((f for f in self._files if f.position is self._newest and f.is_intact), None)

    def _holder(self, position: FilePosition | None, files: list[RotatedFile]) -> LogFile | None:
        if position is None:
            return None
        for rotated in files:
            if (file := self._open(rotated.path)).holds(position):
                return file
            file.close()
        return None

    def _open(self, path: Path) -> LogFile:
        self._opened.append(LogFile(path, self._reading))
        return self._opened[-1]

    def _close_all_but(self, kept: list[LogFile]) -> None:
        for file in self._opened:
            if file not in kept:
                file.close()
        self._opened = [file for file in self._opened if file in kept]


def _identities(schemes: list[list[RotatedFile]]) -> set[tuple[Path, int]]:
    return {(file.path, file.inode) for files in schemes for file in files}
