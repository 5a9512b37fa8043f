"""From an output option's value to its sink."""

from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path

from stream_cluster.errors import UsageError
from stream_cluster.sinks.file import FileSink, OwnFileSink
from stream_cluster.sinks.stream import Sink, StreamSink

_MISLEADING_SUFFIXES = (".gz", ".zst", ".zip", ".parquet", ".xlsx")


def is_standard_output(target: str) -> bool:
    return target in ("-", "/dev/stdout")


def make_sink(target: str, *, overwrite: bool, own: bool = False) -> Sink:
    """`own` marks a file that belongs to the state, which the user did not name."""
    if is_standard_output(target):
        return StreamSink(None)
    if not _is_file(target):
        return StreamSink(Path(target))
    return OwnFileSink(Path(target)) if own else FileSink(Path(target), overwrite=overwrite)


def check_targets(targets: Mapping[str, str], reserved: Mapping[str, Sequence[Path]]) -> None:
    """Refuse outputs that cannot be written, or that would write over each other.

    `reserved` lists other files that must stay as they are, under what they are to the user.
    """
    owners = {_identity(path): owner for owner, paths in reserved.items() for path in paths}
    for name, target in targets.items():
        option, path = f"--{name} {target}", Path(target)
        if path.is_dir():
            raise UsageError(f"{option} is a folder: name a file")
        if not _is_file(target):
            continue
        if owner := owners.get(_identity(path)):
            raise UsageError(f"{option} is also {owner}: name another file")
        owners[_identity(path)] = f"the file for --{name}"
        if not path.parent.is_dir():
            raise UsageError(f"{option}: there is no folder {path.parent}")
        if path.suffix.lower() in _MISLEADING_SUFFIXES:
            raise UsageError(f"{option}: outputs are plain text, so name it .jsonl or .csv")
        if name == "record" and path.suffix.lower() == ".csv":
            raise UsageError(f"{option}: a recording is JSON Lines, so name it .jsonl")


def _is_file(target: str) -> bool:
    """Whether it is a regular file, or will be one."""
    return not is_standard_output(target) and (Path(target).is_file() or not Path(target).exists())


def _identity(path: Path) -> Hashable:
    """Equal for any two names of one file, links included."""
    if not path.exists():
        return path.resolve()
    status = path.stat()
    return status.st_dev, status.st_ino
