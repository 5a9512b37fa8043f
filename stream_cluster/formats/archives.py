"""Zip archives, which are read as a folder is."""

from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import IO
from zipfile import ZipFile

from stream_cluster.formats import streams
from stream_cluster.formats.refusals import read_as

ZIP_SIGNATURE = rb"PK\x03\x04(?!.{26}mimetype)|PK\x05\x06"


def is_data(relative: PurePath) -> bool:
    """Hidden files are not, nor are markers such as Spark's _SUCCESS."""
    return not any(part.startswith((".", "_")) and "=" not in part for part in relative.parts)


def members(path: Path) -> Iterator[tuple[str, Iterator[bytes], float]]:
    """Each file's name, its blocks, and the share of the archive that lies before it."""
    with read_as("zip"), ZipFile(path) as archive:
        files = [file for file in archive.infolist() if not file.is_dir()]
        for done, file in enumerate(sorted(files, key=lambda file: PurePath(file.filename))):
            if is_data(PurePath(file.filename)):
                with archive.open(file) as member:
                    yield file.filename, _blocks(member), done / len(files)


def _blocks(member: IO[bytes]) -> Iterator[bytes]:
    with read_as("zip"):
        yield from iter(lambda: member.read(streams.BLOCK_BYTES), b"")
