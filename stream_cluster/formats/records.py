"""A batch of records, as every format gives it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from copy import copy
from itertools import accumulate, pairwise, starmap
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl
from crc32c import crc32c

from stream_cluster.common.arrays import Floats, Ints
from stream_cluster.formats.names import match_names

MAX_RECORD_BYTES = 4 * 2**20
MAX_FIELDS = 20_000
BATCH_BYTES = 12 * 2**20  # at which a batch ends, however few records it has
NO_NUMBERS = pl.DataFrame(schema={"row": pl.Int64, "name": pl.String, "value": pl.Float64})


class Wanted(NamedTuple):
    """The fields that a decoder needs. One field may be wanted both ways."""

    numbers: Mapping[str, int | None]  # field -> length if it is an array, else None
    texts: Sequence[str]

    def spans(self) -> dict[str, slice]:
        """The columns of `Columns.numbers` that each field takes."""
        edges = [0, *accumulate(length or 1 for length in self.numbers.values())]
        return dict(zip(self.numbers, starmap(slice, pairwise(edges)), strict=True))

    @property
    def width(self) -> int:
        return sum(length or 1 for length in self.numbers.values())


class Columns(NamedTuple):
    """The wanted fields of a batch, a row for each record."""

    numbers: Floats  # arrays take a column an element; NaN is absent or unreadable
    texts: dict[str, pl.Series]  # String; null is absent
    broken: dict[int, str]  # row -> why that record cannot be read at all


class Recording(NamedTuple):
    """What the first line of a recording holds."""

    survey: dict[str, Any]
    model: dict[str, Any]  # the settings that gave the live verdicts


class Dialect(NamedTuple):
    """How a text input is read. It is told once, and then stored with the position."""

    format: str  # with any container's wrapping before a colon
    records: str  # the path to them in JSON, or the line that names their fields


class Records(ABC):
    """A batch of records as the source found them. Nothing is parsed until it is asked for."""

    positions: pl.Series  # Int64, or String in Kafka
    header: tuple[str, ...] = ()  # field names that the records do not carry themselves
    recording: Recording | None = None  # if one is being replayed
    dialect: Dialect | None = None
    is_all_text = False  # whether numbers too come as text, as in a log

    def __len__(self) -> int:
        return len(self.positions)

    def slice(self, start: int, stop: int) -> Self:
        """The records from `start` up to `stop`."""
        stop = min(stop, len(self))
        if stop - start == len(self):
            return self
        part = copy(self)
        part.positions = self.positions.slice(start, stop - start)
        part._narrow(start, stop)
        return part

    def message_keys(self, rows: Ints) -> list[bytes | None]:
        """The keys that these rows had in a topic."""
        return [None] * len(rows)

    @abstractmethod
    def _narrow(self, start: int, stop: int) -> None:
        """Drop the content outside these rows."""

    @abstractmethod
    def columns(self, wanted: Wanted) -> Columns:
        """Each record's values depend on that record alone, never on its neighbours."""

    @abstractmethod
    def texts(self, rows: Sequence[int]) -> list[str]:
        """The original text of these rows."""

    @abstractmethod
    def parsed(self, rows: Sequence[int]) -> list[dict[str, Any] | None]:
        """These rows as whole records of JSON values; None for one that cannot be read."""

    def other_numbers(self, known: Collection[str]) -> pl.DataFrame:
        """The `row`, `name` and `value` of each finite number in any other field, in order of row.

        Arrays are left out. The rows of records that cannot be read may hold anything.
        """
        return self._numbers_among(self.header, known)

    def _numbers_among(self, present: Sequence[str], known: Collection[str]) -> pl.DataFrame:
        taken = set(match_names(list(known), present).values())
        names = [name for index, name in enumerate(present) if index not in taken]
        if not names:
            return NO_NUMBERS
        numbers = self.columns(Wanted(dict.fromkeys(names), [])).numbers
        rows, columns = np.nonzero(np.isfinite(numbers))
        return number_table(rows, pl.Series(names).gather(columns), numbers[rows, columns])

    def sizes(self) -> Ints:
        """About how many bytes each record takes."""
        return np.fromiter(map(len, self.texts(range(len(self)))), np.int64, len(self))

    def digest(self, before: int) -> int:
        """Extend a checksum by these records. It comes out the same however they are batched."""
        return crc32c("\n".join([*self.texts(range(len(self))), ""]).encode(), before)


def in_batches(
    items: Iterable[Any], most: int, size: Callable[[Any], int] = len
) -> Iterator[list[Any]]:
    """Lists that end at `most` items, or at BATCH_BYTES."""
    batch, filled = [], 0
    for item in items:
        batch.append(item)
        filled += size(item)
        if len(batch) == most or filled >= BATCH_BYTES:
            yield batch
            batch, filled = [], 0
    if batch:
        yield batch


def number_table(rows: Any, names: pl.Series, values: Any) -> pl.DataFrame:
    """As `Records.other_numbers` gives it."""
    table = pl.DataFrame({"row": rows, "name": names, "value": values}, NO_NUMBERS.schema)
    is_finite = table["value"].is_finite().fill_null(False)
    return table if is_finite.all() else table.filter(is_finite)


def row_numbers(count: int, first: int = 0) -> pl.Series:
    return pl.Series("position", np.arange(first, first + count, dtype=np.int64))


def absent_texts(count: int) -> pl.Series:
    return pl.Series(dtype=pl.String).extend_constant(None, count)
