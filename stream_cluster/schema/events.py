"""Batches of clean events, and the records that did not become one."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import polars as pl

from stream_cluster.common.arrays import Flags, Floats, Ints
from stream_cluster.formats.records import Records


class Reject(NamedTuple):
    row: int  # in the batch of records, to merge with later rejects in order
    position: int | str
    reason: str
    text: str

    @property
    def cause(self) -> str:
        """The reason without the value that it quotes."""
        return self.reason.partition(":")[0]


@dataclass(frozen=True)
class Events:
    """Columns of equal length, in the source's order."""

    records: Records  # where they came from: `records.parsed(rows[i])` is event i in full
    rows: Ints
    positions: pl.Series
    X: Floats  # scaled, finite and C-contiguous; zeros for a delete event without features
    unscaled: Floats
    times: Floats | None  # epoch seconds
    keys: pl.Series | None  # String, no nulls
    entities: pl.Series | None  # String, no nulls
    deletes: Flags | None
    texts: pl.DataFrame  # every field read as text; see `Decoder.copied`

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def readings(self) -> Floats:
        """The unscaled features of the events that have any."""
        return self.unscaled if self.deletes is None else self.unscaled[~self.deletes]

    def take(self, chosen: Ints | slice) -> Self:
        """The events at these indices."""
        columns = {name: value for name, value in vars(self).items() if name != "records"}
        if not self.texts.width:
            del columns["texts"]
        return replace(
            self, **{name: value[chosen] for name, value in columns.items() if value is not None}
        )

    def reject(self, reasons: dict[int, str]) -> list[Reject]:
        """Rejects for the events at these indices, which a later check refused."""
        return rejects_of(self.records, {int(self.rows[i]): why for i, why in reasons.items()})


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
