"""Where a file, pipe or collection stands."""

from dataclasses import dataclass, field, replace
from typing import Self

from stream_cluster.formats.lines import LineRecords
from stream_cluster.formats.reader import Known
from stream_cluster.formats.records import EARLIER_RELEASE, Dialect, Records
from stream_cluster.sources.base import Position

_LINKS = ("first", "older", "newer")


@dataclass(frozen=True)
class FilePosition:
    """A place in one part of an input: a file of a list, or one generation of a rotated log."""

    count: int = 0  # records read from all parts
    taken: int = 0  # records read from this part
    digest: int = 0  # their checksum
    last_size: int = 0  # the bytes in the last line, which may have been half written
    modified: int = 0  # a followed file's time when it was read, in nanoseconds
    header: tuple[str, ...] = ()
    dialect: Dialect | None = None
    # The first records of this part that an earlier release read with their stack traces joined on.
    whole_entries: int = 0
    finished: tuple[tuple[int, ...], ...] = ()  # a fingerprint for each earlier file of a list
    first: Self | None = None  # after the first record of a followed file that is not yet reached
    older: Self | None = None  # in the file before this one, which may still get late lines
    newer: Self | None = None  # in the file after this one, if the last record was such a line
    fraction: float | None = field(default=None, compare=False)  # of the input; it is not stored

    @classmethod
    def from_json(cls, stored: Position) -> Self:
        dialect = stored["dialect"]
        first, older, newer = (
            cls.from_json(stored[link]) if stored.get(link) else None for link in _LINKS
        )
        return cls(
            stored["count"],
            stored["taken"],
            stored["digest"],
            stored["last_size"],
            stored.get("modified", 0),
            tuple(stored["header"]),
            Dialect(*dialect) if dialect else None,
            stored["whole_entries"],
            tuple(map(tuple, stored["finished"])),
            first,
            older,
            newer,
        )

    def to_json(self) -> Position:
        links = {name: link.to_json() for name in _LINKS if (link := getattr(self, name))}
        return links | {
            "count": self.count,
            "taken": self.taken,
            "digest": self.digest,
            "last_size": self.last_size,
            "modified": self.modified,
            "header": list(self.header),
            "dialect": self.dialect and list(self.dialect),
            "whole_entries": self.whole_entries,
            "finished": list(map(list, self.finished)),
        }

    def after(self, records: Records) -> Self:
        lines = records.lines if isinstance(records, LineRecords) else None
        return replace(
            self,
            count=self.count + len(records),
            taken=self.taken + len(records),
            digest=records.digest(self.digest),
            last_size=int(lines.edges[-1] - lines.edges[-2] - 1) if lines else 0,
            header=records.header,
            dialect=self._release or records.dialect,
        )

    def rewound(self) -> Self:
        """The start of this part."""
        return replace(self, count=self.count - self.taken, taken=0, digest=0)

    def next_part(self) -> Self:
        left = max(self.whole_entries - self.taken, 0)
        return replace(
            self, taken=0, digest=0, last_size=0, dialect=self._release, whole_entries=left
        )

    def known(self, name: str) -> Known:
        return Known(name, self.header, self.dialect, self.whole_entries)

    @property
    def _release(self) -> Dialect | None:
        """A state that 0.2.0 made goes on being read as it was, since its fields are named so."""
        return self.dialect if self.dialect == EARLIER_RELEASE else None
