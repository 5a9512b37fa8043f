"""Choose the kind of source for what the user named."""

import os
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, cast

import polars as pl

from stream_cluster.errors import UsageError
from stream_cluster.options.reading import Reading
from stream_cluster.sources.base import Source
from stream_cluster.sources.files import STDIN, FileSource, PipeSource, blaming
from stream_cluster.sources.follow import FollowedSource
from stream_cluster.sources.objects import is_table, open_objects


def open_source(source: Any, reading: Reading) -> Source:
    """`source` is a path, a list of paths, "-", an iterable, an array, a frame or a `Source`."""
    if hasattr(source, "rewindable"):
        return cast(Source, source)
    names = [source] if isinstance(source, str | os.PathLike) else source
    if isinstance(names, list | tuple) and names and all(map(_is_path, names)):
        return _open_paths([Path(name) for name in names], reading)
    if reading.follow:
        raise UsageError("--follow needs a file")
    iterable = isinstance(source, Iterable | pl.LazyFrame) or is_table(source)
    if not iterable or isinstance(source, Mapping | bytes):
        raise UsageError(
            "a source is a path, a Kafka address, or an iterable of dicts, rows, arrays or "
            f"frames, not {type(source).__name__}"
        )
    return open_objects(source)


def _is_path(name: object) -> bool:
    return isinstance(name, os.PathLike) or (isinstance(name, str) and not name.startswith("{"))


def _open_paths(paths: list[Path], reading: Reading) -> Source:
    for path in paths:
        if path != STDIN:
            _check_readable(path)
    if any(path == STDIN or not path.is_file() for path in paths):
        return PipeSource(paths, reading)
    return FollowedSource(paths, reading) if reading.follow else FileSource(paths, reading)


def _check_readable(path: Path) -> None:
    with blaming(path):
        if path.is_dir():
            raise UsageError("this is a folder; name the files in it")
        if path.is_file():
            path.open("rb").close()
        elif not path.exists():
            others = [file.name for file in path.parent.glob("*")]
            near = get_close_matches(path.name, others, n=1, cutoff=0.8)
            raise UsageError("no such file" + (f"; did you mean {near[0]}?" if near else ""))
