"""Files, one after another, and pipes."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from crc32c import crc32c

from stream_cluster.errors import UsageError
from stream_cluster.formats.detection import read_stream
from stream_cluster.formats.parquet import is_parquet, read_parquet
from stream_cluster.formats.records import Records
from stream_cluster.formats.streams import BLOCK_BYTES, DECOMPRESSORS, StoppedError
from stream_cluster.options.reading import Reading
from stream_cluster.sources.background import Background
from stream_cluster.sources.base import Position
from stream_cluster.sources.resumable import (
    ChangedError,
    ResumableSource,
    Steps,
    counted,
    part_start,
    resumed,
    rewound,
)

STDIN = Path("-")
_SAMPLED_BYTES = 65_536


class FileSource(ResumableSource):
    def __init__(self, paths: Sequence[Path], reading: Reading) -> None:
        super().__init__()
        self.paths = paths
        self.reading = reading

    def _open(self, position: Position) -> Steps:
        finished = list(position.get("finished", []))
        if len(finished) >= len(self.paths):
            raise ChangedError
        for path, known in zip(self.paths, finished, strict=False):
            if _fingerprint(path) != known:
                raise ChangedError(path)
        for index in range(len(finished), len(self.paths)):
            for step in self._read_file(index, position):
                position = step.after if step else position
                yield step
            if index + 1 < len(self.paths):
                finished = [*finished, _fingerprint(self.paths[index])]
                position = next_part(position) | {"finished": finished}

    def _read_file(self, index: int, position: Position) -> Steps:
        path = self.paths[index]
        sizes = [path.stat().st_size if path.exists() else 0 for path in self.paths]
        before, total = sum(sizes[:index]), max(sum(sizes), 1)
        batches = (
            (records, (before + share * sizes[index]) / total)
            for records, share in read_file(path, self.reading, position)
        )
        start = rewound(position) | {"fraction": before / total}
        with blaming(path):
            yield from resumed(counted(batches, start), position)


class PipeSource(ResumableSource):
    """Standard input or named pipes, and any files listed with them. It cannot be rewound."""

    rewindable = False
    finite = False

    def __init__(self, paths: Sequence[Path], reading: Reading) -> None:
        super().__init__()
        self._inputs = paths
        self.paths = [path for path in paths if path != STDIN]
        self.reading = reading

    def _open(self, position: Position) -> Steps:
        yield None
        for path in self._inputs:
            with blaming("standard input" if path == STDIN else path), suppress(StoppedError):
                blocks = _arrivals(path, lambda: self._stopped)
                batches = read_stream(blocks, self.reading, tuple(position["header"]))
                for step in counted(((records, None) for records in batches), position):
                    position = step.after if step else position
                    yield step


def next_part(position: Position) -> Position:
    return position | part_start(position["count"], header=position["header"])


def read_file(
    path: Path, reading: Reading, position: Position
) -> Iterator[tuple[Records | None, float]]:
    """A file's batches from its start, each with the share of the file that has been read."""
    with path.open("rb") as file:
        head = file.peek(8)[:8]
        if reading.format in (None, "parquet") and is_parquet(head):
            yield from read_parquet(path)
            return
        size = BLOCK_BYTES // 8 if head.startswith(tuple(DECOMPRESSORS)) else BLOCK_BYTES
        blocks = iter(lambda: file.read(size), b"")
        for records in read_stream(blocks, for_file(path, reading), tuple(position["header"])):
            yield records, file.tell() / max(os.fstat(file.fileno()).st_size, file.tell(), 1)


def for_file(path: Path, reading: Reading) -> Reading:
    """Only a name that promises JSON is believed: ".csv" is put on all sorts of things."""
    promised = {".json", ".jsonl", ".ndjson"}.intersection(path.suffixes[-2:])
    return replace(reading, format="json") if promised and not reading.format else reading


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


def _fingerprint(path: Path) -> list[int]:
    """Enough to know a finished file again, without reading it all."""
    with blaming(path), path.open("rb") as file:
        digest = crc32c(file.read(_SAMPLED_BYTES))
        size = file.seek(0, os.SEEK_END)
        file.seek(max(size - _SAMPLED_BYTES, 0))
        return [size, crc32c(file.read(), digest)]


def _arrivals(path: Path, stopped: Callable[[], bool]) -> Iterator[bytes]:
    """All that has come down the pipe since the last block; an empty block if nothing has."""

    def pieces() -> Iterator[bytes]:
        # Unbuffered, since a thread that waits inside sys.stdin would hang the interpreter's exit.
        name = sys.stdin.fileno() if path == STDIN else path
        with open(name, "rb", buffering=0, closefd=path != STDIN) as pipe:
            yield from iter(lambda: pipe.read(2**18), b"")

    background = Background(pieces(), len, stopped)
    try:
        while (arrived := background.take(BLOCK_BYTES)) is not None:
            yield b"".join(arrived)
        if stopped():
            raise StoppedError
    finally:
        background.close()
