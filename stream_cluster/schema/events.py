"""Events in columns, and the records that did not become one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import accumulate, pairwise, repeat
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from stream_cluster.common.arrays import Flags, Floats, Ints, Matrix
from stream_cluster.formats.records import Records

Key = str | None  # None is the only key of a stream without `--key`


class Reject(NamedTuple):
    row: int  # in the batch of records, to merge with later rejects in order
    position: int | str
    reason: str
    text: str
    late: bool = False  # It was sound, but its bucket had closed. It counts as late instead.

    @property
    def cause(self) -> str:
        """The reason without the value that it quotes."""
        return self.reason.partition(":")[0]


class Groups(NamedTuple):
    """Events sorted by key."""

    keys: list[Key]
    order: Ints  # all events, key after key, and in order of arrival within each
    bounds: list[int]

    def spans(self) -> Iterator[tuple[Key, slice]]:
        """Each key with its stretch of `order`."""
        return zip(self.keys, (slice(*ends) for ends in pairwise(self.bounds)), strict=True)

    def owners(self) -> Ints:
        """For each event in order of arrival, the index of its key."""
        owners = np.empty(len(self.order), np.int64)
        owners[self.order] = np.arange(len(self.keys)).repeat(np.diff(self.bounds))
        return owners


@dataclass(frozen=True)
class OtherNumbers:
    """The numbers that events have besides the schema's features. Each has a stretch of them."""

    names: list[str]
    starts: Ints  # by event
    stops: Ints
    fields: Ints  # by number: the index of its name
    values: Floats

    @classmethod
    def of(cls, names: list[str], count: int, cells: tuple[Ints, Ints, Floats]) -> Self | None:
        """From the `cells` of so many events. None if there is no number."""
        events, fields, values = cells
        bounds = np.searchsorted(events, np.arange(count + 1))
        return cls(names, bounds[:-1], bounds[1:], fields, values) if len(values) else None

    def __getitem__(self, chosen: Ints | slice) -> Self:
        return replace(self, starts=self.starts[chosen], stops=self.stops[chosen])

    def cells(self) -> tuple[Ints, Ints, Floats]:
        """For each number its event, the index of its name and its value, in order of event."""
        sizes = self.stops - self.starts
        events = np.arange(len(sizes)).repeat(sizes)
        places = np.arange(len(events)) + (self.stops - np.cumsum(sizes)).repeat(sizes)
        return events, self.fields[places], self.values[places]

    def fields_named(self, names: Sequence[str]) -> Ints:
        """For each of its own names, the index among these, or -1."""
        index = {name: place for place, name in enumerate(names)}
        return np.fromiter(map(index.get, self.names, repeat(-1)), np.int64, len(self.names))


@dataclass
class Events:
    """Columns of equal length, in order of arrival. Times are seconds since 1970."""

    records: Records  # where they came from: `records.parsed(rows[i])` is event i in full
    rows: Ints
    positions: pl.Series
    readings: Matrix  # the features in the user's units; NaN is a gap
    texts: pl.DataFrame  # every field that was read as text
    others: OtherNumbers | None = None  # for a model that follows every number that comes
    layouts: np.ndarray | None = None  # if any was judged by other columns: see `layout_at`
    documents: pl.Series | None = None  # the text features as one string, for a model of text
    captions: pl.Series | None = None  # the texts of embeddings, for such a model
    keys: pl.Series | None = None  # String, no nulls
    entities: pl.Series | None = None  # String, no nulls
    deletes: Flags | None = None
    times: Floats | None = None  # as the records have them
    offsets: Floats | None = None  # the seconds by which local time is ahead of UTC
    # The stages for event time add these. See `features/clock.py`.
    trusted_times: Floats | None = None  # the times to judge at
    corrections: Floats | None = None  # unless NaN, the true time of the key's event before
    key_clock: Floats | None = None
    stream_clock: Floats | None = None
    in_step: Flags | None = None  # whether its time is near the stream's
    bucket_sizes: Ints | None = None  # If the events are buckets, `rows` are where they closed.
    bucket_values: Matrix | None = None  # as they are: `readings` completes an unfinished bucket

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def groups(self) -> Groups:
        if not len(self):
            return Groups([], np.arange(0), [0])
        if self.keys is None or len(self) == 1:
            only = None if self.keys is None else self.keys[0]
            return Groups([only], np.arange(len(self)), [0, len(self)])
        indexed = pl.DataFrame({"key": self.keys, "index": np.arange(len(self))})
        keys, members = indexed.group_by("key", maintain_order=True).agg("index").get_columns()
        bounds = [0, *accumulate(members.list.len().to_list())]
        return Groups(keys.to_list(), members.explode().to_numpy(), bounds)

    def take(self, chosen: Ints | slice) -> Self:
        """The events at these indices."""
        columns = {column.name: getattr(self, column.name) for column in fields(self)[1:]}
        if not self.texts.width:
            del columns["texts"]
        return replace(
            self, **{name: value[chosen] for name, value in columns.items() if value is not None}
        )

    def without(self, reasons: dict[int, str]) -> tuple[Self, list[Reject]]:
        """The other events, and rejects for those at these indices."""
        if not reasons:
            return self, []
        by_row = {int(self.rows[index]): reason for index, reason in reasons.items()}
        others = self.take(np.delete(np.arange(len(self)), list(reasons)))
        return others, rejects_of(self.records, by_row)


class Decoded(NamedTuple):
    """Every record of a batch is an event, a reject or filtered."""

    events: Events
    rejects: list[Reject]
    filtered: int


def rejects_of(records: Records, reasons: dict[int, str]) -> list[Reject]:
    if not reasons:
        return []
    rows = sorted(reasons)
    positions = records.positions.gather(rows).to_list()
    return [
        Reject(row, position, reasons[row], text)
        for row, position, text in zip(rows, positions, records.texts(rows), strict=True)
    ]
