"""The files that a log has been rotated to, and their order."""

import re
from contextlib import suppress
from functools import cmp_to_key
from pathlib import Path
from typing import NamedTuple

_STAMP = r"(?P<stamp>[._-](?:\d[\dT_.:-]*?|old|bak))"
_PACKED = r"(?P<packed>\.(?:gz|zst|bz2|xz))?"


class RotatedFile(NamedTuple):
    path: Path
    inode: int
    modified: int
    is_packed: bool
    scheme: str  # the name without its numbers, which is the same for all of one log's files
    rank: tuple[int, ...]  # by name alone, a later file has a higher one


def rotated_files(path: Path) -> list[list[RotatedFile]]:
    """Files such as app.log.1, app.log.2.gz and app-20240131.log: each scheme's, newest first.

    Only one scheme is the log's own. Another worker's app-2.log is named by another.
    """
    name, stem, suffix = map(re.escape, (path.name, path.stem, path.suffix))
    patterns = [
        re.compile(f"{name}{_STAMP}{_PACKED}"),
        re.compile(f"{stem}{_STAMP}{suffix}{_PACKED}"),
    ]
    schemes: dict[str, dict[str, RotatedFile]] = {}
    for file in sorted(path.parent.iterdir(), reverse=True):
        if found := patterns[0].fullmatch(file.name) or patterns[1].fullmatch(file.name):
            with suppress(FileNotFoundError):
                rotated = _described(file, found)
                # A file that is being compressed is there twice. The plain one is met last.
                schemes.setdefault(rotated.scheme, {})[found["stamp"]] = rotated
    families = [sorted(files.values(), key=cmp_to_key(_newer_first)) for files in schemes.values()]
    return sorted(families, key=lambda files: not files[0].scheme.startswith(path.name))


def _described(file: Path, found: re.Match[str]) -> RotatedFile:
    numbers, status = re.findall(r"\d+", found["stamp"]), file.stat()
    is_counter = len(numbers) == 1 and len(numbers[0]) < 4
    stamp = re.sub(
        r"\d+",
        "#" if is_counter else lambda digits: f"<{min(len(digits[0]), 4) // 4}>",
        found["stamp"],
    )
    scheme = file.name[: found.start("stamp")] + stamp
    rank = (-int(numbers[0]),) if is_counter else tuple(map(int, numbers))
    return RotatedFile(file, status.st_ino, status.st_mtime_ns, bool(found["packed"]), scheme, rank)


def _newer_first(one: RotatedFile, other: RotatedFile) -> int:
    """Some tools count up and some down, so age decides. Compressing a file may change its age."""
    if one.is_packed == other.is_packed and one.modified != other.modified:
        return other.modified - one.modified
    return (other.rank > one.rank) - (other.rank < one.rank)
