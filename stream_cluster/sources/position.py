"""Where a file, pipe or collection stands."""

from dataclasses import dataclass, field, fields, replace
from typing import Self

import orjson

from stream_cluster.formats.base import Known
from stream_cluster.formats.earlier import Earlier
from stream_cluster.formats.lines import LineRecords
from stream_cluster.formats.records import Dialect, Records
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
    earlier: Earlier = field(default_factory=Earlier)
    finished: tuple[tuple[int, ...], ...] = ()  # a fingerprint for each earlier file of a list
    first: Self | None = None  # after the first record of a followed file that is not yet reached
    older: Self | None = None  # in the file before this one, which may still get late lines
    newer: Self | None = None  # in the file after this one, if the last record was such a line
    fraction: float | None = field(default=None, compare=False)  # of the input; it is not stored

    @classmethod
    def from_json(cls, stored: Position) -> Self:
        """Raises KeyError for a position of another kind."""
        values = {one.name: stored[one.name] for one in fields(cls) if one.name in stored}
        values |= {link: cls.from_json(stored[link]) for link in _LINKS if stored.get(link)}
        values |= {
            "header": tuple(stored["header"]),
            "dialect": stored["dialect"] and Dialect(*stored["dialect"]),
            "earlier": Earlier(*stored["earlier"]),
            "finished": tuple(map(tuple, stored["finished"])),
        }
        return cls(**values)

    def to_json(self) -> Position:
        stored: Position = orjson.loads(orjson.dumps(replace(self, fraction=None), default=list))
        return stored

    def after(self, records: Records) -> Self:
        lines = records.lines if isinstance(records, LineRecords) else None
        return replace(
            self,
            count=self.count + len(records),
            taken=self.taken + len(records),
            digest=records.digest(self.digest),
            last_size=int(lines.edges[-1] - lines.edges[-2] - 1) if lines else 0,
            header=records.header,
            dialect=records.dialect,
        )

    def rewound(self) -> Self:
        """The start of this part."""
        return replace(self, count=self.count - self.taken, taken=0, digest=0)

    def next_part(self) -> Self:
        earlier = self.earlier.after(self.taken)
        return replace(self, taken=0, digest=0, last_size=0, dialect=None, earlier=earlier)

    def known(self, name: str) -> Known:
        return Known(name, self.header, self.dialect, self.earlier)
