"""Files, one after another, and pipes."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from difflib import get_close_matches
from itertools import accumulate
from pathlib import Path

from crc32c import crc32c

from stream_cluster.errors import UsageError
from stream_cluster.formats.combined import Overlaid
from stream_cluster.formats.reader import read_file, read_stream
from stream_cluster.formats.streams import BLOCK_BYTES, StoppedError
from stream_cluster.options.reading import Reading
from stream_cluster.sources.background import Background
from stream_cluster.sources.position import FilePosition
from stream_cluster.sources.resumable import (
    ChangedError,
    PlacedBatches,
    ResumableSource,
    counted,
    resumed,
)

STDIN = Path("-")
_SAMPLED_BYTES = 65_536


class FileSource(ResumableSource):
    """`partitions` has the fields that a file's folders give to its records."""

    def __init__(
        self,
        paths: Sequence[Path],
        reading: Reading,
        partitions: Mapping[Path, Mapping[str, str | None]],
    ) -> None:
        super().__init__()
        self.paths, self.reading, self._partitions = paths, reading, partitions
        self._offsets = [
            0,
            *accumulate(path.stat().st_size if path.exists() else 0 for path in paths),
        ]

    def _open(self, position: FilePosition) -> PlacedBatches:
        if len(position.finished) >= len(self.paths):
            raise ChangedError
        for path, known in zip(self.paths, position.finished, strict=False):
            if _fingerprint(path) != known:
                raise ChangedError(path)
        for index in range(len(position.finished), len(self.paths)):
            for batch in self._read_file(index, position):
                position = batch.after if batch else position
                yield batch
            if index + 1 < len(self.paths):
                finished = (*position.finished, _fingerprint(self.paths[index]))
                position = replace(position.next_part(), finished=finished)

    def _read_file(self, index: int, position: FilePosition) -> PlacedBatches:
        path, shared = self.paths[index], self._partitions.get(self.paths[index])
        before, after = (
            offset / max(self._offsets[-1], 1) for offset in self._offsets[index : index + 2]
        )
        batches = (
            (records, before + share * (after - before))
            for records, share in read_file(path, self.reading, position.known(path.name))
        )
        start = replace(position.rewound(), fraction=before)
        with blaming(path):
            for batch in resumed(counted(batches, start), position):
                if batch and shared:
                    batch = batch._replace(records=Overlaid(batch.records, shared))
                yield batch


class PipeSource(ResumableSource):
    """Standard input or named pipes, and any files listed with them. It cannot be rewound."""

    rewindable = False
    finite = False

    def __init__(self, paths: Sequence[Path], reading: Reading) -> None:
        super().__init__()
        self._inputs = paths
        self.paths = [path for path in paths if path != STDIN]
        self.reading = reading

    def _open(self, position: FilePosition) -> PlacedBatches:
        yield None
        for path in self._inputs:
            if self._stopped:
                return
            with blaming("standard input" if path == STDIN else path), suppress(StoppedError):
                blocks = _arrivals(path, lambda: self._stopped)
                known = position.next_part().known(path.name)
                batches = ((records, None) for records in read_stream(blocks, self.reading, known))
                for batch in counted(batches, position):
                    position = batch.after if batch else position
                    yield batch


@contextmanager
def blaming(name: object) -> Iterator[None]:
    """Name the input in the errors that reading it raises."""
    try:
        yield
    except ChangedError:
        raise ChangedError(name) from None
    except UsageError as error:
        raise UsageError(f"{name}: {error}") from None
    except OSError as error:
        raise UsageError(f"cannot read {name}: {error.strerror or error}") from None


def near_name(missing: Path) -> str:
    """The end of a message about a file that is not there."""
    others = [file.name for file in missing.parent.glob("*") if file.name != missing.name]
    near = get_close_matches(missing.name, others, n=1, cutoff=0.8)
    return f"; did you mean {near[0]}?" if near else ""


def _fingerprint(path: Path) -> tuple[int, int]:
    """Enough to know a finished file again, without reading it all."""
    with blaming(path), path.open("rb") as file:
        digest = crc32c(file.read(_SAMPLED_BYTES))
        size = file.seek(0, os.SEEK_END)
        file.seek(max(size - _SAMPLED_BYTES, 0))
        return size, crc32c(file.read(), digest)


def _arrivals(path: Path, stopped: Callable[[], bool]) -> Iterator[bytes]:
    """All that has come down the pipe since the last block; an empty block if nothing has."""

    def pieces() -> Iterator[bytes]:
        # Unbuffered, since a thread that waits inside sys.stdin would hang the interpreter's exit.
        name = sys.stdin.fileno() if path == STDIN else path
        with open(name, "rb", buffering=0, closefd=path != STDIN) as pipe:
            yield from iter(lambda: pipe.read(2**18), b"")

    background = Background(pieces(), len, len, stopped)
    try:
        while (arrived := background.take(BLOCK_BYTES)) is not None:
            yield b"".join(arrived)
        if stopped():
            raise StoppedError
    finally:
        background.close()
