"""The files that a log has been rotated to, and their order."""

import re
from contextlib import suppress
from functools import cmp_to_key
from pathlib import Path
from typing import NamedTuple

_STAMP = r"(?P<stamp>[._-](?:\d[\dT_.:-]*?|old|bak))"
_DATE = re.compile(r"(19|20)\d\d\D?[01]\d")
_PACKED = r"(?P<packed>\.(?:gz|zst|bz2|xz))?"


class RotatedFile(NamedTuple):
    path: Path
    inode: int
    modified: int
    is_packed: bool
    scheme: str  # the name without its numbers, which is the same for all of one log's files
    is_surely_rotated: bool  # rather than a copy such as app.log.bak, or a neighbour's app-2.log
    rank: tuple[int, ...]  # by name alone, a later file has a higher one


def rotated_files(path: Path) -> list[list[RotatedFile]]:
    """Files such as app.log.1, app.log.2.gz and app-20240131.log: each scheme's, newest first.

    Only one scheme is the log's own. Another worker's app-2.log is named by another.
    """
    schemes: dict[str, dict[str, RotatedFile]] = {}
    target = path.resolve()
    for name in dict.fromkeys([path.parent.resolve() / path.name, target]):
        patterns = _patterns(name, is_linked=name == target and path.is_symlink())
        for file in sorted(set(name.parent.iterdir()) - {target}, reverse=True):
            if found := next(filter(None, (one.fullmatch(file.name) for one in patterns)), None):
                with suppress(FileNotFoundError):
                    rotated = _rotated_file(file, found, name)
                    # A file that is being compressed is there twice. The plain one is met last.
                    schemes.setdefault(rotated.scheme, {})[found["stamp"]] = rotated
    families = [sorted(files.values(), key=cmp_to_key(_newer_first)) for files in schemes.values()]
    return sorted(families, key=lambda files: not files[0].is_surely_rotated)


def _patterns(path: Path, *, is_linked: bool) -> list[re.Pattern[str]]:
    name, stem, suffix = map(re.escape, (path.name, path.stem, path.suffix))
    patterns = [f"{name}{_STAMP}", f"{stem}{_STAMP}{suffix}"]
    if is_linked and (numbered := re.fullmatch(r"(.*?)\d[\dT_.:-]*(?<=\d)(\D*)", path.name)):
        # The link may have been moved on, from app-0131.log to app-0201.log.
        before, after = map(re.escape, numbered.groups())
        patterns.append(rf"{before}(?P<stamp>\d[\dT_.:-]*?){after}")
    return [re.compile(pattern + _PACKED) for pattern in patterns]


def _rotated_file(file: Path, found: re.Match[str], log: Path) -> RotatedFile:
    numbers, status = re.findall(r"\d+", found["stamp"]), file.stat()
    is_counter = len(numbers) == 1 and len(numbers[0]) < 4
    stamp = re.sub(
        r"\d+",
        "#" if is_counter else lambda digits: f"<{min(len(digits[0]), 4) // 4}>",
        found["stamp"],
    )
    front = file.name[: found.start("stamp")]
    is_sure = bool(numbers) if front == log.name else _DATE.search(found["stamp"]) is not None
    rank = (-int(numbers[0]),) if is_counter else tuple(map(int, numbers))
    scheme, is_packed = f"{file.parent}/{front}{stamp}", bool(found["packed"])
    return RotatedFile(file, status.st_ino, status.st_mtime_ns, is_packed, scheme, is_sure, rank)


def files_after(
    schemes: list[list[RotatedFile]], last_read: RotatedFile | None, modified: int
) -> list[RotatedFile]:
    """Those that the log was rotated to since a file that was `modified` then, newest first.

    That file may be gone, or be left only as a stray copy. So the log's own scheme is the one
    that accounts for the most files.
    """
    best: tuple[int, bool, list[RotatedFile]] = (0, False, [])
    for files in schemes:
        is_sure = files[0].is_surely_rotated
        if last_read in files:
            later = files[: files.index(last_read)]
            claim = (len(later) + is_sure, True, later)
        else:
            later = [file for file in files if is_sure and file.modified > modified > 0]
            claim = (len(later), False, later)
        best = max(best, claim, key=lambda claim: claim[:2])
    return best[2]


def _newer_first(one: RotatedFile, other: RotatedFile) -> int:
    """Some tools count up and some down, so age decides. Compressing a file may change its age."""
    if one.is_packed == other.is_packed and one.modified != other.modified:
        return other.modified - one.modified
    return (other.rank > one.rank) - (other.rank < one.rank)
