"""What every source offers, and the batches of records that it gives."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self

import polars as pl

# Where a source stands, in JSON values only. User text is never a key.
Position = dict[str, Any]

IDLE_WAIT = 0.05  # seconds that a read may wait before it gives an empty batch


class Wanted(NamedTuple):
    """The fields that a decoder needs. One field may be wanted both ways."""

    numbers: Mapping[str, int | None]  # field -> length if it is an array, else None
    texts: Sequence[str]


class Columns(NamedTuple):
    """The wanted fields of a batch, a row for each record. Null is absent or unreadable."""

    numbers: pl.DataFrame  # Float64, or Array(Float64, length)
    texts: pl.DataFrame  # String
    broken: dict[int, str]  # row -> why that record cannot be read at all


class Records(ABC):
    """A batch of records as the source found them. Nothing is parsed until it is asked for."""

    positions: pl.Series  # Int64, or String in Kafka

    def __len__(self) -> int:
        return len(self.positions)

    @abstractmethod
    def slice(self, start: int, stop: int) -> Self:
        """The records from `start` up to `stop`."""

    @abstractmethod
    def columns(self, wanted: Wanted) -> Columns:
        """Each record's values depend on that record alone, never on its neighbours."""

    @abstractmethod
    def texts(self, rows: Sequence[int]) -> list[str]:
        """The original text of these rows."""

    @abstractmethod
    def parsed(self, rows: Sequence[int]) -> list[dict[str, Any] | None]:
        """These rows as whole records of JSON values; None for one that cannot be read."""


class Progress(NamedTuple):
    fraction: float | None = None  # of a finite input that has been read
    lag: int | None = None  # records waiting in a topic


class Source(Protocol):
    """A stream of records, pulled in batches."""

    rewindable: bool  # whether it can be read ahead at no risk of waiting, and read again
    finite: bool  # whether it is known to end
    paths: Sequence[Path]  # the files it reads, which no output may overwrite

    def read(self, limit: int) -> Records | None:
        """Up to `limit` records, at once; an empty batch after a short wait; None at the end."""

    def peek(self, limit: int) -> Iterator[Records]:
        """The batches that `read` will give, `limit` records in all, without consuming them.

        An empty batch means that nothing more is there yet. The iterator stops at the end.
        """

    def position(self) -> Position:
        """The place just after the last record that `read` gave."""

    def seek(self, position: Position) -> None:
        """Go to a saved place, or raise UsageError if the input is no longer the same.

        A source that is not rewindable skips nothing, and only carries on the numbering.
        """

    def commit(self, position: Position) -> None:
        """Hear that a snapshot holding this position is safely stored."""

    def progress(self) -> Progress: ...

    def close(self) -> None: ...
