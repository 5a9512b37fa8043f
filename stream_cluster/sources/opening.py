"""Choose the kind of source for what the user named."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, cast
from urllib.parse import unquote

import polars as pl

from stream_cluster.errors import UsageError
from stream_cluster.formats.catalogue import check_format
from stream_cluster.formats.reader import is_data
from stream_cluster.options.fields import Fields
from stream_cluster.options.reading import Reading
from stream_cluster.sources.base import Source
from stream_cluster.sources.files import STDIN, FileSource, PipeSource, blaming, near_name
from stream_cluster.sources.follow import FollowedSource
from stream_cluster.sources.objects import is_frame_or_matrix, open_objects
from stream_cluster.sources.sorting import SortedSource


def open_input(source: object, fields: Fields, reading: Reading) -> Source:
    """`open_source`, sorted if that was asked for."""
    if reading.sort and not fields.time:
        raise UsageError("--sort needs --time, the field to sort by")
    opened = open_source(source, reading)
    if reading.sort and opened.rewindable and not opened.finite:
        raise UsageError("--sort needs an input that ends")
    return SortedSource(opened, fields) if reading.sort else opened


def open_source(source: Any, reading: Reading) -> Source:
    """`source` is a path, a list of paths, "-", an iterable, an array, a frame or a `Source`."""
    if hasattr(source, "rewindable"):
        return cast(Source, source)
    check_format(reading)
    names = [source] if isinstance(source, str | os.PathLike) else source
    if isinstance(names, list | tuple) and names and all(map(_is_path, names)):
        return _open_paths([Path(name) for name in names], reading)
    if reading.follow:
        raise UsageError("--follow needs a file")
    iterable = isinstance(source, Iterable | pl.LazyFrame) or is_frame_or_matrix(source)
    if not iterable or isinstance(source, Mapping | bytes):
        raise UsageError(
            "a source is a path, a Kafka address, or an iterable of dicts, rows, arrays or "
            f"frames, not {type(source).__name__}"
        )
    return open_objects(source)


def _is_path(name: object) -> bool:
    return isinstance(name, os.PathLike) or (isinstance(name, str) and not name.startswith("{"))


def _open_paths(named: list[Path], reading: Reading) -> Source:
    paths: list[Path] = []
    partitions: dict[Path, dict[str, str | None]] = {}
    for path in named:
        if path != STDIN and path.is_dir():
            files = _files_in(path)
            partitions |= {file: _partition(file.relative_to(path)) for file in files}
            paths += files
        else:
            paths.append(path)
    is_awaited = reading.follow and paths[-1] != STDIN and not paths[-1].exists()
    present = paths[:-1] if is_awaited else paths
    for path in present:
        if path != STDIN:
            _check_readable(path)
    if any(path == STDIN or not path.is_file() for path in present):
        return PipeSource(paths, reading)
    if reading.follow and named[-1].is_dir():
        raise UsageError(f"--follow needs a file, and {named[-1]} is a folder")
    return (FollowedSource if reading.follow else FileSource)(paths, reading, partitions)


def _files_in(folder: Path) -> list[Path]:
    with blaming(folder):
        files = [file for file in folder.rglob("*") if is_data(file.relative_to(folder))]
        if files := sorted(filter(Path.is_file, files)):
            return files
        raise UsageError("there are no files in this folder")


def _partition(relative: Path) -> dict[str, str | None]:
    """The fields that folders such as day=2024-03-31 stand for, as Hive and Spark write them."""
    pairs = (part.split("=", 1) for part in relative.parent.parts if "=" in part)
    return {
        unquote(name): None if text == "__HIVE_DEFAULT_PARTITION__" else unquote(text)
        for name, text in pairs
    }


def _check_readable(path: Path) -> None:
    with blaming(path):
        if path.is_file():
            path.open("rb").close()
        elif not path.exists():
            raise UsageError(f"no such file{near_name(path)}")
